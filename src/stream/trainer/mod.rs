//! The trainer: results and answers in, model versions out.
//!
//! The model store's checkpoint says how far it has come. The group's offsets only follow, so that lag can be seen.

mod feed;
mod join;
mod progress;
mod recent;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use chrono::DateTime;
use tracing::{debug, info, warn};

use super::answers::{parse_answer, parse_result};
use super::kafka::{Outgoing, Record, Rejection, Writer, topics};
use super::{Duty, Every};
use crate::archive::{Archive, TrainingRow};
use crate::learn::{Example, Setup, StoreBusy, Trainer, WindowReport};
use crate::model::ModelStore;
use crate::settings::Settings;
use feed::Feed;
use join::{Joiner, Lesson};
use progress::{Position, Progress};

const STANDBY_POLL: Duration = Duration::from_secs(2);
const REST: Duration = Duration::from_millis(100);
/// The longest that reading may put off a window.
const CATCH_UP: Duration = Duration::from_secs(5);
/// With each write the offsets' notes grow, and the broker limits their size.
const DEAD_LETTERS_PER_WRITE: usize = 50;

pub(super) fn session(duty: &Duty) -> Result<()> {
    let names = &duty.settings.topics;
    let Some([results, _, dead_letters]) =
        topics::wait_for(duty, [&names.entities, &names.feedback, &names.dead_letters])?
    else {
        return Ok(());
    };
    // Neither standing by nor a slow download is a reason to think the process unwell.
    duty.set_ready(true);
    let Some(trainer) = open(duty)? else { return Ok(()) };
    let position = Position::read(trainer.position())?;
    let archive = Archive::new(&duty.settings.store.archive);
    let mut session = Session {
        duty,
        trainer,
        joiner: Joiner::new(&duty.settings.feedback, archive.clone(), &position.answer_ids),
        archive,
        results: Feed::new(duty, &names.entities)?,
        answers: Feed::new(duty, &names.feedback)?,
        progress: Progress::new(position),
        writer: Writer::open(duty, results.len(), dead_letters.len())?,
        rejected: Vec::new(),
        new_partitions: Every::seconds(30),
        warned_of_no_text: false,
    };
    while !duty.stopping() {
        session.step()?;
    }
    session.checkpoint()
}

/// Waits until no other trainer holds the store. `None` if told to stop first.
fn open(duty: &Duty) -> Result<Option<Trainer>> {
    let mut standing_by = false;
    while !duty.stopping() {
        let Settings { trainer, model, tagger, store, .. } = &*duty.settings;
        let setup =
            Setup { options: trainer.clone(), model: model.clone(), kb: duty.kb.clone(), tagger: tagger.clone() };
        let store = ModelStore::new(&store.models);
        let open = move || Trainer::open(&setup, store);
        match duty.unless_stopped(open)?.transpose() {
            Err(error) if error.is::<StoreBusy>() => {
                if !std::mem::replace(&mut standing_by, true) {
                    info!("standing by: another trainer holds the model store");
                }
                duty.sleep(STANDBY_POLL);
            }
            // Flattened, so that not even a wrong encoder's name counts as wrong usage and stops the other roles.
            Err(error) => bail!("cannot start training: {error:#}"),
            Ok(trainer) => return Ok(trainer.inspect(|_| info!("ready to train"))),
        }
    }
    Ok(None)
}

struct Session<'a> {
    duty: &'a Duty,
    trainer: Trainer,
    archive: Archive,
    results: Feed,
    answers: Feed,
    progress: Progress,
    joiner: Joiner<'a>,
    writer: Writer,
    /// Dead letters not yet written.
    rejected: Vec<Outgoing>,
    new_partitions: Every,
    warned_of_no_text: bool,
}

