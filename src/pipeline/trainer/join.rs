//! Joins each answer to what was shown: from memory, else from the archive, else once its result arrives.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::recent::Recent;
use crate::archive::{AnswerRow, Archive};
use crate::feedback::{JoinedAnswer, UnusableAnswer};
use crate::kafka::{Record, Rejection};
use crate::pipeline::answers::SeenIds;
use crate::records::{Shown, TagResult};
use crate::settings;

/// They are saved with every checkpoint.
const ANSWER_IDS_KEPT: usize = 100_000;
const SHORTEST_SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// After a search of the archive, wait this many times as long as it took.
const SEARCH_PAUSE_FACTOR: u32 = 10;

pub struct Joiner<'a> {
    settings: &'a settings::Feedback,
    archive: Archive,
    recent: Recent,
    /// In the order read. Answers on one result are found together, so a later one never overtakes an earlier.
    waiting: VecDeque<Waiting>,
    /// Only while the model loads.
    parked: Option<Parked>,
    answer_ids: SeenIds,
    next_search: Instant,
}

struct Waiting {
    record: Record,
    answer: AnswerRow,
    since: Instant,
}

/// Answers that name a type which only the model may know, and later ones on their results, which must not overtake.
#[derive(Default)]
struct Parked {
    answers: Vec<Waiting>,
    results: HashSet<String>,
}

impl<'a> Joiner<'a> {
    pub fn new(settings: &'a settings::Feedback, archive: Archive, answer_ids: &[u64]) -> Self {
        Self {
            settings,
            archive,
            recent: Recent::new(settings.recent_bytes),
            waiting: VecDeque::new(),
            parked: Some(Parked::default()),
            answer_ids: SeenIds::new(ANSWER_IDS_KEPT, answer_ids),
            next_search: Instant::now(),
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
        self.settings.max_waiting.saturating_sub(self.waiting.len() + self.parked().len())
    }

    pub fn wait(&mut self, record: Record, answer: AnswerRow) {
        self.waiting.push_back(Waiting { record, answer, since: Instant::now() });
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Record> {
        self.parked().iter().chain(&self.waiting).map(|waiting| &waiting.record)
    }

    fn parked(&self) -> &[Waiting] {
        self.parked.as_ref().map_or(&[], |parked| &parked.answers)
    }

    /// From now on an unknown type is refused.
    pub fn model_is_loaded(&mut self) {
        for waiting in self.parked.take().unwrap_or_default().answers.into_iter().rev() {
            // Its result may have left memory meanwhile, and not be archived yet.
            self.waiting.push_front(Waiting { since: Instant::now(), ..waiting });
        }
    }

    pub fn answer_ids(&self) -> Vec<u64> {
        self.answer_ids.hashes()
    }

    pub fn has_overdue(&self) -> bool {
        self.room() == 0 || self.waiting.front().is_some_and(|oldest| self.is_overdue(oldest))
    }

    fn is_overdue(&self, waiting: &Waiting) -> bool {
        waiting.since.elapsed().as_secs_f64() >= self.settings.wait_seconds
    }

    /// Gives `hear` the answers whose result is known, but for repeats, and returns those that are refused. With
    /// `give_up`, so are those that have waited too long, and the oldest tenth if none else would leave a full queue.
    pub fn settle(
        &mut self,
        give_up: bool,
        check: impl Fn(&JoinedAnswer) -> Result<(), UnusableAnswer>,
        mut hear: impl FnMut(JoinedAnswer),
    ) -> Result<Vec<(Record, Rejection)>> {
        let archived = if give_up || Instant::now() >= self.next_search { self.search()? } else { HashMap::new() };
        let mut refused = Vec::new();
        for waiting in std::mem::take(&mut self.waiting) {
            let AnswerRow { feedback, target, .. } = &waiting.answer;
            let join =
                |shown| JoinedAnswer::join(feedback, target, shown).and_then(|reply| check(&reply).map(|()| reply));
            let joined = self.recent.get(&target.result_id).or(archived.get(&target.result_id)).map(join);
            let is_unknown_type =
                matches!(joined, Some(Err(UnusableAnswer { code: UnusableAnswer::UNKNOWN_TYPE, .. })));
            if let Some(parked) = &mut self.parked
                && (is_unknown_type || parked.results.contains(&target.result_id))
            {
                parked.results.insert(target.result_id.clone());
                parked.answers.push(waiting);
                continue;
            }
            match joined {
                // Only an answer that counted uses up its id, so a dead letter can be sent again.
                Some(Ok(_)) if self.answer_ids.is_repeat(feedback) => {}
                Some(Ok(reply)) => hear(JoinedAnswer { sent_ms: waiting.record.timestamp, ..reply }),
                Some(Err(error)) => refused.push((waiting.record, Rejection::new(error.code, error))),
                None if give_up && self.is_overdue(&waiting) => {
                    refused.push(unknown(waiting, &format!("after {} s", self.settings.wait_seconds)))
                }
                None => self.waiting.push_back(waiting),
            }
        }
        if give_up && self.room() == 0 {
            let oldest = self.waiting.drain(..self.waiting.len().div_ceil(10));
            refused.extend(oldest.map(|waiting| unknown(waiting, "when feedback.max_waiting was reached")));
        }
        Ok(refused)
    }

    fn search(&mut self) -> Result<HashMap<String, Shown>> {
        let ids = self.waiting.iter().map(|waiting| waiting.answer.target.result_id.as_str());
        let missing: BTreeSet<_> = ids.filter(|id| !self.knows(id)).collect();
        if missing.is_empty() {
            return Ok(HashMap::new());
        }
        let began = Instant::now();
        let found = self.archive.find(&missing)?;
        self.next_search = Instant::now() + SHORTEST_SEARCH_PAUSE.max(SEARCH_PAUSE_FACTOR * began.elapsed());
        Ok(found)
    }
}

fn unknown(waiting: Waiting, when: &str) -> (Record, Rejection) {
    let message = format!("result {} was neither read nor archived {when}", waiting.answer.target.result_id);
    (waiting.record, Rejection::new("unknown_result", message))
}

#[cfg(test)]
mod tests;
