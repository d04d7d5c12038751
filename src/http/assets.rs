//! The console's files and the API's description, built into the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const JSON: &str = "application/json";

/// Each one's path, type and content.
const FILES: [(&str, &str, &str); 18] = [
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("../../console/style.css")),
    ("/console/icon.svg", "image/svg+xml", include_str!("../../console/icon.svg")),
    ("/console/main.js", SCRIPT, include_str!("../../console/main.js")),
    ("/console/api.js", SCRIPT, include_str!("../../console/api.js")),
    ("/console/dom.js", SCRIPT, include_str!("../../console/dom.js")),
    ("/console/text.js", SCRIPT, include_str!("../../console/text.js")),
    ("/console/answers.js", SCRIPT, include_str!("../../console/answers.js")),
    ("/console/live.js", SCRIPT, include_str!("../../console/live.js")),
    ("/console/review.js", SCRIPT, include_str!("../../console/review.js")),
    ("/console/try.js", SCRIPT, include_str!("../../console/try.js")),
    ("/console/learning.js", SCRIPT, include_str!("../../console/learning.js")),
    ("/console/plot.js", SCRIPT, include_str!("../../console/plot.js")),
    ("/console/names.js", SCRIPT, include_str!("../../console/names.js")),
    ("/openapi.json", JSON, include_str!("../../schemas/openapi.json")),
    ("/result.schema.json", JSON, include_str!("../../schemas/result.schema.json")),
    ("/feedback.schema.json", JSON, include_str!("../../schemas/feedback.schema.json")),
    ("/kb-row.schema.json", JSON, include_str!("../../schemas/kb-row.schema.json")),
];

pub fn routes() -> Router {
    let add = |routes: Router, (path, kind, content)| routes.route(path, get(([(CONTENT_TYPE, kind)], content)));
    FILES.into_iter().fold(Router::new(), add)
}