impl Session<'_> {
    fn step(&mut self) -> Result<()> {
        if self.new_partitions.due() {
            self.results.take_up_new_partitions(self.duty, &mut self.progress)?;
            self.answers.take_up_new_partitions(self.duty, &mut self.progress)?;
        }
        let busy = self.read_results()? | self.read_answers()?;
        let window_due = self.trainer.window_due();
        // An answer is given up only when its result cannot be among those still unread.
        let overdue = self.joiner.has_overdue();
        let caught_up = (window_due || overdue) && self.catch_up()?;
        self.settle_answers(overdue && caught_up)?;
        if window_due && !self.duty.stopping() {
            self.learn()?;
        } else if !busy {
            self.duty.sleep(REST);
        }
        if self.duty.stopping() {
            return Ok(());
        }
        let first = if self.trainer.first_model_due() { self.trainer.publish()? } else { None };
        let is_first = first.inspect(|version| info!("published model {version}")).is_some();
        if is_first || self.trainer.checkpoint_due() { self.checkpoint() } else { Ok(()) }
    }

    /// Whether there were any.
    fn read_results(&mut self) -> Result<bool> {
        let records = self.results.read(usize::MAX, &mut self.progress)?;
        let busy = !records.is_empty();
        records.into_iter().for_each(|record| self.take_result(record));
        Ok(busy)
    }

    fn take_result(&mut self, record: Record) {
        let result = match parse_result(&record) {
            Ok(result) => result,
            Err(rejection) => return self.rejected.push(Outgoing::dead_letter(record, rejection)),
        };
        match &result.text {
            Some(text) if !self.joiner.knows(&result.id) => {
                let time_ms = result.time.timestamp_millis();
                self.trainer.offer(Example::from_list(result.id.clone(), time_ms, text.clone(), &self.duty.kb));
            }
            None if !std::mem::replace(&mut self.warned_of_no_text, true) => {
                warn!("results come without their text (tagger.include_text), so nothing can be learned from them");
            }
            _ => {}
        }
        self.joiner.remember(result);
    }

    fn read_answers(&mut self) -> Result<bool> {
        let records = self.answers.read(self.joiner.room(), &mut self.progress)?;
        let busy = !records.is_empty();
        for record in records {
            match parse_answer(&record) {
                Ok(answer) => self.joiner.wait(record, answer),
                Err(rejection) => self.rejected.push(Outgoing::dead_letter(record, rejection)),
            }
        }
        Ok(busy)
    }

    /// Reads results up to the topic's present end, for a limited time. Whether it got there.
    fn catch_up(&mut self) -> Result<bool> {
        // Without a broker there is still the reservoir to learn from.
        let Ok(ends) = self.results.ends() else { return Ok(false) };
        let began = Instant::now();
        loop {
            self.read_results()?;
            // Now, or these results may have been forgotten again.
            self.settle_answers(false)?;
            if self.results.has_reached(&ends) {
                return Ok(true);
            }
            if self.duty.stopping() {
                return Ok(false);
            }
            if began.elapsed() > CATCH_UP {
                return self.results.skip_if_losing_ground(&ends);
            }
        }
    }

    fn settle_answers(&mut self, give_up: bool) -> Result<()> {
        for (record, outcome) in self.joiner.settle(give_up)? {
            match outcome {
                Ok(Lesson::Answer { result_id, time_ms, text, answer }) => {
                    let example = Example::from_list(result_id, time_ms, text, &self.duty.kb);
                    if let Err(error) = self.trainer.answer(example, answer) {
                        self.rejected.push(Outgoing::dead_letter(record, Rejection::new("span_too_long", error)));
                    }
                }
                Ok(Lesson::Retract { result_id, span, user }) => self.trainer.retract(&result_id, span, &user),
                Err(rejection) => self.rejected.push(Outgoing::dead_letter(record, rejection)),
            }
        }
        self.write_dead_letters()
    }

    fn write_dead_letters(&mut self) -> Result<()> {
        while !self.rejected.is_empty() {
            self.commit(self.rejected.len().min(DEAD_LETTERS_PER_WRITE))?;
            if self.progress.notes_are_full() {
                self.checkpoint()?;
            }
        }
        Ok(())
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

    fn learn(&mut self) -> Result<()> {
        let began = Instant::now();
        let report = self.trainer.work(&mut |_| !self.duty.stopping())?;
        let WindowReport { id, texts, loss, spans, .. } = &report;
        if *texts == 0 {
            debug!("the window brings nothing new");
            return Ok(());
        }
        let answered = spans.iter().filter(|span| span.source == "feedback").count();
        let seconds = began.elapsed().as_secs_f32();
        info!(
            "window {id}: {texts} texts, {} spans ({answered} answered), loss {loss:.4}, {seconds:.1} s",
            spans.len()
        );
        // What was learned is worth more than the record of it.
        self.record_window(&report).unwrap_or_else(|error| warn!("window {id} is missing from the archive: {error:#}"));
        Ok(())
    }

    fn record_window(&self, report: &WindowReport) -> Result<()> {
        let rows = report.spans.iter().map(|span| {
            Ok(TrainingRow {
                window_id: &report.id,
                message_id: &span.message_id,
                time: DateTime::from_timestamp_millis(span.time_ms).context("a time is out of range")?,
                start: span.start,
                end: span.end,
                r#type: span.r#type.as_deref(),
                label_source: span.source,
                weight: span.weight,
            })
        });
        self.archive.write_training(&rows.collect::<Result<Vec<_>>>()?)
    }

    fn checkpoint(&mut self) -> Result<()> {
        let unsettled = self.joiner.waiting().chain(self.rejected.iter().map(|outgoing| &outgoing.record));
        let position = self.progress.position(unsettled, self.joiner.answer_ids());
        if let Some(version) = self.trainer.checkpoint(serde_json::to_value(position)?)? {
            info!("published model {version}");
        }
        self.progress.checkpointed();
        self.commit(0)
    }
}
