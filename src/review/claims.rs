//! Who has which question open. It lies in the model store, so that all processes share it and it outlives them.
//! It holds no text, and only hashes of names.

use std::collections::{HashSet, VecDeque};

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Question, Ranking};
use crate::model::ModelStore;
use crate::records::IdHash;
use crate::store::{Series, durable};

const FOLDER: &str = "review/claims";
const FORMAT: u32 = 1;
/// After so long with no word from its reviewer, a question is another's to take.
const LEASE: TimeDelta = TimeDelta::minutes(5);
/// By then every process has read the answer from its topic.
const ANSWER_DELAY: TimeDelta = TimeDelta::seconds(30);
/// A reviewer holds so many questions, so that the next is there at once.
const SPANS_IN_HAND: usize = 3;
const REMEMBERED_NAMES: usize = 3000;
const REMEMBERED_SKIPS: usize = 1000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    claims: Vec<Claim>,
    /// Of the latest questions that were answered. On a busy topic their texts are soon gone.
    answered_names: VecDeque<u32>,
    /// Each is a hash of a user and a question.
    skips: VecDeque<u64>,
    /// Of the next record.
    #[serde(skip)]
    number: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Claim {
    question: u64,
    user: IdHash,
    name: u32,
    is_audit: bool,
    is_answered: bool,
    until: DateTime<Utc>,
    result: String,
    partition: i32,
    offset: i64,
}

/// What a reviewer has done with their questions.
#[derive(Default)]
pub struct Progress {
    pub answered: Vec<u64>,
    pub skipped: Vec<u64>,
}

impl Claims {
    pub fn read(models: &ModelStore) -> Result<Self> {
        let Some((number, json)) = Series::new(models.store(), FOLDER).newest()? else { return Ok(Self::default()) };
        Ok(Self { number: number + 1, ..durable::parse_versioned(&json, FORMAT)? })
    }

    /// False if another process has written since they were read.
    pub fn write(&self, models: &ModelStore) -> Result<bool> {
        let series = Series::new(models.store(), FOLDER);
        let is_written = series.append(self.number, &durable::versioned(FORMAT, self)?)?;
        if is_written && self.number.is_multiple_of(8) {
            series.prune(self.number, |entry| entry.is_unfinished() && entry.is_old())?;
        }
        Ok(is_written)
    }

    /// The id of each result that is open, with its partition and offset.
    pub fn results(&self, now: DateTime<Utc>) -> impl Iterator<Item = (&str, i32, i64)> {
        let current = self.claims.iter().filter(move |claim| claim.until > now);
        current.map(|claim| (claim.result.as_str(), claim.partition, claim.offset))
    }

    /// Gives `user` the questions that they hold and that are still `open`, and then the best of those that nobody has.
    /// Also says how many more there are.
    pub fn deal(
        &mut self,
        (user, is_audit): (&str, bool),
        progress: &Progress,
        (mut open, mut ranking): (Vec<Question>, Ranking),
        now: DateTime<Utc>,
    ) -> (Vec<Question>, usize) {
        self.claims.retain(|claim| claim.until > now);
        self.note_progress(user, progress, now);
        let skips = HashSet::<_>::from_iter(&self.skips);
        open.retain(|question| !skips.contains(&skip_key(user, question.id)));

        let mut hand = Vec::new();
        let is_held =
            |claim: &Claim| (claim.user, claim.is_audit, claim.is_answered) == (IdHash::of(user), is_audit, false);
        self.claims.retain_mut(|claim| {
            if !is_held(claim) {
                return true;
            }
            let Some(place) = open.iter().position(|question| question.id == claim.question) else {
                // It may have been answered just now, by a page that has not said so yet.
                (claim.is_answered, claim.until) = (true, now + ANSWER_DELAY);
                self.answered_names.extend((!is_audit).then_some(claim.name));
                return true;
            };
            hand.push(open.remove(place));
            if claim.until - now < LEASE * 4 / 5 {
                claim.until = now + LEASE;
            }
            true
        });
        let claimed = HashSet::<_>::from_iter(self.claims.iter().map(|claim| claim.question));
        open.retain(|question| !claimed.contains(&question.id));

        let unanswered = self.claims.iter().filter(|claim| !claim.is_answered).map(|claim| claim.name);
        unanswered.chain(self.answered_names.iter().copied()).for_each(|name| ranking.note_asked(name));
        while hand.len() < if is_audit { 1 } else { SPANS_IN_HAND }
            && let Some(place) = ranking.take_best(open.iter().map(|question| (question.value, question.name)))
        {
            let question = open.remove(place);
            self.claims.push(Claim {
                question: question.id,
                user: IdHash::of(user),
                name: question.name,
                is_audit,
                is_answered: false,
                until: now + LEASE,
                result: question.text.result.id.clone(),
                partition: question.text.partition,
                offset: question.text.offset,
            });
            hand.push(question);
        }
        (hand, open.len())
    }

    /// For a reviewer who now wants other questions.
    pub fn release(&mut self, user: &str) {
        self.claims.retain(|claim| claim.user != IdHash::of(user) || claim.is_audit || claim.is_answered);
    }

    fn note_progress(&mut self, user: &str, Progress { answered, skipped }: &Progress, now: DateTime<Utc>) {
        let is_own = |claim: &Claim| claim.user == IdHash::of(user) && !claim.is_answered;
        for claim in self.claims.iter_mut().filter(|claim| is_own(claim) && answered.contains(&claim.question)) {
            (claim.is_answered, claim.until) = (true, now + ANSWER_DELAY);
            self.answered_names.extend((!claim.is_audit).then_some(claim.name));
        }
        let passed = self.claims.extract_if(.., |claim| is_own(claim) && skipped.contains(&claim.question));
        self.skips.extend(passed.map(|claim| skip_key(user, claim.question)));
        self.answered_names.drain(..self.answered_names.len().saturating_sub(REMEMBERED_NAMES));
        self.skips.drain(..self.skips.len().saturating_sub(REMEMBERED_SKIPS));
    }
}

fn skip_key(user: &str, question: u64) -> u64 {
    xxh3_64_with_seed(user.as_bytes(), question)
}
