//! `tag --out`: results go to the archive's tables.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;
use tracing::info;
use tracing::subscriber::NoSubscriber;

use super::batches::{Batches, TextFile};
use super::row_keys::RowKeys;
use crate::archive::{Archive, FileWriter, KnownRows};
use crate::cli::progress;
use crate::cli::run::cancel_on_signal;
use crate::pipeline::ArchiveOptions;
use crate::records::{TagResult, result_id};
use crate::runtime::UsageError;
use crate::tag::Tagger;
use crate::text::corpus::{Format, ReadOptions, Texts};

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
    time_column: Option<&str>,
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
    let mut writer = FileWriter::open(&archive, settings.flush_bytes, Duration::from_secs_f64(settings.flush_seconds))?;
    let (kb, model) = (tagger.kb(), tagger.model());
    let mut known = writer.known_rows(time_column, [kb.version(), model.as_ref().map(|model| model.version())]);
    let files = registered(files, &mut known)?;
    known.load()?;
    let keys = RowKeys::new(files.iter().filter(|file| !file.path.is_file()).map(|file| file.name.clone()).collect());
    let stop = CancellationToken::new();
    cancel_on_signal(stop.clone())?;
    let bar = progress::bar("tagging", None);
    count_in_background(&bar, files.iter().map(|file| file.path.clone()).collect(), options.clone());

    let mut counts = Counts::default();
    let mut batches = Batches::start(files, options);
    let mut load =
        Load { tagger, writer: &mut writer, known, keys, include_text: settings.include_text, counts: &mut counts };
    let outcome = load.run(&mut batches, &bar, &stop);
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
    keys: RowKeys,
    include_text: bool,
    counts: &'a mut Counts,
}

impl Load<'_> {
    fn run(&mut self, batches: &mut Batches, bar: &ProgressBar, stop: &CancellationToken) -> Result<()> {
        let log = progress::Log::new(bar);
        while let Some(batch) = batches.next_batch()? {
            bar.inc(batch.len() as u64);
            let (mut unknown, mut positions) = (Vec::new(), Vec::new());
            for (mut input, fields) in batch {
                // The key stands in for the position until the result has its id.
                let position = input.source.offset;
                input.source.offset = self.keys.next(&input);
                if self.known.contains(&result_id(&input.source, input.time, &input.text)) {
                    self.counts.known += 1;
                } else {
                    unknown.push((input, fields));
                    positions.push(position);
                }
            }
            let mut positions = positions.into_iter();
            super::tag_batch(self.tagger, unknown, |results| {
                for (mut result, position) in results.into_iter().zip(&mut positions) {
                    result.source.offset = position;
                    self.add(result)?;
                }
                Ok(true)
            })?;
            self.writer.flush_if_due()?;
            log.now_and_then();
            ensure!(!stop.is_cancelled(), "stopped after {} texts; run it again to carry on", bar.position());
        }
        Ok(())
    }

    fn add(&mut self, mut result: TagResult) -> Result<()> {
        self.counts.texts += 1;
        self.counts.entities += result.entities.len();
        result.text = result.text.filter(|_| self.include_text);
        self.writer.push(result)
    }
}

/// Each file once, under one name however its path is spelled.
fn registered(files: Vec<TextFile>, known: &mut KnownRows) -> Result<Vec<TextFile>> {
    let (mut named, mut seen) = (Vec::new(), BTreeSet::new());
    for TextFile { path, name } in files {
        let full_path = path.is_file().then(|| path.canonicalize()).transpose()?;
        if full_path.clone().is_none_or(|full_path| seen.insert(full_path)) {
            named.push(TextFile { name: known.register(full_path.as_deref(), &name)?, path });
        }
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
