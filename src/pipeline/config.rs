//! All that a pipeline is told, and the `[kafka]` and `[store]` settings, which every role shares.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{ArchiveOptions, FeedbackOptions, InputOptions, KbOptions, OutputOptions, Topics};
use crate::kafka::{ClientConfig, Properties};
use crate::records::avro::RegistryOptions;
use crate::runtime::check_seconds;
use crate::store::Store;
use crate::{learn, model, tag};

/// Each field is the section of the settings with that name.
#[derive(Default)]
pub struct Config {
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

    pub fn validate(&self) -> Result<()> {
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
