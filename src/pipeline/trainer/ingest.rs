//! Reads results and answers into the trainer's sink, and writes corrections and dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use tracing::{debug, warn};

use super::join::Joiner;
use super::learning::Sink;
use super::offsets::{OffsetTracker, Position};
use super::reader::TopicReader;
use crate::archive::{Archive, Erasures};
use crate::feedback::{Action, JoinedAnswer};
use crate::kafka::{CompactedReader, CompactedWriter, Record};
use crate::pipeline::RoleContext;
use crate::pipeline::parse::{parse_answer, parse_result};
use crate::pipeline::tagger::OVERLOADED_HEADER;
use crate::pipeline::writer::{Outgoing, Writer};
use crate::records::{AnswerKind, TextKey};
use crate::runtime::clock::{Throttle, Timer};
use crate::runtime::metrics::METRICS;

/// The longest that reading may put off a round.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(5);
/// With each write the offsets' metadata grows, and the broker limits its size.
const DEAD_LETTERS_PER_WRITE: usize = 50;
/// Reading rests while this many bytes of dead letters wait for a checkpoint.
const MAX_DEAD_LETTER_BYTES: usize = 16 << 20;
const CORRECTED_TEXTS_PER_WRITE: usize = 2000;

pub struct Ingest<'a> {
    context: &'a RoleContext,
    sink: Box<dyn Sink>,
    results: TopicReader,
    answers: TopicReader,
    offsets: OffsetTracker,
    joiner: Joiner<'a>,
    writer: Writer,
    corrections: CompactedWriter,
    /// Not yet written.
    dead_letters: Vec<Outgoing>,
    erasures: Erasures,
    initial_erasures: usize,
    erasure_check: Throttle,
    /// Until [`Self::withdraw_orphans`] has been done.
    orphan_check: Option<Throttle>,
    partition_check: Throttle,
    warned_of_no_text: bool,
}

impl<'a> Ingest<'a> {
    pub fn new(
        context: &'a RoleContext,
        sink: Box<dyn Sink>,
        position: Position,
        writer: Writer,
        archive: &Archive,
        erasures: Erasures,
    ) -> Result<Self> {
        let (kafka, topics) = (&context.kafka, &context.config.topics);
        Ok(Self {
            context,
            sink,
            joiner: Joiner::new(&context.config.feedback, archive.clone(), &position.answer_ids),
            results: TopicReader::new(kafka, &topics.entities, position.remembered.clone())?,
            answers: TopicReader::new(kafka, &topics.feedback, BTreeMap::new())?,
            offsets: OffsetTracker::new(position),
            writer,
            corrections: CompactedWriter::open(kafka, &topics.corrections)?,
            dead_letters: Vec::new(),
            initial_erasures: erasures.requests().len(),
            orphan_check: (!erasures.requests().is_empty()).then(|| Throttle::seconds(2)),
            erasures,
            erasure_check: Throttle::seconds(2),
            partition_check: Throttle::seconds(30),
            warned_of_no_text: false,
        })
    }

    /// Deals with what has come. Whether anything had.
    pub fn poll(&mut self) -> Result<bool> {
        self.sink.refresh_users();
        let was_busy = self.read()?;
        // An answer is given up only when its result cannot be among those still unread.
        let give_up = self.joiner.has_overdue() && self.catch_up()?;
        self.settle_answers(give_up)?;
        self.sink.release_held_answers_if_quiet();
        if self.orphan_check.as_mut().is_some_and(Throttle::due) {
            self.withdraw_orphans()?;
        }
        Ok(was_busy)
    }

    pub fn model_is_loaded(&mut self) {
        self.joiner.model_is_loaded();
    }

