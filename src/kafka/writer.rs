//! Writes results and dead letters together with the offsets that they answer for.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rdkafka::consumer::CommitMode;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, TopicPartitionList};
use tracing::{info, warn};

use super::deliveries::Deliveries;
use super::outgoing::{self, Fate, Outgoing};
use super::{REQUEST_TIMEOUT, Reader, Rejection, client, topics};
use crate::pipeline::{Every, Role, RoleContext};
use crate::settings::Guarantee;

/// After failing for this long, a session starts again, which also looks at the topics again.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Writer {
    producer: ThreadedProducer<Deliveries>,
    duty: RoleContext,
    transactional: bool,
    result_partitions: i32,
    dead_letter_partitions: i32,
    recount: Every,
    capacity: usize,
    failing_since: Option<Instant>,
    dead_letters: usize,
    dead_letter_report: Every,
}

impl Writer {
    /// For a member of a group, whose generation fences a former owner of its partitions.
    pub fn open(duty: &RoleContext) -> Result<Self> {
        Self::with(duty, &client::producer_config(duty))
    }

    /// For one who works alone. Whoever opened it before can commit no more.
    pub fn sole(duty: &RoleContext) -> Result<Self> {
        let mut config = client::producer_config(duty);
        if config.get("transactional.id").is_some() {
            config.set("transactional.id", format!("{}.sole", duty.group()));
        }
        Self::with(duty, &config)
    }

    fn with(duty: &RoleContext, config: &ClientConfig) -> Result<Self> {
        let mut writer = Self {
            producer: client::create(config, Deliveries::new())?,
            duty: duty.clone(),
            transactional: duty.settings.kafka.guarantee == Guarantee::ExactlyOnce,
            result_partitions: 1,
            dead_letter_partitions: 1,
            recount: Every::seconds(30),
            capacity: usize::MAX,
            failing_since: None,
            dead_letters: 0,
            dead_letter_report: Every::seconds(10),
        };
        writer.count_partitions()?;
        if writer.transactional {
            writer
                .persist(|| writer.producer.init_transactions(REQUEST_TIMEOUT))
                .context("cannot start transactions")?;
        }
        Ok(writer)
    }

    /// Partitions may be added at any time.
    fn count_partitions(&mut self) -> Result<()> {
        if self.recount.due() {
            let count =
                |topic| anyhow::Ok(i32::try_from(topics::partitions(self.producer.client(), topic)?.len().max(1))?);
            let names = &self.duty.settings.topics;
            // Only the tagger writes results, and the others need no right to see their topic.
            if self.duty.name == Role::Tagger.name() {
                self.result_partitions = count(&names.entities)?;
            }
            self.dead_letter_partitions = count(&names.dead_letters)?;
        }
        Ok(())
    }

    /// The most records to give to the next [`Self::write`].
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Commits `batch` and `offsets` as one. On `false` neither was: poll `reader`, then try what is still yours.
    /// After an error nobody knows, and only the group's committed offsets can tell.
    pub fn write(&mut self, batch: &mut [Outgoing], offsets: &TopicPartitionList, reader: &Reader) -> Result<bool> {
        // The write itself finds out soon enough if the broker is down.
        self.count_partitions().ok();
        if self.transactional {
            self.producer.begin_transaction().context("cannot begin a transaction")?;
        }
        let Err(cause) = self.deliver(batch).and_then(|()| self.commit(offsets, reader)) else {
            self.succeeded(batch);
            return Ok(true);
        };
        if let Some((_, reason)) = self.producer.client().fatal_error() {
            bail!("the producer failed: {reason}");
        }
        if let Some(KafkaError::Transaction(error)) = cause.downcast_ref()
            && !error.txn_requires_abort()
        {
            return Err(cause.context("cannot finish a transaction"));
        }
        if self.transactional {
            let aborted = self.persist(|| self.producer.abort_transaction(REQUEST_TIMEOUT));
            aborted.with_context(|| format!("cannot abort a transaction that failed ({cause:#})"))?;
        }
        self.wait_for_deliveries()?;
        self.prepare_retry(batch, cause)?;
        Ok(false)
    }

    fn deliver(&self, batch: &[Outgoing]) -> Result<()> {
        for (index, outgoing) in batch.iter().enumerate() {
            self.send(self.message(index, outgoing))?;
            let Fate::Result(written) = &outgoing.fate else { continue };
            for (key, value) in &written.mentions {
                let mention =
                    BaseRecord::with_opaque_to(&self.duty.settings.topics.mentions, index).payload(&value[..]);
                let (key, headers) = (key.as_deref().map(str::as_bytes), outgoing.record.headers.clone());
                self.send(BaseRecord { key, headers, ..mention })?;
            }
        }
        self.wait_for_deliveries()?;
        self.producer
            .context()
            .first_failure()
            .map_or(Ok(()), |code| Err(anyhow!("a record was not delivered: {code}")))
    }

