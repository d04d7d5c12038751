//! `tag --out`: results go to the archive's tables.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use tracing::info;
use tracing::subscriber::NoSubscriber;

use super::batches::{Batches, TextFile};
use crate::archive::{Archive, FileWriter, KnownRows};
use crate::cli::{progress, tagging};
use crate::pipeline::ArchiveOptions;
use crate::records::TagResult;
use crate::runtime::UsageError;
use crate::tag::Tagger;
use crate::text::corpus::{Format, ReadOptions, Text, Texts};

#[derive(Default)]
struct Counts {
    texts: usize,
    entities: usize,
    known: usize,
}

pub fn write(
    tagger: &Tagger,
    files: Vec<TextFile>,
    options: ReadOptions,
    location: &Path,
    settings: &ArchiveOptions,
) -> Result<()> {
    ensure!(
        location.is_dir() || (!location.exists() && Format::of(location).is_none()),
        UsageError(format!("--out takes a folder for tables; for JSON Lines, write > {}", location.display()))
    );
    // So that a mistyped column creates nothing.
    if let Some(first) = files.first().filter(|file| file.path.is_file()) {
        quietly(|| Texts::open(&first.path, &options)?.next().transpose())?;
    }
    let archive = Archive::open(location)?;
    let files = with_archived_names(files, &archive)?;
    let mut writer = FileWriter::open(&archive, settings.flush_bytes, Duration::from_secs_f64(settings.flush_seconds))?;
    let known = writer.known_rows(&files.iter().map(|file| file.name.as_str()).collect())?;
    let bar = progress::bar("tagging", None);
    count_in_background(&bar, files.iter().map(|file| file.path.clone()).collect(), options.clone());

    let mut counts = Counts::default();
    let mut batches = Batches::start(files, options);
    let mut load =
        Load { tagger, writer: &mut writer, known, include_text: settings.include_text, counts: &mut counts };
    let outcome = load.run(&mut batches, &bar);
    // What came before a bad row is still written, and a second run carries on from there.
    bar.set_message("(writing)");
    outcome.and(writer.flush())?;
    writer.compact()?;
    bar.finish_and_clear();
    let Counts { texts, entities, known } = counts;
    let skipped = if known == 0 { String::new() } else { format!(", which had {known} others already") };
    info!("added {texts} texts with {entities} entities to {}{skipped}", location.display());
    Ok(())
}

struct Load<'a> {
    tagger: &'a Tagger,
    writer: &'a mut FileWriter,
    known: KnownRows,
    include_text: bool,
    counts: &'a mut Counts,
}

impl Load<'_> {
    fn run(&mut self, batches: &mut Batches, bar: &ProgressBar) -> Result<()> {
        let sample = self.tagger.tag(&[tagging::input("", 0, Text::default())])?.results.remove(0);
        let log = progress::Log::new(bar);
        while let Some(batch) = batches.next_batch()? {
            bar.inc(batch.len() as u64);
            let mut unknown = Vec::new();
            for (input, fields) in batch {
                match self.known.take(&input.source, input.time, &input.text, &sample)? {
                    true => self.counts.known += 1,
                    false => unknown.push((input, fields)),
                }
            }
            if !unknown.is_empty() {
                self.add(super::tag(self.tagger, unknown)?)?;
            }
            log.now_and_then();
        }
        Ok(())
    }

    fn add(&mut self, results: Vec<TagResult>) -> Result<()> {
        for mut result in results {
            self.counts.texts += 1;
            self.counts.entities += result.entities.len();
            result.text = result.text.filter(|_| self.include_text);
            self.writer.push(result)?;
        }
        Ok(())
    }
}

/// Each file once, under one name however its path is spelled.
fn with_archived_names(files: Vec<TextFile>, archive: &Archive) -> Result<Vec<TextFile>> {
    let (mut named, mut seen) = (Vec::new(), BTreeSet::new());
    for TextFile { path, mut name } in files {
        if path.is_file() {
            let full_path = path.canonicalize()?;
            name = archive.name_of_file(full_path.as_os_str().as_encoded_bytes(), &name)?;
            if !seen.insert(full_path) {
                continue;
            }
        }
        named.push(TextFile { path, name });
    }
    Ok(named)
}

/// Reading is much faster than tagging, so the bar soon has its length.
fn count_in_background(bar: &ProgressBar, paths: Vec<PathBuf>, options: ReadOptions) {
    if bar.is_hidden() || !paths.iter().all(|path| path.is_file()) {
        return;
    }
    let bar = bar.downgrade();
    std::thread::spawn(move || {
        let count = |path: &PathBuf| Texts::open(path, &options)?.try_fold(0, |count, text| text.map(|_| count + 1));
        if let (Ok(total), Some(bar)) = (quietly(|| paths.iter().map(count).sum::<Result<usize>>()), bar.upgrade()) {
            progress::set_total(&bar, total);
        }
    });
}

/// The reader that tags gives the warnings.
fn quietly<T>(read: impl FnOnce() -> T) -> T {
    tracing::subscriber::with_default(NoSubscriber::new(), read)
}
