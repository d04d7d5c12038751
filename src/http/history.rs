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

use super::{Refusal, in_background};
use crate::archive::Archive;
use crate::archive::survey::Survey;
use crate::model::ModelStore;
use crate::pipeline::Handle;

/// Of the latest files of entities, which is about a million rows.
const SURVEYED_BYTES: u64 = 32 << 20;
const SUGGESTED_NAMES: usize = 100;
const LEAST_MENTIONS: usize = 2;
const SHORTEST_KEEP: Duration = Duration::from_secs(2);
/// What was read is kept for this many times as long as the reading took.
const KEEP_FACTOR: u32 = 20;

/// Each request that waits holds a thread.
static READING: Semaphore = Semaphore::const_new(32);

struct History {
    pipeline: Arc<Handle>,
    cards: Kept<Value>,
    survey: Kept<Survey>,
}

pub fn routes(pipeline: Arc<Handle>) -> Router {
    let history = Arc::new(History { pipeline, cards: Kept(None.into()), survey: Kept(None.into()) });
    Router::new().route("/v1/models", get(models)).route("/v1/kb/suggestions", get(names)).with_state(history)
}

async fn models(State(history): State<Arc<History>>) -> Result<Json<Value>, Refusal> {
    let read = move || Ok(json!({"models": *history.cards()?, "acceptance": history.survey()?.acceptance()}));
    in_turn(read).await
}

async fn names(State(history): State<Arc<History>>) -> Result<Json<Value>, Refusal> {
    let kb = history.pipeline.kb.current();
    let read = move || Ok(json!({"names": history.survey()?.suggestions(&kb, LEAST_MENTIONS, SUGGESTED_NAMES)}));
    in_turn(read).await
}

async fn in_turn(read: impl FnOnce() -> Result<Value> + Send + 'static) -> Result<Json<Value>, Refusal> {
    let busy = |_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many requests are waiting for the stores");
    let turn = READING.try_acquire().map_err(busy)?;
    let read = move || {
        let _also_if_the_client_has_left = turn;
        read()
    };
    Ok(Json(in_background(read).await?))
}

impl History {
    fn survey(&self) -> Result<Arc<Survey>> {
        self.survey.get(|| {
            let archive = Archive::open(&self.pipeline.settings.store.archive)?;
            Survey::of(&archive, archive.latest(SURVEYED_BYTES)?)
        })
    }

    fn cards(&self) -> Result<Arc<Value>> {
        self.cards.get(|| {
            let store = ModelStore::open(&self.pipeline.settings.store.models)?;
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

/// Read by one request at a time, however many ask.
struct Kept<T>(Mutex<Option<(Instant, Outcome<T>)>>);
/// A failure is kept too, or each request that waited would try a store that is down in its turn.
type Outcome<T> = Result<Arc<T>, String>;

impl<T> Kept<T> {
    fn get(&self, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let (mut kept, began) = (self.0.lock(), Instant::now());
        kept.take_if(|(until, _)| *until <= began);
        let (_, outcome) = kept.get_or_insert_with(|| {
            let outcome = read().map(Arc::new).map_err(|error| format!("{error:#}"));
            let rest = if outcome.is_ok() { KEEP_FACTOR * began.elapsed() } else { Duration::ZERO };
            (Instant::now() + SHORTEST_KEEP.max(rest), outcome)
        });
        outcome.clone().map_err(anyhow::Error::msg)
    }
}
