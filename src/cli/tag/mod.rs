//! `spanstream tag`: one result for each text of some files or of standard input.

mod batches;
mod row_keys;
mod tables;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::progress;
use super::tagging::{self, TaggerFlags};
use super::texts::TextFlags;
use crate::records::{Fields, TagResult};
use crate::tag::{Input, Tagger};
use crate::text::corpus::{Column, DateOrder, ReadOptions, STANDARD_INPUT};
use batches::{Batches, TextFile};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: TaggerFlags,
    #[command(flatten)]
    texts: TextFlags,
    /// The column or field that holds a text's own id [default: input.id with --config, or else id]
    #[arg(long, value_name = "NAME")]
    source_id_column: Option<String>,
    /// The column or field that dates each result [default: none, and every time is the start of 1970]
    #[arg(long, value_name = "NAME")]
    time_column: Option<String>,
    /// Whether the day or the month comes first in a date such as 01/02/2024
    #[arg(long, value_name = "ORDER", requires = "time_column")]
    date_order: Option<DateOrder>,
    /// Add the results to the archive's tables in this folder or URL, in place of printing them
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The texts, which may be compressed with gzip or zstd
    #[arg(value_name = "FILE", default_value = STANDARD_INPUT)]
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let settings = args.flags.settings()?;
    let mut options = args.texts.options(args.flags.input(&settings));
    options.requires_id = args.source_id_column.is_some();
    options.id = args.source_id_column.as_deref().map(Column::new).or(options.id);
    options.time = args.time_column.as_deref().map(Column::new);
    options.date_order = args.date_order;
    // Before any work, so that a slip in the last name costs none.
    for path in args.files.iter().filter(|&path| path != STANDARD_INPUT) {
        let found =
            path.metadata().and_then(|facts| if facts.is_dir() { Err(ErrorKind::IsADirectory.into()) } else { Ok(()) });
        found.with_context(|| format!("cannot read {}", path.display()))?;
    }
    let tagger = args.flags.tagger(&settings, args.files.iter().all(|path| options.is_tokenised(path)))?;
    let files = args.files.into_iter().map(|path| TextFile { name: path.display().to_string(), path }).collect();
    match args.out {
        Some(location) => {
            tables::write(&tagger, files, options, args.time_column.as_deref(), &location, &settings.archive)
        }
        None => print(&tagger, files, options),
    }
}

fn print(tagger: &Tagger, files: Vec<TextFile>, options: ReadOptions) -> Result<()> {
    // A bar would draw over results that go to the same terminal.
    let bar = if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress::bar("tagging", None) };
    let mut batches = Batches::start(files, options);
    while let Some(batch) = batches.next_batch()? {
        bar.inc(batch.len() as u64);
        let write = |results| {
            let lines = tagging::json_lines(results)?;
            tagging::print(|out| lines.iter().try_for_each(|lines| out.write_all(lines)))
        };
        if !tag_batch(tagger, batch, write)? {
            break;
        }
    }
    Ok(())
}

/// Hands on the results part by part, for as long as `take` says to go on. Whether it did to the end.
fn tag_batch(
    tagger: &Tagger,
    batch: Vec<(Input, Option<Fields>)>,
    mut take: impl FnMut(Vec<TagResult>) -> Result<bool>,
) -> Result<bool> {
    let (inputs, fields): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let mut fields = fields.into_iter();
    for part in tagging::tag_in_parts(tagger, &inputs) {
        let results = part?.results.into_iter().zip(&mut fields);
        if !take(results.map(|(result, fields)| TagResult { fields, ..result }).collect())? {
            return Ok(false);
        }
    }
    Ok(true)
}
