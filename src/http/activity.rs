//! What the stream has been about, and how its reviewers are doing.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use serde_json::json;

use super::state::STATS_BYTES;
use super::{AppState, Reply, Routes, in_background};
use crate::archive::{Archive, Trends};
use crate::learn;

pub fn routes() -> Routes {
    Routes::new().route("/v1/trends", get(trends)).route("/v1/users", get(users))
}

async fn trends(State(app): AppState) -> Reply {
    in_background(move || {
        let trends = app.trends.get(|| {
            let archive = Archive::open(&app.pipeline.config.store.archive)?;
            Trends::read(&archive, archive.latest(STATS_BYTES)?)
        })?;
        Ok(Json(json!(*trends)))
    })
    .await
}

async fn users(State(app): AppState) -> Reply {
    in_background(move || {
        let trust = app.users.get(|| learn::saved_users(&app.models))?;
        let overlap = app.pipeline.monitor.answers.loaded()?.agreement();
        let names = BTreeSet::from_iter(trust.keys().chain(overlap.keys()));
        let describe = |user| json!({"user": user, "standing": trust.get(user), "overlap": overlap.get(user)});
        Ok(Json(json!({"users": Vec::from_iter(names.into_iter().map(describe))})))
    })
    .await
}
