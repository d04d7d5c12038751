//! The list: its entries, the names that it lacks, and rows for the kb topic.

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::ProxyUser;
use super::state::{App, check_size};
use super::{ApiError, AppState, Reply, Routes, in_background, parse, parse_query};
use crate::kb;
use crate::review::DismissedNames;

const SUGGESTED_NAMES: usize = 100;
const LEAST_MENTIONS: usize = 2;
const ENTRIES_OF_A_TYPE: usize = 9;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/kb", post(add))
        .route("/v1/kb/remove", post(remove))
        .route("/v1/kb/entries", get(entries))
        .route("/v1/kb/suggestions", get(suggestions))
        .route("/v1/kb/dismiss", post(dismiss))
}

fn topic(app: &App) -> anyhow::Result<&str> {
    Some(app.pipeline.config.topics.kb.as_str()).filter(|topic| !topic.is_empty()).context("topics.kb is empty")
}

async fn add(
    State(app): AppState,
    Extension(ProxyUser(user)): Extension<ProxyUser>,
    body: Bytes,
) -> Result<Response, ApiError> {
    check_size(&body)?;
    let read = |record: &[u8]| kb::read_row(record).map_err(|error| ApiError::bad_request(format!("{error:#}")));
    read(&body)?;
    let mut json: Value = parse(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body))?;
    let is_changed = app.mend_type(&mut json) || user.is_some();
    user.into_iter().for_each(|user| json["added"] = json!({"by": user}));
    let record = if is_changed { json.to_string().into() } else { body };
    let list = read(&record)?;
    let row = list.rows().next().ok_or_else(|| ApiError::bad_request("the row has no `surface`"))?;
    app.send(topic(&app)?, &format!("{}:{}", row.r#type, row.surface), Some(&record)).await
}

#[derive(Deserialize)]
struct Removal {
    key: String,
}

async fn remove(State(app): AppState, body: Bytes) -> Result<Response, ApiError> {
    check_size(&body)?;
    app.send(topic(&app)?, &parse::<Removal>(&body)?.key, None).await
}

#[derive(Deserialize)]
struct EntryQuery {
    name: String,
}

async fn entries(State(app): AppState, uri: Uri) -> Reply {
    let EntryQuery { name } = parse_query(&uri)?;
    check_size(name.as_bytes())?;
    in_background(move || {
        let (kb, mut entries) = (app.pipeline.kb.current(), Vec::new());
        for r#type in kb.types() {
            for (rank, entry) in kb.linker().search(&name, r#type, ENTRIES_OF_A_TYPE).into_iter().enumerate() {
                entries
                    .push((rank, json!({"type": r#type, "id": entry.id, "name": entry.name, "weight": entry.weight})));
            }
        }
        entries.sort_by_key(|(rank, _)| *rank);
        Ok(Json(json!({"entries": Vec::from_iter(entries.into_iter().map(|(_, entry)| entry))})))
    })
    .await
}

async fn suggestions(State(app): AppState) -> Reply {
    in_background(move || {
        let (kb, dismissed) = (app.pipeline.kb.current(), DismissedNames::read(&app.models)?);
        let names = app.stats()?.suggestions(&kb, |name| dismissed.contains(name), LEAST_MENTIONS, SUGGESTED_NAMES);
        Ok(Json(json!({"names": names})))
    })
    .await
}

#[derive(Deserialize)]
struct Dismissal {
    names: Vec<String>,
    /// They are suggested again.
    #[serde(default)]
    undo: bool,
}

async fn dismiss(State(app): AppState, body: Bytes) -> Reply {
    check_size(&body)?;
    let Dismissal { names, undo } = parse(&body)?;
    in_background(move || {
        DismissedNames::write(&app.models, &names, !undo)?;
        Ok(Json(json!({"names": names})))
    })
    .await
}
