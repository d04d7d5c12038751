//! Tags texts as any version would, with today's list and without people's corrections.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use chrono::DateTime;
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::ApiError;
use crate::eval::Found;
use crate::model::ModelStore;
use crate::pipeline::{Handle, Role};
use crate::records::{Source, TextKey};
use crate::store::is_outage;
use crate::tag::{self, Input, LIST_ALONE, Tagger};

const CACHED_TEXTS: usize = 10_000;
/// So that the stream's batches get their turns.
const TEXTS_PER_BATCH: usize = 8;

pub struct VersionTagger {
    pipeline: Arc<Handle>,
    models: ModelStore,
    /// By the versions of the model and the list.
    cache: Cache<(String, Option<String>, TextKey), Vec<Found>>,
    /// Each request may hold a model of its own.
    turn: Mutex<()>,
}

impl VersionTagger {
    pub fn new(pipeline: Arc<Handle>, models: ModelStore) -> Self {
        Self { pipeline, models, cache: Cache::new(CACHED_TEXTS), turn: Mutex::new(()) }
    }

    /// The list, and what is served if that is more.
    pub fn usual(&self) -> Result<Vec<String>> {
        let served = self.models.current()?.or(self.pipeline.pretrained.as_ref().map(|model| model.version().into()));
        Ok([LIST_ALONE.into()].into_iter().chain(served).collect())
    }

    /// The version with this name or number, and its entities in each of `texts`.
    pub fn find(&self, name: &str, texts: &[&str]) -> Result<(String, Vec<Vec<Found>>), ApiError> {
        if self.pipeline.roles == [Role::Archiver] {
            return Err(
                anyhow::anyhow!("this process has no lists: ask one with the tagger or the trainer role").into()
            );
        }
        let is_pretrained = self.pipeline.pretrained.as_ref().is_some_and(|model| model.version() == name);
        let version =
            if name == LIST_ALONE || is_pretrained { name.into() } else { stored_version(&self.models, name)? };
        let _turn = self.turn.lock();
        let kb = self.pipeline.kb.current();
        let key = |text: &str| (version.clone(), kb.version().map(String::from), TextKey::of(text));
        let mut found = Vec::from_iter(texts.iter().map(|text| self.cache.get(&key(text))));
        let unknown = Vec::from_iter((0..texts.len()).filter(|&index| found[index].is_none()));
        if !unknown.is_empty() {
            let options = tag::Options { cache_bytes: 0, ..self.pipeline.config.tagger.clone() };
            let tagger = Tagger::new(kb.clone(), options);
            let tagger = tagger.with_pretrained(self.pipeline.pretrained.clone().filter(|_| name != LIST_ALONE));
            let served =
                self.pipeline.tagger.as_ref().and_then(|own| own.model()).filter(|one| one.version() == version);
            if served.is_none() && name != LIST_ALONE && !is_pretrained {
                tagger.load_model(&self.models.model_folder(&version), &self.pipeline.config.model)?;
            }
            let model = served.or(tagger.model());
            for batch in unknown.chunks(TEXTS_PER_BATCH) {
                let input = |&index: &usize| Input {
                    source: Source::default(),
                    time: DateTime::UNIX_EPOCH,
                    text: texts[index].into(),
                };
                let inputs = Vec::from_iter(batch.iter().map(input));
                tagger.weigh(&inputs, |input| &input.text).into_iter().try_for_each(|weight| weight.map(drop))?;
                for (&index, result) in batch.iter().zip(tagger.tag_with(model.as_deref(), &inputs, None)?.results) {
                    self.cache.insert(key(texts[index]), found[index].insert(Found::all_in(&result)).clone());
                }
            }
        }
        Ok((version, found.into_iter().collect::<Option<_>>().context("the tagger gave no result")?))
    }
}

/// By its name or number.
pub fn stored_version(models: &ModelStore, name: &str) -> Result<String, ApiError> {
    models.find(name).map_err(|error| match is_outage(&error) {
        true => error.into(),
        false => ApiError::new(StatusCode::NOT_FOUND, error),
    })
}
