//! What a request must pass to reach anything but health and metrics.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use governor::clock::MonotonicClock;
use subtle::ConstantTimeEq;

use super::ApiError;
use super::limiter::Limiter;
use crate::runtime::Secret;
use crate::runtime::metrics::METRICS;
use crate::settings;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// So much more of a body that is too large is read, since a client that is still writing would miss the answer.
const MOST_DISCARDED_BYTES: usize = 64 << 20;
const HEADERS: [(&str, &str); 4] = [
    ("content-security-policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    /// Empty for none.
    token: Secret,
    pub is_shut: bool,
    /// Empty for none.
    user_header: String,
    max_body_bytes: usize,
    limiter: Limiter,
}

/// Who a trusted proxy says has sent the request.
#[derive(Clone)]
pub struct ProxyUser(pub Option<String>);

/// Whether no request but those for health and metrics can pass.
pub fn is_shut(settings: &settings::Http, address: SocketAddr) -> bool {
    settings.token.reveal().is_empty() && !address.ip().to_canonical().is_loopback()
}

impl Guard {
    pub fn new(settings: &settings::Http, address: SocketAddr) -> Self {
        Self {
            token: settings.token.clone(),
            is_shut: is_shut(settings, address),
            user_header: settings.user_header.clone(),
            max_body_bytes: settings.max_body_bytes,
            limiter: Limiter::new(settings.requests_per_second, MonotonicClock),
        }
    }

    async fn check(&self, client: IpAddr, request: Request) -> Result<Request, ApiError> {
        let (mut parts, body) = request.into_parts();
        if !self.limiter.admits(client) {
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many requests (http.requests_per_second)"));
        }
        self.check_access(&parts.headers)?;
        // The last, since a proxy may add its own to one that the client has sent.
        let user = parts.headers.get_all(&self.user_header).iter().next_back();
        let user = user.map(|name| String::from_utf8_lossy(name.as_bytes()).trim().to_owned());
        parts.extensions.insert(ProxyUser(user.filter(|name| !name.is_empty())));
        if [Method::GET, Method::HEAD].contains(&parts.method) {
            return Ok(Request::from_parts(parts, Body::empty()));
        }
        if is_from_another_site(&parts.headers) {
            return Err(ApiError::new(StatusCode::FORBIDDEN, "other sites may not post here"));
        }
        // A browser asks first before it sends this type to another site, and is not allowed to.
        let media_type = text(&parts.headers, "content-type").unwrap_or_default().split(';').next();
        if !media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json")) {
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json"));
        }
        let body = tokio::time::timeout(BODY_TIMEOUT, self.read(body)).await;
        let body = body.map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))??;
        Ok(Request::from_parts(parts, body.into()))
    }

    fn check_access(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let refuse = |status, message| Err(ApiError::new(status, message));
        let token = self.token.reveal();
        if self.is_shut {
            refuse(StatusCode::UNAUTHORIZED, "this address is not loopback, so set http.token and send it")
        } else if token.is_empty() && !names_this_machine(headers) {
            // Another site's name can be made to point at loopback, and the browser would then trust its pages.
            refuse(StatusCode::FORBIDDEN, "without http.token, the host must be localhost or a loopback address")
        } else if !token.is_empty() && !bool::from(token_in(headers).ct_eq(token.as_bytes())) {
            refuse(StatusCode::UNAUTHORIZED, "send http.token as `Authorization: Bearer …`, or as the password")
        } else {
            Ok(())
        }
    }

    async fn read(&self, body: Body) -> Result<Bytes, ApiError> {
        let mut chunks = body.into_data_stream();
        let mut kept = Vec::new();
        let mut length = 0usize;
        while length.saturating_sub(self.max_body_bytes) < MOST_DISCARDED_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(ApiError::bad_request)?;
            length += chunk.len();
            if length <= self.max_body_bytes {
                kept.extend_from_slice(&chunk);
            }
        }
        if length > self.max_body_bytes {
            let message = format!("the body is over {} bytes (http.max_body_bytes)", self.max_body_bytes);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(kept.into())
    }
}

pub async fn admit(
    State(guard): State<Arc<Guard>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match guard.check(client.ip(), request).await {
        Ok(request) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    let advice = match response.status() {
        // This has a browser ask for the token, and send it from then on.
        StatusCode::UNAUTHORIZED if !guard.is_shut => Some(("www-authenticate", "Basic realm=\"spanstream\"")),
        StatusCode::TOO_MANY_REQUESTS => Some(("retry-after", "1")),
        _ => None,
    };
    for (name, value) in HEADERS.into_iter().chain(advice) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    METRICS.requests.with_label_values(&[response.status().as_str()]).inc();
    response
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn names_this_machine(headers: &HeaderMap) -> bool {
    let Some(host) = text(headers, "host") else { return true };
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

/// Programs other than browsers send neither header. The first also holds behind a proxy that changes the host.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !["same-origin", "none"].contains(&site),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text(headers, "host")),
        (None, None) => false,
    }
}

/// Empty if there is none. Under `Basic` the user's name does not count.
fn token_in(headers: &HeaderMap) -> Vec<u8> {
    let (scheme, value) =
        text(headers, header::AUTHORIZATION.as_str()).and_then(|all| all.split_once(' ')).unwrap_or_default();
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => value.trim().into(),
        "basic" => {
            let pair = BASE64_STANDARD.decode(value.trim()).unwrap_or_default();
            pair.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default().into()
        }
        _ => Vec::new(),
    }
}
