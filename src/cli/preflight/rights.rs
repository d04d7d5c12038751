//! What each role must be allowed on the cluster, and whether it is.

use std::thread;

use anyhow::Result;

use super::Report;
use crate::kafka::{Denied, Probe};
use crate::pipeline::{Config, Guarantee, Role};

#[derive(Clone, Copy, PartialEq)]
pub enum Permission<'a> {
    Read(Role, &'a str),
    Write(&'a str),
    Commit(Role),
    Transact(Role),
}

impl Permission<'_> {
    pub fn topic(&self) -> Option<&str> {
        if let Self::Read(_, topic) | Self::Write(topic) = self { Some(topic) } else { None }
    }
}

pub fn of_role<'a>(role: Role, Config { topics, kafka, .. }: &'a Config, inputs: &'a [String]) -> Vec<Permission<'a>> {
    let (reads, writes) = match role {
        Role::Tagger => (
            vec![&topics.kb, &topics.corrections, &topics.entities, &topics.dead_letters],
            vec![&topics.entities, &topics.mentions, &topics.dead_letters],
        ),
        Role::Trainer => (
            vec![&topics.entities, &topics.feedback, &topics.kb, &topics.corrections],
            vec![&topics.corrections, &topics.dead_letters],
        ),
        Role::Archiver => (vec![&topics.entities, &topics.feedback], Vec::new()),
    };
    let mut permissions = vec![Permission::Commit(role)];
    if role == Role::Tagger {
        permissions.extend(inputs.iter().map(|topic| Permission::Read(role, topic)));
    }
    permissions.extend(reads.iter().map(|topic| Permission::Read(role, topic)));
    permissions.extend(writes.iter().map(|topic| Permission::Write(topic)));
    if kafka.guarantee == Guarantee::ExactlyOnce && !writes.is_empty() {
        permissions.push(Permission::Transact(role));
    }
    permissions.retain(|permission| permission.topic() != Some(""));
    permissions
}

/// Whether all of `permissions` are granted.
pub fn check(probe: &Probe, config: &Config, permissions: &[Permission], report: &mut Report) -> bool {
    let failures = failures(probe, config, permissions);
    if failures.is_empty() {
        report.ok("rights", "every role may read, write and commit what it needs");
    }
    for (what, mend) in &failures {
        report.fail("rights", what, mend);
    }
    failures.is_empty()
}

/// The console has no group, so reading is tried with that of `role`.
pub fn check_console(probe: &Probe, config: &Config, role: Role, report: &mut Report) {
    let topics = &config.topics;
    let mut permissions = vec![
        Permission::Read(role, &topics.entities),
        Permission::Read(role, &topics.feedback),
        Permission::Read(role, &topics.corrections),
        Permission::Read(role, &topics.kb),
        Permission::Read(role, &topics.dead_letters),
        Permission::Write(&topics.feedback),
        Permission::Write(&topics.kb),
    ];
    permissions.retain(|permission| permission.topic() != Some(""));
    for (what, mend) in failures(probe, config, &permissions) {
        report.warn("rights", format!("the console {what}"), format!("{mend} if the console or the API is used"));
    }
}

/// What failed, and its mend. The trials run side by side, since each has a client of its own to connect.
fn failures(probe: &Probe, config: &Config, permissions: &[Permission]) -> Vec<(String, String)> {
    let outcomes: Vec<Result<()>> = thread::scope(|scope| {
        let trials = Vec::from_iter(
            permissions.iter().map(|&permission| scope.spawn(move || try_permission(probe, config, permission))),
        );
        trials.into_iter().map(|trial| trial.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    let mut failures: Vec<(String, String)> = Vec::new();
    for (&permission, outcome) in permissions.iter().zip(outcomes) {
        let Err(error) = outcome else { continue };
        let (what, mend) = explain(config, permission, error.downcast_ref());
        if failures.iter().all(|(_, known)| *known != mend) {
            failures.push((format!("cannot {what}: {error:#}"), mend));
        }
    }
    failures
}

fn try_permission(probe: &Probe, config: &Config, permission: Permission) -> Result<()> {
    let group = |role: Role| config.kafka.group_of(role.name());
    // Reading and writing both imply the right to see a topic, so one that is hidden needs no trial.
    let partitions = permission.topic().map(|topic| probe.partition_count(topic)).transpose()?;
    match permission {
        Permission::Read(role, topic) => probe.may_read(&group(role), topic),
        Permission::Write(_) if partitions == Some(0) => Ok(()),
        Permission::Write(topic) => probe.may_write(topic),
        Permission::Commit(role) => match probe.may_read(&group(role), &config.topics.entities) {
            Err(error) if error.downcast_ref() == Some(&Denied::Topic) => Ok(()),
            outcome => outcome,
        },
        Permission::Transact(role) => probe.may_transact(&group(role)),
    }
}

/// What was tried, and how to mend its failure.
fn explain(config: &Config, permission: Permission, denied: Option<&Denied>) -> (String, String) {
    let group = |role: Role| config.kafka.group_of(role.name());
    let what = match permission {
        Permission::Read(_, topic) => format!("read {topic}"),
        Permission::Write(topic) => format!("write to {topic}"),
        Permission::Commit(role) => format!("commit as the group {}", group(role)),
        Permission::Transact(role) => format!("start a transaction as the {}", role.name()),
    };
    let mend = match (permission, denied) {
        (Permission::Transact(_), None) => {
            "check the brokers' transaction.state.log settings, or use at_least_once".into()
        }
        (_, None) => "look at the brokers' logs, and try again".into(),
        (Permission::Commit(role), _) | (Permission::Read(role, _), Some(Denied::Group)) => {
            format!("allow Read on the group {}", group(role))
        }
        (Permission::Read(_, topic), _) => format!("allow Read on the topic {topic}"),
        (Permission::Write(topic), _) => format!("allow Write on the topic {topic}"),
        (Permission::Transact(role), _) => {
            format!("allow Write on the transactional ids with the prefix {}.", group(role))
        }
    };
    (what, mend)
}
