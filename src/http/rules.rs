//! The rules and the added names: who made each, what a new one would change, and taking one back.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::ProxyUser;
use super::state::App;
use super::{ApiError, AppState, Reply, Routes, in_background, parse};
use crate::eval::Diff;
use crate::feedback::rules::{self, Rule};
use crate::records::{CorrectionKind, NameAnswer};

const LISTED_NAMES: usize = 1000;
const PREVIEWED_BYTES: usize = 2 << 20;
const EXAMPLES: usize = 5;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/rules", get(list))
        .route("/v1/rules.jsonl", get(export))
        .route("/v1/rules/preview", post(preview))
        .route("/v1/rules/retract", post(retract))
}

fn name_answers(app: &App) -> Result<Vec<NameAnswer>> {
    Ok(app.pipeline.monitor.corrections.loaded()?.name_answers())
}

async fn list(State(app): AppState) -> Reply {
    in_background(move || {
        app.pipeline.monitor.added_names.start()?;
        let answers = name_answers(&app)?;
        let mut names = Vec::from_iter(rules::by_name(&answers).into_values());
        names.sort_by_key(|answers| Reverse(answers.last().map(|answer| answer.time)));
        let describe = |answers: &Vec<&NameAnswer>| json!({"name": answers[0].name, "rule": Rule::agreed(answers), "answers": answers});
        let added = app.pipeline.monitor.added_names.loaded()?;
        let mut latest = Vec::from_iter(added.values());
        latest.sort_by_key(|name| Reverse(name.time));
        latest.truncate(LISTED_NAMES);
        Ok(Json(json!({"rules": Vec::from_iter(names.iter().map(describe)), "names": latest, "all_names": added.len()})))
    })
    .await
}

async fn export(State(app): AppState) -> Result<Response, ApiError> {
    in_background(move || {
        let mut rows = Vec::from_iter(app.pipeline.monitor.added_names.loaded()?.values().map(|name| name.row.clone()));
        for answers in rules::by_name(&name_answers(&app)?).into_values() {
            rows.extend(Rule::agreed(&answers).into_iter().flat_map(|rule| as_rows(&answers[0].name, rule)));
        }
        let lines = String::from_iter(rows.iter().map(|row| format!("{row}\n")));
        let headers = [(header::CONTENT_TYPE, "application/jsonl"), (header::CONTENT_DISPOSITION, "attachment")];
        Ok((headers, lines).into_response())
    })
    .await
}

fn as_rows(name: &str, Rule { kind, kb_id }: Rule) -> Vec<Value> {
    let surface = Vec::from_iter(name.split_whitespace()).join(" ");
    match kind {
        CorrectionKind::Pick { r#type } => {
            let id = kb_id.filter(|id| !id.is_empty());
            vec![json!({"surface": surface, "type": r#type, "id": id, "case": "exact", "pinned": true})]
        }
        CorrectionKind::NotEntity => vec![json!({"surface": surface, "type": null, "case": "exact", "blocked": true})],
        CorrectionKind::None { shown } => shown
            .iter()
            .map(|name| json!({"surface": surface, "type": name, "case": "exact", "blocked": true}))
            .collect(),
    }
}

#[derive(Deserialize)]
struct Proposal {
    name: String,
    #[serde(flatten)]
    rule: Rule,
}

async fn preview(State(app): AppState, body: Bytes) -> Reply {
    let Proposal { name, mut rule } = parse(&body)?;
    if let CorrectionKind::Pick { r#type } = &mut rule.kind {
        *r#type = app.usual_type(r#type);
    }
    in_background(move || {
        let mut diff = Diff::new(EXAMPLES);
        app.review(|review, texts| {
            let (mut seen, mut bytes) = (BTreeSet::new(), 0);
            let latest = texts.iter().map(Arc::as_ref).filter(|text| seen.insert(text.key)).take_while(|text| {
                bytes += text.text().len();
                bytes <= PREVIEWED_BYTES
            });
            review.preview(&name, rule, latest, &mut diff);
        })?;
        Ok(Json(json!(diff.report(usize::MAX))))
    })
    .await
}

#[derive(Deserialize)]
struct Retraction {
    name: String,
}

/// Sends a retraction in the name of each user who has made the rule.
async fn retract(
    State(app): AppState,
    Extension(ProxyUser(user)): Extension<ProxyUser>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let (key, reader) = (rules::name_key(&parse::<Retraction>(&body)?.name), app.clone());
    let mut answers = in_background(move || Ok(name_answers(&reader)?)).await?;
    answers.retain(|answer| rules::name_key(&answer.name) == key);
    if answers.is_empty() {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "there is no rule on this name"));
    }
    for NameAnswer { result, start, end, user: maker, .. } in &answers {
        let record =
            json!({"answer": "retract", "result": result, "start": start, "end": end, "user": maker, "by": user});
        app.send(&app.pipeline.config.topics.feedback, result, Some(record.to_string().as_bytes())).await?;
    }
    Ok((StatusCode::ACCEPTED, Json(json!({"retracted": answers.len()}))).into_response())
}
