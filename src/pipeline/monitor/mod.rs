//! Views of the whole pipeline, for the metrics and the console. They read its topics, and change nothing.

mod cluster;
mod lag;
mod refusals;
mod sources;
mod tail;
mod watch;

use std::sync::Arc;

use anyhow::Result;

use super::RoleContext;
use super::parse::parse_result;
use crate::archive::{Archive, Erasures};
use crate::kafka::{self, Partition};
use crate::review::RecentText;
pub use lag::watch_lag;
use watch::Watch;

/// Each part reads only while somebody looks.
pub struct Monitor {
    context: RoleContext,
    pub results: Watch<sources::Results>,
    pub answers: Watch<sources::Answers>,
    pub corrections: Watch<sources::Corrections>,
    pub added_names: Watch<sources::AddedNames>,
    pub refusals: Watch<refusals::Refusals>,
    pub cluster: Watch<cluster::Cluster>,
}

impl Monitor {
    pub(super) fn new(context: &RoleContext) -> Self {
        Self {
            context: context.clone(),
            results: Watch::new(context),
            answers: Watch::new(context),
            corrections: Watch::new(context),
            added_names: Watch::new(context),
            refusals: Watch::new(context),
            cluster: Watch::new(context),
        }
    }

    /// Why some parts cannot be read.
    pub fn errors(&self) -> Vec<String> {
        let (results, answers, corrections) = (self.results.error(), self.answers.error(), self.corrections.error());
        [results, answers, corrections, self.added_names.error(), self.refusals.error()].into_iter().flatten().collect()
    }

    /// A result from its place on the topic, unless it is gone or forgotten.
    pub fn fetch(&self, result_id: &str, partition: i32, offset: i64) -> Result<Option<Arc<RecentText>>> {
        let config = &self.context.config;
        if Erasures::read(&Archive::open(&config.store.archive)?)?.cover_message(result_id) {
            return Ok(None);
        }
        let (place, mut found) = ([(Partition::new(&config.topics.entities, partition), offset)].into(), None);
        kafka::records_from(&self.context.kafka, place, |record| found = parse_result(&record).ok())?;
        Ok(found
            .filter(|result| result.id == result_id)
            .map(|result| RecentText::new(result, partition, offset).into()))
    }
}
