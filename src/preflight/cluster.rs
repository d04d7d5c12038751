//! Kafka: the connection, the topics, and each role's rights.

use std::sync::Arc;
use std::thread;

use anyhow::Result;

use super::Report;
use crate::settings::{Guarantee, Settings};
use crate::stream::Role;
use crate::stream::probe::{Denied, Probe};

pub fn check(settings: &Arc<Settings>, roles: &[Role], report: &mut Report) {
    let probe = match Probe::connect(settings.clone()).and_then(|probe| Ok((probe.brokers()?, probe))) {
        Ok((brokers, probe)) => {
            report.ok("brokers", format!("{} answers, for a cluster of {brokers}", settings.kafka.brokers));
            probe
        }
        Err(error) => return report.fail("brokers", &error, how_to_connect(&format!("{error:#}"))),
    };
    let mut cluster = Cluster { settings, probe, report, existing: Vec::new() };
    let inputs = if roles.contains(&Role::Tagger) { cluster.inputs() } else { Vec::new() };
    let needs = Vec::from_iter(roles.iter().flat_map(|&role| needs(role, settings, &inputs)));
    for (key, topic) in settings.topics.ours().filter(|(_, topic)| needs.iter().any(|need| need.topic() == Some(topic)))
    {
        cluster.own_topic(key, topic);
    }
    if cluster.rights(needs) {
        inputs.iter().for_each(|topic| cluster.latest_records(topic));
        cluster.kb_topic();
    }
}

