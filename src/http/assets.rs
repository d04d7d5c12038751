//! The console's files and the API's description, built into the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const JSON: &str = "application/json";

macro_rules! script {
    ($name:literal) => {
        (concat!("/console/", $name, ".js"), SCRIPT, include_str!(concat!("../../console/", $name, ".js")))
    };
}

/// Each one's path, type and content.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("../../console/style.css")),
    ("/console/icon.svg", "image/svg+xml", include_str!("../../console/icon.svg")),
    script!("accuracy"),
    script!("activity"),
    script!("answers"),
    script!("api"),
    script!("audit"),
    script!("dialogs"),
    script!("diff"),
    script!("dom"),
    script!("editor"),
    script!("learning"),
    script!("live"),
    script!("main"),
    script!("marks"),
    script!("names"),
    script!("outbox"),
    script!("plot"),
    script!("queue"),
    script!("review"),
    script!("rules"),
    script!("spans"),
    script!("status"),
    script!("text"),
    script!("try"),
    script!("user"),
    ("/openapi.json", JSON, include_str!("../../schemas/openapi.json")),
    ("/result.schema.json", JSON, include_str!("../../schemas/result.schema.json")),
    ("/feedback.schema.json", JSON, include_str!("../../schemas/feedback.schema.json")),
    ("/kb-row.schema.json", JSON, include_str!("../../schemas/kb-row.schema.json")),
];

pub fn routes() -> Router {
    let add = |routes: Router, (path, kind, content)| routes.route(path, get(([(CONTENT_TYPE, kind)], content)));
    FILES.iter().copied().fold(Router::new(), add)
}
