//! Probes, metrics, the API and the console. `schemas/openapi.json` describes every route.

mod activity;
mod api;
mod assets;
mod audit;
mod connections;
mod guard;
mod limiter;
mod memo;
mod models;
mod names;
mod problems;
mod review;
mod rules;
mod state;
mod versions;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tracing::{info, warn};

use crate::pipeline::{Handle, Pipeline};
use crate::runtime::UsageError;
use crate::runtime::metrics::METRICS;
use crate::settings::Http;
use crate::text::json::Record;
use guard::Guard;
pub use guard::is_shut;
use state::App;

type Routes = Router<Arc<App>>;
type AppState = State<Arc<App>>;
/// What most routes give.
type Reply = Result<Json<serde_json::Value>, ApiError>;

/// Serves until it is dropped.
pub struct Server(Option<Runtime>);

impl Server {
    pub fn start(listener: TcpListener, settings: &Http, pipeline: &Pipeline) -> Result<Self> {
        pipeline.measure_lag()?;
        let (address, pipeline) = (listener.local_addr()?, Arc::new(pipeline.handle()));
        let stuck_after = Duration::from_secs_f64(settings.stuck_seconds);
        let guard = Guard::new(settings, address);
        if guard.is_shut {
            warn!("only health and metrics are served: beyond loopback, the console and the API need http.token");
        }
        let parts = [activity::routes, api::routes, audit::routes, models::routes, names::routes, problems::routes];
        let guarded = (parts.into_iter().chain([review::routes, rules::routes]))
            .fold(Router::new(), |all, routes: fn() -> Routes| all.merge(routes()))
            // The guard has applied ours.
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::new(App::new(pipeline.clone(), stuck_after)?))
            .merge(assets::routes())
            .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json"))
            .method_not_allowed_fallback(async |method: Method| {
                ApiError::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format!("this route takes no {method}; see /openapi.json"),
                )
            })
            .layer(middleware::from_fn_with_state(Arc::new(guard), guard::admit));
        let alive = move |pipeline| alive(pipeline, stuck_after);
        let ready = move |pipeline| ready(pipeline, stuck_after);
        let open =
            Router::new().route("/healthz", get(alive)).route("/readyz", get(ready)).route("/metrics", get(metrics));
        let routes = open.with_state(pipeline).merge(guarded);

        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("http").enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        runtime.spawn(connections::serve(listener, routes));
        info!("listening on http://{address}");
        Ok(Self(Some(runtime)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// `None` if the port is taken, which is no error: many processes may run from one settings file.
pub fn bind(address: &str) -> Result<Option<TcpListener>, UsageError> {
    match TcpListener::bind(address) {
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => Ok(None),
        bound => {
            bound.map(Some).map_err(|error| UsageError(format!("cannot listen on {address} (http.listen): {error}")))
        }
    }
}

async fn alive(State(pipeline): State<Arc<Handle>>, stuck_after: Duration) -> (StatusCode, String) {
    probe_response("ok", "stuck", pipeline.health.stuck(stuck_after))
}

async fn ready(State(pipeline): State<Arc<Handle>>, stuck_after: Duration) -> (StatusCode, String) {
    match pipeline.health.waiting() {
        none if none.is_empty() => probe_response("ready", "stuck", pipeline.health.stuck(stuck_after)),
        waiting => probe_response("ready", "waiting for", waiting),
    }
}

fn probe_response(good: &str, bad: &str, causes: Vec<String>) -> (StatusCode, String) {
    match causes.is_empty() {
        true => (StatusCode::OK, format!("{good}\n")),
        false => (StatusCode::SERVICE_UNAVAILABLE, format!("{bad}: {}\n", causes.join(", "))),
    }
}

async fn metrics() -> Result<impl IntoResponse, ApiError> {
    let text = METRICS.render().map_err(anyhow::Error::from)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// Every error of the API: `{"error": "…"}`.
struct ApiError {
    status: StatusCode,
    message: String,
}

impl ApiError {
    fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

/// What is not the request's fault is that of a broker or a store, and may pass.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.message}))).into_response()
    }
}

/// Keeps slow work off the thread that answers probes.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    /// Each request that waits holds a thread.
    static WAITING: Semaphore = Semaphore::const_new(64);
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many requests are waiting");
    let permit = WAITING.try_acquire().map_err(busy)?;
    let work = move || {
        let _held_even_if_the_client_leaves = permit;
        work()
    };
    tokio::task::spawn_blocking(work).await.context("the request has crashed")?
}

/// A request's body, which is an object.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let invalid = |error: &dyn std::error::Error| ApiError::bad_request(format!("not valid JSON: {error}"));
    let source = str::from_utf8(body).map_err(|error| invalid(&error))?;
    match Record::parse(source).map_err(|error| invalid(&error))?.value {
        json if json.is_object() => serde_path_to_error::deserialize(json).map_err(ApiError::bad_request),
        _ => Err(ApiError::bad_request("expected a JSON object")),
    }
}

fn parse_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    Ok(Query::try_from_uri(uri).map_err(ApiError::bad_request)?.0)
}
