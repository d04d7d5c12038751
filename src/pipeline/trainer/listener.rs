//! Reads results and answers into the trainer's intake, and writes corrections and dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{debug, warn};

use super::feed::Feed;
use super::join::Joiner;
use super::progress::{Position, Progress};
use super::users::UserWatch;
use crate::archive::{Archive, Erasures};
use crate::feedback::{Action, JoinedAnswer};
use crate::kafka::{Outgoing, Record, TableReader, TableWriter, Writer};
use crate::learn::TrainingData;
use crate::model::ModelStore;
use crate::pipeline::answers::{parse_answer, parse_result};
use crate::pipeline::{Every, RoleContext};
use crate::records::{Correction, Corrections, TextKey};
use crate::runtime::metrics::METRICS;
use crate::store::LeaseHandle;

/// The longest that reading may put off a window.
const CATCH_UP: Duration = Duration::from_secs(5);
/// With each write the offsets' notes grow, and the broker limits their size.
const DEAD_LETTERS_PER_WRITE: usize = 50;
/// Reading rests while this many bytes of dead letters wait for a checkpoint.
const MOST_REJECTED_BYTES: usize = 16 << 20;
const CORRECTED_TEXTS_PER_WRITE: usize = 2000;

pub struct Listener<'a> {
    duty: &'a RoleContext,
    intake: TrainingData,
    results: Feed,
    answers: Feed,
    progress: Progress,
    joiner: Joiner<'a>,
    writer: Writer,
    corrections: TableWriter,
    /// Dead letters not yet written.
    rejected: Vec<Outgoing>,
    hold: LeaseHandle,
    users: UserWatch,
    erasures: Erasures,
    erasures_at_first: usize,
    new_erasures: Every,
    /// Until [`Self::withdraw_orphans`] has been done.
    orphans: Option<Every>,
    new_partitions: Every,
    warned_of_no_text: bool,
}

impl<'a> Listener<'a> {
    pub fn new(
        duty: &'a RoleContext,
        intake: TrainingData,
        position: Position,
        writer: Writer,
        hold: LeaseHandle,
        (models, archive): (&ModelStore, &Archive),
        erasures: Erasures,
    ) -> Result<Self> {
        let names = &duty.settings.topics;
        Ok(Self {
            duty,
            intake,
            joiner: Joiner::new(&duty.settings.feedback, archive.clone(), &position.answer_ids),
            results: Feed::new(duty, &names.entities, position.remembered.clone())?,
            answers: Feed::new(duty, &names.feedback, BTreeMap::new())?,
            progress: Progress::new(position),
            writer,
            corrections: TableWriter::open(duty, &names.corrections)?,
            rejected: Vec::new(),
            hold,
            users: UserWatch::new(models.clone()),
            erasures_at_first: erasures.requests().len(),
            orphans: (!erasures.requests().is_empty()).then(|| Every::seconds(2)),
            erasures,
            new_erasures: Every::seconds(2),
            new_partitions: Every::seconds(30),
            warned_of_no_text: false,
        })
    }

    /// Deals with what has come. Whether anything had.
    pub fn listen(&mut self) -> Result<bool> {
        self.users.refresh(&self.intake);
        let busy = self.read()?;
        // An answer is given up only when its result cannot be among those still unread.
        let give_up = self.joiner.has_overdue() && self.catch_up()?;
        self.settle_answers(give_up)?;
        self.intake.release_held_answers_if_quiet();
        if self.orphans.as_mut().is_some_and(Every::due) {
            self.withdraw_orphans()?;
        }
        Ok(busy)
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
        let mut standing = BTreeSet::new();
        TableReader::open(self.duty, &self.duty.settings.topics.corrections)?.catch_up(|record| {
            if let Some(key) = record.key.and_then(|key| String::from_utf8(key).ok()?.parse::<TextKey>().ok()) {
                if record.value.is_some() {
                    standing.insert(key)
                } else {
                    standing.remove(&key)
                };
            }
        })?;
        self.intake.withdraw_unless_answered(standing);
        self.orphans = None;
        Ok(())
    }

    /// Whether `archive forget` has asked for something since this session began.
    pub fn must_forget(&mut self) -> bool {
        if self.new_erasures.due() {
            // Learning goes on without the archive, and the command says if it waits in vain.
            self.erasures.refresh().map_err(|error| debug!("{error:#}")).ok();
        }
        self.erasures.requests().len() > self.erasures_at_first
    }

    fn read(&mut self) -> Result<bool> {
        if self.new_partitions.due() {
            self.results.take_up_new_partitions(self.duty, &mut self.progress)?;
            self.answers.take_up_new_partitions(self.duty, &mut self.progress)?;
        }
        Ok(!self.is_clogged() && (self.read_results()? | self.read_answers()?))
    }

    fn is_clogged(&self) -> bool {
        self.rejected.iter().map(Outgoing::size).sum::<usize>() >= MOST_REJECTED_BYTES
    }

