//! librdkafka's producer, and its delivery reports.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use super::admin::NativeClient;
use super::login::{LiveClient, LoggedIn};
use super::reporter::Reporter;
use super::{commit_list, config};
use crate::kafka::backend::{DeliveryFailure, Membership, ProducerBackend, TransactionError};
use crate::kafka::{ClientConfig, ErrorCode, GroupOffsets, Message, REQUEST_TIMEOUT, WRITE_TIMEOUT};
use crate::runtime::clock::Timer;
use crate::runtime::retry;

const FULL_QUEUE_DELAY: Duration = Duration::from_millis(5);
/// For a step of a transaction that has not kept to its own timeout.
const STEP_LIMIT: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(2));

type Inner = ThreadedProducer<DeliveryContext>;

pub struct NativeProducer(LoggedIn<Inner>);

impl NativeProducer {
    pub fn new(client: &ClientConfig, transactional_id: Option<&str>) -> Result<Self> {
        LoggedIn::new(client, &config::for_producer(client, transactional_id), DeliveryContext::new).map(Self)
    }

    fn step(&self, step: impl FnOnce(&Inner) -> KafkaResult<()> + Send + 'static) -> Result<(), TransactionError> {
        let in_doubt =
            |error| TransactionError { message: format!("{error:#}"), is_retriable: false, requires_abort: false };
        self.0.call(STEP_LIMIT, step).map_err(in_doubt)?.map_err(classify)
    }

    /// Waits up to `timeout` while the queue is full.
    fn enqueue(&self, message: Message, timeout: Duration) -> Result<()> {
        let Message { id, topic, partition, timestamp, key, value, headers } = message;
        let headers = headers.map(|headers| headers.0);
        let mut unsent =
            Some(BaseRecord { topic, partition, payload: value, key, timestamp, headers, delivery_opaque: id });
        let send = || {
            self.0.send(unsent.take().expect("a failed send gives it back")).map_err(|(error, record)| {
                unsent = Some(record);
                error
            })
        };
        let timer = Timer::start();
        let may_find_room =
            |error: &KafkaError| error.rdkafka_error_code() == Some(ErrorCode::QueueFull) && timer.elapsed() < timeout;
        retry::every(FULL_QUEUE_DELAY, send, may_find_room)
            .inspect_err(|error| self.0.context().note_failure(id, error))
            .with_context(|| format!("cannot write to {topic}"))
    }
}

impl NativeClient for NativeProducer {
    fn native(&self) -> &Client<impl ClientContext> {
        self.0.client()
    }
}

impl ProducerBackend for NativeProducer {
    fn send(&self, message: Message) -> Result<()> {
        self.enqueue(message, WRITE_TIMEOUT)
    }

    fn try_send(&self, message: Message) -> Result<()> {
        self.enqueue(message, Duration::ZERO)
    }

    fn is_sending(&self) -> bool {
        self.0.in_flight_count() > 0
    }

    fn first_failure(&self) -> Option<ErrorCode> {
        self.0.context().first_failure()
    }

    fn take_failures(&self) -> Vec<DeliveryFailure> {
        std::mem::take(&mut self.0.context().failures.lock())
    }

    fn fatal_error(&self) -> Option<String> {
        let refusal = self.0.session.check().err().map(|error| format!("{error:#}"));
        self.0.client().fatal_error().map(|(_, reason)| reason).or(refusal)
    }

    fn init_transactions(&self) -> Result<(), TransactionError> {
        self.step(|producer| producer.init_transactions(REQUEST_TIMEOUT))
    }

    fn begin_transaction(&self) -> Result<(), TransactionError> {
        self.0.begin_transaction().map_err(classify)
    }

    fn send_offsets(&self, offsets: &GroupOffsets, membership: &Membership) -> Result<(), TransactionError> {
        let metadata: &Arc<ConsumerGroupMetadata> =
            membership.downcast_ref().expect("the consumer is of the same backend");
        let metadata = metadata.clone();
        let offsets = commit_list(offsets).map_err(classify)?;
        self.step(move |producer| producer.send_offsets_to_transaction(&offsets, &metadata, REQUEST_TIMEOUT))
    }

    fn commit_transaction(&self) -> Result<(), TransactionError> {
        self.step(|producer| producer.commit_transaction(REQUEST_TIMEOUT))
    }

    fn abort_transaction(&self) -> Result<(), TransactionError> {
        self.step(|producer| producer.abort_transaction(REQUEST_TIMEOUT))
    }
}

impl LiveClient for Inner {
    fn set_password(&self, username: &str, password: &str) -> KafkaResult<()> {
        self.client().sasl_set_credentials(username, password)
    }
}

impl LiveClient for BaseProducer<DeliveryContext> {
    fn set_password(&self, username: &str, password: &str) -> KafkaResult<()> {
        self.client().sasl_set_credentials(username, password)
    }

    fn serve_token_request(&self) {
        self.poll(Duration::ZERO);
    }
}

fn classify(error: KafkaError) -> TransactionError {
    let (is_retriable, requires_abort) = match &error {
        KafkaError::Transaction(error) => (error.is_retriable(), error.txn_requires_abort()),
        // It failed before the broker was asked.
        _ => (false, true),
    };
    TransactionError { message: error.to_string(), is_retriable, requires_abort }
}

/// Notes which messages were not delivered.
pub struct DeliveryContext {
    pub reporter: Reporter,
    failures: Mutex<Vec<DeliveryFailure>>,
}

impl DeliveryContext {
    pub fn new(reporter: Reporter) -> Self {
        Self { reporter, failures: Mutex::default() }
    }

    pub fn first_failure(&self) -> Option<ErrorCode> {
        self.failures.lock().first().map(|&(_, code)| code)
    }

    fn note_failure(&self, id: usize, error: &KafkaError) {
        let code = error.rdkafka_error_code().unwrap_or(ErrorCode::Unknown);
        self.failures.lock().push((id, code));
    }
}

impl ClientContext for DeliveryContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.reporter.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.reporter.generate_oauth_token(config)
    }
}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = usize;

    fn delivery(&self, outcome: &DeliveryResult, id: usize) {
        if let Err((error, _)) = outcome {
            self.note_failure(id, error);
        }
    }
}
