//! The tagger's and the trainer's real loops under seeded faults: competing processes on a cluster in memory, which crash,
//! freeze, are stopped, and meet the faults that `kafka::memory` lists. Only the model and the learning are fakes.

mod learning;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;

use super::{Config, Guarantee, Role, RoleContext, StoreOptions, tagger, trainer};
use crate::archive::Archive;
use crate::kafka::memory::{Cluster, Flaw};
use crate::model::{Query, Scored, Scorer};
use crate::runtime::simulation::{self, Node, draw, fault};
use crate::runtime::{Task, clock, spawn};
use crate::store::memory::for_seeds;
use crate::tag::Tagger;
use learning::{Counting, Counts, SharedStore};
use workload::{PARTITIONS, Workload};

const ROLES: [Role; 4] = [Role::Tagger, Role::Tagger, Role::Trainer, Role::Trainer];
const STEP: Duration = Duration::from_millis(200);
const STEPS_WITH_FAULTS: usize = 120;
/// Enough for a role's longest backoff, and for all that waits to be given up.
const MAX_SECONDS_TO_SETTLE: usize = 60;

/// Planted, to show that the checks would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    InTheCluster(Flaw),
    ForgetsAnswerIds,
    ForgetsUnsettledAnswers,
}

/// Takes its time, so that rebalances find batches in flight.
struct SlowModel;

impl Scorer for SlowModel {
    fn version(&self) -> &str {
        "slow"
    }

    fn types(&self) -> &[String] {
        &[]
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        clock::sleep(Duration::from_millis(draw(0..200)));
        Ok(queries.iter().map(|_| Scored::default()).collect())
    }
}

struct Deployment {
    config: Arc<Config>,
    cluster: Cluster,
    store: Arc<Mutex<SharedStore>>,
    bug: Option<Bug>,
}

struct Process {
    role: Role,
    node: Node,
    task: Task<Result<()>>,
}

impl Deployment {
    fn start(&self, role: Role) -> Result<Process> {
        let node = Node::default();
        let kafka = self.cluster.client(&node, self.config.kafka.guarantee == Guarantee::ExactlyOnce);
        let context = RoleContext { kafka, stop: node.stop.clone(), ..RoleContext::new("", self.config.clone()) };
        let context = context.named(role.name());
        let learning = Counting { store: self.store.clone(), node: node.clone(), bug: self.bug };
        let task = spawn(role.name(), move || {
            if role == Role::Trainer {
                return trainer::run_with(&context, &learning, &Archive::open(&context.config.store.archive)?);
            }
            let tagger = Tagger::new(context.lists.kb.clone(), context.config.tagger.clone());
            tagger.set_model(Arc::new(SlowModel));
            tagger::run(&context, tagger.into())
        })?;
        Ok(Process { role, node, task })
    }

    /// As an orchestrator would.
    fn restart_ended(&self, processes: &mut [Process]) -> Result<()> {
        for process in processes.iter_mut().filter(|process| process.task.is_finished()) {
            std::mem::replace(process, self.start(process.role)?).join()?;
        }
        Ok(())
    }

    fn counts(&self) -> Counts {
        self.store.lock().counts.clone()
    }

    fn run_workload(&self, processes: &mut [Process], workload: &mut Workload) -> Result<()> {
        for _ in 0..STEPS_WITH_FAULTS {
            for _ in 0..draw(0..3) {
                workload.send_input();
            }
            match draw(0..4) {
                0 => workload.repeat_an_answer(),
                _ => workload.send_answer(),
            }
            for process in processes.iter().filter(|_| fault(100)) {
                process.node.stop.request();
            }
            clock::sleep(STEP);
            self.restart_ended(processes)?;
        }
        simulation::end_faults();
        for _ in 0..MAX_SECONDS_TO_SETTLE {
            clock::sleep(Duration::from_secs(1));
            self.restart_ended(processes)?;
            if workload.missing(&self.counts()).is_empty() {
                break;
            }
        }
        Ok(())
    }
}

impl Process {
    fn join(self) -> Result<()> {
        self.task.join().map_err(|_| anyhow!("the {} panicked", self.role.name()))?
    }
}

/// Returns the offset of each result and the answers counted, by which two runs can be compared.
fn simulate(seed: u64, guarantee: Guarantee, bug: Option<Bug>) -> Result<(Vec<i64>, Counts)> {
    // Both stores stay empty.
    let folder = tempfile::tempdir()?;
    let store = StoreOptions { models: folder.path().join("models"), archive: folder.path().join("archive") };
    let mut config = Config { store, ..Config::default() };
    config.kafka.guarantee = guarantee;
    config.feedback.wait_seconds = 4.0;
    let flaw = if let Some(Bug::InTheCluster(flaw)) = bug { Some(flaw) } else { None };
    let deployment = Deployment { config: config.into(), cluster: Cluster::new(flaw), store: Arc::default(), bug };
    let Deployment { config, cluster, .. } = &deployment;
    for topic in [&config.topics.input.names[0], &config.topics.feedback] {
        cluster.create_topic(topic, PARTITIONS);
    }
    let mut workload = Workload::new(cluster, &config.topics);

    simulation::run(seed, || {
        let mut processes = ROLES.into_iter().map(|role| deployment.start(role)).collect::<Result<Vec<_>>>()?;
        let outcome = deployment.run_workload(&mut processes, &mut workload);
        for process in &processes {
            process.node.stop.request();
        }
        processes.into_iter().try_for_each(Process::join).and(outcome)
    })?;

    let counts = deployment.counts();
    let mut violations = workload.missing(&counts);
    if guarantee == Guarantee::ExactlyOnce {
        violations.extend(workload.duplicates(&counts));
    }
    ensure!(violations.is_empty(), violations.join("; "));
    ensure!(counts.len() > 10, "too few answers were counted to tell anything");
    Ok((cluster.records(&config.topics.entities).iter().map(|result| result.offset).collect(), counts))
}

#[test]
fn each_input_and_each_answer_is_dealt_with_once_whatever_happens() -> Result<()> {
    for_seeds(20, |seed| simulate(seed, Guarantee::ExactlyOnce, None).map(drop))
}

#[test]
fn without_transactions_nothing_is_lost() -> Result<()> {
    for_seeds(5, |seed| simulate(seed, Guarantee::AtLeastOnce, None).map(drop))
}

#[test]
fn a_seed_gives_the_same_run_again() -> Result<()> {
    let run = |seed| simulate(seed, Guarantee::ExactlyOnce, None);
    let first = run(7)?;
    assert_eq!(first, run(7)?);
    assert_ne!(first, run(8)?);
    Ok(())
}

#[test]
fn each_check_catches_a_planted_bug() {
    for (bug, subject, violation) in [
        (Bug::InTheCluster(Flaw::AcceptsEvictedMembers), "input", "is doubled"),
        (Bug::InTheCluster(Flaw::ShowsAbortedRecords), "input", "is doubled"),
        (Bug::InTheCluster(Flaw::CommitsAbortedOffsets), "input", "is lost"),
        (Bug::InTheCluster(Flaw::DropsOffsetMetadata), "record", "is dead-lettered twice"),
        (Bug::ForgetsAnswerIds, "the answer", "counts twice"),
        (Bug::ForgetsUnsettledAnswers, "the answer", "is lost"),
    ] {
        let is_caught = |seed| {
            let Err(error) = simulate(seed, Guarantee::ExactlyOnce, Some(bug)) else { return false };
            error.to_string().split("; ").any(|found| found.starts_with(subject) && found.ends_with(violation))
        };
        assert!((0..50).any(is_caught), "{bug:?}");
    }
}
