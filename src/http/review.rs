//! The team's queue, and what people's answers have made of the recent texts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::Uri;
use axum::routing::{get, post};
use axum::{Extension, Json};
use chrono::Utc;
use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::ProxyUser;
use super::state::App;
use super::{ApiError, AppState, Reply, Routes, in_background, parse, parse_query};
use crate::review::{Claims, Filter, Progress, Question, Ranking, Review};

/// Each is lost only to a process that has got its own claims in.
const ATTEMPTS: usize = 20;

pub fn routes() -> Routes {
    Routes::new().route("/v1/review/next", post(next)).route("/v1/review/marks", get(marks))
}

#[derive(Deserialize)]
pub struct NextRequest {
    user: Option<String>,
    #[serde(default)]
    filter: Filter,
    /// The user gives up the questions that they hold, as when the filter has changed.
    #[serde(default)]
    release: bool,
    #[serde(default)]
    answered: Vec<String>,
    #[serde(default)]
    skipped: Vec<String>,
}

/// The proxy's word, or else the request's.
pub fn reviewer(ProxyUser(proxys): ProxyUser, stated: Option<String>) -> Result<String, ApiError> {
    let user = proxys.or(stated).filter(|user| !user.trim().is_empty());
    user.ok_or_else(|| ApiError::bad_request("`user` must say who is reviewing"))
}

async fn next(State(app): AppState, Extension(proxy): Extension<ProxyUser>, body: Bytes) -> Reply {
    let request: NextRequest = parse(&body)?;
    in_background(move || {
        let user = reviewer(proxy, request.user.clone())?;
        deal(&app, (&user, false), &request, |review| review.open_spans(&user, &request.filter))
    })
    .await
}

pub fn next_audit(app: &App, proxy: ProxyUser, request: &NextRequest) -> Reply {
    let user = reviewer(proxy, request.user.clone())?;
    let mut audits = app.audits.lock();
    audits.refresh()?;
    let audited = audits.texts();
    drop(audits);
    deal(app, (&user, true), request, |review| (review.open_audits(&audited), Ranking::default()))
}

fn deal(
    app: &App,
    reviewer: (&str, bool),
    request: &NextRequest,
    open: impl Fn(&Review) -> (Vec<Question>, Ranking),
) -> Reply {
    let ids = |all: &[String]| all.iter().map(|id| u64::from_str_radix(id, 16)).collect::<Result<_, _>>();
    let progress =
        ids(&request.answered).and_then(|answered| Ok(Progress { answered, skipped: ids(&request.skipped)? }));
    let progress = progress.map_err(|_| ApiError::bad_request("`answered` and `skipped` take the ids of questions"))?;
    // Before the lock, for which the others would wait as long again.
    app.review(|_, _| ())?;
    let _dealing = app.dealing.lock();
    for _ in 0..ATTEMPTS {
        let before = Claims::read(&app.models)?;
        pin_claimed(app, &before, &[])?;
        let (open, topics) = app.review(|review, _| (open(review), json!(review.topics())))?;
        let mut claims = before.clone();
        if request.release {
            claims.release(reviewer.0);
        }
        let (hand, waiting) = claims.deal(reviewer, &progress, open, Utc::now());
        if claims == before || claims.write(&app.models)? {
            pin_claimed(app, &claims, &hand)?;
            let describe = |one: &Question| json!({"id": format!("{:016x}", one.id), "entity": one.entity, "result": one.text.result});
            let recent = app.pipeline.monitor.results.now()?;
            return Ok(Json(json!({
                "questions": Vec::from_iter(hand.iter().map(describe)),
                "waiting": waiting,
                "topics": topics,
                "texts": recent.len(),
                "texts_left_out": recent.has_left_out,
            })));
        }
    }
    Err(anyhow::anyhow!("other processes keep changing the queue").into())
}

/// Keeps the texts that anybody has open at hand, however many have come since.
pub fn pin_claimed(app: &App, claims: &Claims, hand: &[Question]) -> Result<()> {
    let (monitor, mut texts) = (&app.pipeline.monitor, Vec::new());
    for (id, partition, offset) in BTreeSet::from_iter(claims.results(Utc::now())) {
        let in_hand = hand.iter().find(|question| question.text.result.id == id).map(|question| question.text.clone());
        let known = in_hand.or(monitor.results.now()?.find(id));
        // One that cannot be read must not close the queue to everybody.
        texts.extend(known.or_else(|| monitor.fetch(id, partition, offset).ok().flatten()));
    }
    monitor.results.now()?.pin(texts);
    Ok(())
}

#[derive(Deserialize)]
struct MarksRequest {
    /// With commas between.
    results: String,
}

async fn marks(State(app): AppState, uri: Uri) -> Reply {
    let MarksRequest { results } = parse_query(&uri)?;
    in_background(move || {
        let wanted = BTreeSet::from_iter(results.split(','));
        let found = app.review(|review, texts| {
            let texts = texts.iter().filter(|text| wanted.contains(text.result.id.as_str()));
            let describe = |text| json!({"marks": review.marks(text), "answer_ids": review.answer_ids(text)});
            BTreeMap::<_, Value>::from_iter(texts.map(|text| (text.result.id.clone(), describe(text))))
        })?;
        Ok(Json(json!({"results": found})))
    })
    .await
}
