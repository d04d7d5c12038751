//! Texts to check in full, and the accuracy that they show.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Extension, Json};
use chrono::Utc;
use serde::Deserialize;
use serde_json::json;

use super::guard::ProxyUser;
use super::review::{next_audit, pin_claimed, reviewer};
use super::{ApiError, AppState, Reply, Routes, in_background, parse, parse_query};
use crate::eval::audit::{Audit, AuditReport, AuditedEntity};
use crate::feedback::Overrides;
use crate::records::TagResult;
use crate::review::Claims;

const MOST_VERSIONS: usize = 4;

pub fn routes() -> Routes {
    Routes::new().route("/v1/audit", get(report).post(add)).route("/v1/audit/next", post(next))
}

async fn next(State(app): AppState, Extension(proxy): Extension<ProxyUser>, body: Bytes) -> Reply {
    let request = parse(&body)?;
    in_background(move || next_audit(&app, proxy, &request)).await
}

#[derive(Deserialize)]
struct Checked {
    user: Option<String>,
    result: String,
    entities: Vec<AuditedEntity>,
}

async fn add(State(app): AppState, Extension(proxy): Extension<ProxyUser>, body: Bytes) -> Reply {
    let Checked { user, result, mut entities } = parse(&body)?;
    let user = reviewer(proxy, user)?;
    in_background(move || {
        let find = || app.pipeline.monitor.results.loaded().map(|recent| recent.find(&result));
        if find()?.is_none() {
            // Another process may have handed it out.
            pin_claimed(&app, &Claims::read(&app.models)?, &[])?;
        }
        let Some(TagResult { text: Some(text), source, .. }) =
            find()?.filter(|text| text.key.is_kept_for_audits()).map(|text| text.result.clone())
        else {
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "this result is not open for an audit: ask /v1/audit/next",
            ));
        };
        entities.iter_mut().for_each(|entity| entity.r#type = app.usual_type(&entity.r#type));
        let audit = Audit { result, source, user, time: Utc::now(), text, entities };
        audit.labelled().map_err(ApiError::bad_request)?;
        app.audits.lock().add(&audit)?;
        Ok(Json(json!({"result": audit.result})))
    })
    .await
}

#[derive(Deserialize)]
struct ReportRequest {
    /// With commas between.
    versions: Option<String>,
}

async fn report(State(app): AppState, uri: Uri) -> Reply {
    let ReportRequest { versions } = parse_query(&uri)?;
    in_background(move || {
        let names = match versions {
            Some(names) => names.split(',').map(String::from).collect(),
            None => app.versions.usual()?,
        };
        if names.len() > MOST_VERSIONS {
            return Err(ApiError::bad_request(format!("up to {MOST_VERSIONS} versions can be measured at once")));
        }
        let overrides = Overrides::read(&app.models)?;
        let mut audits = app.audits.lock();
        audits.refresh()?;
        let gold = audits.gold(&overrides);
        drop(audits);
        let texts = Vec::from_iter(gold.iter().map(|one| one.text.as_str()));
        let found = names.iter().map(|name| app.versions.find(name, &texts)).collect::<Result<Vec<_>, _>>()?;
        Ok(Json(json!(AuditReport::new(&gold, &found))))
    })
    .await
}