    fn send(&self, mut message: BaseRecord<[u8], [u8], usize>) -> Result<()> {
        let began = Instant::now();
        while let Err((error, returned)) = self.producer.send(message) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) || began.elapsed() > PATIENCE {
                self.producer.context().failed(returned.delivery_opaque, &error);
                return Err(error).with_context(|| format!("cannot write to {}", returned.topic));
            }
            message = returned;
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn message<'a>(
        &'a self,
        index: usize,
        Outgoing { record, fate }: &'a Outgoing,
    ) -> BaseRecord<'a, [u8], [u8], usize> {
        let topics = &self.duty.settings.topics;
        let (topic, partitions) = match fate {
            Fate::Result(_) => (&topics.entities, self.result_partitions),
            Fate::Replay => (&record.partition.topic, i32::MAX),
            _ => (&topics.dead_letters, self.dead_letter_partitions),
        };
        let describe = |rejection: &Rejection, headers| {
            Some(rejection.describe(record, &self.duty.settings.kafka.group, &self.duty.name, headers))
        };
        let (key, payload, headers) = match fate {
            Fate::Result(written) => (record.key.as_deref(), Some(&written.value[..]), record.headers.clone()),
            Fate::DeadLetter(rejection) => {
                let headers = describe(rejection, record.headers.clone().unwrap_or_default());
                (record.key.as_deref(), record.value.as_deref(), headers)
            }
            Fate::Replay => (record.key.as_deref(), record.value.as_deref(), record.headers.clone()),
            Fate::Pointer(rejection) => (None, None, describe(rejection, Default::default())),
        };
        let partition = Some(record.partition.number % partitions);
        // Stamped now: with an old input's timestamp, retention could delete the record before anyone reads it.
        // An input that is replayed keeps its own, which is its event time.
        let timestamp = record.timestamp.filter(|_| matches!(fate, Fate::Replay));
        BaseRecord { topic, partition, payload, key, timestamp, headers, delivery_opaque: index }
    }

    /// Not `flush`, which sleeps in steps of 100 ms.
    fn wait_for_deliveries(&self) -> Result<()> {
        let began = Instant::now();
        while self.producer.in_flight_count() > 0 {
            if began.elapsed() > PATIENCE {
                bail!("the broker has not confirmed any more records for {} s", PATIENCE.as_secs());
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn commit(&self, offsets: &TopicPartitionList, reader: &Reader) -> Result<()> {
        let membership = reader.membership().context("evicted from the group")?;
        if !self.transactional {
            return Ok(reader.commit(offsets, CommitMode::Sync)?);
        }
        self.persist(|| self.producer.send_offsets_to_transaction(offsets, &membership, REQUEST_TIMEOUT))?;
        Ok(self.persist(|| self.producer.commit_transaction(REQUEST_TIMEOUT))?)
    }

    /// Repeats a transaction's step for as long as librdkafka says that this may help.
    fn persist(&self, step: impl Fn() -> KafkaResult<()>) -> KafkaResult<()> {
        let began = Instant::now();
        let patient = || began.elapsed() < if self.duty.stopping() { REQUEST_TIMEOUT } else { PATIENCE };
        loop {
            match step() {
                Err(KafkaError::Transaction(error)) if error.is_retriable() && patient() => thread::sleep(RETRY_DELAY),
                outcome => return outcome,
            }
        }
    }

    fn prepare_retry(&mut self, batch: &mut [Outgoing], cause: anyhow::Error) -> Result<()> {
        use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
        let mut refusals = self.producer.context().take_failures();
        refusals.retain(|(_, code)| matches!(code, MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord));
        refusals.sort_by_key(|&(index, _)| index);
        refusals.dedup_by_key(|&mut (index, _)| index);
        match refusals[..] {
            // The broker refuses a whole request, so a record is known to be at fault only when it fails alone.
            [(index, code)] => batch[index].refused(code)?,
            [_, _, ..] => self.capacity = batch.len() / 2,
            [] => {
                if self.failing_since.is_none() {
                    info!("trying a batch again: {cause:#}");
                }
                if self.failing_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    return Err(cause);
                }
                thread::sleep(RETRY_DELAY);
            }
        }
        Ok(())
    }

    fn succeeded(&mut self, batch: &[Outgoing]) {
        outgoing::count(batch, &self.duty.name);
        self.failing_since = None;
        self.capacity = self.capacity.saturating_add(self.capacity / 4 + 1);
        for Outgoing { record, fate } in batch {
            if let Fate::DeadLetter(rejection) | Fate::Pointer(rejection) = fate {
                self.dead_letters += 1;
                if self.dead_letter_report.due() {
                    let (offset, partition, code) = (record.offset, &record.partition, rejection.code);
                    warn!("dead letter for offset {offset} of {partition}: {code} ({} so far)", self.dead_letters);
                }
            }
        }
    }
}
