//! OAuth 2.0's client credentials grant.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::blocking::Client;
use reqwest::{StatusCode, Url, header};
use serde_json::Value;
use url::form_urlencoded::Serializer;

use super::{Refused, Token};

/// For a token that states none.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(120);
const LONGEST_QUOTE_CHARS: usize = 300;

pub struct ClientCredentials {
    pub token_url: Url,
    pub id: String,
    pub secret: String,
    /// Empty for none.
    pub scope: String,
}

impl ClientCredentials {
    pub fn fetch_token(&self, client: &Client) -> Result<Token> {
        // Without the query, in which some issuers take keys.
        let address = &self.token_url[..url::Position::AfterPath];
        self.ask(client).with_context(|| format!("no token from the issuer at {address}"))
    }

    fn ask(&self, client: &Client) -> Result<Token> {
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        if !self.scope.is_empty() {
            form.append_pair("scope", &self.scope);
        }
        let request = client
            .post(self.token_url.clone())
            .basic_auth(&self.id, Some(&self.secret))
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let response = request.body(form.finish()).send().map_err(reqwest::Error::without_url)?;
        let status = response.status();
        let answer: Value = response.json().unwrap_or_default();
        if status.is_success() {
            return token_in(&answer);
        }
        let reason = format!("it answers {status}{}", self.quote_error(&answer));
        if is_refusal(status) {
            bail!(Refused(reason));
        }
        bail!(reason)
    }

    fn quote_error(&self, answer: &Value) -> String {
        let words = Vec::from_iter(["error", "error_description"].iter().filter_map(|key| answer[key].as_str()));
        if words.is_empty() {
            return String::new();
        }
        let quote = words.join(": ").replace(&self.secret, "…");
        format!(", {:?}", String::from_iter(quote.chars().take(LONGEST_QUOTE_CHARS)))
    }
}

/// A 404 or a 429 says nothing of the credentials.
fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn token_in(answer: &Value) -> Result<Token> {
    let value = answer["access_token"].as_str().context("its answer has no access_token")?;
    ensure!(!value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic()), "its token is not printable ASCII");
    let lifetime = lifetime(answer, chrono::Utc::now().timestamp());
    ensure!(!lifetime.is_zero(), "its token has expired already; compare the clocks");
    Ok(Token::new(value.into(), lifetime))
}

/// `expires_in` comes first, since it does not depend on our clock. Some issuers write it as a string.
fn lifetime(answer: &Value, now: i64) -> Duration {
    let stated = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let seconds = stated.or_else(|| Some(jwt_expiry(answer["access_token"].as_str()?)? - now as f64));
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok()).unwrap_or(ASSUMED_LIFETIME)
}

fn jwt_expiry(token: &str) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
}

/// The error does not repeat the value, since it may hold a password.
pub fn parse_http_url(key: &str, value: &str) -> Result<Url> {
    let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none();
    let url = Url::parse(value).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && is_plain(url));
    url.with_context(|| format!("{key} must be an https:// or http:// address, with no credentials in it"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_lifetime_is_the_answers_or_else_the_tokens_own() {
        let jwt = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1060}"#));
        for (answer, now, seconds) in [
            (json!({"access_token": jwt, "expires_in": 3600}), 1000, 3600),
            (json!({"access_token": jwt, "expires_in": "3599"}), 1000, 3599),
            (json!({"access_token": jwt}), 1000, 60),
            (json!({"access_token": jwt}), 2000, 0),
            (json!({"access_token": "opaque"}), 1000, 120),
            (json!({"access_token": "opaque", "expires_in": 1e300}), 1000, 120),
        ] {
            assert_eq!(lifetime(&answer, now).as_secs(), seconds, "{answer}");
        }
    }

    #[test]
    fn only_a_judgement_of_the_credentials_is_a_refusal() {
        let refusals = (400..600).filter(|&code| is_refusal(StatusCode::from_u16(code).unwrap()));
        assert_eq!(Vec::from_iter(refusals), [400, 401, 403]);
    }

    #[test]
    fn an_answer_without_a_usable_token_is_an_error() {
        for answer in [
            json!(null),
            json!([1]),
            json!({"access_token": 7}),
            json!({"access_token": ""}),
            json!({"access_token": "two\nlines"}),
            json!({"access_token": "late", "expires_in": -5}),
        ] {
            assert!(token_in(&answer).is_err(), "{answer}");
        }
    }
}
