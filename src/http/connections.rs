//! Accepts connections, and keeps idle or slow ones from using up the process's descriptors.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// It also ends a connection that is kept alive for so long without a request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: u64 = 1024;
/// Connections get one in so many of the descriptors. Brokers and stores need the rest.
const DESCRIPTOR_SHARE: u64 = 4;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

struct Connection {
    task: JoinHandle<()>,
    /// The task holds a clone for as long as it lives, and one more while it handles a request.
    users: Arc<()>,
}

impl Connection {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.users) <= 2
    }
}

fn limit() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / DESCRIPTOR_SHARE).clamp(1, MOST_CONNECTIONS) as usize
}

/// At the limit the oldest idle connection makes room, or else the oldest, so that a probe always gets in.
pub async fn serve(listener: TcpListener, routes: Router) {
    let routes = TowerToHyperService::new(routes);
    let mut open = VecDeque::<Connection>::new();
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        while open.len() >= limit()
            && let Some(oldest) = open.remove(open.iter().position(Connection::is_idle).unwrap_or(0))
        {
            oldest.task.abort();
            oldest.task.await.ok();
        }
        let (users, routes) = (Arc::new(()), routes.clone());
        let held = users.clone();
        let service = service_fn(move |mut request: hyper::Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(client));
            let (in_use, response) = (held.clone(), routes.call(request));
            async move {
                let _until_it_is_answered = in_use;
                response.await
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        let task = tokio::spawn(async move { _ = http.serve_connection(TokioIo::new(stream), service).await });
        open.push_back(Connection { task, users });
    }
}
