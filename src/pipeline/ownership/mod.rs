//! Keeps two pipelines from sharing a group, a topic or a store, which would mix their texts.

mod claim;
mod registers;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;

use super::{Config, RoleContext};
use crate::kafka::Metadata;
use crate::runtime::UsageError;
use crate::runtime::clock::Timer;
use crate::store::Store;
use claim::Claim;
use registers::{ClusterRegister, Register, StoreRegister, unless_denied};

/// Of the topics that patterns match, so many are recorded.
const RECORDED_MATCHES: usize = 20;
const ATTEMPTS: usize = 20;
/// So that the roles of a process that starts need not each ask.
const SETTLED_FOR: Duration = Duration::from_secs(2);

/// What the roles of a process share.
#[derive(Default)]
pub struct Ownership {
    /// A process without a tagger need not be told the pipeline's inputs.
    lacks_inputs: bool,
    /// The pipeline's other groups, when the cluster was last found to be its own.
    settled: Mutex<Option<(Timer, BTreeSet<String>)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Only looks at the claims.
    Check,
    Claim,
}

impl Ownership {
    pub fn new(config: &Config, tags: bool) -> Self {
        let has_the_default = config.topics.input.as_given().eq([config.pipeline.default_input()]);
        Self { lacks_inputs: has_the_default && !tags, ..Self::default() }
    }
}

/// Before a role takes up partitions. A stranger's group or topic is a [`UsageError`]. Returns the other groups that the
/// pipeline has had.
pub fn claim_topics(context: &RoleContext) -> Result<BTreeSet<String>> {
    let other_groups = {
        let mut settled = context.ownership.settled.lock();
        match settled.as_ref().filter(|(timer, _)| timer.elapsed() < SETTLED_FOR) {
            Some((_, groups)) => groups.clone(),
            None => {
                let groups = settle(context, &mut ClusterRegister::new(context), Access::Claim)?;
                settled.insert((Timer::start(), groups)).1.clone()
            }
        }
    };
    check_idle(context, &other_groups).map(|()| other_groups)
}

/// The same without writing. Whether a claim could be recorded.
pub fn check_topics(context: &RoleContext) -> Result<bool> {
    let mut register = ClusterRegister::new(context);
    check_idle(context, &settle(context, &mut register, Access::Check)?)?;
    Ok(register.is_available)
}

pub fn settle_store(context: &RoleContext, store: &Store, access: Access) -> Result<()> {
    settle(context, &mut StoreRegister::new(store), access).map(drop)
}

/// A group may be renamed, but under two names at once every record would be written twice.
fn check_idle(context: &RoleContext, groups: &BTreeSet<String>) -> Result<()> {
    for group in groups {
        let is_at_work = context.kafka.with_group(format!("{group}.{}", context.name)).has_members();
        ensure!(
            !unless_denied(is_at_work)?,
            "the group {group} is at work on the same topics: stop it, or give this pipeline a name of its own (--name)"
        );
    }
    Ok(())
}

/// Returns the other groups that the pipeline has had.
fn settle<R: Register>(context: &RoleContext, register: &mut R, access: Access) -> Result<BTreeSet<String>> {
    let connection = context.kafka.connection()?;
    let mut ours = own_claim(context, connection.as_ref())?;
    for _ in 0..ATTEMPTS {
        let claims = register.read()?;
        if !context.ownership.lacks_inputs {
            let recorded = claims.iter().flat_map(|claim| &claim.inputs);
            ours.inputs
                .extend(recorded.filter(|name| context.config.topics.is_input(name)).take(RECORDED_MATCHES).cloned());
        }
        let strangers = ours.strangers(&claims, R::SCOPE);
        for stranger in &strangers {
            let may_go = context.config.takes_over || is_abandoned(stranger, register, connection.as_ref());
            ensure!(may_go, refusal(&register.contested(&ours, stranger), &ours, stranger));
        }
        ours.takes_over = !strangers.is_empty();
        let is_recorded = !ours.takes_over && ours.is_among(&claims);
        if is_recorded || access == Access::Check || !register.append(&ours)? {
            let groups = ours.split(&claims).0.into_iter().map(|claim| claim.group.clone());
            return Ok(groups.filter(|group| *group != ours.group).collect());
        }
    }
    bail!("another pipeline keeps claiming the same topics or stores")
}

fn own_claim(context: &RoleContext, metadata: &dyn Metadata) -> Result<Claim> {
    let Config { kafka, topics, .. } = &*context.config;
    let mut inputs = BTreeSet::new();
    if !context.ownership.lacks_inputs {
        inputs.extend(topics.input.as_given().map(String::from));
    }
    if topics.input.has_patterns() {
        let matches = metadata.topics()?.into_iter().map(|(name, _)| name).filter(|name| topics.is_input(name));
        inputs.extend(BTreeSet::from_iter(matches).into_iter().take(RECORDED_MATCHES));
    }
    Ok(Claim {
        group: kafka.group.clone(),
        inputs,
        entities: topics.entities.clone(),
        topics: topics.ours().filter(|(key, _)| *key != "owners").map(|(_, name)| name.into()).collect(),
        takes_over: false,
    })
}

/// As is that of a first run whose input was mistyped.
fn is_abandoned(claim: &Claim, register: &impl Register, metadata: &dyn Metadata) -> bool {
    let is_missing = |name: &String| name.starts_with('^') || metadata.partitions(name).is_ok_and(|all| all.is_empty());
    !claim.inputs.is_empty()
        && claim.inputs.iter().all(is_missing)
        && register.is_in_use_by(claim).is_ok_and(|is_used| !is_used)
}

fn refusal(contested: &str, ours: &Claim, theirs: &Claim) -> UsageError {
    let reads = match Vec::from_iter(theirs.inputs.iter().map(String::as_str)).join(", ") {
        none if none.is_empty() => "runs".into(),
        inputs => format!("reads {inputs}"),
    };
    let name = ours.inputs.iter().find(|name| !name.starts_with('^') && !theirs.inputs.contains(*name));
    UsageError(format!(
        "{contested} belongs to another pipeline, which {reads} as the group {}. Give this one a group, topics and stores \
         of its own, which `--name {}` (pipeline.name) does for all that the settings leave unset. To add an input, \
         name the old ones too; to replace that pipeline, run once with --take-over",
        theirs.group,
        name.map_or("NAME", String::as_str)
    ))
}
