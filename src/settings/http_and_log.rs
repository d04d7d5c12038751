//! `[http]` and `[log]`, which steer the folders that come after this one.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::runtime::{Secret, check_seconds};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// Empty for no server.
    pub listen: String,
    pub token: Secret,
    pub token_file: Option<PathBuf>,
    /// The header in which a proxy names who has logged in. Empty for none.
    pub user_header: String,
    pub max_body_bytes: usize,
    /// For each client's address.
    pub requests_per_second: f64,
    /// After so long without a sign of life from a role, both probes fail.
    pub stuck_seconds: f64,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8080".into(),
            token: Secret::default(),
            token_file: None,
            user_header: String::new(),
            max_body_bytes: 1 << 20,
            requests_per_second: 50.0,
            stuck_seconds: 90.0,
        }
    }
}

impl Http {
    pub(super) fn validate(&self) -> Result<()> {
        let address = self.listen.rsplit_once(':');
        ensure!(
            self.listen.is_empty()
                || address.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()),
            "http.listen: {:?} is neither empty nor an address such as \"127.0.0.1:8080\"",
            self.listen
        );
        let fits_a_header = self.token.reveal().bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(fits_a_header, "http.token must be printable ASCII, with no spaces");
        ensure!(
            self.user_header.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)),
            "http.user_header: {:?} is not a header's name, such as \"X-Forwarded-User\"",
            self.user_header
        );
        ensure!(self.max_body_bytes > 0, "http.max_body_bytes must be above 0");
        ensure!(self.requests_per_second >= 1.0, "http.requests_per_second must be at least 1");
        check_seconds("http.stuck_seconds", self.stuck_seconds)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
