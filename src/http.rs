//! `/healthz` and `/readyz`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tracing::{info, warn};

/// The names of whatever keeps the process from being ready.
pub struct Readiness(Mutex<BTreeSet<String>>);

impl Readiness {
    pub fn waiting_for(names: impl IntoIterator<Item = &'static str>) -> Self {
        Self(Mutex::new(names.into_iter().map(Into::into).collect()))
    }

    pub fn set(&self, name: &str, ready: bool) {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if ready {
            waiting.remove(name);
        } else {
            waiting.insert(name.into());
        }
    }
}

/// Serves until dropped. Many processes may run from one settings file, so a taken port is no error.
pub async fn serve(address: String, readiness: Arc<Readiness>) {
    if address.is_empty() {
        return;
    }
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).with_state(readiness);
    let serve = async {
        let listener = TcpListener::bind(&address).await?;
        info!("listening on http://{}", listener.local_addr()?);
        axum::serve(listener, routes).await
    };
    if let Err(error) = serve.await {
        warn!("cannot listen on {address} (http.listen): {error}; going on without HTTP");
    }
}

async fn ready(State(readiness): State<Arc<Readiness>>) -> (StatusCode, String) {
    let waiting = Vec::from_iter(readiness.0.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned());
    if waiting.is_empty() {
        (StatusCode::OK, "ready\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for: {}\n", waiting.join(", ")))
    }
}
