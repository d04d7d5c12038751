//! Kafka: the connection, the topics, and what they hold.

use std::sync::Arc;

use super::{Report, rights};
use crate::pipeline::Role;
use crate::pipeline::probe::{Denied, Probe, Unreachable};
use crate::settings::Settings;

pub fn check(settings: &Arc<Settings>, roles: &[Role], has_console: bool, report: &mut Report) {
    let Some(probe) = connect(settings, report) else { return };
    let mut cluster = Cluster { settings, probe, report, existing: Vec::new() };
    let inputs = if roles.contains(&Role::Tagger) { cluster.inputs() } else { Vec::new() };
    let needs = Vec::from_iter(roles.iter().flat_map(|&role| rights::of_role(role, settings, &inputs)));
    for (key, topic) in settings.topics.ours().filter(|(_, topic)| needs.iter().any(|need| need.topic() == Some(topic)))
    {
        cluster.own_topic(key, topic);
    }
    if rights::check(&cluster.probe, settings, &needs, cluster.report) {
        if let Some(&role) = roles.first().filter(|_| has_console) {
            rights::check_console(&cluster.probe, settings, role, cluster.report);
        }
        inputs.iter().for_each(|topic| cluster.latest_records(topic));
        cluster.kb_topic();
    }
}

/// `None` unless every broker can be reached.
fn connect(settings: &Arc<Settings>, report: &mut Report) -> Option<Probe> {
    let probe = Probe::connect(settings.clone()).and_then(|probe| probe.try_properties().map(|()| probe));
    let explain = |error: anyhow::Error| match error.downcast_ref::<Unreachable>() {
        Some(why) => report.fail("brokers", why, why.mend()),
        None => report.fail("settings", error, "change that in [kafka.properties]"),
    };
    let (probe, first) = (probe.map_err(explain).ok()?, &settings.kafka.brokers);
    for address in probe.brokers.iter().filter(|address| *address != first) {
        let Err(error) = probe.reach(address) else { continue };
        let mend = error.downcast_ref().map_or("look at that broker's log", Unreachable::mend_if_advertised);
        let message = format!("{first} answers, but sends clients on to {address}: {error:#}");
        report.fail("brokers", message, mend);
        return None;
    }
    report.ok("brokers", format!("{first} answers, for a cluster of {}", probe.brokers.len()));
    Some(probe)
}

struct Cluster<'a, 'r> {
    settings: &'a Settings,
    probe: Probe,
    report: &'a mut Report<'r>,
    existing: Vec<String>,
}

impl Cluster<'_, '_> {
    /// All but those that are known to be missing.
    fn inputs(&mut self) -> Vec<String> {
        let mend = "correct topics.input, or create the topic: spanstream never creates an input";
        match self.probe.inputs() {
            Ok(none) if none.is_empty() => {
                let mend = "correct topics.input, create a topic that it matches, or allow Read on those that do";
                self.report.fail("input", format!("no topic matches {}", self.settings.topics.input), mend)
            }
            Ok(mut inputs) => {
                for topic in Vec::from_iter(inputs.extract_if(.., |topic| self.partitions(topic) == Some(0))) {
                    self.report.fail("input", format!("{topic} does not exist"), mend);
                }
                return inputs;
            }
            Err(error) => self.report.fail("input", error, "check that the brokers are up"),
        }
        Vec::new()
    }

    /// Reports a topic that exists. One that is hidden is left to the trial of rights.
    fn partitions(&mut self, topic: &str) -> Option<usize> {
        let count = self.probe.partitions(topic);
        match &count {
            Ok(0) => {}
            Ok(count) => {
                self.report.ok("topic", format!("{topic} has {count} partition{}", if *count == 1 { "" } else { "s" }));
                self.existing.push(topic.into());
            }
            Err(error) if error.is::<Denied>() => {}
            Err(error) => self.report.fail("topic", format!("{topic}: {error:#}"), "look at the brokers' logs"),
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
                Err(error) => {
                    let or = if error.is::<Denied>() {
                        format!(", or allow Create on the topic {topic}")
                    } else {
                        String::new()
                    };
                    self.report.fail("topic", format!("cannot create {topic}: {error:#}"), create + &or)
                }
            },
            Some(_) => match self.probe.cleanup_policy(topic) {
                Ok(policy) if is_a_table && policy != "compact" => self.report.warn(
                    "topic",
                    format!("{topic} loses its rows to retention"),
                    "set its cleanup.policy to compact",
                ),
                Ok(policy) if !is_a_table && policy.contains("compact") => self.report.warn(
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
