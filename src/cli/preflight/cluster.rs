//! Kafka: the connection, the topics, and what they hold.

use std::sync::Arc;

use super::{Report, records, rights};
use crate::kafka::{Denied, Probe, Unreachable};
use crate::pipeline::{Config, Role, TOO_OLD, dry_run, new_topic};
use crate::runtime::UsageError;

pub fn check(config: &Arc<Config>, roles: &[Role], has_console: bool, report: &mut Report) {
    let Some(probe) = connect(config, report) else { return };
    let mut cluster = ClusterCheck { config, probe, report, existing: Vec::new() };
    let inputs = if roles.contains(&Role::Tagger) { cluster.inputs() } else { Vec::new() };
    let permissions = Vec::from_iter(roles.iter().flat_map(|&role| rights::of_role(role, config, &inputs)));
    for (key, topic) in config.topics.ours() {
        if permissions.iter().any(|permission| permission.topic() == Some(topic)) {
            cluster.own_topic(key, topic);
        }
    }
    if rights::check(&cluster.probe, config, &permissions, cluster.report) {
        if let Some(&role) = roles.first().filter(|_| has_console) {
            rights::check_console(&cluster.probe, config, role, cluster.report);
        }
        cluster.latest_records(&inputs);
        cluster.kb_topic();
        owners(config, roles, cluster.report);
    }
}

fn owners(config: &Arc<Config>, roles: &[Role], report: &mut Report) {
    match dry_run::check_owners(config.clone(), roles) {
        Ok(true) => report.ok("owners", "no other pipeline has this one's group, topics or stores"),
        Ok(false) => {
            report.ok("owners", "with no topics.owners to read yet, results and stores show no other pipeline")
        }
        Err(error) => match error.downcast_ref::<UsageError>().and_then(|refusal| refusal.0.split_once(". Give")) {
            Some((message, mend)) => report.fail("owners", message, format!("give{mend}")),
            None => report.fail("owners", error, "check that the brokers are up, and that only one group runs"),
        },
    }
}

/// `None` unless every broker can be reached.
fn connect(config: &Config, report: &mut Report) -> Option<Probe> {
    let probe = dry_run::connect(config).and_then(|probe| probe.try_properties().map(|()| probe));
    let explain = |error: anyhow::Error| match error.downcast_ref::<Unreachable>() {
        Some(why) => report.fail("brokers", why, why.advice()),
        None => report.fail("settings", error, "change that in [kafka.properties]"),
    };
    let (probe, first) = (probe.map_err(explain).ok()?, &config.kafka.brokers);
    for address in probe.brokers.iter().filter(|address| *address != first) {
        let Err(error) = probe.reach(address) else { continue };
        let mend = error.downcast_ref().map_or("look at that broker's log", Unreachable::advice_if_advertised);
        let message = format!("{first} answers, but sends clients on to {address}: {error:#}");
        report.fail("brokers", message, mend);
        return None;
    }
    if !probe.has_topic_ids() {
        report.fail("brokers", TOO_OLD, "upgrade the brokers");
    }
    report.ok("brokers", format!("{first} answers, for a cluster of {}", probe.brokers.len()));
    Some(probe)
}

struct ClusterCheck<'a, 'r> {
    config: &'a Config,
    probe: Probe,
    report: &'a mut Report<'r>,
    existing: Vec<String>,
}

impl ClusterCheck<'_, '_> {
    /// All but those that are known to be missing.
    fn inputs(&mut self) -> Vec<String> {
        let mend = "correct topics.input, or create the topic: spanstream never creates an input";
        match dry_run::input_topics(self.config, &self.probe) {
            Ok(none) if none.is_empty() => {
                let mend = "correct topics.input, create a topic that it matches, or allow Read on those that do";
                self.report.fail("input", format!("no topic matches {}", self.config.topics.input), mend)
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
        let count = self.probe.partition_count(topic);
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
        let needs_compaction = ["kb", "corrections"].contains(&key);
        match self.partitions(topic) {
            Some(0) => self.missing_topic(key, topic, needs_compaction),
            Some(_) => self.cleanup_policy(topic, needs_compaction),
            None => {}
        }
    }

    fn missing_topic(&mut self, key: &str, topic: &str, needs_compaction: bool) {
        let mut mend = format!("create {topic}{}", if needs_compaction { " with cleanup.policy=compact" } else { "" });
        if !self.config.kafka.create_topics {
            return self.report.fail("topic", format!("{topic} does not exist"), mend + ", or set kafka.create_topics");
        }
        let Err(error) = self.probe.may_create(new_topic(key, topic, Some(1))) else {
            return self.report.ok("topic", format!("{topic} will be created, so the right to write it is not tested"));
        };
        if error.is::<Denied>() {
            mend += &format!(", or allow Create on the topic {topic}");
        }
        self.report.fail("topic", format!("cannot create {topic}: {error:#}"), mend);
    }

    fn cleanup_policy(&mut self, topic: &str, needs_compaction: bool) {
        match self.probe.cleanup_policy(topic) {
            Ok(policy) if needs_compaction && policy != "compact" => {
                let message = format!("{topic} loses its rows to retention");
                self.report.warn("topic", message, "set its cleanup.policy to compact");
            }
            Ok(policy) if !needs_compaction && policy.contains("compact") => {
                let message = format!("{topic} is compacted, which drops records");
                self.report.warn("topic", message, "set its cleanup.policy to delete");
            }
            Ok(_) => {}
            Err(error) => self.report.warn("topic", error, format!("allow DescribeConfigs on the topic {topic}")),
        }
    }

    fn latest_records(&mut self, inputs: &[String]) {
        let is_the_only_one = inputs.len() == 1 && !self.config.topics.input.has_patterns();
        for topic in inputs {
            let is_compacted = self.probe.cleanup_policy(topic).is_ok_and(|policy| policy.contains("compact"));
            records::check(self.config, &records::Input { topic, is_compacted, is_the_only_one }, self.report);
        }
        for (place, (name, _)) in self.config.input.of_topics().enumerate().filter(|_| !inputs.is_empty()) {
            if !inputs.iter().any(|topic| self.config.input.topics.position(topic) == Some(place)) {
                let message = format!("input.topics.{name:?} applies to none of the inputs");
                self.report.warn("input", message, "correct its name, or add the topic to topics.input");
            }
        }
    }

    fn kb_topic(&mut self) {
        if !self.existing.contains(&self.config.topics.kb) {
            return;
        }
        match dry_run::read_kb_topic(self.config) {
            Ok((list, refused)) => {
                self.report.ok("list", format!("{}: {} names", self.config.topics.kb, list.rows().count()));
                for why in refused {
                    self.report.warn("list", why, "write a valid row or a tombstone under its key");
                }
            }
            Err(error) => self.report.fail("list", error, "check that the brokers are up"),
        }
    }
}
