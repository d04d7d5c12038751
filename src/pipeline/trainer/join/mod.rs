//! Joins each answer to what was shown: from memory, else from the archive, else once its result arrives.

mod recent;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::archive::{AnswerRow, Archive};
use crate::feedback::{JoinedAnswer, MOST_USERS_OF_A_SPAN, UnusableAnswer};
use crate::kafka::Record;
use crate::pipeline::dead_letters::Rejection;
use crate::pipeline::parse::SeenIds;
use crate::records::{Shown, TagResult};
use crate::runtime::check_seconds;
use crate::runtime::clock::{self, Timer};
use recent::RecentResults;

/// They are saved with every checkpoint.
const ANSWER_IDS_KEPT: usize = 100_000;
const MIN_SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// After a search of the archive, wait this many times as long as it took.
const SEARCH_PAUSE_FACTOR: u32 = 10;

/// The `[feedback]` settings: how the trainer joins answers to results, and turns them into corrections.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FeedbackOptions {
    /// How long an answer waits for a result that is nowhere to be found.
    pub wait_seconds: f64,
    pub max_waiting: usize,
    /// Memory for recent results. Older ones are looked up in the archive.
    pub recent_bytes: usize,
    /// How many users must agree on a correction.
    pub correction_users: usize,
}

impl Default for FeedbackOptions {
    fn default() -> Self {
        Self { wait_seconds: 300.0, max_waiting: 10_000, recent_bytes: 64 << 20, correction_users: 1 }
    }
}

impl FeedbackOptions {
    pub fn validate(&self) -> Result<()> {
        ensure!(self.max_waiting > 0, "feedback.max_waiting must be above 0");
        ensure!(
            (1..=MOST_USERS_OF_A_SPAN).contains(&self.correction_users),
            "feedback.correction_users must be from 1 to {MOST_USERS_OF_A_SPAN}"
        );
        check_seconds("feedback.wait_seconds", self.wait_seconds)
    }
}

pub struct Joiner<'a> {
    options: &'a FeedbackOptions,
    archive: Archive,
    recent: RecentResults,
    /// In the order read. Answers on one result are found together, so a later one never overtakes an earlier.
    waiting: VecDeque<PendingAnswer>,
    /// Only while the model loads.
    awaiting_model: Option<AwaitingModel>,
    answer_ids: SeenIds,
    next_search: Instant,
}

struct PendingAnswer {
    record: Record,
    answer: AnswerRow,
    since: Timer,
    /// Where its result need not be looked for.
    shown: Option<Shown>,
}

/// Answers that name a type which only the model may know, and later ones on their results, which must not overtake.
#[derive(Default)]
struct AwaitingModel {
    answers: Vec<PendingAnswer>,
    results: HashSet<String>,
}

impl<'a> Joiner<'a> {
    pub fn new(options: &'a FeedbackOptions, archive: Archive, answer_ids: &[u64]) -> Self {
        Self {
            options,
            archive,
            recent: RecentResults::new(options.recent_bytes),
            waiting: VecDeque::new(),
            awaiting_model: Some(AwaitingModel::default()),
            answer_ids: SeenIds::new(ANSWER_IDS_KEPT, answer_ids),
            next_search: clock::now(),
        }
    }

    pub fn knows(&self, result_id: &str) -> bool {
        self.recent.get(result_id).is_some()
    }

    pub fn remember(&mut self, result: TagResult, record: &Record) {
        self.recent.insert(result.id.clone(), result.into(), (record.partition.number, record.offset));
    }

    /// For each partition, the offset of the first result that is remembered.
    pub fn remembered(&self) -> BTreeMap<i32, i64> {
        self.recent.first_offsets()
    }

    /// How many more answers may wait.
    pub fn room(&self) -> usize {
        self.options.max_waiting.saturating_sub(self.waiting.len() + self.awaiting_model().len())
    }

    pub fn push(&mut self, record: Record, answer: AnswerRow) {
        self.waiting.push_back(PendingAnswer { record, answer, since: Timer::start(), shown: None });
    }

