//! Writes results and dead letters to their topics, and deals with the records that a broker refuses.

mod outgoing;

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use tracing::{info, warn};

use super::dead_letters::{ErrorHeaders, Rejection};
use super::{Role, RoleContext};
use crate::kafka::{Aborted, Consumer, Fencing, GroupOffsets, Headers, Message, Producer, Record, WRITE_TIMEOUT};
use crate::records::framing::{KEY_HEADER, VALUE_HEADER};
use crate::runtime::clock::{self, Throttle, Timer};
use crate::runtime::metrics::METRICS;
use outgoing::Output;
pub use outgoing::{EncodedResult, Outgoing};

const RETRY_DELAY: Duration = Duration::from_millis(100);
/// For a poll to say which partitions are lost. A role with a full queue seldom polls, and is back sooner by a restart.
/// That also mends a consumer that has missed a rebalance.
const EVICTION_WAIT: Duration = Duration::from_secs(3);

pub struct Writer {
    context: RoleContext,
    producer: Producer,
    result_partitions: i32,
    dead_letter_partitions: i32,
    partition_check: Throttle,
    max_batch: usize,
    failing_since: Option<Timer>,
    dead_letters: usize,
    dead_letter_warning: Throttle,
}

impl Writer {
    pub fn open(context: &RoleContext, fencing: Fencing) -> Result<Self> {
        let mut writer = Self {
            context: context.clone(),
            producer: Producer::new(&context.kafka, fencing)?,
            result_partitions: 1,
            dead_letter_partitions: 1,
            partition_check: Throttle::seconds(30),
            max_batch: usize::MAX,
            failing_since: None,
            dead_letters: 0,
            dead_letter_warning: Throttle::seconds(10),
        };
        writer.count_partitions()?;
        writer.producer.init_transactions(&context.stop)?;
        Ok(writer)
    }

    /// Partitions may be added at any time.
    fn count_partitions(&mut self) -> Result<()> {
        if !self.partition_check.due() {
            return Ok(());
        }
        let count = |topic| anyhow::Ok(i32::try_from(self.producer.metadata().partitions(topic)?.len().max(1))?);
        let topics = &self.context.config.topics;
        // Only the tagger writes results, and the others need no right to see their topic.
        if self.context.name == Role::Tagger.name() {
            self.result_partitions = count(&topics.entities)?;
        }
        self.dead_letter_partitions = count(&topics.dead_letters)?;
        Ok(())
    }

    /// The most records to give to the next [`Self::write`].
    pub fn max_batch(&self) -> usize {
        self.max_batch
    }

    /// Commits `batch` and `offsets` as one. On `false` neither was: poll `consumer`, then try what is still yours.
    /// After an error nobody knows, and only the group's committed offsets can tell.
    pub fn write(&mut self, batch: &mut [Outgoing], offsets: &GroupOffsets, consumer: &Consumer) -> Result<bool> {
        // The write itself finds out soon enough if the broker is down.
        self.count_partitions().ok();
        let messages = batch.iter().enumerate().flat_map(|(id, outgoing)| self.messages(id, outgoing));
        if let Err(aborted) = self.producer.write(messages, offsets, consumer, &self.context.stop)? {
            let patience =
                if consumer.is_evicted() || aborted.is_by_the_group() { EVICTION_WAIT } else { WRITE_TIMEOUT };
            self.prepare_retry(batch, aborted, patience)?;
            return Ok(false);
        }
        self.failing_since = None;
        self.max_batch = self.max_batch.saturating_add(self.max_batch / 4 + 1);
        count_results(batch);
        self.report_dead_letters(batch);
        Ok(true)
    }

    fn messages<'a>(&'a self, id: usize, outgoing: &'a Outgoing) -> impl Iterator<Item = Message<'a>> {
        let mentions = if let Output::Result(result) = &outgoing.output { &result.mentions[..] } else { &[] };
        let mentions = mentions.iter().map(move |(key, value)| Message {
            id,
            topic: &self.context.config.topics.mentions,
            key: key.as_deref().map(str::as_bytes),
            value: Some(value),
            headers: headers_without(&outgoing.record, &[KEY_HEADER, VALUE_HEADER]),
            ..Message::default()
        });
        iter::once(Message { id, ..self.main_message(outgoing) }).chain(mentions)
    }

