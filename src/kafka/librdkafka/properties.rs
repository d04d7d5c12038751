//! `[kafka.properties]`. Any value may be a secret, so no message here repeats one and the type has no `Debug`.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use serde::Deserialize;
use toml::Value;

use super::login::Login;
use super::login::method::{self, MECHANISM};
use crate::runtime::login::Fingerprint;
use crate::runtime::{Secret, nearest};

/// Those that people set most, to offer in place of a misspelt one. librdkafka has no safe way to list its own.
const USUAL: &str = "batch.size broker.address.family client.id client.rack compression.level compression.type \
    connections.max.idle.ms debug delivery.timeout.ms enable.ssl.certificate.verification fetch.max.bytes \
    fetch.min.bytes fetch.queue.backoff.ms fetch.wait.max.ms group.instance.id group.protocol heartbeat.interval.ms \
    linger.ms max.in.flight.requests.per.connection max.partition.fetch.bytes max.poll.interval.ms message.max.bytes \
    message.timeout.ms metadata.max.age.ms partition.assignment.strategy partitioner queued.max.messages.kbytes \
    reconnect.backoff.ms request.timeout.ms retries retry.backoff.ms sasl.mechanism sasl.password sasl.username \
    security.protocol session.timeout.ms socket.keepalive.enable socket.timeout.ms ssl.ca.location ssl.ca.pem \
    ssl.certificate.location ssl.certificate.pem ssl.endpoint.identification.algorithm ssl.key.location \
    ssl.key.password ssl.key.pem ssl.keystore.location ssl.keystore.password topic.metadata.refresh.interval.ms \
    transaction.timeout.ms";
const JAVA_ONLY: [&str; 7] = [
    "sasl.login.",
    "sasl.oauthbearer.clock.",
    "sasl.oauthbearer.expected.",
    "sasl.oauthbearer.header.",
    "sasl.oauthbearer.jwks.",
    "sasl.oauthbearer.jwt.",
    "sasl.oauthbearer.scope.claim.",
];

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Properties {
    values: BTreeMap<String, Secret>,
    /// Shared by all copies.
    login: Arc<Login>,
}

impl Properties {
    pub fn set_default(&mut self, name: &str, value: u64) {
        self.values.entry(name.into()).or_insert_with(|| value.to_string().into());
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.values.get(name).map(Secret::reveal)
    }

    /// In any letter case, as librdkafka reads a choice.
    pub fn is(&self, name: &str, choice: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case(choice))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// As their files have them now.
    pub fn current(&self) -> BTreeMap<String, String> {
        self.values.iter().map(|(name, value)| (name.clone(), value.reveal())).collect()
    }

    /// The value of `<prefix>.pem`, or else the content of the file `<prefix>.location`.
    pub fn pem(&self, prefix: &str) -> Result<Option<Vec<u8>>> {
        if let Some(pem) = self.get(&format!("{prefix}.pem")) {
            return Ok(Some(pem.into()));
        }
        let content = self.get(&format!("{prefix}.location")).map(std::fs::read).transpose();
        content.with_context(|| format!("cannot read {prefix}.location"))
    }

    pub(super) fn tls_files(&self) -> Fingerprint {
        let prefixes = ["ssl.ca", "ssl.certificate", "ssl.key", "ssl.keystore", "ssl.crl"];
        Fingerprint::of(prefixes.map(|prefix| self.pem(prefix).ok()))
    }

    pub(super) fn login(&self) -> &Login {
        &self.login
    }

    pub(super) fn for_librdkafka(&self) -> BTreeMap<String, String> {
        let mut values = self.current();
        for name in method::oidc_properties() {
            values.remove(name);
        }
        for name in MECHANISM {
            // MSK takes its signature as a token too.
            if let Some(mechanism) = values.get_mut(name).filter(|mechanism| *mechanism == "AWS_MSK_IAM") {
                *mechanism = "OAUTHBEARER".into();
            }
        }
        values
    }

    /// Replaces each `<name>.file` by a `<name>` that follows that file.
    pub fn fill_from_files(&mut self) -> Result<()> {
        let is_a_file = |key: &String, _: &mut Secret| {
            (key.ends_with(".file") || key.ends_with("_file")) && why_reserved(key, "").is_none()
        };
        for (key, path) in Vec::from_iter(self.values.extract_if(.., is_a_file)) {
            let name = &key[..key.len() - ".file".len()];
            let value = Secret::in_file(path.reveal().as_ref()).with_context(|| format!("kafka.properties: {key}"))?;
            ensure!(
                self.values.insert(name.into(), value).is_none(),
                "kafka.properties: give {name} or {key}, and not both"
            );
        }
        Ok(())
    }

    pub fn validate(&self) -> Result<()> {
        for (name, value) in self.for_librdkafka() {
            // librdkafka takes a topic's properties with or without this prefix.
            if let Some(reason) = why_reserved(name.strip_prefix("topic.").unwrap_or(&name), &value) {
                bail!("kafka.properties: {name} cannot be set: {reason}");
            }
            match ClientConfig::new().set(&name, value).create_native_config() {
                Ok(_) => {}
                Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                    let near = nearest(&name.replace('_', "."), USUAL.split(' ').chain(method::oidc_properties()));
                    let advice = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                    bail!("kafka.properties: librdkafka has no property {name}{advice}")
                }
                Err(_) => bail!("kafka.properties: this build of librdkafka does not accept the value of {name}"),
            }
        }
        method::validate(self).context("kafka.properties")
    }
}