    /// Whether there were any.
    fn read_results(&mut self) -> Result<bool> {
        let mut busy = false;
        let records = self.results.read(usize::MAX, &mut self.progress, |record| {
            busy = true;
            let result = parse_result(record).ok().filter(|result| !self.erasures.cover_message(&result.id));
            result.into_iter().for_each(|result| self.joiner.remember(result, record));
        })?;
        busy |= !records.is_empty();
        records.into_iter().for_each(|record| self.take_result(record));
        Ok(busy)
    }

    fn take_result(&mut self, record: Record) {
        let result = match parse_result(&record) {
            Ok(result) if self.erasures.cover_message(&result.id) => return,
            Ok(result) => result,
            Err(rejection) => return self.rejected.push(Outgoing::dead_letter(record, rejection)),
        };
        match &result.text {
            Some(text) if !self.joiner.knows(&result.id) => {
                self.intake.add_text(result.id.clone(), result.time.timestamp_millis(), text.clone());
            }
            None if !std::mem::replace(&mut self.warned_of_no_text, true) => {
                warn!("results come without their text (tagger.include_text), so nothing can be learned from them");
            }
            _ => {}
        }
        self.joiner.remember(result, &record);
    }

    fn read_answers(&mut self) -> Result<bool> {
        let records = self.answers.read(self.joiner.room(), &mut self.progress, |_| {})?;
        let busy = !records.is_empty();
        for record in records {
            match parse_answer(&record) {
                Ok(answer) if self.erasures.cover_answer(&answer) => {}
                Ok(answer) => self.joiner.wait(record, answer),
                Err(rejection) => self.rejected.push(Outgoing::dead_letter(record, rejection)),
            }
        }
        Ok(busy)
    }

    /// Reads results up to the topic's present end, for a limited time. Whether it got there.
    pub fn catch_up(&mut self) -> Result<bool> {
        // Without a broker there is still the reservoir to learn from.
        let Ok(ends) = self.results.ends() else { return Ok(false) };
        let began = Instant::now();
        loop {
            self.read()?;
            // Now, or these results may have been forgotten again.
            self.settle_answers(false)?;
            if self.results.has_reached(&ends) {
                return Ok(true);
            }
            if self.duty.stopping() || self.is_clogged() {
                return Ok(false);
            }
            if began.elapsed() > CATCH_UP {
                return self.results.skip_if_losing_ground(&ends);
            }
        }
    }

    fn settle_answers(&mut self, give_up: bool) -> Result<()> {
        let hear = |reply: JoinedAnswer| {
            METRICS.answers.with_label_values(&[outcome(&reply.action)]).inc();
            self.intake.add_answer(reply);
        };
        let refused = self.joiner.settle(give_up, |reply| self.intake.check(reply), hear)?;
        METRICS.answers_waiting.set(self.joiner.waiting().count() as i64);
        self.rejected.extend(refused.into_iter().map(|(record, rejection)| Outgoing::dead_letter(record, rejection)));
        self.hold.check()?;
        self.write_corrections()?;
        while !self.rejected.is_empty() && !self.needs_a_checkpoint() {
            self.commit(self.rejected.len().min(DEAD_LETTERS_PER_WRITE))?;
        }
        Ok(())
    }

    fn write_corrections(&mut self) -> Result<()> {
        let row = |(text, corrections): (TextKey, Vec<Correction>)| {
            let value = (!corrections.is_empty()).then(|| serde_json::to_vec(&Corrections::new(corrections)));
            Ok((text.to_string(), value.transpose()?))
        };
        let users = self.duty.settings.feedback.correction_users;
        self.corrections
            .write(|| self.intake.take_corrections(users, CORRECTED_TEXTS_PER_WRITE).into_iter().map(row).collect())
    }

    /// No more dead letters can be written until there has been one.
    pub fn needs_a_checkpoint(&self) -> bool {
        self.progress.notes_are_full()
    }

    /// Commits the group's offsets together with up to `count` of the waiting dead letters.
    fn commit(&mut self, count: usize) -> Result<()> {
        loop {
            let batch = &mut self.rejected[..count.min(self.writer.capacity())];
            let offsets = self.progress.offsets(batch.iter().map(|outgoing| &outgoing.record))?;
            if offsets.count() == 0 || self.writer.write(batch, &offsets, self.answers.reader())? {
                let written = batch.len();
                self.rejected.drain(..written).for_each(|outgoing| self.progress.dead_lettered(&outgoing.record));
                return Ok(());
            }
        }
    }

    /// How far the intake has been fed.
    pub fn position(&self) -> Position {
        let unsettled = self.joiner.waiting().chain(self.rejected.iter().map(|outgoing| &outgoing.record));
        let mut position = self.progress.position(unsettled, self.joiner.answer_ids());
        position.remembered = self.joiner.remembered();
        position
    }

    /// After `saved` has been saved. More may have been read since it was taken.
    pub fn checkpointed(&mut self, saved: &Position) -> Result<()> {
        self.progress.checkpointed(saved);
        self.commit(0)
    }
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
