//! What is sent to a simulated pipeline, and the checks on what must come of it.

use std::collections::BTreeMap;

use chrono::DateTime;
use serde_json::json;

use super::learning::Counts;
use crate::kafka::memory::{Cluster, MAX_MESSAGE_BYTES};
use crate::kafka::{Partition, Record};
use crate::pipeline::Topics;
use crate::records::{self, Source};
use crate::runtime::simulation::draw;

pub const PARTITIONS: usize = 3;

/// Every record that it sends has a key of its own, which its result or its dead letter keeps.
pub struct Workload {
    cluster: Cluster,
    topics: Topics,
    /// By key, whether the input must have a result and not a dead letter.
    inputs: BTreeMap<String, bool>,
    result_ids: Vec<String>,
    answers: Vec<SentAnswer>,
    records: usize,
}

struct SentAnswer {
    /// Each answer has a user of its own.
    user: String,
    value: String,
    has_id: bool,
    is_valid: bool,
    /// Of each time that it was sent.
    keys: Vec<String>,
}

impl Workload {
    pub fn new(cluster: &Cluster, topics: &Topics) -> Self {
        Self {
            cluster: cluster.clone(),
            topics: topics.clone(),
            inputs: BTreeMap::new(),
            result_ids: Vec::new(),
            answers: Vec::new(),
            records: 0,
        }
    }

    fn send(&mut self, topic: &str, value: &str) -> (String, Record) {
        self.records += 1;
        let key = format!("{:05}", self.records);
        let record = self.cluster.append(&Partition::new(topic, draw(0..PARTITIONS as u64) as i32), &key, value);
        (key, record)
    }

    pub fn send_input(&mut self) {
        let text = format!("Ada left at {}.", self.records);
        let (value, is_valid) = match draw(0..20) {
            0 | 1 => ("not JSON".into(), false),
            // The broker refuses its result, and then takes its dead letter.
            2 => (json!({"text": "a".repeat(MAX_MESSAGE_BYTES - 50)}).to_string(), false),
            _ => (json!({"text": text}).to_string(), true),
        };
        let (key, record) = self.send(&self.topics.input.names[0].clone(), &value);
        self.inputs.insert(key, is_valid);
        if is_valid {
            let Record { partition: Partition { topic, number }, offset, timestamp, .. } = record;
            let time = DateTime::from_timestamp_millis(timestamp.unwrap()).unwrap();
            self.result_ids.push(records::result_id(
                &Source { topic, partition: number, offset, id: None },
                time,
                &text,
            ));
        }
    }

    /// On one of the latest inputs, so that it often comes before its result.
    pub fn send_answer(&mut self) {
        let Some(result_id) = self.result_ids.iter().rev().take(1 + draw(0..10) as usize).next_back() else { return };
        let user = format!("user-{}", self.answers.len());
        let has_id = draw(0..2) == 0;
        let mut answer = json!({"result": result_id, "answer": "missed", "start": 0, "end": 3, "type": "PER"});
        answer["user"] = user.as_str().into();
        answer["id"] = has_id.then_some(user.as_str()).into();
        let kind = draw(0..10);
        match kind {
            0 => answer["answer"] = "nonsense".into(),
            1 => answer["end"] = 1000.into(),
            2 => answer["result"] = format!("{:011x}-{:032x}", 0, 0).into(),
            _ => {}
        }
        let value = answer.to_string();
        let (key, _) = self.send(&self.topics.feedback.clone(), &value);
        self.answers.push(SentAnswer { user, value, has_id, is_valid: kind > 2, keys: vec![key] });
    }

    /// Only an answer with an id may be sent again.
    pub fn repeat_an_answer(&mut self) {
        let index = draw(0..self.answers.len().max(1) as u64) as usize;
        let Some(value) = self.answers.get(index).filter(|one| one.has_id).map(|one| one.value.clone()) else { return };
        let (key, _) = self.send(&self.topics.feedback.clone(), &value);
        self.answers[index].keys.push(key);
    }

    /// What has yet to come of the records sent. `counts` are those of the trainer's last checkpoint.
    pub fn missing(&self, counts: &Counts) -> Vec<String> {
        let (results, dead_letters) = (self.times(&self.topics.entities), self.times(&self.topics.dead_letters));
        let mut missing = Vec::new();
        for (key, &is_valid) in &self.inputs {
            if !(if is_valid { &results } else { &dead_letters }).contains_key(key) {
                missing.push(format!("input {key} is lost"));
            }
        }
        for answer in &self.answers {
            // A valid one is given up if its result is late.
            let is_counted = answer.is_valid && counts.contains_key(&answer.user);
            if !is_counted && !answer.keys.iter().all(|key| dead_letters.contains_key(key)) {
                missing.push(format!("the answer of {} is lost", answer.user));
            }
        }
        missing
    }

    /// What breaks exactly-once delivery.
    pub fn duplicates(&self, counts: &Counts) -> Vec<String> {
        let (results, dead_letters) = (self.times(&self.topics.entities), self.times(&self.topics.dead_letters));
        let mut duplicates = Vec::new();
        for (key, &times) in &results {
            if times > 1 || dead_letters.contains_key(key) {
                duplicates.push(format!("input {key} is doubled"));
            }
        }
        for (key, _) in dead_letters.iter().filter(|(_, times)| **times > 1) {
            duplicates.push(format!("record {key} is dead-lettered twice"));
        }
        for SentAnswer { user, keys, .. } in &self.answers {
            let counted = counts.get(user).copied().unwrap_or(0);
            let refused = keys.iter().filter(|&key| dead_letters.contains_key(key)).count();
            if counted > 1 || counted + refused > keys.len() {
                duplicates.push(format!("the answer of {user} counts twice"));
            }
        }
        let results = self.cluster.records(&self.topics.entities);
        if results.windows(2).any(|pair| pair[0].partition == pair[1].partition && pair[0].key > pair[1].key) {
            duplicates.push("a partition's results are out of order".into());
        }
        duplicates
    }

    /// How often each key is in `topic`.
    fn times(&self, topic: &str) -> BTreeMap<String, usize> {
        let mut times = BTreeMap::new();
        for record in self.cluster.records(topic) {
            *times.entry(String::from_utf8(record.key.unwrap_or_default()).unwrap()).or_default() += 1;
        }
        times
    }
}
