//! A consumer's callbacks.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use tracing::{debug, info, warn};

use super::login::LiveClient;
use super::reporter::Reporter;
use super::topic_ids::TopicIds;
use crate::kafka::{Event, Partition};

pub fn partitions_of(list: &TopicPartitionList) -> Vec<Partition> {
    list.elements().iter().map(|entry| Partition::new(entry.topic(), entry.partition())).collect()
}

pub fn accept_assignment(consumer: &BaseConsumer<RebalanceContext>, starts: &TopicPartitionList) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_assign(starts),
        _ => consumer.assign(starts),
    }
}

pub struct RebalanceContext {
    reporter: Reporter,
    pub topic_ids: TopicIds,
    pub event: Mutex<Option<Event>>,
    /// Nobody is left to answer an assignment.
    pub closing: AtomicBool,
    /// Locked during each poll.
    token_polls: Mutex<TokenPolls>,
}

/// Whether the login's refresher may poll for an owner who does not.
#[derive(PartialEq)]
enum TokenPolls {
    Allowed,
    /// A group's member polls often, and must see each rebalance itself.
    Needless,
    /// One got a record or an error, because librdkafka's timer was late, and the owner will never see that.
    MissedAnEvent,
}

impl RebalanceContext {
    pub fn new(reporter: Reporter) -> Self {
        Self {
            reporter,
            topic_ids: TopicIds::default(),
            event: Mutex::default(),
            closing: AtomicBool::new(false),
            token_polls: TokenPolls::Allowed.into(),
        }
    }

    pub fn leave_polling_to_the_owner(&self) {
        *self.token_polls.lock() = TokenPolls::Needless;
    }

    /// Keeps the refresher from polling meanwhile. After an error the consumer must be dropped.
    pub fn in_turn<T>(&self, action: impl FnOnce() -> T) -> Result<T> {
        let token_polls = self.token_polls.lock();
        ensure!(*token_polls != TokenPolls::MissedAnEvent, "the consumer lost its place while its token was renewed");
        Ok(action())
    }
}

impl LiveClient for BaseConsumer<RebalanceContext> {
    fn set_password(&self, username: &str, password: &str) -> KafkaResult<()> {
        self.client().sasl_set_credentials(username, password)
    }

    fn serve_token_request(&self) {
        if let Some(mut token_polls) = self.context().token_polls.try_lock()
            && *token_polls != TokenPolls::Needless
            && self.poll(Duration::ZERO).is_some()
        {
            *token_polls = TokenPolls::MissedAnEvent;
        }
    }
}

impl ClientContext for RebalanceContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.topic_ids.read_log(message);
        self.reporter.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.reporter.generate_oauth_token(config)
    }
}

impl ConsumerContext for RebalanceContext {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, change: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assigned = change == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let closing = self.closing.load(Ordering::Relaxed);
        let evicted = consumer.assignment_lost();
        let outcome = match (assigned, consumer.rebalance_protocol()) {
            (true, _) if closing => accept_assignment(consumer, list),
            (true, _) => Ok(()),
            (false, RebalanceProtocol::Cooperative) => consumer.incremental_unassign(list),
            (false, _) => consumer.unassign(),
        };
        if closing {
            return;
        }
        outcome.unwrap_or_else(|error| warn!("cannot give up partitions: {error}"));
        let partitions = partitions_of(list);
        let names = partitions.iter().map(Partition::to_string).collect::<Vec<_>>().join(" ");
        match (assigned, evicted) {
            _ if partitions.is_empty() => {}
            (true, _) => info!("taking up {names}"),
            (false, false) => info!("handing over {names}"),
            (false, true) => warn!("evicted from the group; lost {names}"),
        }
        let event = if assigned { Event::Assigned(partitions) } else { Event::Revoked { partitions, evicted } };
        *self.event.lock() = Some(event);
    }

    fn commit_callback(&self, outcome: KafkaResult<()>, _: &TopicPartitionList) {
        outcome.unwrap_or_else(|error| debug!("{error}"));
    }
}