impl TryFrom<Value> for Properties {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let Value::Table(table) = value else { return Err("expected a table".into()) };
        let properties = table.into_iter().map(|(name, value)| match value {
            Value::String(text) => Ok((name, text.into())),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok((name, value.to_string().into())),
            _ => Err(format!("{name} must be a string, a number or a boolean")),
        });
        Ok(Self { values: properties.collect::<Result<_, _>>()?, login: Arc::default() })
    }
}

fn why_reserved(name: &str, value: &str) -> Option<&'static str> {
    Some(match name {
        "bootstrap.servers" | "metadata.broker.list" => "use kafka.brokers",
        "group.id" => "use kafka.group",
        "auto.offset.reset" => "use kafka.start",
        "allow.auto.create.topics" => "use kafka.create_topics",
        "transactional.id" => "each process finds one of its own",
        "enable.auto.commit" | "auto.commit.enable" | "enable.auto.offset.store" | "enable.partition.eof" => {
            "spanstream keeps track of offsets itself"
        }
        "isolation.level" => "aborted records must stay hidden",
        "enable.idempotence" | "acks" | "request.required.acks" => "records could be lost or doubled",
        "sasl.jaas.config" | "sasl.login.callback.handler.class" | "sasl.client.callback.handler.class" => {
            instead_of_java(value)
        }
        "sasl.oauthbearer.extensions" => "SASL extensions are not built in; on Confluent Cloud, use an API key",
        _ if name.starts_with("sasl.oauthbearer.assertion") => "only a client's id and secret are built in",
        _ if JAVA_ONLY.iter().any(|prefix| name.starts_with(prefix)) => "it is Java's, and can be left out",
        "ssl.truststore.location" | "ssl.truststore.password" => "it is Java's; give a PEM file as ssl.ca.location",
        _ => return None,
    })
}

/// `classes` shows which login was meant.
fn instead_of_java(classes: &str) -> &'static str {
    if classes.contains("msk.auth.iam") {
        "it is Java's; set sasl.mechanism to AWS_MSK_IAM, and choose a profile with AWS_PROFILE"
    } else if classes.to_lowercase().contains("oauth") {
        "it is Java's; use sasl.oauthbearer.client.id, sasl.oauthbearer.client.secret and sasl.oauthbearer.scope"
    } else {
        "it is Java's; use sasl.username and sasl.password"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OIDC: &str = "'security.protocol' = 'sasl_ssl'
        'sasl.mechanisms' = 'OAUTHBEARER'
        'sasl.oauthbearer.token.endpoint.url' = 'https://issuer.example/token'
        'sasl.oauthbearer.client.credentials.client.id' = 'news'
        'sasl.oauthbearer.client.secret' = 'hunter2'\n";

    fn validate(table: &str) -> Result<()> {
        let mut properties: Properties = toml::from_str(table).unwrap();
        properties.fill_from_files()?;
        properties.validate()
    }

    #[test]
    fn a_login_that_cannot_work_is_refused_with_what_to_write() {
        validate(&format!("{OIDC}'sasl.oauthbearer.method' = 'OIDC'\n'https.ca.location' = 'probe'")).unwrap();
        let with = |line| format!("{OIDC}{line}");
        for (table, advice) in [
            ("'sasl.mechanism' = 'OAUTHBEARER'".into(), "needs sasl.oauthbearer.token.endpoint.url"),
            ("'sasl.mechanism' = 'AWS_MSK_IAM'".into(), "needs security.protocol"),
            (OIDC.replace("OAUTHBEARER", "PLAIN"), "needs sasl.mechanism"),
            (OIDC.replace("'hunter2'", "''"), "needs sasl.oauthbearer.client.secret"),
            (OIDC.replace("https://", "https://me:hunter2@"), "no credentials in it"),
            (OIDC.replace("client.secret'", "client.secrt'"), "did you mean sasl.oauthbearer.client.secret?"),
            (with("'sasl.oauthbearer.grant.type' = 'password'"), "can only be client_credentials"),
            (with("'sasl.oauthbearer.extensions' = 'a=b'"), "not built in"),
            (with("'sasl.oauthbearer.assertion.file' = 'absent'"), "id and secret"),
            (with("'https.ca.pem' = 'hunter2'"), "no certificate"),
            (with("'ssl.crl.location' = 'revoked.pem'"), "cannot be used with"),
            (with("'sasl.login.retry.backoff.ms' = 1"), "can be left out"),
            (with("'sasl.jaas.config' = 'OAuthBearerLoginModule clientSecret=hunter2'"), "oauthbearer.client.id"),
            (with("'sasl.jaas.config' = 'software.amazon.msk.auth.iam.IAMLoginModule'"), "AWS_MSK_IAM"),
            (with("'sasl.jaas.config' = 'ScramLoginModule password=hunter2'"), "sasl.password"),
        ] {
            let refusal = format!("{:#}", validate(&table).unwrap_err());
            assert!(refusal.contains(advice) && !refusal.contains("hunter2"), "{refusal}");
        }
    }

    #[test]
    fn librdkafka_knows_every_name_that_is_offered() {
        for name in USUAL.split(' ') {
            let refusal = validate(&format!("'{name}' = 1")).err();
            assert!(refusal.is_none_or(|error| error.to_string().contains("the value of")), "{name}");
        }
    }
}
