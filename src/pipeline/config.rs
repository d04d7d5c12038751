//! All that a pipeline is told, and the `[pipeline]`, `[kafka]` and `[store]` settings, which every role shares.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{ArchiveOptions, FeedbackOptions, InputOptions, KbOptions, OutputOptions, Topics};
use crate::kafka::{ClientConfig, Properties};
use crate::records::avro::RegistryOptions;
use crate::runtime::check_seconds;
use crate::store::Store;
use crate::{learn, model, tag};

/// Each field but the first is the section of the settings with that name.
#[derive(Default)]
pub struct Config {
    /// Whether to take the group, the topics and the stores from any other pipeline that has them.
    pub takes_over: bool,
    /// The demo's broker forgets the offsets that transactions commit, so it cannot tell a lag.
    pub has_mock_broker: bool,
    pub pipeline: PipelineOptions,
    pub kafka: KafkaOptions,
    pub topics: Topics,
    pub input: InputOptions,
    pub output: OutputOptions,
    pub registry: RegistryOptions,
    pub kb: KbOptions,
    pub store: StoreOptions,
    pub archive: ArchiveOptions,
    pub feedback: FeedbackOptions,
    pub tagger: tag::Options,
    pub model: model::Options,
    pub trainer: learn::Options,
}

impl Config {
    pub fn uses_registry(&self) -> bool {
        self.input.uses_registry() || self.output.uses_registry()
    }

    /// A tagger may be pointed at another pipeline's models, but must not come upon them by default.
    pub fn has_default_models(&self) -> bool {
        self.store.models == self.pipeline.default_store("models")
    }

    pub fn validate(&self) -> Result<()> {
        self.pipeline.validate()?;
        self.kafka.validate()?;
        self.topics.validate()?;
        self.input.validate()?;
        self.registry.validate(self.uses_registry())?;
        self.store.validate()?;
        self.archive.validate()?;
        self.feedback.validate()?;
        self.tagger.validate()?;
        self.model.validate()?;
        self.trainer.validate()
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PipelineOptions {
    pub name: String,
}

impl Default for PipelineOptions {
    fn default() -> Self {
        Self { name: "spanstream".into() }
    }
}

impl PipelineOptions {
    /// The sections and keys whose defaults follow from the name, with those defaults.
    pub fn defaults(&self) -> Vec<([&'static str; 2], String)> {
        let mut defaults = vec![(["kafka", "group"], self.name.clone()), (["topics", "input"], self.default_input())];
        for key in ["entities", "feedback", "kb", "corrections", "dead_letters"] {
            defaults.push((["topics", key], format!("{}.{}", self.name, key.replace('_', "-"))));
        }
        defaults.extend(["models", "archive"].map(|key| (["store", key], self.default_store(key))));
        defaults
    }

    pub fn default_input(&self) -> String {
        format!("{}.text", self.name)
    }

    pub fn default_store(&self, key: &str) -> String {
        if *self == Self::default() { format!("data/{key}") } else { format!("data/{}/{key}", self.name) }
    }

    fn validate(&self) -> Result<()> {
        let name = &self.name;
        let is_legal = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        ensure!(
            is_legal && name.starts_with(|c: char| c.is_ascii_alphanumeric()),
            "pipeline.name: {name:?} must start with an ASCII letter or digit, and have only those, '.', '_' and '-'"
        );
        ensure!(!["models", "archive"].contains(&name.as_str()), "pipeline.name: data/{name} is a store's folder");
        Ok(())
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaOptions {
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

impl Default for KafkaOptions {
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

impl KafkaOptions {
    /// The consumer group of the role or the command called `name`.
    pub fn group_of(&self, name: &str) -> String {
        format!("{}.{name}", self.group)
    }

    pub fn client_config(&self, name: &str) -> ClientConfig {
        ClientConfig {
            brokers: self.brokers.clone(),
            group: self.group_of(name),
            transactional: self.guarantee == Guarantee::ExactlyOnce,
            properties: self.properties.clone(),
        }
    }

    fn validate(&self) -> Result<()> {
        for (key, value) in [("brokers", &self.brokers), ("group", &self.group)] {
            ensure!(!value.trim().is_empty(), "kafka.{key} is empty");
            ensure!(!value.contains(char::is_control), "kafka.{key} has a control character");
        }
        check_seconds("kafka.drain_seconds", self.drain_seconds)?;
        self.properties.validate()
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreOptions {
    pub models: PathBuf,
    pub archive: PathBuf,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { models: "data/models".into(), archive: "data/archive".into() }
    }
}

impl StoreOptions {
    fn validate(&self) -> Result<()> {
        for (key, path) in [("models", &self.models), ("archive", &self.archive)] {
            Store::check_location(path).with_context(|| format!("store.{key}"))?;
        }
        Ok(())
    }
}
