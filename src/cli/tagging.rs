//! What `tag`, `eval` and `bench` share: their flags, the tagger these describe, and standard output.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use chrono::DateTime;
use clap::builder::RangedU64ValueParser;
use rayon::prelude::*;

use super::lists::ListFlags;
use crate::model::ModelFolder;
use crate::records::{Source, TagResult};
use crate::runtime::UsageError;
use crate::settings::Settings;
use crate::tag::{Input, Options, Tagger};
use crate::text::corpus::Text;

/// Texts handed to the tagger at once: enough to fill every core, or to keep a GPU busy while more are tokenised.
pub const BATCH_TEXTS: usize = if cfg!(feature = "cuda") { 8192 } else { 512 };

#[derive(clap::Args)]
pub struct TaggerFlags {
    #[command(flatten)]
    lists: ListFlags,
    /// A model store, or the folder of one version
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// How many candidate types a model lists for each entity [default: 3]
    #[arg(long, value_name = "N", value_parser = at_least_one())]
    top_k: Option<usize>,
    /// Let a light model pass the texts that it is unsure of to its teacher
    #[arg(long, requires = "model")]
    cascade: bool,
    /// A settings file, whose [kb], [tagger] and [model] sections apply
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl TaggerFlags {
    pub fn tagger(self) -> Result<Tagger> {
        self.tagger_with(|_| {})
    }

    /// `adjust` has the last word on the `[tagger]` settings.
    pub fn tagger_with(self, adjust: impl FnOnce(&mut Options)) -> Result<Tagger> {
        let mut settings = Settings::load(self.config.as_deref())?;
        settings.tagger.top_k = self.top_k.unwrap_or(settings.tagger.top_k);
        settings.tagger.cascade |= self.cascade;
        adjust(&mut settings.tagger);
        // A list left in the environment for the pipeline must not slip into the score of `eval --model`.
        let lists = match self.config {
            Some(_) => self.lists.over(settings.kb)?,
            None => self.lists.over_rules_of(settings.kb)?,
        };
        if lists.files.is_empty() && self.model.is_none() {
            bail!(UsageError("nothing to tag with: give --kb FILE, --model DIR or both".into()));
        }
        let tagger = Tagger::new(Arc::new(lists.load()?), settings.tagger);
        if let Some(path) = &self.model {
            tagger.load_model(&ModelFolder::locate(path)?, &settings.model)?;
        }
        Ok(tagger)
    }
}

pub fn at_least_one() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

/// The text at `index` in a file. It has no timestamp, and a fixed one makes the same file give the same results.
pub fn input(file: &str, index: usize, Text { id, text }: Text) -> Input {
    let source = Source { topic: file.into(), partition: 0, offset: index as i64, id };
    Input { source, time: DateTime::UNIX_EPOCH, text }
}

/// A line for each result, written on all cores and so in several pieces.
pub fn json_lines(results: Vec<TagResult>) -> serde_json::Result<Vec<Vec<u8>>> {
    const RESULTS_PER_TASK: usize = 64;
    let append = |mut lines: Vec<u8>, result: TagResult| {
        serde_json::to_writer(&mut lines, &result)?;
        lines.push(b'\n');
        Ok(lines)
    };
    results.into_par_iter().with_min_len(RESULTS_PER_TASK).try_fold(Vec::new, append).collect()
}

/// Writes to standard output and flushes. `false` if the reader has left, as `head` does, which is no error.
pub fn print(write: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<bool> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write to standard output"),
    }
}
