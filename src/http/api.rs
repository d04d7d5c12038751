//! The routes that use the running pipeline: its tagger and its topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{ApiError, in_background};
use crate::kb;
use crate::pipeline::{Handle, LARGEST_ANSWER};
use crate::records::{Feedback, Source, TagResult};
use crate::tag::Input;
use crate::text::json::{Record, string_or_integer};

/// Starts the ids of a result that is not recorded, so that no answer on it is taken for valid.
const UNRECORDED: &str = "unrecorded-";
/// Texts that are being tagged for requests. The stream has first call on the cores.
static TAGGING: Semaphore = Semaphore::const_new(16);

type PipelineState = State<Arc<Handle>>;

pub fn routes(pipeline: Arc<Handle>) -> Router {
    Router::new()
        .route("/v1/tag", post(tag))
        .route("/v1/feedback", post(feedback))
        .route("/v1/kb", post(add_name))
        .route("/v1/results", get(results))
        .route("/v1/status", get(status))
        // The guard has applied ours.
        .layer(DefaultBodyLimit::disable())
        .with_state(pipeline)
}

#[derive(Deserialize)]
struct TagRequest {
    #[serde(default, deserialize_with = "string_or_integer")]
    id: Option<String>,
    text: String,
}

async fn tag(State(pipeline): PipelineState, body: Bytes) -> Result<Json<TagResult>, ApiError> {
    let invalid = |error: &dyn std::error::Error| ApiError::bad_request(format!("not valid JSON: {error}"));
    let source = str::from_utf8(&body).map_err(|error| invalid(&error))?;
    let json = Record::parse(source).map_err(|error| invalid(&error))?.value;
    if !json.is_object() {
        return Err(ApiError::bad_request("expected a JSON object with `text`"));
    }
    let TagRequest { id, text } = serde_path_to_error::deserialize(json).map_err(ApiError::bad_request)?;
    pipeline.config.input.check_length(&text).map_err(|error| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error))?;
    let tagger = pipeline.tagger.clone().context("this process does not have the tagger role")?;
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many texts are being tagged");
    let permit = TAGGING.try_acquire().map_err(busy)?;
    let input = Input { source: Source { topic: "http".into(), id, ..Source::default() }, time: Utc::now(), text };
    let tag = move || {
        let _held_even_if_the_client_leaves = permit;
        match tagger.kb().matched_bytes(&input.text) {
            Ok(_) => tagger.tag(&[input])?.results.pop().context("the tagger gave no result").map(Ok),
            Err(error) => Ok(Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error))),
        }
    };
    let mut result = in_background(tag).await??;
    result.set_id(format!("{UNRECORDED}{}", result.id));
    Ok(Json(result))
}

async fn feedback(State(pipeline): PipelineState, body: Bytes) -> Result<Response, ApiError> {
    check_size(&body)?;
    let (_, target) = Feedback::parse(&body).map_err(|error| {
        let json = serde_json::from_slice(&body).unwrap_or(Value::Null);
        match ["entity", "result"].iter().any(|key| json[key].as_str().is_some_and(|id| id.starts_with(UNRECORDED))) {
            true => ApiError::bad_request("results of /v1/tag are not recorded, and cannot be answered"),
            false => ApiError::bad_request(error),
        }
    })?;
    send(&pipeline, &pipeline.config.topics.feedback, &target.result_id, &body).await
}

async fn add_name(State(pipeline): PipelineState, body: Bytes) -> Result<Response, ApiError> {
    check_size(&body)?;
    let list = kb::read_row(&body).map_err(|error| ApiError::bad_request(format!("{error:#}")))?;
    let row = list.rows().next().ok_or_else(|| ApiError::bad_request("the row has no `surface`"))?;
    let topic = Some(&pipeline.config.topics.kb).filter(|topic| !topic.is_empty()).context("topics.kb is empty")?;
    send(&pipeline, topic, &format!("{}:{}", row.r#type, row.surface), &body).await
}

fn check_size(body: &[u8]) -> Result<(), ApiError> {
    match body.len() {
        ..=LARGEST_ANSWER => Ok(()),
        _ => Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {LARGEST_ANSWER} bytes"))),
    }
}

async fn send(pipeline: &Handle, topic: &str, key: &str, value: &[u8]) -> Result<Response, ApiError> {
    pipeline.producer.send(topic, key, value).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"topic": topic, "key": key}))).into_response())
}

#[derive(Deserialize)]
struct Cursor {
    #[serde(default)]
    after: u64,
}

async fn results(
    State(pipeline): PipelineState,
    query: Result<Query<Cursor>, QueryRejection>,
) -> Result<Response, ApiError> {
    #[derive(Serialize)]
    struct Page<'a> {
        results: Vec<&'a TagResult>,
        next: u64,
        erasures: usize,
    }
    let page = pipeline.tail.since(query.map_err(ApiError::bad_request)?.after)?;
    let results = page.results.iter().map(Arc::as_ref).collect();
    Ok(Json(Page { results, next: page.next, erasures: page.erasures }).into_response())
}

async fn status(State(pipeline): PipelineState) -> Json<Value> {
    let (kb, settings) = (pipeline.kb.current(), &pipeline.config);
    let model = pipeline.tagger.as_ref().and_then(|tagger| tagger.model());
    let types = kb.types().iter().chain(&settings.trainer.types).chain(model.iter().flat_map(|model| model.types()));
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "roles": Vec::from_iter(pipeline.roles.iter().map(|role| role.name())),
        "waiting_for": pipeline.health.waiting(),
        "input": settings.topics.input.to_string(),
        "model_version": model.as_ref().map(|model| model.version()),
        "kb_version": kb.version(),
        "kb_names": kb.names(),
        "types": BTreeSet::from_iter(types),
    }))
}
