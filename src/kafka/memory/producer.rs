//! A producer for the cluster in memory.

use std::cell::{Cell, RefCell};

use anyhow::Result;
use parking_lot::MutexGuard;

use super::broker::{Broker, GroupMetadata, MAX_MESSAGE_BYTES, TransactionId};
use super::{Link, OFTEN};
use crate::kafka::backend::{DeliveryFailure, Membership, ProducerBackend, TransactionError};
use crate::kafka::{ErrorCode, GroupOffsets, Message, Metadata, Partition, Record};
use crate::runtime::simulation::fault;

pub struct MemoryProducer {
    link: Link,
    transactional_id: Option<String>,
    epoch: Cell<usize>,
    transaction: Cell<Option<TransactionId>>,
    failures: RefCell<Vec<DeliveryFailure>>,
}

fn fatal(message: impl ToString) -> TransactionError {
    TransactionError { message: message.to_string(), is_retriable: false, requires_abort: false }
}

impl MemoryProducer {
    pub fn new(link: Link, transactional_id: Option<&str>) -> Self {
        Self {
            link,
            transactional_id: transactional_id.map(Into::into),
            epoch: Cell::new(0),
            transaction: Cell::new(None),
            failures: RefCell::default(),
        }
    }

    fn request(&self) -> Result<MutexGuard<'_, Broker>, TransactionError> {
        let broker = self.link.request(OFTEN).map_err(fatal)?;
        if self.is_fenced(&broker) { Err(fatal("fenced")) } else { Ok(broker) }
    }

    fn is_fenced(&self, broker: &Broker) -> bool {
        self.transactional_id.as_ref().is_some_and(|id| broker.is_fenced(id, self.epoch.get()))
    }

    fn transactional_id(&self) -> &str {
        self.transactional_id.as_ref().expect("the producer is transactional")
    }

    /// The broker learns of a transaction only with its first record or offset.
    fn open_transaction(&self, broker: &mut Broker) -> TransactionId {
        let id = self.transaction.get().unwrap_or_else(|| broker.begin_transaction(self.transactional_id()));
        self.transaction.set(Some(id));
        id
    }

    fn deliver(&self, message: Message) -> Result<(), ErrorCode> {
        let mut broker = self.request().map_err(|_| ErrorCode::Fatal)?;
        if message.value.is_some_and(|value| value.len() > MAX_MESSAGE_BYTES) {
            return Err(ErrorCode::MessageSizeTooLarge);
        }
        if fault(100) {
            return Err(ErrorCode::MessageTimedOut);
        }
        let record = Record {
            partition: Partition::new(message.topic, message.partition.unwrap_or(0)),
            offset: 0,
            timestamp: message.timestamp,
            key: message.key.map(Vec::from),
            value: message.value.map(Vec::from),
            headers: message.headers,
        };
        let transaction = self.transactional_id.is_some().then(|| self.open_transaction(&mut broker));
        broker.append(record, transaction);
        if fault(100) { Err(ErrorCode::MessageTimedOut) } else { Ok(()) }
    }
}

impl Metadata for MemoryProducer {
    fn partitions(&self, topic: &str) -> Result<Vec<Partition>> {
        self.link.partitions(topic)
    }

    fn topics(&self) -> Result<Vec<(String, usize)>> {
        self.link.topics()
    }

    fn reaches_a_broker(&self) -> bool {
        self.link.reaches_a_broker()
    }
}

impl ProducerBackend for MemoryProducer {
    fn send(&self, message: Message) -> Result<()> {
        let id = message.id;
        if let Err(code) = self.deliver(message) {
            self.failures.borrow_mut().push((id, code));
        }
        Ok(())
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn first_failure(&self) -> Option<ErrorCode> {
        self.failures.borrow().first().map(|&(_, code)| code)
    }

    fn take_failures(&self) -> Vec<DeliveryFailure> {
        self.failures.take()
    }

    fn fatal_error(&self) -> Option<String> {
        let is_fenced = self.is_fenced(&self.link.cluster.0.lock());
        (is_fenced || self.link.node.has_crashed()).then(|| "fenced".into())
    }

    fn init_transactions(&self) -> Result<(), TransactionError> {
        self.epoch.set(self.link.request(OFTEN).map_err(fatal)?.fence(self.transactional_id()));
        Ok(())
    }

    fn begin_transaction(&self) -> Result<(), TransactionError> {
        self.transaction.set(None);
        Ok(())
    }

    fn send_offsets(&self, offsets: &GroupOffsets, membership: &Membership) -> Result<(), TransactionError> {
        let metadata: &GroupMetadata = membership.downcast_ref().expect("the consumer is of the same backend");
        let mut broker = self.request()?;
        if !broker.accepts(metadata) {
            return Err(TransactionError { requires_abort: true, ..fatal("the group has rebalanced") });
        }
        let transaction = self.open_transaction(&mut broker);
        broker.add_offsets(transaction, &metadata.group, offsets.clone());
        Ok(())
    }

    fn commit_transaction(&self) -> Result<(), TransactionError> {
        let mut broker = self.request()?;
        let transaction = self.open_transaction(&mut broker);
        if broker.is_open(transaction) && fault(20) {
            return Err(TransactionError { requires_abort: true, ..fatal("the commit was refused") });
        }
        if fault(80) {
            return Err(fatal("the request was lost"));
        }
        broker.end_transaction(transaction, true);
        if fault(80) {
            return Err(fatal("the answer was lost"));
        }
        if fault(20) {
            return Err(TransactionError { is_retriable: true, ..fatal("the answer is late") });
        }
        Ok(())
    }

    fn abort_transaction(&self) -> Result<(), TransactionError> {
        let mut broker = self.request()?;
        if let Some(transaction) = self.transaction.take() {
            broker.end_transaction(transaction, false);
        }
        Ok(())
    }
}