    /// A rule must be open to retraction for good, also once its result has left the archive.
    pub fn push_retraction(
        &mut self,
        record: Record,
        mut answer: AnswerRow,
        text_of_a_rule: impl FnOnce(&str) -> Option<String>,
    ) {
        let id = &answer.target.result_id;
        let waits_for_it = |earlier: &PendingAnswer| earlier.shown.is_none() && earlier.answer.target.result_id == *id;
        let can_wait = self.knows(id) || self.waiting.iter().any(waits_for_it);
        let text = if can_wait { None } else { text_of_a_rule(id) };
        answer.feedback.entity.take_if(|_| text.is_some());
        let shown = text.map(|text| Shown { text: Some(text), questions: Vec::new() });
        self.waiting.push_back(PendingAnswer { record, answer, since: Timer::start(), shown });
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Record> {
        self.awaiting_model().iter().chain(&self.waiting).map(|waiting| &waiting.record)
    }

    fn awaiting_model(&self) -> &[PendingAnswer] {
        self.awaiting_model.as_ref().map_or(&[], |awaiting_model| &awaiting_model.answers)
    }

    /// From now on an unknown type is refused.
    pub fn model_is_loaded(&mut self) {
        for waiting in self.awaiting_model.take().unwrap_or_default().answers.into_iter().rev() {
            // Its result may have left memory meanwhile, and not be archived yet.
            self.waiting.push_front(PendingAnswer { since: Timer::start(), ..waiting });
        }
    }

    pub fn answer_ids(&self) -> Vec<u64> {
        self.answer_ids.hashes()
    }

    pub fn has_overdue(&self) -> bool {
        self.room() == 0 || self.waiting.front().is_some_and(|oldest| self.is_overdue(oldest))
    }

    fn is_overdue(&self, waiting: &PendingAnswer) -> bool {
        waiting.since.elapsed().as_secs_f64() >= self.options.wait_seconds
    }

    /// Gives `accept` the answers whose result is known, but for repeats, and returns those that are refused. With
    /// `give_up`, so are those that have waited too long, and the oldest tenth if none else would leave a full queue.
    pub fn settle(
        &mut self,
        give_up: bool,
        check: impl Fn(&JoinedAnswer) -> Result<(), UnusableAnswer>,
        mut accept: impl FnMut(JoinedAnswer),
    ) -> Result<Vec<(Record, Rejection)>> {
        let archived = if give_up || clock::now() >= self.next_search { self.search()? } else { HashMap::new() };
        let mut refused = Vec::new();
        for waiting in std::mem::take(&mut self.waiting) {
            let AnswerRow { feedback, target, .. } = &waiting.answer;
            let shown =
                waiting.shown.as_ref().or(self.recent.get(&target.result_id)).or(archived.get(&target.result_id));
            let joined = shown.map(|shown| {
                let joined = JoinedAnswer::join(feedback, target, shown)?;
                check(&joined).map(|()| joined)
            });
            let is_unknown_type =
                matches!(joined, Some(Err(UnusableAnswer { code: UnusableAnswer::UNKNOWN_TYPE, .. })));
            if let Some(awaiting_model) = &mut self.awaiting_model
                && (is_unknown_type || awaiting_model.results.contains(&target.result_id))
            {
                awaiting_model.results.insert(target.result_id.clone());
                awaiting_model.answers.push(waiting);
                continue;
            }
            match joined {
                // Only an answer that counted uses up its id, so a dead letter can be sent again.
                Some(Ok(_)) if self.answer_ids.is_repeat(feedback) => {}
                Some(Ok(joined)) => accept(JoinedAnswer { sent_ms: waiting.record.timestamp, ..joined }),
                Some(Err(error)) => refused.push((waiting.record, Rejection::new(error.code, error))),
                None if give_up && self.is_overdue(&waiting) => {
                    refused.push(unknown_result(waiting, &format!("after {} s", self.options.wait_seconds)))
                }
                None => self.waiting.push_back(waiting),
            }
        }
        if give_up && self.room() == 0 {
            let oldest = self.waiting.drain(..self.waiting.len().div_ceil(10));
            refused.extend(oldest.map(|waiting| unknown_result(waiting, "when feedback.max_waiting was reached")));
        }
        Ok(refused)
    }

    fn search(&mut self) -> Result<HashMap<String, Shown>> {
        let unjoined = self.waiting.iter().filter(|waiting| waiting.shown.is_none());
        let ids = unjoined.map(|waiting| waiting.answer.target.result_id.as_str());
        let missing: BTreeSet<_> = ids.filter(|id| !self.knows(id)).collect();
        if missing.is_empty() {
            return Ok(HashMap::new());
        }
        let timer = Timer::start();
        let found = self.archive.find(&missing)?;
        self.next_search = clock::now() + MIN_SEARCH_PAUSE.max(SEARCH_PAUSE_FACTOR * timer.elapsed());
        Ok(found)
    }
}

fn unknown_result(waiting: PendingAnswer, when: &str) -> (Record, Rejection) {
    let message = format!("result {} was neither read nor archived {when}", waiting.answer.target.result_id);
    (waiting.record, Rejection::new("unknown_result", message))
}
