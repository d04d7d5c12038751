//! The sections that belong to the pipeline. `[tagger]`, `[model]` and `[trainer]` live with the code they steer.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Properties, Secret};
use crate::feedback::MOST_USERS_OF_A_SPAN;
use crate::kb::ListFile;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    pub brokers: String,
    pub group: String,
    pub guarantee: Guarantee,
    pub start: Start,
    pub create_topics: bool,
    /// How long a shutdown may take.
    pub drain_seconds: f64,
    pub properties: Properties,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guarantee {
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    Earliest,
    Latest,
}

impl Default for Kafka {
    fn default() -> Self {
        Self {
            brokers: "localhost:9092".into(),
            group: "spanstream".into(),
            guarantee: Guarantee::ExactlyOnce,
            start: Start::Earliest,
            create_topics: true,
            drain_seconds: 25.0,
            properties: Properties::default(),
        }
    }
}

impl Kafka {
    pub(super) fn validate(&self) -> Result<()> {
        for (key, value) in [("brokers", &self.brokers), ("group", &self.group)] {
            ensure!(!value.trim().is_empty(), "kafka.{key} is empty");
            ensure!(!value.contains(char::is_control), "kafka.{key} has a control character");
        }
        check_seconds("kafka.drain_seconds", self.drain_seconds)?;
        self.properties.validate()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kb {
    pub files: Vec<ListFile>,
    pub ignore_case: bool,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    pub models: PathBuf,
    pub archive: PathBuf,
}

impl Default for Store {
    fn default() -> Self {
        Self { models: "data/models".into(), archive: "data/archive".into() }
    }
}

impl Store {
    pub(super) fn validate(&self) -> Result<()> {
        for (key, path) in [("models", &self.models), ("archive", &self.archive)] {
            crate::store::Store::check_location(path).with_context(|| format!("store.{key}"))?;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Archive {
    pub flush_seconds: f64,
    /// Flush early once the records held, over all partitions, are this large.
    pub flush_bytes: usize,
    pub include_text: bool,
}

impl Default for Archive {
    fn default() -> Self {
        Self { flush_seconds: 60.0, flush_bytes: 64 << 20, include_text: true }
    }
}

impl Archive {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(self.flush_bytes > 0, "archive.flush_bytes must be above 0");
        check_seconds("archive.flush_seconds", self.flush_seconds)
    }
}

/// How the trainer joins answers to results, and turns them into corrections.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Feedback {
    /// How long an answer waits for a result that is nowhere to be found.
    pub wait_seconds: f64,
    pub max_waiting: usize,
    /// Memory for recent results. Older ones are looked up in the archive.
    pub recent_bytes: usize,
    /// How many users must agree on a correction.
    pub correction_users: usize,
}

impl Default for Feedback {
    fn default() -> Self {
        Self { wait_seconds: 300.0, max_waiting: 10_000, recent_bytes: 64 << 20, correction_users: 1 }
    }
}

impl Feedback {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(self.max_waiting > 0, "feedback.max_waiting must be above 0");
        ensure!(
            (1..=MOST_USERS_OF_A_SPAN).contains(&self.correction_users),
            "feedback.correction_users must be from 1 to {MOST_USERS_OF_A_SPAN}"
        );
        check_seconds("feedback.wait_seconds", self.wait_seconds)
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// Empty for no server.
    pub listen: String,
    pub token: Secret,
    pub token_file: Option<PathBuf>,
    pub max_body_bytes: usize,
    /// For each client's address.
    pub requests_per_second: f64,
    /// After so long without a sign of life from a role, `/healthz` fails.
    pub stuck_seconds: f64,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8080".into(),
            token: Secret::default(),
            token_file: None,
            max_body_bytes: 1 << 20,
            requests_per_second: 50.0,
            stuck_seconds: 600.0,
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

fn check_seconds(key: &str, seconds: f64) -> Result<()> {
    const WEEK: f64 = 7.0 * 24.0 * 3600.0;
    ensure!(seconds > 0.0 && seconds <= WEEK, "{key} must be above 0 and at most {WEEK}, not {seconds}");
    Ok(())
}
