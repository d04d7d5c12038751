//! What the commands on files share: their flags, the tagger these describe, and standard output.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use chrono::DateTime;
use clap::builder::RangedU64ValueParser;
use rayon::prelude::*;

use super::config::ConfigFlags;
use super::lists::ListFlags;
use crate::kb::{KnowledgeBase, List, ListFile};
use crate::model::{ModelFolder, ModelStore};
use crate::pipeline::{InputOptions, KbOptions, dry_run};
use crate::records::{Source, TagResult};
use crate::runtime::UsageError;
use crate::settings::Settings;
use crate::tag::{Input, ServedModel, Tagged, Tagger, Weight};
use crate::text::corpus::Text;

/// Texts handed to the tagger at once: enough to fill every core, or to keep a GPU busy while more are tokenised.
pub const BATCH_TEXTS: usize = if cfg!(feature = "cuda") { 8192 } else { 512 };

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("models").multiple(true).args(["model", "config", "name"]))]
pub struct TaggerFlags {
    #[command(flatten)]
    lists: ListFlags,
    /// A model store, or the folder of one version [default: store.models with --config]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Use the lists alone, and not the model store that --config names
    #[arg(long, conflicts_with_all = ["model", "cascade", "pretrained"])]
    no_model: bool,
    /// How many candidate types a model lists for each entity [default: 3]
    #[arg(long, value_name = "N", value_parser = at_least_one())]
    top_k: Option<usize>,
    /// Let a light model pass the texts that it is unsure of to its teacher
    #[arg(long, requires = "models")]
    cascade: bool,
    #[command(flatten)]
    config: ConfigFlags,
}

impl TaggerFlags {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = self.config.load()?;
        settings.tagger.top_k = self.top_k.unwrap_or(settings.tagger.top_k);
        settings.tagger.cascade |= self.cascade;
        settings.kb = lists(&self.lists, self.config.are_given(), settings.kb)?;
        settings.kb.pretrained.take_if(|_| self.no_model);
        Ok(settings)
    }

    pub fn input<'a>(&self, settings: &'a Settings) -> Option<&'a InputOptions> {
        self.config.are_given().then_some(&settings.input)
    }

    pub fn has_config(&self) -> bool {
        self.config.are_given()
    }

    /// `is_tokenised` if the texts come from CoNLL columns.
    pub fn tagger(&self, settings: &Settings, is_tokenised: bool) -> Result<Tagger> {
        self.tagger_with(settings, &List::default(), is_tokenised)
    }

    pub fn tagger_with(&self, settings: &Settings, topic_rows: &List, is_tokenised: bool) -> Result<Tagger> {
        let model = match &self.model {
            Some(location) => Some(ModelFolder::locate(location)?),
            None if self.config.are_given() && !self.no_model => served_model(settings)?,
            None => None,
        };
        let pretrained = settings.kb.load_pretrained(&settings.model)?;
        if settings.kb.files.is_empty() && topic_rows.is_empty() && model.is_none() && pretrained.is_none() {
            bail!(UsageError("nothing to tag with: give --kb FILE, --model DIR or --pretrained NAME".into()));
        }
        let kb = KnowledgeBase::join(&ListFile::read_all(&settings.kb.files)?, topic_rows, settings.kb.ignore_case)?;
        let tagger = Tagger::new(Arc::new(kb.ignoring_spacing(is_tokenised)), settings.tagger.clone())
            .with_pretrained(pretrained);
        if let Some(folder) = &model {
            tagger.load_model(folder, &settings.model)?;
        }
        Ok(tagger)
    }
}

/// Those of the settings count only with `--config`: one left in the environment must not slip into a score.
pub fn lists(flags: &ListFlags, has_config: bool, settings: KbOptions) -> Result<KbOptions> {
    if has_config { flags.over(settings) } else { flags.over_rules_of(settings) }
}

/// The names on the pipeline's kb topic.
pub fn topic_rows(settings: &Settings) -> Result<List> {
    if settings.topics.kb.is_empty() {
        return Ok(List::default());
    }
    let config = settings.pipeline();
    let rows = dry_run::connect(&config).and_then(|_| dry_run::read_kb_topic(&config));
    Ok(rows.context("cannot read the names on topics.kb; set it to \"\" to go without them")?.0)
}

/// What the pipeline would serve. Before its first run that is nothing, and the default store does not exist.
fn served_model(settings: &Settings) -> Result<Option<ModelFolder>> {
    let store = ModelStore::open(&settings.store.models)?;
    let version = store.current().context("cannot use store.models; --no-model tags without it")?;
    if version.is_none() && !settings.pipeline().has_default_models() {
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

/// Parts whose results fit in memory, up to the first text that cannot be tagged. Stop at the first error.
pub fn tag_in_parts(tagger: &Tagger, inputs: &[Input]) -> impl Iterator<Item = Result<Tagged>> {
    tag_in_parts_with(tagger, tagger.model(), inputs)
}

pub fn tag_in_parts_with(
    tagger: &Tagger,
    model: Option<Arc<ServedModel>>,
    inputs: &[Input],
) -> impl Iterator<Item = Result<Tagged>> {
    let (mut weights, mut refusal) = (Vec::new(), None);
    for (weight, Input { source, .. }) in tagger.weigh(inputs, |input| &input.text).into_iter().zip(inputs) {
        match weight {
            Ok(weight) => weights.push(weight),
            Err(error) => {
                refusal = Some(error.context(format!("{}, text {}", source.topic, source.offset + 1)));
                break;
            }
        }
    }
    let mut done = 0;
    std::iter::from_fn(move || {
        let part = &inputs[done..][..Weight::part_length(&weights[done..])];
        done += part.len();
        if part.is_empty() { refusal.take().map(Err) } else { Some(tagger.tag_with(model.as_deref(), part, None)) }
    })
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
