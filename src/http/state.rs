//! What the routes share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::ApiError;
use super::memo::Memo;
use super::versions::VersionTagger;
use crate::archive::{Archive, ArchiveStats, Trends};
use crate::eval::audit::Audits;
use crate::feedback::UserTrust;
use crate::model::ModelStore;
use crate::pipeline::{Handle, LARGEST_ANSWER};
use crate::review::{RecentText, Review};
use crate::text::caseless;

/// Of the latest files of entities, which is about a million rows.
pub const STATS_BYTES: u64 = 32 << 20;

pub struct App {
    pub pipeline: Arc<Handle>,
    pub stuck_after: Duration,
    pub models: ModelStore,
    pub audits: Mutex<Audits>,
    pub versions: VersionTagger,
    /// Held while the claims are changed, so that only processes race for them.
    pub dealing: Mutex<()>,
    pub cards: Memo<Value>,
    pub trends: Memo<Trends>,
    pub users: Memo<BTreeMap<String, UserTrust>>,
    stats: Memo<ArchiveStats>,
}

impl App {
    pub fn new(pipeline: Arc<Handle>, stuck_after: Duration) -> Result<Self> {
        let models = ModelStore::open(&pipeline.config.store.models)?;
        Ok(Self {
            audits: Audits::new(&models).into(),
            versions: VersionTagger::new(pipeline.clone(), models.clone()),
            pipeline,
            stuck_after,
            models,
            dealing: Mutex::new(()),
            cards: Memo::new(),
            trends: Memo::new(),
            users: Memo::new(),
            stats: Memo::new(),
        })
    }

    pub fn stats(&self) -> Result<Arc<ArchiveStats>> {
        self.stats.get(|| {
            let archive = Archive::open(&self.pipeline.config.store.archive)?;
            ArchiveStats::read(&archive, archive.latest(STATS_BYTES)?)
        })
    }

    /// `look` is also given the recent texts, the newest first.
    pub fn review<T>(&self, look: impl FnOnce(&Review, &[Arc<RecentText>]) -> T) -> Result<T> {
        let monitor = &self.pipeline.monitor;
        // So that all three load side by side, and none is waited for while another is locked.
        monitor.answers.start()?;
        monitor.corrections.start()?;
        let texts = monitor.results.loaded()?.all();
        drop(monitor.corrections.loaded()?);
        let (answers, corrected) = (monitor.answers.loaded()?, monitor.corrections.now()?);
        Ok(look(&Review::new(&texts, &answers, &corrected, self.pipeline.config.feedback.correction_users), &texts))
    }

    pub fn types(&self) -> BTreeSet<String> {
        let (kb, model) = (self.pipeline.kb.current(), self.pipeline.tagger.as_ref().and_then(|tagger| tagger.model()));
        let listed = kb.types().iter().chain(&self.pipeline.config.trainer.types);
        listed.chain(model.iter().flat_map(|model| model.types())).cloned().collect()
    }

    /// The known type that `typed` is in another letter case, or else `typed` itself.
    pub fn usual_type(&self, typed: &str) -> String {
        let types = self.types();
        match Vec::from_iter(types.iter().filter(|known| caseless(known) == caseless(typed)))[..] {
            [only] => only.clone(),
            _ => typed.into(),
        }
    }

    /// Gives the `type` of `record` its usual spelling. Whether that was another.
    pub fn mend_type(&self, record: &mut Value) -> bool {
        let Some(Value::String(typed)) = record.get_mut("type") else { return false };
        let usual = self.usual_type(typed);
        std::mem::replace(typed, usual) != *typed
    }

    /// No value is a tombstone.
    pub async fn send(&self, topic: &str, key: &str, value: Option<&[u8]>) -> Result<Response, ApiError> {
        value.map_or(Ok(()), check_size)?;
        self.pipeline.producer.send(topic, key, value).await?;
        Ok((StatusCode::ACCEPTED, Json(json!({"topic": topic, "key": key}))).into_response())
    }
}

pub fn check_size(record: &[u8]) -> Result<(), ApiError> {
    match record.len() {
        ..=LARGEST_ANSWER => Ok(()),
        _ => Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {LARGEST_ANSWER} bytes"))),
    }
}