    /// It is stamped when sent: with an old input's timestamp, retention could delete it before anyone reads it.
    fn main_message<'a>(&'a self, Outgoing { record, output }: &'a Outgoing) -> Message<'a> {
        let topics = &self.context.config.topics;
        let number = record.partition.number;
        let copy = || Message {
            key: record.key.as_deref(),
            value: record.value.as_deref(),
            headers: record.headers.clone(),
            ..Message::default()
        };
        let dead_letter = |rejection, content: Message<'a>| Message {
            topic: &topics.dead_letters,
            partition: Some(number % self.dead_letter_partitions),
            headers: Some(self.describe(record, rejection, content.headers.unwrap_or_default())),
            ..content
        };
        match output {
            Output::Result(result) => Message {
                topic: &topics.entities,
                partition: Some(number % self.result_partitions),
                key: record.key.as_deref(),
                value: Some(&result.value),
                headers: headers_without(record, &[VALUE_HEADER]),
                ..Message::default()
            },
            Output::DeadLetter(rejection) => dead_letter(rejection, copy()),
            Output::EmptyDeadLetter(rejection) => dead_letter(rejection, Message::default()),
            // A replayed input keeps its own timestamp, which is its event time.
            Output::Replay => Message {
                topic: &record.partition.topic,
                partition: Some(number),
                timestamp: record.timestamp,
                ..copy()
            },
        }
    }

    fn describe(&self, record: &Record, rejection: &Rejection, headers: Headers) -> Headers {
        ErrorHeaders::new(record, rejection, &self.context.config.kafka.group, &self.context.name).append_to(headers)
    }

    fn prepare_retry(&mut self, batch: &mut [Outgoing], aborted: Aborted, patience: Duration) -> Result<()> {
        let Aborted { cause, refused } = aborted;
        match refused[..] {
            // The broker refuses a whole request, so a record is known to be at fault only when it fails alone.
            [(id, code)] => batch[id].fall_back(code)?,
            [_, _, ..] => self.max_batch = batch.len() / 2,
            [] => {
                if self.failing_since.is_none() {
                    info!("trying a batch again: {cause:#}");
                }
                // The role then restarts, which also looks at the topics again.
                if self.failing_since.get_or_insert_with(Timer::start).elapsed() > patience {
                    return Err(cause);
                }
                clock::sleep(RETRY_DELAY);
            }
        }
        Ok(())
    }

    fn report_dead_letters(&mut self, batch: &[Outgoing]) {
        for Outgoing { record, output } in batch {
            let (Output::DeadLetter(rejection) | Output::EmptyDeadLetter(rejection)) = output else { continue };
            let (offset, partition, code) = (record.offset, &record.partition, rejection.code);
            METRICS.dead_letters.with_label_values(&[self.context.name.as_str(), code]).inc();
            if ["unknown_result", "unknown_entity"].contains(&code) {
                METRICS.joins_missed.inc();
            }
            self.dead_letters += 1;
            if self.dead_letter_warning.due() {
                warn!("dead letter for offset {offset} of {partition}: {code} ({} so far)", self.dead_letters);
            }
        }
    }
}

/// A consumer would decode our key or value with the schema that the input's header names.
fn headers_without(record: &Record, schema_headers: &[&str]) -> Option<Headers> {
    record.headers.as_ref().map(|headers| headers.without(schema_headers))
}

/// Sums them first, since a metric is slow to update.
fn count_results(batch: &[Outgoing]) {
    let now = Utc::now().timestamp_millis();
    let delay = METRICS.delay.local();
    let mut results = 0;
    let mut entities = BTreeMap::<_, u64>::new();
    for Outgoing { record, output } in batch {
        let Output::Result(result) = output else { continue };
        results += 1;
        if let Some(sent) = record.timestamp {
            delay.observe(now.saturating_sub(sent).max(0) as f64 / 1000.0);
        }
        for (origin, r#type) in &result.entities {
            *entities.entry((origin.as_str(), r#type)).or_default() += 1;
        }
    }
    METRICS.results.inc_by(results);
    for ((origin, r#type), count) in entities {
        METRICS.entities.with_label_values(&[origin]).inc_by(count);
        METRICS.count_type(r#type, count);
    }
}