fn how_to_connect(reason: &str) -> &'static str {
    let reason = reason.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| reason.contains(sign));
    if says(&["kafka.properties"]) {
        "mend that property"
    } else if says(&["resolve"]) {
        "check the host names in kafka.brokers, and those that the brokers advertise"
    } else if says(&["connection refused"]) {
        "check the ports in kafka.brokers, and that the brokers are up"
    } else if says(&["certificate verify failed"]) {
        "set ssl.ca.location to the authority that signed the brokers' certificates, and use a host name that they hold"
    } else if says(&["certificate required", "bad certificate", "certificate unknown", "unknown ca"]) {
        "give a certificate that the brokers trust, with ssl.certificate.location and ssl.key.location"
    } else if says(&["sasl authentication error", "mechanism"]) {
        "check sasl.mechanism, sasl.username and sasl.password"
    } else {
        "check kafka.brokers, and that security.protocol is the listener's: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Need<'a> {
    Read(Role, &'a str),
    Write(&'a str),
    Transact(Role),
}

impl Need<'_> {
    fn topic(&self) -> Option<&str> {
        if let Self::Read(_, topic) | Self::Write(topic) = self { Some(topic) } else { None }
    }
}

fn needs<'a>(role: Role, Settings { topics, kafka, .. }: &'a Settings, inputs: &'a [String]) -> Vec<Need<'a>> {
    let (reads, writes) = match role {
        Role::Tagger => {
            (vec![&topics.kb, &topics.corrections], vec![&topics.entities, &topics.mentions, &topics.dead_letters])
        }
        Role::Trainer => (
            vec![&topics.entities, &topics.feedback, &topics.kb, &topics.corrections],
            vec![&topics.corrections, &topics.dead_letters],
        ),
        Role::Archiver => (vec![&topics.entities, &topics.feedback], Vec::new()),
    };
    let reads = inputs.iter().filter(|_| role == Role::Tagger).chain(reads).map(|topic| Need::Read(role, topic));
    let transacts = (kafka.guarantee == Guarantee::ExactlyOnce && !writes.is_empty()).then_some(Need::Transact(role));
    let all = reads.chain(writes.into_iter().map(|topic| Need::Write(topic))).chain(transacts);
    all.filter(|need| need.topic() != Some("")).collect()
}

struct Cluster<'a, 'r> {
    settings: &'a Settings,
    probe: Probe,
    report: &'a mut Report<'r>,
    existing: Vec<String>,
}

impl Cluster<'_, '_> {
    /// Those that exist.
    fn inputs(&mut self) -> Vec<String> {
        let mend = "mend topics.input, or create the topic: spanstream never creates an input";
        match self.probe.inputs() {
            Ok(none) if none.is_empty() => {
                self.report.fail("input", format!("no topic matches {}", self.settings.topics.input), mend)
            }
            Ok(inputs) => {
                for topic in inputs {
                    if self.partitions(&topic) == Some(0) {
                        self.report.fail("input", format!("{topic} does not exist"), mend);
                    }
                }
            }
            Err(error) => self.report.fail("input", error, "check that the brokers are up"),
        }
        self.existing.clone()
    }

    /// Reports a topic that exists, and one that cannot be looked at.
    fn partitions(&mut self, topic: &str) -> Option<usize> {
        let count = self.probe.partitions(topic);
        match &count {
            Ok(0) => {}
            Ok(count) => {
                self.report.ok("topic", format!("{topic} has {count} partition{}", if *count == 1 { "" } else { "s" }));
                self.existing.push(topic.into());
            }
            Err(error) => {
                self.report.fail("topic", format!("{topic}: {error:#}"), format!("allow Describe on the topic {topic}"))
            }
        }
        count.ok()
    }

    fn own_topic(&mut self, key: &str, topic: &str) {
        let is_a_table = ["kb", "corrections"].contains(&key);
        let create = format!("create {topic}{}", if is_a_table { " with cleanup.policy=compact" } else { "" });
        match self.partitions(topic) {
            Some(0) if !self.settings.kafka.create_topics => {
                self.report.fail(
                    "topic",
                    format!("{topic} does not exist"),
                    format!("{create}, or set kafka.create_topics"),
                );
            }
            Some(0) => match self.probe.may_create(key, topic) {
                Ok(()) => {
                    self.report.ok("topic", format!("{topic} will be created, so the right to write it is not tested"))
                }
                Err(error) => self.report.fail(
                    "topic",
                    format!("cannot create {topic}: {error:#}"),
                    format!("{create}, or allow Create on it"),
                ),
            },
            Some(_) => match self.probe.is_compacted(topic) {
                Ok(false) if is_a_table => self.report.warn(
                    "topic",
                    format!("{topic} loses its rows to retention"),
                    "set its cleanup.policy to compact",
                ),
                Ok(true) if !is_a_table => self.report.warn(
                    "topic",
                    format!("{topic} is compacted, which drops records"),
                    "set its cleanup.policy to delete",
                ),
                Ok(_) => {}
                Err(error) => self.report.warn("topic", error, format!("allow DescribeConfigs on the topic {topic}")),
            },
            None => {}
        }
    }

    /// Whether all are granted. They are tried side by side, since a refusal can take a timeout.
    fn rights(&mut self, mut needs: Vec<Need>) -> bool {
        needs.retain(|need| !matches!(need, Need::Write(topic) if self.existing.iter().all(|known| known != topic)));
        let probe = &self.probe;
        let try_out = |need| match need {
            Need::Read(role, topic) => probe.may_read(role.name(), topic),
            Need::Write(topic) => probe.may_write(topic),
            Need::Transact(role) => probe.may_transact(role.name()),
        };
        let outcomes: Vec<Result<()>> = thread::scope(|scope| {
            let trials = Vec::from_iter(needs.iter().map(|&need| scope.spawn(move || try_out(need))));
            trials
                .into_iter()
                .map(|trial| trial.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        let mut mends = Vec::new();
        for (need, error) in needs.into_iter().zip(outcomes).filter_map(|(need, outcome)| Some((need, outcome.err()?)))
        {
            let (what, mend) = self.explain(need, error.downcast_ref());
            if !mends.contains(&mend) {
                self.report.fail("rights", format!("cannot {what}: {error:#}"), &mend);
                mends.push(mend);
            }
        }
        if mends.is_empty() {
            self.report.ok("rights", "every role may read, write and commit what it needs");
        }
        mends.is_empty()
    }

    /// What was tried, and how to mend its failure.
    fn explain(&self, need: Need, denied: Option<&Denied>) -> (String, String) {
        let group = |role: Role| format!("{}.{}", self.settings.kafka.group, role.name());
        let what = match need {
            Need::Read(role, topic) => format!("read {topic} as the group {}", group(role)),
            Need::Write(topic) => format!("write to {topic}"),
            Need::Transact(role) => format!("start a transaction as the {}", role.name()),
        };
        let mend = match (need, denied) {
            (Need::Transact(_), None) => {
                "check the brokers' transaction.state.log settings, or use at_least_once".into()
            }
            (_, None) => "look at the brokers' logs, and try again".into(),
            (Need::Read(role, _), Some(Denied::Group)) => format!("allow Read on the group {}", group(role)),
            (Need::Read(_, topic), _) => format!("allow Read on the topic {topic}"),
            (Need::Write(topic), _) => format!("allow Write on the topic {topic}"),
            (Need::Transact(role), _) => {
                format!("allow Write on the transactional ids with the prefix {}.", group(role))
            }
        };
        (what, mend)
    }

    fn latest_records(&mut self, topic: &str) {
        let mend = "check input.format, input.text and input.max_bytes against the topic's records";
        let outcomes = match self.probe.try_latest(topic) {
            Ok(outcomes) => outcomes,
            Err(error) => return self.report.fail("records", error, mend),
        };
        let (all, bad) = (outcomes.len(), Vec::from_iter(outcomes.into_iter().flatten()));
        let message = |reason| format!("{} of the last {all} in {topic} would be dead letters, as {reason}", bad.len());
        match bad.last() {
            None if all == 0 => self.report.ok("records", format!("{topic} has none to try")),
            None => self.report.ok("records", format!("the last {all} in {topic} have a text")),
            Some(reason) if bad.len() == all => self.report.fail("records", message(reason), mend),
            Some(reason) => self.report.warn("records", message(reason), mend),
        }
    }

    fn kb_topic(&mut self) {
        if !self.existing.contains(&self.settings.topics.kb) {
            return;
        }
        match self.probe.kb_topic() {
            Ok((list, refused)) => {
                self.report.ok("list", format!("{}: {} names", self.settings.topics.kb, list.rows().count()));
                refused
                    .iter()
                    .for_each(|why| self.report.warn("list", why, "write a valid row or a tombstone under its key"));
            }
            Err(error) => self.report.fail("list", error, "check that the brokers are up"),
        }
    }
}