    /// A trainer that was killed may have written corrections that its state lacks. If their answers have since been
    /// forgotten, only the topic knows of them. The other answers are read first, so that theirs stay.
    fn withdraw_orphans(&mut self) -> Result<()> {
        if !self.answers.ends().is_ok_and(|ends| self.answers.has_reached(&ends)) || !self.catch_up()? {
            return Ok(());
        }
        let mut corrected = BTreeSet::new();
        CompactedReader::open(&self.context.kafka, &self.context.config.topics.corrections)?.read_to_end(|record| {
            let key = record.key.and_then(|key| String::from_utf8(key).ok()?.parse::<TextKey>().ok());
            match (key, record.value) {
                (Some(key), Some(_)) => _ = corrected.insert(key),
                (Some(key), None) => _ = corrected.remove(&key),
                (None, _) => {}
            }
        })?;
        self.sink.withdraw_unless_answered(corrected);
        self.orphan_check = None;
        Ok(())
    }

    /// Whether `archive forget` has asked for something since this was made.
    pub fn has_new_erasures(&mut self) -> bool {
        // Learning goes on without the archive, and the command says if it waits in vain.
        if self.erasure_check.due()
            && let Err(error) = self.erasures.refresh()
        {
            debug!("{error:#}");
        }
        self.erasures.requests().len() > self.initial_erasures
    }

    /// Whether there were any records.
    fn read(&mut self) -> Result<bool> {
        if self.partition_check.due() {
            self.results.assign_new_partitions(&mut self.offsets)?;
            self.answers.assign_new_partitions(&mut self.offsets)?;
        }
        if self.is_blocked() {
            return Ok(false);
        }
        let had_results = self.read_results()?;
        let had_answers = self.read_answers()?;
        Ok(had_results || had_answers)
    }

    fn is_blocked(&self) -> bool {
        self.dead_letters.iter().map(Outgoing::size).sum::<usize>() >= MAX_DEAD_LETTER_BYTES
    }

    fn read_results(&mut self) -> Result<bool> {
        let mut any = false;
        let records = self.results.read(usize::MAX, &mut self.offsets, |earlier| {
            any = true;
            if let Ok(result) = parse_result(earlier)
                && !self.erasures.cover_message(&result.id)
            {
                self.joiner.remember(result, earlier);
            }
        })?;
        any |= !records.is_empty();
        if shows_an_overload(&records) {
            self.sink.note_overload();
        }
        for record in records {
            self.add_result(record);
        }
        Ok(any)
    }

    fn add_result(&mut self, record: Record) {
        let result = match parse_result(&record) {
            Ok(result) if self.erasures.cover_message(&result.id) => return,
            Ok(result) => result,
            Err(rejection) => return self.dead_letters.push(Outgoing::dead_letter(record, rejection)),
        };
        match &result.text {
            _ if result.list_only || result.is_change_without_text() => {}
            Some(text) if !self.joiner.knows(&result.id) => {
                self.sink.add_text(&result.id, result.time.timestamp_millis(), text);
            }
            None if !self.warned_of_no_text => {
                warn!("results come without their text (tagger.include_text), so nothing can be learned from them");
                self.warned_of_no_text = true;
            }
            _ => {}
        }
        self.joiner.remember(result, &record);
    }

    fn read_answers(&mut self) -> Result<bool> {
        let records = self.answers.read(self.joiner.room(), &mut self.offsets, |_| {})?;
        let any = !records.is_empty();
        for record in records {
            match parse_answer(&record) {
                Ok(answer) if self.erasures.cover_answer(&answer) => {}
                Ok(answer) if answer.feedback.answer == AnswerKind::Retract => {
                    self.joiner.push_retraction(record, answer, |id| self.sink.text_of_a_rule(id));
                }
                Ok(answer) => self.joiner.push(record, answer),
                Err(rejection) => self.dead_letters.push(Outgoing::dead_letter(record, rejection)),
            }
        }
        Ok(any)
    }

