//! Writes records together with the offsets that they answer for.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::backend::{DeliveryFailure, ProducerBackend, TransactionError};
use super::{Client, CommitMode, Consumer, ErrorCode, GroupOffsets, Message, Metadata, REQUEST_TIMEOUT, WRITE_TIMEOUT};
use crate::runtime::clock::{self, Timer};
use crate::runtime::{Stop, retry};

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// What keeps a predecessor from committing.
#[derive(Clone, Copy)]
pub enum Fencing {
    /// The consumer group's generation, so the transactional id need not outlive the producer.
    ByGroup,
    /// A fixed transactional id, for one who works alone.
    ById,
}

impl Fencing {
    pub(super) fn transactional_id(self, group: &str) -> String {
        match self {
            Self::ByGroup => format!("{group}.{:032x}", rand::random::<u128>()),
            Self::ById => format!("{group}.sole"),
        }
    }
}

/// A write whose offsets were not committed. Without transactions, some of its records may have arrived.
pub struct Aborted {
    pub cause: anyhow::Error,
    /// The messages that the broker will not take as they are, one entry for each id.
    pub refused: Vec<DeliveryFailure>,
}

impl Aborted {
    /// Whether the records arrived, and the group did not take their offsets, as during a rebalance.
    pub fn is_by_the_group(&self) -> bool {
        self.cause.is::<OffsetsRefused>()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot add the offsets to the transaction")]
struct OffsetsRefused;

pub struct Producer {
    backend: Box<dyn ProducerBackend>,
    transactional: bool,
}

impl Producer {
    /// No broker is asked yet.
    pub fn new(client: &Client, fencing: Fencing) -> Result<Self> {
        let transactional = client.config.transactional;
        let id = transactional.then(|| fencing.transactional_id(&client.config.group));
        Ok(Self { backend: client.producer(id.as_deref())?, transactional })
    }

    pub fn metadata(&self) -> &dyn Metadata {
        self.backend.as_ref()
    }

    /// Comes before the first write.
    pub fn init_transactions(&self, stop: &Stop) -> Result<()> {
        if self.transactional {
            retry_step(stop, || self.backend.init_transactions()).context("cannot start transactions")?;
        }
        Ok(())
    }

    /// Commits `messages` and `offsets` as one. After an abort, poll `consumer` and then try what is still yours.
    /// After the outer error nobody knows, and only the group's committed offsets can tell.
    pub fn write<'a>(
        &self,
        messages: impl IntoIterator<Item = Message<'a>>,
        offsets: &GroupOffsets,
        consumer: &Consumer,
        stop: &Stop,
    ) -> Result<Result<(), Aborted>> {
        if self.transactional {
            self.backend.begin_transaction().context("cannot begin a transaction")?;
        }
        let Err(cause) = self.deliver(messages).and_then(|()| self.commit(offsets, consumer, stop)) else {
            return Ok(Ok(()));
        };
        if let Some(reason) = self.backend.fatal_error() {
            bail!("the producer failed: {reason}");
        }
        if cause.downcast_ref::<TransactionError>().is_some_and(|error| !error.requires_abort) {
            return Err(cause.context("cannot finish a transaction"));
        }
        if self.transactional {
            retry_step(stop, || self.backend.abort_transaction())
                .with_context(|| format!("cannot abort a transaction that failed ({cause:#})"))?;
        }
        self.wait_for_deliveries()?;
        Ok(Err(Aborted { cause, refused: self.take_refused() }))
    }

    fn deliver<'a>(&self, messages: impl IntoIterator<Item = Message<'a>>) -> Result<()> {
        for message in messages {
            self.backend.send(message)?;
        }
        self.wait_for_deliveries()?;
        match self.backend.first_failure() {
            Some(code) => bail!("a record was not delivered: {code}"),
            None => Ok(()),
        }
    }

    /// Not librdkafka's `flush`, which sleeps in steps of 100 ms.
    fn wait_for_deliveries(&self) -> Result<()> {
        let timer = Timer::start();
        while self.backend.is_sending() {
            ensure!(
                timer.elapsed() <= WRITE_TIMEOUT,
                "the broker has not confirmed any more records for {} s",
                WRITE_TIMEOUT.as_secs()
            );
            clock::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn commit(&self, offsets: &GroupOffsets, consumer: &Consumer, stop: &Stop) -> Result<()> {
        let membership = consumer.membership().context("evicted from the group")?;
        if !self.transactional {
            return consumer.commit(offsets, CommitMode::Sync);
        }
        retry_step(stop, || self.backend.send_offsets(offsets, &membership)).context(OffsetsRefused)?;
        Ok(retry_step(stop, || self.backend.commit_transaction())?)
    }

    fn take_refused(&self) -> Vec<DeliveryFailure> {
        use ErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
        let mut refused = self.backend.take_failures();
        refused.retain(|(_, code)| matches!(code, MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord));
        refused.sort_by_key(|&(id, _)| id);
        refused.dedup_by_key(|&mut (id, _)| id);
        refused
    }
}

/// Repeats a transaction's step for as long as that may help, and for less during a shutdown.
fn retry_step(stop: &Stop, step: impl FnMut() -> Result<(), TransactionError>) -> Result<(), TransactionError> {
    let timer = Timer::start();
    let timeout = || if stop.is_requested() { REQUEST_TIMEOUT } else { WRITE_TIMEOUT };
    retry::every(RETRY_DELAY, step, |error| error.is_retriable && timer.elapsed() < timeout())
}
