//! Metadata, and requests of the admin API.

use std::convert::identity;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::ClientContext;
use rdkafka::admin::{self, AdminClient, AdminOptions, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::metadata::MetadataBroker;
use rdkafka::producer::{BaseProducer, Producer};

use super::login::method::Method;
use super::login::{LiveClient, LoggedIn};
use super::producer::DeliveryContext;
use super::reporter::Reporter;
use super::{Unreachable, config};
use crate::kafka::backend::Creation;
use crate::kafka::{ClientConfig, ErrorCode, Metadata, NewTopic, Partition, REQUEST_TIMEOUT, protocol};

/// Short, so that a shutdown is noticed while the broker is down.
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
const BROKER_DEFAULT: i32 = -1;
/// Reports are collected between these tries. The first are short, so that a refused login is seldom repeated.
const CONNECT_MILLIS: [u64; 7] = [200, 600, 800, 1_000, 2_000, 3_000, 5_000];
/// A failure that is no refusal ends no earlier try, so that another address has its turn.
const PATIENT_TRIES: usize = 3;
const REPORTS_POLL: Duration = Duration::from_millis(30);
const CLEANUP_POLICY: &str = "cleanup.policy";

#[derive(Debug, thiserror::Error)]
#[error("no answer from kafka.brokers: {0}")]
struct NoAnswer(KafkaError);

/// Any of librdkafka's clients, which all answer for [`Metadata`].
pub trait NativeClient {
    fn native(&self) -> &Client<impl ClientContext>;

    /// Those that the brokers advertise.
    fn broker_addresses(&self, timeout: Duration) -> Result<Vec<String>> {
        // Of any one topic, since the answer for all can be very long.
        let metadata = self.native().fetch_metadata(Some("__consumer_offsets"), timeout).map_err(NoAnswer)?;
        let address = |broker: &MetadataBroker| match broker.host() {
            ipv6 if ipv6.contains(':') => format!("[{ipv6}]:{}", broker.port()),
            host => format!("{host}:{}", broker.port()),
        };
        Ok(metadata.brokers().iter().map(address).collect())
    }
}

impl<T: NativeClient> Metadata for T {
    fn partitions(&self, topic: &str) -> Result<Vec<Partition>> {
        let metadata = self.native().fetch_metadata(Some(topic), METADATA_TIMEOUT).map_err(NoAnswer)?;
        let about = metadata.topics().first().with_context(|| format!("the broker says nothing about {topic}"))?;
        match about.error().map(ErrorCode::from) {
            None | Some(ErrorCode::UnknownTopicOrPartition) => Ok(Partition::all_of(topic, about.partitions().len())),
            Some(code) => Err(code).with_context(|| format!("cannot use the topic {topic}")),
        }
    }

    fn topics(&self) -> Result<Vec<(String, usize)>> {
        let metadata = self.native().fetch_metadata(None, METADATA_TIMEOUT).map_err(NoAnswer)?;
        Ok(metadata.topics().iter().map(|about| (about.name().into(), about.partitions().len())).collect())
    }

    fn reaches_a_broker(&self) -> bool {
        self.broker_addresses(METADATA_TIMEOUT).is_ok()
    }
}

/// A producer, since an admin client drops librdkafka's reports, and they say why a broker cannot be reached.
pub struct NativeConnection(LoggedIn<BaseProducer<DeliveryContext>>);

impl NativeConnection {
    pub fn new(client: &ClientConfig) -> Result<Self> {
        LoggedIn::new(client, &config::for_connection(client), DeliveryContext::new).map(Self)
    }

    /// One that tries the login for all others, and tries at most once a second.
    pub fn for_trial(client: &ClientConfig) -> Result<Self> {
        let mut config = config::for_admin(client);
        config.set("reconnect.backoff.ms", "2000").set("reconnect.backoff.max.ms", "2000");
        LoggedIn::create(client, &config, DeliveryContext::new, true).map(Self)
    }

    /// Waits for a broker, and returns the addresses that it advertises.
    pub fn reach(&self, brokers: &str) -> Result<Vec<String>, Unreachable> {
        for (tries, millis) in CONNECT_MILLIS.into_iter().enumerate() {
            if let Ok(addresses) = self.broker_addresses(Duration::from_millis(millis)) {
                return Ok(addresses);
            }
            self.wait(REPORTS_POLL);
            if let Some(why) = self.reporter().take_failure(|why| tries >= self.patient_tries(why)) {
                return Err(why);
            }
        }
        Err(Unreachable(format!("no answer from {brokers}")))
    }

    fn patient_tries(&self, why: &Unreachable) -> usize {
        if why.is_refusal() {
            0
        } else if why.is_absence() && self.0.session.is_trial {
            // A trial takes a second for each dead address.
            CONNECT_MILLIS.len() - 1
        } else {
            PATIENT_TRIES
        }
    }

    pub fn check_login(&self) -> Result<()> {
        self.0.session.check()
    }

    pub fn wait(&self, duration: Duration) {
        self.0.poll(duration);
    }

    pub fn diagnose(&self, error: &anyhow::Error) -> Option<Unreachable> {
        self.reporter().take_failure(|_| error.is::<NoAnswer>())
    }

    pub fn has_topic_ids(&self) -> bool {
        // Each poll serves the log for as long as it may wait.
        self.wait(Duration::from_millis(50));
        self.reporter().has_topic_ids()
    }

    fn reporter(&self) -> &Reporter {
        &self.0.context().reporter
    }
}

impl NativeClient for NativeConnection {
    fn native(&self) -> &Client<impl ClientContext> {
        self.0.client()
    }
}

pub fn has_members(client: &ClientConfig) -> Result<bool> {
    let group = client.group.clone();
    let groups = NativeConnection::new(client)?.0.call(2 * REQUEST_TIMEOUT, move |connection| {
        let listed = connection.client().fetch_group_list(Some(&group), REQUEST_TIMEOUT);
        listed.map(|listed| listed.groups().iter().any(|one| !matches!(one.state(), "Empty" | "Dead")))
    })?;
    groups.with_context(|| format!("cannot look at the group {}", client.group))
}

pub fn cleanup_policy(client: &ClientConfig, topic: &str) -> Result<String> {
    let policy = if let Some(admin) = token_admin(client)? {
        admin.topic_config(topic, CLEANUP_POLICY)?
    } else {
        let admin = admin_client(client)?;
        let answers = block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options()))?;
        let mut configs = answers.unwrap_or_default().into_iter().flatten();
        configs.find_map(|config| config.get(CLEANUP_POLICY)?.value.clone())
    };
    policy.with_context(|| format!("cannot read the cleanup.policy of {topic} (DescribeConfigs)"))
}

