//! What a topic's latest records say about its settings: which they contradict, and which would suit them.

mod fields;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use super::changes::ChangeMarks;
use super::options::TextPointers;
use super::{FormatGuess, InputFormat, InputOptions, TopicDecoder};
use crate::kafka::Record;
use crate::records::Op;
use crate::records::avro::RegistryOptions;
use crate::text::json::find;
use crate::text::languages;
use fields::Fields;

pub struct Sample {
    records: Vec<Record>,
    registry: RegistryOptions,
}

/// What some settings make of the sample.
#[derive(Default)]
pub struct Trial {
    pub texts: usize,
    pub deletes: usize,
    pub list_only: usize,
    /// By reason, how many would be dead letters, and the last one's message.
    pub dead_letters: BTreeMap<&'static str, (usize, String)>,
    /// The keys and pointers that lead nowhere in every event, and those that lead to no more than null or "".
    pub missing: Vec<(&'static str, String)>,
    pub empty: Vec<(&'static str, String)>,
}

impl Trial {
    pub fn bad(&self) -> usize {
        self.dead_letters.values().map(|(count, _)| count).sum()
    }
}

pub struct Suggestion {
    /// The given ones, as far as the sample bears them out.
    pub options: InputOptions,
    pub is_debezium: bool,
    /// Whether anything lies at `options.id`.
    pub has_ids: bool,
    /// Records would replace or delete others, though a key has several ids, as an author's has.
    pub has_shared_keys: bool,
    /// Fields that look like text too.
    pub other_texts: Vec<String>,
    pub languages: Vec<&'static str>,
    /// A field that tells several languages apart, and its commonest value.
    pub language_field: Option<(String, String)>,
}

impl Sample {
    pub fn new(records: Vec<Record>, registry: RegistryOptions) -> Self {
        Self { records, registry }
    }

    pub fn size(&self) -> usize {
        self.records.len()
    }

    /// What most values look like.
    pub fn format(&self, given: InputFormat) -> Option<FormatGuess> {
        let mut votes = BTreeMap::<_, usize>::new();
        for guess in self.records.iter().filter_map(FormatGuess::of) {
            // Much that is broken passes for text.
            let is_weak = matches!(guess, FormatGuess::Unknown | FormatGuess::Plain(InputFormat::Text));
            *votes.entry(guess).or_default() += if is_weak && given != InputFormat::Text { 1 } else { 10 };
        }
        votes.into_iter().max_by_key(|&(_, votes)| votes).map(|(guess, _)| guess)
    }

    pub fn try_with(&self, options: &InputOptions) -> Result<Trial> {
        let (decoder, mut trial) = (TopicDecoder::new(options.clone(), &self.registry)?, Trial::default());
        for decoded in decoder.decode(&self.records)? {
            match decoded {
                Ok((_, details)) if is_delete(&details.op) => trial.deletes += 1,
                Ok((_, details)) => {
                    trial.texts += 1;
                    trial.list_only += usize::from(details.list_only);
                }
                Err(rejection) => {
                    let (count, message) = trial.dead_letters.entry(rejection.code).or_default();
                    (*count, *message) = (*count + 1, rejection.message);
                }
            }
        }
        let events = without_deletes(self.values(&decoder)?, options);
        if events.is_empty() || options.format == InputFormat::Text {
            return Ok(trial);
        }
        for (key, pointer) in options.pointers() {
            let found = Vec::from_iter(events.iter().filter_map(|event| find(event, pointer)));
            match () {
                // An id is optional, unless somebody has said where it is.
                _ if key == "id" && pointer == InputOptions::default().id => {}
                _ if found.is_empty() => trial.missing.push((key, pointer.into())),
                _ if found.iter().all(|value| value.is_null() || **value == "") => {
                    trial.empty.push((key, pointer.into()))
                }
                _ => {}
            }
        }
        Ok(trial)
    }

    /// `None` if no format reads the sample, or nothing in it looks like a text.
    pub fn suggest(&self, given: &InputOptions, is_compacted: bool) -> Result<Option<Suggestion>> {
        let (mut options, values) = self.read_in_best_format(given)?;
        let fields = Fields::of(&values);
        if options.format == InputFormat::Text {
            options = InputOptions {
                format: InputFormat::Text,
                upsert: given.upsert,
                max_bytes: given.max_bytes,
                ..Default::default()
            };
        } else if !choose_pointers(&mut options, &values, &fields) {
            return Ok(None);
        }
        let marks = ChangeMarks::new(&options);
        let is_debezium = values.iter().any(|value| marks.op(value).is_some());
        let has_tombstones = self.records.iter().any(|record| record.value.is_none() && record.key.is_some());
        let follows_keys = !is_debezium && (options.upsert || is_compacted || has_tombstones);
        let has_shared_keys = follows_keys && self.has_a_key_with_several_ids(&options)?;
        options.upsert |= follows_keys && !has_shared_keys;
        let pointers = if options.format == InputFormat::Text { &[String::new()][..] } else { &options.text.0 };
        let texts = Vec::from_iter(values.iter().flat_map(|value| pointers.iter().filter_map(|at| find(value, at))));
        Ok(Some(Suggestion {
            is_debezium,
            has_shared_keys,
            has_ids: options.format != InputFormat::Text && is_in_any(&values, &options.id),
            other_texts: fields.texts().into_iter().filter(|text| !pointers.contains(text)).collect(),
            languages: languages(texts.iter().filter_map(|text| text.as_str())),
            language_field: fields.language().filter(|_| options.model_filter.0.is_empty()),
            options,
        }))
    }

    fn has_a_key_with_several_ids(&self, options: &InputOptions) -> Result<bool> {
        let decoded = TopicDecoder::new(options.clone(), &self.registry)?.decode(&self.records)?;
        let mut ids = BTreeMap::new();
        for (record, decoded) in self.records.iter().zip(decoded) {
            if let (Some(key), Some(id)) = (&record.key, decoded.ok().and_then(|(input, _)| input.source.id))
                && *ids.entry(key).or_insert_with(|| id.clone()) != id
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Of the given format and those that the values look like, the first that reads the most.
    fn read_in_best_format(&self, given: &InputOptions) -> Result<(InputOptions, Vec<Value>)> {
        let mut formats = match self.format(given.format) {
            // As text, JSON is always readable.
            Some(guess) if guess.format() == Some(InputFormat::Json) => vec![InputFormat::Json],
            Some(FormatGuess::Framed(format)) => vec![given.format, format, InputFormat::Avro, InputFormat::Protobuf],
            guess => [given.format].into_iter().chain(guess.and_then(FormatGuess::format)).collect(),
        };
        formats.dedup();
        let mut best = (given.clone(), Vec::new());
        for format in formats {
            let options = InputOptions { format, topics: Default::default(), ..given.clone() };
            if options.uses_registry() && self.registry.url.is_empty() {
                continue;
            }
            let values = self.values(&TopicDecoder::new(options.clone(), &self.registry)?)?;
            if values.len() > best.1.len() {
                best = (options, values);
            }
        }
        Ok(best)
    }

    /// Those that can be read.
    fn values(&self, decoder: &TopicDecoder) -> Result<Vec<Value>> {
        let values = decoder.format.read_each(&self.records, |_, json| Some(json.ok()??.value))?;
        Ok(values.into_iter().flatten().collect())
    }
}

/// Replaces those that lead nowhere. Whether there is a text.
fn choose_pointers(options: &mut InputOptions, values: &[Value], fields: &Fields) -> bool {
    let is_text =
        |pointer: &String| values.iter().any(|value| find(value, pointer).is_some_and(|text| text.is_string()));
    let mut texts = Vec::from_iter(options.text.0.iter().filter(|pointer| is_text(pointer)).cloned());
    if texts.is_empty() {
        texts = fields.main_texts();
    }
    if texts.is_empty() {
        return false;
    }
    options.text = TextPointers(texts);
    if !is_in_any(values, &options.id) {
        options.id = fields.id().unwrap_or_else(|| InputOptions::default().id);
    }
    if options.time.is_empty() || !fields::has_times(values, &options.time) {
        options.time = fields.time().unwrap_or_default();
    }
    let exists = |pointer: &str| values.iter().any(|value| find(value, pointer).is_some());
    options.carry.0.retain(|_, pointer| exists(pointer));
    options.model_filter.0.retain(|pointer, _| exists(pointer));
    true
}

fn is_in_any(values: &[Value], pointer: &str) -> bool {
    values.iter().any(|value| find(value, pointer).is_some_and(|found| !found.is_null()))
}

fn is_delete(op: &Option<Op>) -> bool {
    matches!(op, Some(Op::Delete | Op::Truncate))
}

fn without_deletes(mut values: Vec<Value>, options: &InputOptions) -> Vec<Value> {
    let marks = ChangeMarks::new(options);
    values.retain(|value| !is_delete(&marks.op(value)));
    values
}
