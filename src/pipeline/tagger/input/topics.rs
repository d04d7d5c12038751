//! `[input.topics]`: where some topics differ from `[input]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use regex::Regex;
use serde::Deserialize;

use super::options::{Carry, InputFormat, InputOptions, ModelFilter, TextPointers};

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Overrides>")]
pub struct PerTopic(Vec<Section>);

#[derive(Clone)]
struct Section {
    name: String,
    /// If the name starts with `^`.
    pattern: Option<Regex>,
    overrides: Overrides,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Overrides {
    format: Option<InputFormat>,
    text: Option<TextPointers>,
    id: Option<String>,
    time: Option<String>,
    carry: Option<Carry>,
    model_filter: Option<ModelFilter>,
    upsert: Option<bool>,
    max_bytes: Option<usize>,
    descriptor_file: Option<PathBuf>,
    message: Option<String>,
}

impl TryFrom<BTreeMap<String, Overrides>> for PerTopic {
    type Error = regex::Error;

    fn try_from(given: BTreeMap<String, Overrides>) -> Result<Self, Self::Error> {
        let mut sections = Vec::new();
        for (name, overrides) in given {
            sections.push(Section {
                pattern: name.starts_with('^').then(|| Regex::new(&name)).transpose()?,
                name,
                overrides,
            });
        }
        Ok(Self(sections))
    }
}

impl PerTopic {
    /// The place of the section that names `topic`, or else of the longest pattern that matches it.
    pub fn position(&self, topic: &str) -> Option<usize> {
        let applies =
            |section: &Section| section.pattern.as_ref().map_or(section.name == topic, |all| all.is_match(topic));
        let sections = self.0.iter().enumerate().filter(|(_, section)| applies(section));
        sections.max_by_key(|(_, section)| (section.pattern.is_none(), section.name.len())).map(|(place, _)| place)
    }
}

impl InputOptions {
    /// Each section's name, and all that holds for its topics.
    pub fn of_topics(&self) -> impl Iterator<Item = (&str, Self)> {
        self.topics.0.iter().map(|section| (section.name.as_str(), self.with(section.overrides.clone())))
    }

    pub fn of_topic(&self, topic: &str) -> Self {
        self.topics
            .position(topic)
            .map_or_else(|| self.clone(), |place| self.with(self.topics.0[place].overrides.clone()))
    }

    fn with(&self, own: Overrides) -> Self {
        let shared = match own.format {
            // It has no fields to point to.
            Some(InputFormat::Text) => Self { upsert: self.upsert, max_bytes: self.max_bytes, ..Self::default() },
            _ => self.clone(),
        };
        Self {
            format: own.format.unwrap_or(shared.format),
            text: own.text.unwrap_or(shared.text),
            id: own.id.unwrap_or(shared.id),
            time: own.time.unwrap_or(shared.time),
            carry: own.carry.unwrap_or(shared.carry),
            model_filter: own.model_filter.unwrap_or(shared.model_filter),
            upsert: own.upsert.unwrap_or(shared.upsert),
            max_bytes: own.max_bytes.unwrap_or(shared.max_bytes),
            descriptor_file: own.descriptor_file.or(shared.descriptor_file).filter(|path| !path.as_os_str().is_empty()),
            message: own.message.unwrap_or(shared.message),
            topics: PerTopic::default(),
        }
    }
}