pub fn create_topics(client: &ClientConfig, topics: &[NewTopic], validate_only: bool) -> Result<Vec<Creation>> {
    if let Some(admin) = token_admin(client)? {
        return admin.create_topics(topics, validate_only);
    }
    let mut requests = Vec::new();
    for topic in topics {
        let partitions = topic.partitions.unwrap_or(BROKER_DEFAULT);
        let mut request = admin::NewTopic::new(topic.name, partitions, TopicReplication::Fixed(BROKER_DEFAULT));
        request.config = topic.config.to_vec();
        requests.push(request);
    }
    let admin = admin_client(client)?;
    Ok(block_on(admin.create_topics(&requests, &options().validate_only(validate_only)))??)
}

/// `None` unless the login is by a token, which librdkafka's admin client cannot be given.
fn token_admin(client: &ClientConfig) -> Result<Option<protocol::Admin<'_>>> {
    let properties = &client.properties;
    if !Method::of(properties).is_some_and(Method::has_token) {
        return Ok(None);
    }
    let brokers = NativeConnection::new(client)?.broker_addresses(REQUEST_TIMEOUT)?;
    Ok(Some(protocol::Admin { brokers, properties, token: properties.login().token() }))
}

fn admin_client(client: &ClientConfig) -> Result<LoggedIn<AdminClient<Reporter>>> {
    LoggedIn::new(client, &config::for_admin(client), identity)
}

impl LiveClient for AdminClient<Reporter> {
    fn set_password(&self, username: &str, password: &str) -> KafkaResult<()> {
        self.inner().sasl_set_credentials(username, password)
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT))
}

/// The admin client's own thread does the work, so this only waits.
fn block_on<T>(request: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    runtime
        .block_on(async { tokio::time::timeout(2 * REQUEST_TIMEOUT, request).await })
        .context("the broker does not answer")
}
