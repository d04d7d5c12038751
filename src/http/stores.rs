//! The routes that read the two stores, and so say the same in every process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{ApiError, in_background};
use crate::archive::{Archive, ArchiveStats};
use crate::model::ModelStore;
use crate::pipeline::Handle;

/// Of the latest files of entities, which is about a million rows.
const STATS_BYTES: u64 = 32 << 20;
const SUGGESTED_NAMES: usize = 100;
const LEAST_MENTIONS: usize = 2;
const SHORTEST_LIFETIME: Duration = Duration::from_secs(2);
/// What was read is kept for this many times as long as the reading took.
const LIFETIME_FACTOR: u32 = 20;

/// Each request that waits holds a thread.
static READING: Semaphore = Semaphore::const_new(32);

struct Stores {
    pipeline: Arc<Handle>,
    cards: Memo<Value>,
    stats: Memo<ArchiveStats>,
}

pub fn routes(pipeline: Arc<Handle>) -> Router {
    let stores = Arc::new(Stores { pipeline, cards: Memo::new(), stats: Memo::new() });
    Router::new().route("/v1/models", get(models)).route("/v1/kb/suggestions", get(names)).with_state(stores)
}

async fn models(State(stores): State<Arc<Stores>>) -> Result<Json<Value>, ApiError> {
    let read = move || Ok(json!({"models": *stores.cards()?, "acceptance": stores.stats()?.acceptance()}));
    read_in_background(read).await
}

async fn names(State(stores): State<Arc<Stores>>) -> Result<Json<Value>, ApiError> {
    let kb = stores.pipeline.kb.current();
    let read = move || Ok(json!({"names": stores.stats()?.suggestions(&kb, LEAST_MENTIONS, SUGGESTED_NAMES)}));
    read_in_background(read).await
}

async fn read_in_background(read: impl FnOnce() -> Result<Value> + Send + 'static) -> Result<Json<Value>, ApiError> {
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many requests are waiting for the stores");
    let permit = READING.try_acquire().map_err(busy)?;
    let read = move || {
        let _held_even_if_the_client_leaves = permit;
        read()
    };
    Ok(Json(in_background(read).await?))
}

impl Stores {
    fn stats(&self) -> Result<Arc<ArchiveStats>> {
        self.stats.get(|| {
            let archive = Archive::open(&self.pipeline.config.store.archive)?;
            ArchiveStats::read(&archive, archive.latest(STATS_BYTES)?)
        })
    }

    fn cards(&self) -> Result<Arc<Value>> {
        self.cards.get(|| {
            let store = ModelStore::open(&self.pipeline.config.store.models)?;
            let served = store.current().ok().flatten();
            let cards = store.history()?.into_iter().map(|past| {
                json!({
                    "version": past.version,
                    "created": past.created,
                    "served": served.as_ref() == Some(&past.version),
                    "texts": past.card.new_texts,
                    "answers": past.card.answers,
                    "gate": past.card.gate,
                })
            });
            Ok(cards.collect())
        })
    }
}

/// The last value read, until it expires. One request at a time reads it again, however many ask.
struct Memo<T>(Mutex<Option<MemoEntry<T>>>);

struct MemoEntry<T> {
    /// A failure is kept too, or each request that waited would try a store that is down in its turn.
    value: Result<Arc<T>, String>,
    expires: Instant,
}

impl<T> Memo<T> {
    fn new() -> Self {
        Self(Mutex::new(None))
    }

    fn get(&self, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut slot = self.0.lock();
        let began = Instant::now();
        slot.take_if(|entry| entry.expires <= began);
        let entry = slot.get_or_insert_with(|| {
            let value = read().map(Arc::new).map_err(|error| format!("{error:#}"));
            let lifetime = if value.is_ok() { LIFETIME_FACTOR * began.elapsed() } else { Duration::ZERO };
            MemoEntry { value, expires: Instant::now() + SHORTEST_LIFETIME.max(lifetime) }
        });
        entry.value.clone().map_err(anyhow::Error::msg)
    }
}
