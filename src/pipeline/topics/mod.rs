//! The `[topics]` settings: the inputs, by name or by pattern, and our own.

mod setup;

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;

use crate::kafka::{Metadata, Partition};
pub use setup::{TOO_OLD, new_topic};
pub(super) use setup::{wait_for, wait_for_inputs};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Topics {
    pub input: Inputs,
    pub entities: String,
    /// Empty for none.
    pub mentions: String,
    pub feedback: String,
    /// Empty for none.
    pub kb: String,
    pub corrections: String,
    pub dead_letters: String,
    /// The same for all pipelines of a cluster. Empty for none.
    pub owners: String,
}

impl Default for Topics {
    fn default() -> Self {
        Self {
            input: Inputs { names: vec!["spanstream.text".into()], patterns: Vec::new() },
            entities: "spanstream.entities".into(),
            mentions: String::new(),
            feedback: "spanstream.feedback".into(),
            kb: "spanstream.kb".into(),
            corrections: "spanstream.corrections".into(),
            dead_letters: "spanstream.dead-letters".into(),
            owners: "spanstream.owners".into(),
        }
    }
}

impl Topics {
    /// The keys and names of those that are in use.
    pub fn ours(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("entities", &self.entities),
            ("mentions", &self.mentions),
            ("feedback", &self.feedback),
            ("kb", &self.kb),
            ("corrections", &self.corrections),
            ("dead_letters", &self.dead_letters),
            ("owners", &self.owners),
        ];
        let in_use =
            all.into_iter().filter(|(key, name)| !name.is_empty() || !["mentions", "kb", "owners"].contains(key));
        in_use.map(|(key, name)| (key, name.as_str()))
    }

    /// No pattern takes in our own topics, which would feed the pipeline its results, nor Kafka's.
    pub fn is_input(&self, topic: &str) -> bool {
        let is_open = || !topic.starts_with("__") && self.ours().all(|(_, ours)| ours != topic);
        self.input.names.iter().any(|name| name == topic)
            || (self.input.patterns.iter().any(|pattern| pattern.is_match(topic)) && is_open())
    }

    /// Of the inputs that exist, sorted.
    pub(super) fn input_partitions(&self, metadata: &dyn Metadata) -> Result<Vec<Partition>> {
        let mut found = BTreeSet::new();
        for name in &self.input.names {
            found.extend(metadata.partitions(name)?);
        }
        if self.input.has_patterns() {
            for (name, partitions) in metadata.topics()? {
                if self.is_input(&name) {
                    found.extend(Partition::all_of(&name, partitions));
                }
            }
        }
        Ok(Vec::from_iter(found))
    }

    pub(super) fn validate(&self) -> Result<()> {
        let topics = Vec::from_iter(self.input.names.iter().map(|name| ("input", name.as_str())).chain(self.ours()));
        for (index, &(key, name)) in topics.iter().enumerate() {
            let legal = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            let hint = if key == "input" { ". A pattern is a regular expression that starts with ^" } else { "" };
            ensure!(
                legal && (1..=249).contains(&name.len()) && name != "." && name != "..",
                "topics.{key}: {name:?} is not a topic's name, which is 1 to 249 ASCII letters, digits, '.', '_' and \
                 '-'{hint}"
            );
            if let Some((other, _)) = topics[..index].iter().find(|(_, other)| *other == name) {
                bail!("topics.{key} and topics.{other} are both {name:?}; each needs a topic of its own");
            }
        }
        Ok(())
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "OneOrMore")]
pub struct Inputs {
    pub names: Vec<String>,
    patterns: Vec<Regex>,
}

impl Inputs {
    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// The names and the patterns.
    pub fn as_given(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str).chain(self.patterns.iter().map(Regex::as_str))
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a topic, a pattern, or a list of them")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl TryFrom<OneOrMore> for Inputs {
    type Error = String;

    fn try_from(given: OneOrMore) -> Result<Self, String> {
        let all = match given {
            OneOrMore::More(all) => all,
            OneOrMore::One(one) if one.starts_with('[') => return Err("expected a list of strings".into()),
            OneOrMore::One(pattern) if pattern.starts_with('^') => vec![pattern],
            OneOrMore::One(names) => names.split(',').map(|name| name.trim().into()).collect(),
        };
        if all.is_empty() {
            return Err("it names no topic".into());
        }
        let (patterns, names): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| one.starts_with('^'));
        let compile = |pattern: &String| Regex::new(pattern).map_err(|error| error.to_string());
        Ok(Self { names, patterns: patterns.iter().map(compile).collect::<Result<_, _>>()? })
    }
}

impl std::fmt::Display for Inputs {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&Vec::from_iter(self.as_given()).join(", "))
    }
}
