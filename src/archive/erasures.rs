//! The requests of `archive forget`. They are kept so that what is still in Kafka does not come back.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use chrono::{DateTime, Utc};

use super::{AnswerRow, Archive, Rows};
use crate::records::{Erasure, IdHash};
use crate::store::Series;
use crate::store::durable;

const FOLDER: &str = "_forgotten";
const FORMAT: u32 = 1;

pub struct Erasures {
    /// Never pruned.
    series: Series,
    requests: Vec<Erasure>,
    messages: HashSet<IdHash>,
    users: HashMap<IdHash, DateTime<Utc>>,
}

impl Erasures {
    pub fn read(archive: &Archive) -> Result<Self> {
        let series = Series::new(&archive.store, FOLDER);
        let mut erasures = Self { series, requests: Vec::new(), messages: HashSet::new(), users: HashMap::new() };
        erasures.refresh().map(|_| erasures)
    }

    /// Whether there are new ones.
    pub fn refresh(&mut self) -> Result<bool> {
        let known = self.requests.len();
        while let Some(request) = self.series.store.read_versioned::<Erasure>(&self.next_key(), FORMAT)? {
            self.messages.extend(&request.messages);
            self.users.extend(request.users.iter().map(|&user| (user, request.time)));
            self.requests.push(request);
        }
        Ok(self.requests.len() > known)
    }

    pub fn add(&mut self, request: &Erasure) -> Result<()> {
        while !self.series.store.create(&self.next_key(), &durable::versioned(FORMAT, request)?)? {
            self.refresh()?;
        }
        self.refresh().map(drop)
    }

    fn next_key(&self) -> String {
        self.series.key(self.requests.len() as u64)
    }

    pub fn requests(&self) -> &[Erasure] {
        &self.requests
    }

    pub fn cover_message(&self, result_id: &str) -> bool {
        !self.messages.is_empty() && self.messages.contains(&IdHash::of(result_id))
    }

    /// Whether what `user` did at `time` is to be forgotten.
    pub fn cover_user(&self, user: &str, time: DateTime<Utc>) -> bool {
        self.users.get(&IdHash::of(user)).is_some_and(|&until| time <= until)
    }

    pub fn cover_answer(&self, answer: &AnswerRow) -> bool {
        let user = answer.feedback.user.as_deref().unwrap_or_default();
        self.cover_message(&answer.target.result_id) || self.cover_user(user, answer.sent)
    }

    pub(super) fn apply(&self, rows: &mut Rows) {
        rows.results.retain(|result| !self.cover_message(&result.id));
        rows.retags.retain(|retag| !self.cover_message(&retag.result.id));
        rows.answers.retain(|answer| !self.cover_answer(answer));
    }
}
