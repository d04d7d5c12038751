//! The sections that belong to the pipeline. `[tagger]`, `[model]` and `[trainer]` live with the code they steer.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::Properties;
use crate::learn::MOST_USERS_OF_A_SPAN;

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

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Topics {
    pub input: String,
    pub entities: String,
    pub feedback: String,
    pub kb: String,
    pub corrections: String,
    pub dead_letters: String,
}

impl Default for Topics {
    fn default() -> Self {
        Self {
            input: "spanstream.text".into(),
            entities: "spanstream.entities".into(),
            feedback: "spanstream.feedback".into(),
            kb: "spanstream.kb".into(),
            corrections: "spanstream.corrections".into(),
            dead_letters: "spanstream.dead-letters".into(),
        }
    }
}

impl Topics {
    pub(super) fn validate(&self) -> Result<()> {
        let topics = [
            ("input", &self.input),
            ("entities", &self.entities),
            ("feedback", &self.feedback),
            ("kb", &self.kb),
            ("corrections", &self.corrections),
            ("dead_letters", &self.dead_letters),
        ];
        for (index, (key, name)) in topics.into_iter().enumerate() {
            let legal = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            ensure!(
                legal && (1..=249).contains(&name.len()) && name != "." && name != "..",
                "topics.{key}: {name:?} is not a topic's name, which is 1 to 249 ASCII letters, digits, '.', '_' and '-'"
            );
            if let Some((other, _)) = topics[..index].iter().find(|(_, other)| *other == name) {
                bail!("topics.{key} and topics.{other} are both {name:?}; each needs a topic of its own");
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Input {
    pub format: InputFormat,
    /// A JSON Pointer to the text.
    pub text: String,
    /// A JSON Pointer to the input's own id, which a record may lack.
    pub id: String,
    pub max_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputFormat {
    Json,
    Text,
}

impl Default for Input {
    fn default() -> Self {
        Self { format: InputFormat::Json, text: "/text".into(), id: "/id".into(), max_bytes: 256 * 1024 }
    }
}

impl Input {
    pub(super) fn validate(&self) -> Result<()> {
        for (key, pointer) in [("text", &self.text), ("id", &self.id)] {
            let escapes_hold = pointer.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
            ensure!(
                escapes_hold && (pointer.is_empty() || pointer.starts_with('/')),
                "input.{key}: {pointer:?} is not a JSON Pointer, such as \"/{key}\""
            );
        }
        ensure!(self.max_bytes > 0, "input.max_bytes must be above 0");
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kb {
    pub files: Vec<PathBuf>,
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
}

impl Default for Http {
    fn default() -> Self {
        Self { listen: "127.0.0.1:8080".into() }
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
        Ok(())
    }
}

fn check_seconds(key: &str, seconds: f64) -> Result<()> {
    const WEEK: f64 = 7.0 * 24.0 * 3600.0;
    ensure!(seconds > 0.0 && seconds <= WEEK, "{key} must be above 0 and at most {WEEK}, not {seconds}");
    Ok(())
}
