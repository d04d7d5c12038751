//! Texts and answers in, and the latest results out.

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::guard::ProxyUser;
use super::state::check_size;
use super::{ApiError, AppState, Routes, in_background, parse, parse_query};
use crate::records::{Feedback, Source, TagResult};
use crate::tag::Input;
use crate::text::json::string_or_integer;

/// Starts the ids of a result that is not recorded, so that no answer on it is taken for valid.
const UNRECORDED: &str = "unrecorded-";
const RESULTS_PER_PAGE: u64 = 200;
const BYTES_PER_PAGE: usize = 8 << 20;
/// Texts that are being tagged for requests. The stream has first call on the cores.
static TAGGING: Semaphore = Semaphore::const_new(16);

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/tag", post(tag))
        .route("/v1/feedback", post(feedback))
        .route("/v1/results", get(results))
        .route("/v1/status", get(status))
}

#[derive(Deserialize)]
struct TagRequest {
    #[serde(default, deserialize_with = "string_or_integer")]
    id: Option<String>,
    text: String,
}

async fn tag(State(app): AppState, body: Bytes) -> Result<Json<TagResult>, ApiError> {
    let too_large = |error| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error);
    let TagRequest { id, text } = parse(&body)?;
    app.pipeline.config.input.check_length(&text).map_err(too_large)?;
    let tagger = app.pipeline.tagger.clone().context("this process does not have the tagger role")?;
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many texts are being tagged");
    let permit = TAGGING.try_acquire().map_err(busy)?;
    let input = Input { source: Source { topic: "http".into(), id, ..Source::default() }, time: Utc::now(), text };
    let mut result = in_background(move || {
        let _held_even_if_the_client_leaves = permit;
        tagger.kb().matched_bytes(&input.text).map_err(too_large)?;
        Ok(tagger.tag(&[input])?.results.pop().context("the tagger gave no result")?)
    })
    .await?;
    result.set_id(format!("{UNRECORDED}{}", result.id));
    Ok(Json(result))
}

async fn feedback(
    State(app): AppState,
    Extension(ProxyUser(user)): Extension<ProxyUser>,
    body: Bytes,
) -> Result<Response, ApiError> {
    check_size(&body)?;
    let mut json = serde_json::from_slice(&body).unwrap_or(Value::Null);
    let (_, target) = Feedback::parse(&body).map_err(|error| {
        match ["entity", "result"].iter().any(|key| json[key].as_str().is_some_and(|id| id.starts_with(UNRECORDED))) {
            true => ApiError::bad_request("results of /v1/tag are not recorded, and cannot be answered"),
            false => ApiError::bad_request(error),
        }
    })?;
    let is_changed = app.mend_type(&mut json) || user.is_some();
    user.into_iter().for_each(|user| json["user"] = user.into());
    let record = if is_changed { json.to_string().into() } else { body };
    app.send(&app.pipeline.config.topics.feedback, &target.result_id, Some(&record)).await
}

#[derive(Deserialize)]
struct Cursor {
    #[serde(default)]
    after: u64,
    epoch: Option<u32>,
}

async fn results(State(app): AppState, uri: Uri) -> Result<Response, ApiError> {
    #[derive(Serialize)]
    struct Page<'a> {
        results: Vec<&'a TagResult>,
        next: u64,
        epoch: u32,
        erasures: usize,
    }
    let cursor: Cursor = parse_query(&uri)?;
    in_background(move || {
        let recent = app.pipeline.monitor.results.now()?;
        let (next, epoch, erasures) = (recent.count, recent.epoch, recent.erasures);
        // Otherwise the cursor is that of another process.
        let is_ours = cursor.after <= next && cursor.epoch.is_none_or(|theirs| theirs == epoch);
        let new = if is_ours { next - cursor.after } else { next };
        let texts = recent.latest(new.min(RESULTS_PER_PAGE) as usize, BYTES_PER_PAGE);
        drop(recent);
        let results = texts.iter().rev().map(|text| &text.result).collect();
        Ok(Json(Page { results, next, epoch, erasures }).into_response())
    })
    .await
}

async fn status(State(app): AppState, Extension(ProxyUser(user)): Extension<ProxyUser>) -> Json<Value> {
    let (pipeline, settings) = (&app.pipeline, &app.pipeline.config);
    let (kb, model) = (pipeline.kb.current(), pipeline.tagger.as_ref().and_then(|tagger| tagger.model()));
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "roles": Vec::from_iter(pipeline.roles.iter().map(|role| role.name())),
        "waiting_for": pipeline.health.waiting(),
        "brokers": settings.kafka.brokers,
        "input": settings.topics.input.to_string(),
        "input_format": settings.input.describe(),
        "model_version": model.as_ref().map(|model| model.version()),
        "kb_version": kb.version(),
        "kb_names": kb.names(),
        "types": app.types(),
        "max_span_words": settings.trainer.max_span_words,
        "correction_users": settings.feedback.correction_users,
        "user": user,
    }))
}
