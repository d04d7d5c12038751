//! The demo's traffic: a source of texts, and a user who answers some of the results.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::demo::broker::Broker;
use crate::demo::due_texts;
use crate::simulate::{SimulatedUser, UserBehaviour};
use crate::text::corpus::Labelled;

/// The user reads one result in this many.
pub const READS_ONE_IN: u32 = 3;
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const DRAIN_LIMIT: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Default)]
pub struct TrafficCounts {
    pub sent: usize,
    pub tagged: usize,
    pub tagged_with_model: usize,
    pub answers: usize,
}

pub struct TrafficGenerator<'a> {
    broker: &'a Broker,
    texts: Vec<Labelled>,
    user: SimulatedUser,
    pub counts: TrafficCounts,
}

impl<'a> TrafficGenerator<'a> {
    pub fn new(broker: &'a Broker, texts: Vec<Labelled>, seed: u64) -> Self {
        let user = SimulatedUser::new(
            UserBehaviour { silent: 1.0 - 1.0 / f64::from(READS_ONE_IN), ..UserBehaviour::default() },
            seed,
        );
        Self { broker, texts, user, counts: TrafficCounts::default() }
    }

    /// Sends the texts that are due when this share of the time has passed. A text's id is its line number.
    pub fn send_texts(&mut self, time_passed: f64) -> Result<()> {
        let due = due_texts(self.texts.len(), time_passed);
        for sentence in self.texts.iter().take(due).skip(self.counts.sent) {
            self.counts.sent += 1;
            self.broker.send_text(&self.counts.sent.to_string(), &sentence.text)?;
        }
        Ok(())
    }

    /// Shows the user the next result, if one comes within a moment.
    pub fn read_result(&mut self) -> Result<()> {
        let Some(result) = self.broker.next_result(POLL_TIMEOUT)? else { return Ok(()) };
        self.counts.tagged += 1;
        self.counts.tagged_with_model += usize::from(result.model_version.is_some());
        let line = result.source.id.as_ref().and_then(|id| id.parse::<usize>().ok());
        let truth = line.and_then(|line| self.texts.get(line.checked_sub(1)?));
        for answer in self.user.review(&result, truth.context("a result is for no text of the sample")?) {
            self.broker.send_answer(&result, &answer)?;
            self.counts.answers += 1;
        }
        Ok(())
    }

    /// Waits until all that was sent is archived.
    pub fn drain(&mut self) -> Result<()> {
        let began = Instant::now();
        loop {
            if self.counts.tagged >= self.counts.sent && self.broker.results_archived()? >= self.broker.results_read() {
                return self.broker.wait_for_the_answers();
            }
            let limit = DRAIN_LIMIT.as_secs();
            ensure!(began.elapsed() < DRAIN_LIMIT, "the last texts did not reach the archive within {limit} s");
            self.read_result()?;
        }
    }
}
