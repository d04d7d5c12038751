//! What is wrong with the pipeline, in words.

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use serde_json::json;

use super::state::App;
use super::{AppState, Reply, Routes, in_background};
use crate::runtime::metrics::METRICS;

/// From so many inputs that wait, the taggers are behind.
const NOTABLE_LAG: i64 = 1000;

pub fn routes() -> Routes {
    Routes::new().route("/v1/problems", get(problems))
}

async fn problems(State(app): AppState) -> Reply {
    in_background(move || {
        let monitor = &app.pipeline.monitor;
        let (cluster, mut problems) = (monitor.cluster.now()?.clone(), Vec::new());
        // Without a broker, all else follows from that.
        if let Some(error) = monitor.cluster.error() {
            problems.push(sentence(&error));
        } else {
            problems.extend(cluster.missing_topics.iter().map(|name| format!("The topic {name} does not exist.")));
            problems.extend(monitor.errors().iter().map(|error| sentence(error)));
            for lag in &cluster.lags {
                let (role, records) = (lag.role, lag.records);
                if let Some(seconds) = lag.stalled_seconds {
                    problems.push(format!(
                        "The {role} has committed nothing for {seconds} s, and {records} records wait. Is one running?"
                    ));
                } else if role == "tagger" && records >= NOTABLE_LAG {
                    problems.push(format!("The taggers are {records} records behind."));
                }
            }
        }
        problems.extend(of_this_process(&app, &cluster.missing_topics));
        problems.dedup();
        let refused = json!(Vec::from_iter(monitor.refusals.now()?.values()));
        Ok(Json(json!({"problems": problems, "refused": refused, "lag": cluster.lags})))
    })
    .await
}

fn of_this_process(app: &App, missing_topics: &[String]) -> Vec<String> {
    let (health, mut problems) = (&app.pipeline.health, Vec::new());
    for (part, reason) in health.reasons() {
        let Some(reason) = reason else { continue };
        if !missing_topics.iter().any(|name| reason == format!("the topic {name} does not exist")) {
            let what =
                if part == "models" { "The model store cannot be used".into() } else { format!("The {part} waits") };
            problems.push(format!("{what}: {reason}."));
        }
    }
    problems.extend(health.stuck(app.stuck_after).iter().map(|part| format!("This process is stuck in: {part}.")));
    if METRICS.overloaded.get() > 0 {
        let cores = METRICS.cores_needed.get().ceil();
        problems.push(format!("The input is too fast for this tagger's best model, which would need {cores} cores."));
    }
    if METRICS.has_a_broken_list() {
        problems
            .push("The last edit of a list is refused, and its last good rows stay in use. The log says why.".into());
    }
    problems
}

fn sentence(error: &str) -> String {
    let (first, rest) = error.split_at(error.ceil_char_boundary(1));
    format!("{}{rest}.", first.to_uppercase())
}
