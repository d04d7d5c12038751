//! A token that is renewed well before it expires.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tracing::warn;

use super::{Fingerprint, LoginBackoff};
use crate::runtime::clock::Timer;

/// An issuer may give the same token until it has expired, with ever less of its life left.
const SOONEST_RENEWAL: Duration = Duration::from_secs(1);

pub struct Token {
    value: String,
    age: Timer,
    lifetime: Duration,
}

impl Token {
    pub fn new(value: String, lifetime: Duration) -> Self {
        Self { value, age: Timer::start(), lifetime }
    }

    /// The other half of its life rides out an issuer's absence.
    fn is_due(&self) -> bool {
        self.age.elapsed() >= SOONEST_RENEWAL.max(self.lifetime / 2)
    }

    fn is_valid(&self) -> bool {
        self.age.elapsed() < self.lifetime
    }
}

#[derive(Default)]
pub struct TokenCache {
    token: Option<Token>,
    backoff: LoginBackoff,
}

impl TokenCache {
    /// Calls `fetch` if a new token is due, and no earlier failure holds it back.
    pub fn get(&mut self, credentials: Fingerprint, fetch: impl FnOnce() -> Result<Token>) -> Result<String> {
        if let Some(token) = self.token.as_ref().filter(|token| !token.is_due()) {
            return Ok(token.value.clone());
        }
        let failure = match self.backoff.holds_back(credentials) {
            Some(reason) => anyhow!("{reason}"),
            None => match fetch() {
                Ok(token) => {
                    self.backoff.note_success();
                    return Ok(self.token.insert(token).value.clone());
                }
                Err(error) => {
                    warn!("{error:#}; asking again in {} s", self.backoff.note_failure(&error).as_secs());
                    error
                }
            },
        };
        self.token.as_ref().filter(|token| token.is_valid()).map(|token| token.value.clone()).ok_or(failure)
    }

    /// After it was refused.
    pub fn discard(&mut self) {
        self.token = None;
    }
}
