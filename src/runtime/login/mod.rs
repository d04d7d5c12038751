//! What the clients of Kafka and of the schema registry share to log in.

mod backoff;
mod oidc;
mod tls;
mod token;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use backoff::{LoginBackoff, Refused};
pub use oidc::{ClientCredentials, parse_http_url};
pub use tls::{certificates, https_client, private_key};
pub use token::{Token, TokenCache};

/// Tells whether credentials have changed, with no copy of them kept.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(credentials: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        credentials.hash(&mut hasher);
        Self(hasher.finish())
    }
}