    /// Reads results up to the topic's present end, for a limited time. Whether it got there.
    pub fn catch_up(&mut self) -> Result<bool> {
        // Without a broker there is still the replay buffer to learn from.
        let Ok(ends) = self.results.ends() else { return Ok(false) };
        let timer = Timer::start();
        loop {
            self.read()?;
            // Now, or these results may have been forgotten again.
            self.settle_answers(false)?;
            if self.results.has_reached(&ends) {
                return Ok(true);
            }
            if self.context.stop.is_requested() || self.is_blocked() {
                return Ok(false);
            }
            if timer.elapsed() > CATCH_UP_LIMIT {
                return self.results.skip_growing_backlog(&ends);
            }
        }
    }

    fn settle_answers(&mut self, give_up: bool) -> Result<()> {
        let accept = |answer: JoinedAnswer| {
            METRICS.answers.with_label_values(&[outcome(&answer.action)]).inc();
            self.sink.add_answer(answer);
        };
        let refused = self.joiner.settle(give_up, |answer| self.sink.check_answer(answer), accept)?;
        METRICS.answers_waiting.set(self.joiner.waiting().count() as i64);
        for (record, rejection) in refused {
            self.dead_letters.push(Outgoing::dead_letter(record, rejection));
        }
        self.sink.check_lease()?;
        self.write_corrections()?;
        while !self.dead_letters.is_empty() && !self.needs_a_checkpoint() {
            self.commit(self.dead_letters.len().min(DEAD_LETTERS_PER_WRITE))?;
        }
        Ok(())
    }

    fn write_corrections(&mut self) -> Result<()> {
        self.corrections.write(|| {
            let mut rows = Vec::new();
            for (text, corrections) in self.sink.take_corrections(CORRECTED_TEXTS_PER_WRITE) {
                let value = if corrections.is_empty() { None } else { Some(serde_json::to_vec(&corrections)?) };
                rows.push((text.to_string(), value));
            }
            Ok(rows)
        })
    }

    /// No more dead letters can be written until there has been one.
    pub fn needs_a_checkpoint(&self) -> bool {
        self.offsets.is_metadata_full()
    }

    /// Commits the group's offsets together with up to `count` of the waiting dead letters.
    fn commit(&mut self, count: usize) -> Result<()> {
        loop {
            let batch = &mut self.dead_letters[..count.min(self.writer.max_batch())];
            let offsets = self.offsets.group_offsets(batch.iter().map(|outgoing| &outgoing.record));
            if offsets.is_empty() || self.writer.write(batch, &offsets, self.answers.consumer())? {
                let written = batch.len();
                for outgoing in self.dead_letters.drain(..written) {
                    self.offsets.dead_lettered(&outgoing.record);
                }
                return Ok(());
            }
        }
    }

    /// How far the sink has been fed.
    pub fn position(&self) -> Position {
        let unsettled = self.joiner.waiting().chain(self.dead_letters.iter().map(|outgoing| &outgoing.record));
        let mut position = self.offsets.position(unsettled, self.joiner.answer_ids());
        position.remembered = self.joiner.remembered();
        position
    }

    /// After `position` has been saved. More may have been read since it was taken.
    pub fn checkpointed(&mut self, position: &Position) -> Result<()> {
        self.offsets.checkpointed(position);
        self.commit(0)
    }
}

/// One result of each partition will do, since an overloaded tagger marks them all.
fn shows_an_overload(results: &[Record]) -> bool {
    let runs = results.chunk_by(|a, b| a.partition == b.partition);
    runs.filter_map(|run| run.last()?.headers.as_ref()).any(|headers| headers.get(OVERLOADED_HEADER).is_some())
}

/// Only on a top list is the first type the tagger's own guess.
fn outcome(action: &Action) -> &'static str {
    match action {
        Action::Retract { .. } => "retracted",
        Action::Answer(answer) if answer.shown.is_empty() => "missed",
        Action::Answer(answer) if answer.uniform || answer.propensities.is_empty() => "explored",
        Action::Answer(answer) if answer.picked() == Some(&answer.shown[0]) => "accepted",
        Action::Answer(_) => "rejected",
    }
}
