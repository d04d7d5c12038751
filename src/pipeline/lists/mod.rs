//! Keeps the knowledge base up with its files and its topic. What is broken keeps its last good rows.

mod doubt;
mod files;
mod last_good;
mod topic;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use tracing::{error, info};

use super::follower::{CatchUp, Follower};
use super::{Config, RoleContext};
use crate::kb::{KnowledgeBase, List, ListFile, SharedKb};
use crate::model::{self, Scorer, TokenClassifier};
use crate::runtime::metrics::{self, METRICS};
use crate::runtime::{Stop, UsageError, spawn};
use files::WatchedFile;
pub use last_good::LastGood;
pub use topic::TopicRows;
use topic::TopicView;

const FILE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Times the usual limit on silence. Ten million names take minutes to load.
const LOADING_ALLOWANCE: u32 = 6;

/// The `[kb]` settings.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KbOptions {
    pub files: Vec<ListFile>,
    /// If unset, each name gets the rule that suits it.
    pub ignore_case: Option<bool>,
    /// A token-classification model, as a folder or a hub name.
    pub pretrained: Option<String>,
    /// Each is `THEIRS=OURS`, or `THEIRS=` to leave a type out.
    pub pretrained_types: Vec<String>,
}

impl KbOptions {
    pub fn validate(&self) -> Result<(), UsageError> {
        let is_idle = self.pretrained.is_none() && !self.pretrained_types.is_empty();
        if is_idle {
            return Err(UsageError(
                "--pretrained-type (kb.pretrained_types) needs --pretrained (kb.pretrained)".into(),
            ));
        }
        self.renamed_types().map(drop)
    }

    fn renamed_types(&self) -> Result<Vec<(&str, &str)>, UsageError> {
        let mut renamed = Vec::new();
        for rule in &self.pretrained_types {
            let names = rule.split_once('=').map(|(theirs, ours)| (theirs.trim(), ours.trim()));
            renamed.push(names.filter(|(_, ours)| !ours.contains(char::is_control)).ok_or_else(|| {
                UsageError(format!(
                    "--pretrained-type (kb.pretrained_types) takes PER=person to rename a type, or MISC= to leave it \
                     out, and not {rule:?}"
                ))
            })?);
        }
        Ok(renamed)
    }

    /// It is downloaded if need be.
    pub fn load_pretrained(&self, options: &model::Options) -> Result<Option<Arc<dyn Scorer>>> {
        let Some(name) = &self.pretrained else { return Ok(None) };
        Ok(Some(Arc::new(TokenClassifier::load(name, &self.renamed_types()?, options)?)))
    }

    pub fn load(&self) -> Result<KnowledgeBase> {
        KnowledgeBase::load(&self.files, self.ignore_case)
    }
}

#[derive(Clone, Default)]
pub struct Lists {
    pub kb: SharedKb,
    pub pretrained: Option<Arc<dyn Scorer>>,
    sources: Arc<Mutex<Sources>>,
    topic_catch_up: Option<Arc<CatchUp>>,
    last_good: Option<LastGood>,
}

#[derive(Default)]
struct Sources {
    files: Vec<WatchedFile>,
    topic: List,
    ignore_case: Option<bool>,
}

impl Lists {
    /// A file that is broken, and has no last good version, is an error.
    pub fn load(config: &Config) -> Result<Self> {
        let last_good = LastGood::open(config)?;
        let files = config.kb.files.iter().map(|file| WatchedFile::open(file, &last_good)).collect::<Result<_>>()?;
        let sources = Sources { files, ignore_case: config.kb.ignore_case, ..Sources::default() };
        let pretrained = config.kb.load_pretrained(&config.model)?;
        let lists =
            Self { sources: Arc::new(sources.into()), pretrained, last_good: Some(last_good), ..Self::default() };
        lists.use_files(&mut lists.sources.lock())?;
        Ok(lists)
    }

    /// Until `context` is told to stop.
    pub fn watch(&mut self, context: &RoleContext) -> Result<()> {
        let last_good = self.last_good.clone().context("the lists are not loaded")?;
        let (saving, stop) = (last_good.clone(), context.stop.clone());
        spawn("list-copies", move || saving.keep_saving(&stop))?;
        let (lists, health, stop) = (self.clone(), context.health.clone(), context.stop.clone());
        spawn("lists", move || {
            let heartbeat = health.watch("the watch on the lists");
            heartbeat.allow(LOADING_ALLOWANCE);
            // Never dropped, so that a crash shows as a hung disk does.
            std::mem::forget(heartbeat);
            while !stop.is_requested() {
                stop.sleep(FILE_CHECK_INTERVAL);
                lists.refresh_files();
            }
        })?;
        let topic = &context.config.topics.kb;
        if !topic.is_empty() {
            let (lists, name) = (self.clone(), topic.clone());
            let new_view = move || TopicView::new(lists.clone(), last_good.clone(), name.clone());
            let follower = Follower::start(context, topic, new_view)?;
            self.topic_catch_up = Some(follower.catch_up);
        }
        Ok(())
    }

    pub fn wait_for_the_topic(&self, stop: &Stop) {
        if let Some(catch_up) = &self.topic_catch_up {
            catch_up.wait(stop);
        }
    }

    fn refresh_files(&self) {
        let mut sources = self.sources.lock();
        let mut has_changed = false;
        for file in &mut sources.files {
            has_changed |= file.refresh();
        }
        if has_changed {
            self.use_files(&mut sources).unwrap_or_else(report);
        }
        let broken = sources.files.iter().filter(|file| file.is_broken).count();
        METRICS.kb_broken.with_label_values(&["files"]).set(broken as i64);
    }

    /// Some limits hold for all lists together, so rows that read well may still be refused.
    fn use_files(&self, sources: &mut Sources) -> Result<()> {
        let Err(refusal) = self.rebuild(sources) else {
            sources.files.iter_mut().for_each(WatchedFile::confirm);
            return Ok(());
        };
        sources.files.iter_mut().for_each(WatchedFile::reject);
        self.rebuild(sources).map(|()| report(refusal))
    }

    fn set_topic_rows(&self, rows: List) -> Result<()> {
        let mut sources = self.sources.lock();
        if rows.is_empty() && sources.topic.is_empty() {
            return Ok(());
        }
        let earlier = std::mem::replace(&mut sources.topic, rows);
        self.rebuild(&sources).inspect_err(|_| sources.topic = earlier)
    }

    fn rebuild(&self, Sources { files, topic, ignore_case }: &Sources) -> Result<()> {
        let kb = self.kb.current().edited(files.iter().flat_map(WatchedFile::lists), topic, *ignore_case)?;
        let (version, names) = (kb.version().map(String::from), kb.names());
        if version.as_deref() != self.kb.current().version() || !kb.linker().is_same_as(self.kb.current().linker()) {
            self.kb.replace(kb);
            info!("the knowledge base has {names} names, as version {}", version.as_deref().unwrap_or("none"));
            metrics::set_version(&METRICS.kb, version.as_deref());
            METRICS.kb_names.set(names as i64);
        }
        Ok(())
    }
}

fn report(error: anyhow::Error) {
    error!("{error:#}; the last good version stays in use");
}
