//! What each role must be allowed on the cluster, and whether it is.

use std::thread;

use anyhow::Result;

use super::Report;
use crate::pipeline::Role;
use crate::pipeline::probe::{Denied, Probe};
use crate::settings::{Guarantee, Settings};

#[derive(Clone, Copy, PartialEq)]
pub enum Need<'a> {
    Read(Role, &'a str),
    Write(&'a str),
    Commit(Role),
    Transact(Role),
}

impl Need<'_> {
    pub fn topic(&self) -> Option<&str> {
        if let Self::Read(_, topic) | Self::Write(topic) = self { Some(topic) } else { None }
    }
}

pub fn of_role<'a>(role: Role, Settings { topics, kafka, .. }: &'a Settings, inputs: &'a [String]) -> Vec<Need<'a>> {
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
    let writes = writes.into_iter().map(|topic| Need::Write(topic));
    let all = [Need::Commit(role)].into_iter().chain(reads).chain(writes).chain(transacts);
    all.filter(|need| need.topic() != Some("")).collect()
}

/// Whether all of `needs` are granted.
pub fn check(probe: &Probe, settings: &Settings, needs: &[Need], report: &mut Report) -> bool {
    let lacks = lacks(probe, settings, needs);
    if lacks.is_empty() {
        report.ok("rights", "every role may read, write and commit what it needs");
    }
    lacks.iter().for_each(|(what, mend)| report.fail("rights", what, mend));
    lacks.is_empty()
}

/// The console has no group, so reading is tried with that of `role`.
pub fn check_console(probe: &Probe, settings: &Settings, role: Role, report: &mut Report) {
    let topics = &settings.topics;
    let mut needs = vec![Need::Read(role, &topics.entities), Need::Write(&topics.feedback), Need::Write(&topics.kb)];
    needs.retain(|need| need.topic() != Some(""));
    for (what, mend) in lacks(probe, settings, &needs) {
        report.warn("rights", format!("the console {what}"), format!("{mend} if the console or the API is used"));
    }
}

/// What failed, and its mend. The trials run side by side, since each has a client of its own to connect.
fn lacks(probe: &Probe, settings: &Settings, needs: &[Need]) -> Vec<(String, String)> {
    let outcomes: Vec<Result<()>> = thread::scope(|scope| {
        let trials = Vec::from_iter(needs.iter().map(|&need| scope.spawn(move || try_out(probe, settings, need))));
        trials.into_iter().map(|trial| trial.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    let mut lacks: Vec<(String, String)> = Vec::new();
    for (&need, error) in needs.iter().zip(outcomes).filter_map(|(need, outcome)| Some((need, outcome.err()?))) {
        let (what, mend) = explain(settings, need, error.downcast_ref());
        if lacks.iter().all(|(_, known)| *known != mend) {
            lacks.push((format!("cannot {what}: {error:#}"), mend));
        }
    }
    lacks
}

fn try_out(probe: &Probe, settings: &Settings, need: Need) -> Result<()> {
    // Reading and writing both imply the right to see a topic, so one that is hidden needs no trial.
    let partitions = need.topic().map(|topic| probe.partitions(topic)).transpose()?;
    match need {
        Need::Read(role, topic) => probe.may_read(role.name(), topic),
        Need::Write(_) if partitions == Some(0) => Ok(()),
        Need::Write(topic) => probe.may_write(topic),
        Need::Commit(role) => match probe.may_read(role.name(), &settings.topics.entities) {
            Err(error) if error.downcast_ref() == Some(&Denied::Topic) => Ok(()),
            outcome => outcome,
        },
        Need::Transact(role) => probe.may_transact(role.name()),
    }
}

/// What was tried, and how to mend its failure.
fn explain(settings: &Settings, need: Need, denied: Option<&Denied>) -> (String, String) {
    let group = |role: Role| format!("{}.{}", settings.kafka.group, role.name());
    let what = match need {
        Need::Read(_, topic) => format!("read {topic}"),
        Need::Write(topic) => format!("write to {topic}"),
        Need::Commit(role) => format!("commit as the group {}", group(role)),
        Need::Transact(role) => format!("start a transaction as the {}", role.name()),
    };
    let mend = match (need, denied) {
        (Need::Transact(_), None) => "check the brokers' transaction.state.log settings, or use at_least_once".into(),
        (_, None) => "look at the brokers' logs, and try again".into(),
        (Need::Commit(role), _) | (Need::Read(role, _), Some(Denied::Group)) => {
            format!("allow Read on the group {}", group(role))
        }
        (Need::Read(_, topic), _) => format!("allow Read on the topic {topic}"),
        (Need::Write(topic), _) => format!("allow Write on the topic {topic}"),
        (Need::Transact(role), _) => format!("allow Write on the transactional ids with the prefix {}.", group(role)),
    };
    (what, mend)
}
