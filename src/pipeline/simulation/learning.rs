//! Learning that only counts answers, with a lease and a checkpoint that behave as the model store's do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use super::Bug;
use crate::feedback::{Action, JoinedAnswer, UnusableAnswer};
use crate::kb::KnowledgeBase;
use crate::pipeline::RoleContext;
use crate::pipeline::trainer::learning::{Learning, Restored, Sink, Training};
use crate::records::{Corrections, Erasure, TextKey};
use crate::runtime::clock::{self, Timer};
use crate::runtime::simulation::{Node, draw, fault};

const TAKEOVER_AFTER: Duration = Duration::from_secs(2);
const ROUND_INTERVAL: Duration = Duration::from_millis(1500);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(3);

/// For each user, how many of their answers have been added.
pub type Counts = BTreeMap<String, usize>;

#[derive(Default)]
pub struct SharedStore {
    term: usize,
    holder: Option<Node>,
    position: Value,
    pub counts: Counts,
}

/// One process's way to the store.
#[derive(Clone)]
pub struct Counting {
    pub store: Arc<Mutex<SharedStore>>,
    pub node: Node,
    pub bug: Option<Bug>,
}

pub struct Lease {
    process: Counting,
    term: usize,
}

impl Lease {
    /// The process crashes or freezes at one call in `rarity`.
    fn check(&self, rarity: u32) -> Result<()> {
        self.process.node.request(rarity)?;
        ensure!(self.process.store.lock().term == self.term, "another process has taken over");
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.check(100).is_ok() {
            self.process.store.lock().holder = None;
        }
    }
}

impl Learning for Counting {
    type Lease = Lease;

    fn wait_for_lease(&self, context: &RoleContext) -> Result<Option<Lease>> {
        while !context.stop.is_requested() {
            self.node.request(100)?;
            let mut store = self.store.lock();
            if store.holder.as_ref().is_none_or(|holder| holder.silent_for() > Some(TAKEOVER_AFTER)) {
                store.term += 1;
                store.holder = Some(self.node.clone());
                return Ok(Some(Lease { process: self.clone(), term: store.term }));
            }
            drop(store);
            clock::sleep(Duration::from_millis(500));
        }
        Ok(None)
    }

    fn restore(&self, _: &RoleContext, lease: Lease, _: &[Erasure]) -> Result<Restored> {
        self.node.request(20)?;
        let store = self.store.lock();
        let mut position = store.position.clone();
        if self.bug == Some(Bug::ForgetsAnswerIds) && !position.is_null() {
            position["answer_ids"] = Value::Array(Vec::new());
        }
        let sink = Counter { lease: Arc::new(lease), counts: Arc::new(Mutex::new(store.counts.clone())) };
        let training = Checkpoints {
            counter: sink.clone(),
            last_round: Timer::start(),
            last: Timer::start(),
            captured: Default::default(),
        };
        Ok(Restored {
            position,
            sink: Box::new(sink),
            load: Box::new(|_| {
                work_for_a_while();
                Ok(Some(Box::new(training)))
            }),
        })
    }
}

fn work_for_a_while() {
    clock::sleep(Duration::from_millis(draw(0..600)));
}

#[derive(Clone)]
struct Counter {
    lease: Arc<Lease>,
    counts: Arc<Mutex<Counts>>,
}

impl Sink for Counter {
    fn check_lease(&self) -> Result<()> {
        self.lease.check(200)
    }

    fn add_text(&self, _: &str, _: i64, _: &str) {}

    fn note_overload(&self) {}

    fn check_answer(&self, _: &JoinedAnswer) -> Result<(), UnusableAnswer> {
        Ok(())
    }

    fn add_answer(&self, joined: JoinedAnswer) {
        if let Action::Answer(answer) = joined.action {
            *self.counts.lock().entry(answer.user).or_default() += 1;
        }
    }

    fn take_corrections(&self, _: usize) -> Vec<(TextKey, Corrections)> {
        Vec::new()
    }

    fn text_of_a_rule(&self, _: &str) -> Option<String> {
        None
    }

    fn withdraw_unless_answered(&self, _: BTreeSet<TextKey>) {}

    fn refresh_users(&mut self) {}

    fn release_held_answers_if_quiet(&self) {}
}

struct Checkpoints {
    counter: Counter,
    last_round: Timer,
    last: Timer,
    captured: (Value, Counts),
}

impl Training for Checkpoints {
    fn set_list(&mut self, _: Arc<KnowledgeBase>) {}

    fn round_due(&self) -> bool {
        self.last_round.elapsed() > ROUND_INTERVAL
    }

    fn train_round(&mut self, _: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        work_for_a_while();
        self.last_round = Timer::start();
        Ok(())
    }

    fn first_model_due(&self) -> bool {
        false
    }

    fn publish(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn checkpoint_due(&self) -> bool {
        self.last.elapsed() > CHECKPOINT_INTERVAL
    }

    fn prepare_checkpoint(&mut self) -> Result<()> {
        work_for_a_while();
        Ok(())
    }

    fn capture_checkpoint(&mut self, mut position: Value) {
        if self.counter.lease.process.bug == Some(Bug::ForgetsUnsettledAnswers) {
            for partition in position["partitions"].as_array_mut().into_iter().flatten() {
                partition["unsettled"] = Value::Array(Vec::new());
            }
        }
        self.captured = (position, self.counter.counts.lock().clone());
    }

    fn commit_checkpoint(&mut self) -> Result<()> {
        let (position, counts) = std::mem::take(&mut self.captured);
        let lease = &self.counter.lease;
        work_for_a_while();
        lease.check(15)?;
        let mut store = lease.process.store.lock();
        store.position = position;
        store.counts = counts;
        drop(store);
        lease.process.node.request(15)?;
        ensure!(!fault(15), "the store's answer was lost");
        self.last = Timer::start();
        Ok(())
    }
}
