//! What the commands on files share: their flags, the tagger these describe, and standard output.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use chrono::DateTime;
use clap::builder::RangedU64ValueParser;
use rayon::prelude::*;

use super::lists::ListFlags;
use crate::model::{ModelFolder, ModelStore};
use crate::pipeline::{InputOptions, KbOptions, StoreOptions};
use crate::records::{Source, TagResult};
use crate::runtime::UsageError;
use crate::settings::Settings;
use crate::tag::{Input, Tagger};
use crate::text::corpus::Text;

/// Texts handed to the tagger at once: enough to fill every core, or to keep a GPU busy while more are tokenised.
pub const BATCH_TEXTS: usize = if cfg!(feature = "cuda") { 8192 } else { 512 };

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("models").multiple(true).args(["model", "config"]))]
pub struct TaggerFlags {
    #[command(flatten)]
    lists: ListFlags,
    /// A model store, or the folder of one version [default: store.models with --config]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Use the lists alone, and not the model store that --config names
    #[arg(long, conflicts_with_all = ["model", "cascade"])]
    no_model: bool,
    /// How many candidate types a model lists for each entity [default: 3]
    #[arg(long, value_name = "N", value_parser = at_least_one())]
    top_k: Option<usize>,
    /// Let a light model pass the texts that it is unsure of to its teacher
    #[arg(long, requires = "models")]
    cascade: bool,
    /// The pipeline's settings, whose lists, model store, [input], [tagger] and [model] apply
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl TaggerFlags {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::load(self.config.as_deref())?;
        settings.tagger.top_k = self.top_k.unwrap_or(settings.tagger.top_k);
        settings.tagger.cascade |= self.cascade;
        settings.kb = lists(&self.lists, self.config.as_deref(), settings.kb)?;
        Ok(settings)
    }

    pub fn input<'a>(&self, settings: &'a Settings) -> Option<&'a InputOptions> {
        self.config.as_ref().map(|_| &settings.input)
    }

    /// `is_tokenised` if the texts come from CoNLL columns.
    pub fn tagger(&self, settings: &Settings, is_tokenised: bool) -> Result<Tagger> {
        let model = match &self.model {
            Some(location) => Some(ModelFolder::locate(location)?),
            None if self.config.is_some() && !self.no_model => served_model(&settings.store.models)?,
            None => None,
        };
        if settings.kb.files.is_empty() && model.is_none() {
            bail!(UsageError("nothing to tag with: give --kb FILE, --model DIR or both".into()));
        }
        let tagger = Tagger::new(Arc::new(settings.kb.load()?.ignoring_spacing(is_tokenised)), settings.tagger.clone());
        if let Some(folder) = &model {
            tagger.load_model(folder, &settings.model)?;
        }
        Ok(tagger)
    }
}

/// Those of the settings count only with `--config`: one left in the environment must not slip into a score.
pub fn lists(flags: &ListFlags, config: Option<&Path>, settings: KbOptions) -> Result<KbOptions> {
    if config.is_some() { flags.over(settings) } else { flags.over_rules_of(settings) }
}

/// What the pipeline would serve. Before its first run that is nothing, and the default store does not exist.
fn served_model(location: &Path) -> Result<Option<ModelFolder>> {
    let store = ModelStore::open(location)?;
    let version = store.current().context("cannot use store.models; --no-model tags without it")?;
    if version.is_none() && location != StoreOptions::default().models {
        store.expect_existing().context("cannot use store.models; --no-model tags without it")?;
    }
    Ok(version.map(|version| store.model_folder(&version)))
}

pub fn at_least_one() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

/// The text at `index` in a file. Where it has no time, a fixed one makes the same file give the same results.
pub fn input(file: &str, index: usize, Text { id, text, time, .. }: Text) -> Input {
    let source = Source { topic: file.into(), partition: 0, offset: index as i64, id };
    Input { source, time: time.unwrap_or(DateTime::UNIX_EPOCH), text }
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
