//! The model store's versions: their history, what one would change, and which is served.

use std::collections::BTreeSet;

use anyhow::Result;
use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::Uri;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::state::App;
use super::versions::stored_version;
use super::{AppState, Reply, Routes, in_background, parse, parse_query};
use crate::eval::Diff;

/// A transformer tags so much in a few seconds.
const COMPARED_BYTES: usize = 100 << 10;
const COMPARED_TEXTS: usize = 500;
const EXAMPLES: usize = 2;
const CHANGES_OF_A_KIND: usize = 25;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/models", get(models))
        .route("/v1/models/diff", get(diff))
        .route("/v1/models/pin", post(pin))
        .route("/v1/models/rollback", post(roll_back))
}

async fn models(State(app): AppState) -> Reply {
    in_background(move || {
        let cards = app.cards.get(|| cards(&app))?;
        Ok(Json(json!({"models": *cards, "acceptance": app.stats()?.acceptance()})))
    })
    .await
}

fn cards(app: &App) -> Result<Value> {
    let (served, pinned) = (app.models.current().ok().flatten(), app.models.pinned().ok().flatten());
    let kept = app.models.newest_first()?;
    let cards = app.models.history()?.into_iter().map(|past| {
        json!({
            "version": past.version,
            "created": past.created,
            "served": served.as_ref() == Some(&past.version),
            "pinned": pinned.as_ref() == Some(&past.version),
            "kept": kept.contains(&past.version),
            "restores": past.card.replaces.and(past.card.imported_from),
            "texts": past.card.new_texts,
            "answers": past.card.answers,
            "gate": past.card.gate,
        })
    });
    Ok(cards.collect())
}

#[derive(Deserialize)]
struct DiffRequest {
    from: String,
    to: String,
}

async fn diff(State(app): AppState, uri: Uri) -> Reply {
    let DiffRequest { from, to } = parse_query(&uri)?;
    in_background(move || {
        let recent = app.pipeline.monitor.results.loaded()?.latest(COMPARED_TEXTS, usize::MAX);
        let (mut texts, mut bytes, mut seen) = (Vec::new(), 0, BTreeSet::new());
        let for_the_model = recent.iter().filter(|text| !text.result.list_only && !text.text().is_empty());
        for text in for_the_model.filter(|text| seen.insert(text.key)) {
            if bytes < COMPARED_BYTES {
                bytes += text.text().len();
                texts.push(text.text());
            }
        }
        let ((_, before), (_, after)) = (app.versions.find(&from, &texts)?, app.versions.find(&to, &texts)?);
        let mut diff = Diff::new(EXAMPLES);
        texts.iter().zip(before.iter().zip(&after)).for_each(|(text, (before, after))| diff.add(text, before, after));
        Ok(Json(json!(diff.report(CHANGES_OF_A_KIND))))
    })
    .await
}

#[derive(Deserialize)]
struct Pin {
    /// Null lifts the pin. It must be there, so that a misspelt request does not.
    #[serde(deserialize_with = "Option::deserialize")]
    version: Option<String>,
}

async fn pin(State(app): AppState, body: Bytes) -> Reply {
    let Pin { version } = parse(&body)?;
    in_background(move || {
        let version = version.map(|name| stored_version(&app.models, &name)).transpose()?;
        change(&app, || match &version {
            Some(version) => app.models.pin(version).inspect(|()| info!("model {version} is pinned through the API")),
            None => app.models.unpin().inspect(|()| info!("the pin is lifted through the API")),
        })
    })
    .await
}

#[derive(Deserialize)]
struct Rollback {
    version: String,
}

async fn roll_back(State(app): AppState, body: Bytes) -> Reply {
    let Rollback { version } = parse(&body)?;
    in_background(move || {
        let target = stored_version(&app.models, &version)?;
        change(&app, || {
            app.models.roll_back(Some(target.clone())).map(|_| info!("rolled back to {target} through the API"))
        })
    })
    .await
}

fn change(app: &App, change: impl FnOnce() -> Result<()>) -> Reply {
    let _lock = app.models.lock()?;
    change()?;
    app.cards.clear();
    Ok(Json(json!({"served": app.models.current()?})))
}
