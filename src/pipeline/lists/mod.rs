//! Keeps the knowledge base up with its files and its topic. What is broken keeps its last good rows.

mod files;
mod topic;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde::Deserialize;
use tracing::{error, info};

use super::RoleContext;
use super::follower::{CatchUp, Follower};
use crate::kb::{KnowledgeBase, List, ListFile, SharedKb};
use crate::runtime::metrics::{self, METRICS};
use crate::runtime::{Stop, spawn};
use files::WatchedFile;
pub use topic::TopicRows;
use topic::TopicView;

const FILE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The `[kb]` settings.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KbOptions {
    pub files: Vec<ListFile>,
    /// If unset, each name gets the rule that suits it.
    pub ignore_case: Option<bool>,
}

impl KbOptions {
    pub fn load(&self) -> Result<KnowledgeBase> {
        KnowledgeBase::load(&self.files, self.ignore_case)
    }
}

#[derive(Clone, Default)]
pub struct Lists {
    pub kb: SharedKb,
    sources: Arc<Mutex<Sources>>,
    topic_catch_up: Option<Arc<CatchUp>>,
}

#[derive(Default)]
struct Sources {
    files: Vec<WatchedFile>,
    topic: List,
    ignore_case: Option<bool>,
}

impl Lists {
    /// At first there is no last good version, so any file that is broken is an error.
    pub fn load(options: &KbOptions) -> Result<Self> {
        let files = options.files.iter().map(WatchedFile::open).collect::<Result<_>>()?;
        let sources = Sources { files, ignore_case: options.ignore_case, ..Sources::default() };
        let lists = Self { sources: Arc::new(sources.into()), ..Self::default() };
        lists.rebuild(&lists.sources.lock())?;
        Ok(lists)
    }

    /// Until `context` is told to stop.
    pub fn watch(&mut self, context: &RoleContext) -> Result<()> {
        let (lists, health, stop) = (self.clone(), context.health.clone(), context.stop.clone());
        spawn("lists", move || {
            // Never dropped, so that a crash shows as a hung disk does.
            std::mem::forget(health.watch("the watch on the lists"));
            while !stop.is_requested() {
                stop.sleep(FILE_CHECK_INTERVAL);
                lists.refresh_files();
            }
        })?;
        let topic = &context.config.topics.kb;
        if !topic.is_empty() {
            let lists = self.clone();
            let follower = Follower::start(context, topic, move || TopicView::new(lists.clone()))?;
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
            self.rebuild(&sources).unwrap_or_else(report);
        }
        let broken = sources.files.iter().filter(|file| file.is_broken).count();
        METRICS.kb_broken.with_label_values(&["files"]).set(broken as i64);
    }

    fn set_topic_rows(&self, rows: List) {
        let mut sources = self.sources.lock();
        if !rows.is_empty() || !sources.topic.is_empty() {
            sources.topic = rows;
            self.rebuild(&sources).unwrap_or_else(report);
        }
    }

    fn rebuild(&self, Sources { files, topic, ignore_case }: &Sources) -> Result<()> {
        let kb = self.kb.current().edited(files.iter().flat_map(|file| &file.lists), topic, *ignore_case)?;
        let (version, names) = (kb.version().map(String::from), kb.names());
        if version.as_deref() != self.kb.current().version() {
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
