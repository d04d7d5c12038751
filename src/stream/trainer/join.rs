//! Joins each answer to what was shown: from memory, else from the archive, else once its result arrives.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::recent::Recent;
use crate::archive::{AnswerRow, Archive, Shown};
use crate::learn::{Answer, Verdict};
use crate::records::{AnswerKind, TagResult};
use crate::settings;
use crate::stream::answers::SeenIds;
use crate::stream::kafka::{Record, Rejection};
use crate::text::{ByteSpan, Offsets};

/// They are saved with every checkpoint.
const ANSWER_IDS_KEPT: usize = 100_000;
const SHORTEST_SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// After a search of the archive, wait this many times as long as it took.
const SEARCH_PAUSE_FACTOR: u32 = 10;

pub enum Lesson {
    Answer { result_id: String, time_ms: i64, text: String, answer: Answer },
    Retract { result_id: String, span: ByteSpan, user: String },
}

pub struct Joiner<'a> {
    settings: &'a settings::Feedback,
    archive: Archive,
    recent: Recent,
    /// In the order read. Answers on one result are found together, so a later one never overtakes an earlier.
    waiting: VecDeque<Waiting>,
    answer_ids: SeenIds,
    next_search: Instant,
}

struct Waiting {
    record: Record,
    answer: AnswerRow,
    since: Instant,
}

impl<'a> Joiner<'a> {
    pub fn new(settings: &'a settings::Feedback, archive: Archive, answer_ids: &[u64]) -> Self {
        Self {
            settings,
            archive,
            recent: Recent::new(settings.recent_bytes),
            waiting: VecDeque::new(),
            answer_ids: SeenIds::new(ANSWER_IDS_KEPT, answer_ids),
            next_search: Instant::now(),
        }
    }

    pub fn knows(&self, result_id: &str) -> bool {
        self.recent.get(result_id).is_some()
    }

    pub fn remember(&mut self, result: TagResult) {
        self.recent.insert(result.id.clone(), result.into());
    }

    /// How many more answers may wait.
    pub fn room(&self) -> usize {
        self.settings.max_waiting.saturating_sub(self.waiting.len())
    }

    pub fn wait(&mut self, record: Record, answer: AnswerRow) {
        self.waiting.push_back(Waiting { record, answer, since: Instant::now() });
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Record> {
        self.waiting.iter().map(|waiting| &waiting.record)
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

    /// Takes out the answers whose result is known, but for repeats. With `give_up`, also those that have waited too
    /// long, and the oldest tenth if none else would leave a full queue.
    pub fn settle(&mut self, give_up: bool) -> Result<Vec<(Record, Result<Lesson, Rejection>)>> {
        let archived = if give_up || Instant::now() >= self.next_search { self.search()? } else { HashMap::new() };
        let mut settled = Vec::new();
        for waiting in std::mem::take(&mut self.waiting) {
            let result_id = &waiting.answer.target.result_id;
            match self.recent.get(result_id).or(archived.get(result_id)).map(|shown| lesson(&waiting.answer, shown)) {
                // Only an answer that counted uses up its id, so a dead letter can be sent again.
                Some(Ok(_)) if self.answer_ids.is_repeat(&waiting.answer.feedback) => {}
                Some(outcome) => settled.push((waiting.record, outcome)),
                None if give_up && self.is_overdue(&waiting) => {
                    settled.push(unknown(waiting, &format!("after {} s", self.settings.wait_seconds)))
                }
                None => self.waiting.push_back(waiting),
            }
        }
        if give_up && self.room() == 0 {
            let oldest = self.waiting.drain(..self.waiting.len().div_ceil(10));
            settled.extend(oldest.map(|waiting| unknown(waiting, "when feedback.max_waiting was reached")));
        }
        Ok(settled)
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

fn unknown(waiting: Waiting, when: &str) -> (Record, Result<Lesson, Rejection>) {
    let message = format!("result {} was neither read nor archived {when}", waiting.answer.target.result_id);
    (waiting.record, Err(Rejection::new("unknown_result", message)))
}

fn lesson(AnswerRow { feedback, target, .. }: &AnswerRow, shown: &Shown) -> Result<Lesson, Rejection> {
    let Some(text) = &shown.text else {
        return Err(Rejection::new("no_text", "the result has no text to learn from (tagger.include_text)"));
    };
    let asked = feedback.entity.as_ref().map(|id| {
        let list = shown.lists.iter().find(|list| list.entity_id == *id);
        list.ok_or_else(|| Rejection::new("unknown_entity", format!("the result has no entity {id}")))
    });
    let asked = asked.transpose()?;
    let span = Offsets::new(text).bytes(target.span).ok_or_else(|| {
        let (end, length) = (target.span.end, text.chars().count());
        Rejection::new("invalid_feedback", format!("`end` is {end}, but the text has {length} code points"))
    })?;
    let (result_id, user) = (target.result_id.clone(), feedback.user.clone().unwrap_or_default());
    let verdict = match (&feedback.answer, &feedback.r#type) {
        (AnswerKind::Retract, _) => return Ok(Lesson::Retract { result_id, span, user }),
        (AnswerKind::NotEntity, _) => Verdict::NotEntity,
        (_, Some(name)) => Verdict::Pick(name.clone()),
        (_, None) => Verdict::NoneShown,
    };
    let (shown, uniform) = asked.map_or((Vec::new(), false), |asked| {
        let displayed = feedback.shown.as_ref().unwrap_or(&asked.types);
        // A list that the client changed is no longer a uniform draw.
        let unchanged = BTreeSet::from_iter(displayed) == BTreeSet::from_iter(&asked.types);
        (displayed.clone(), asked.uniform && unchanged)
    });
    let answer = Answer { span, user, verdict, shown, uniform };
    Ok(Lesson::Answer { result_id, time_ms: target.event_time.timestamp_millis(), text: text.clone(), answer })
}

#[cfg(test)]
mod tests;
