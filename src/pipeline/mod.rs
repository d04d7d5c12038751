//! The Kafka pipeline: three roles, each on a thread of its own. Knows nothing of tensors.
//!
//! A role works in sessions. Kafka and the stores hold all state, so whatever goes wrong, the cure is the same:
//! drop the session and start another from what was committed.

mod answers;
mod archiver;
mod context;
pub mod dead_letters;
mod follower;
mod lag;
mod lists;
mod rehearsal;
mod resume;
mod tagger;
mod tail;
mod trainer;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use crate::kafka::{Postbox, probe};
use crate::kb::SharedKb;
use crate::runtime::health::Health;
use crate::runtime::metrics::METRICS;
use crate::settings::Settings;
use crate::tag::Tagger;
pub use answers::LARGEST_ANSWER;
pub use context::{Backoff, Every, RoleContext, TICK, spawn};
use lists::Lists;
pub use tail::Tail;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    Tagger,
    Trainer,
    Archiver,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Tagger, Self::Trainer, Self::Archiver];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tagger => "tagger",
            Self::Trainer => "trainer",
            Self::Archiver => "archiver",
        }
    }
}

pub struct Pipeline {
    /// What the roles share. It is stopped after them.
    duty: RoleContext,
    roles: Vec<Role>,
    tagger: Arc<Tagger>,
}

/// What the HTTP edge may have of a pipeline.
pub struct Handle {
    pub settings: Arc<Settings>,
    pub roles: Vec<Role>,
    pub health: Arc<Health>,
    pub kb: SharedKb,
    /// Only with that role.
    pub tagger: Option<Arc<Tagger>>,
    pub tail: Tail,
    pub postbox: Postbox,
}

impl Pipeline {
    /// Reads the lists. No broker is asked yet.
    pub fn new(settings: Settings, roles: &[Role]) -> Result<Self> {
        let roles = Vec::from_iter(Role::ALL.into_iter().filter(|role| roles.contains(role)));
        // Shared readers join no group, but must name one that the ACLs allow.
        let mut duty = RoleContext::new(roles.first().unwrap_or(&Role::Tagger).name(), settings.into());
        if roles != [Role::Archiver] {
            duty.lists = Lists::load(&duty.settings.kb)?;
        }
        for role in &roles {
            duty.health.set_ready(role.name(), false);
            METRICS.failures.with_label_values(&[role.name()]).reset();
        }
        let tagger = Arc::new(Tagger::new(duty.lists.kb.clone(), duty.settings.tagger.clone()));
        Ok(Self { duty, roles, tagger })
    }

    pub fn handle(&self) -> Handle {
        Handle {
            settings: self.duty.settings.clone(),
            roles: self.roles.clone(),
            health: self.duty.health.clone(),
            kb: self.duty.lists.kb.clone(),
            tagger: self.roles.contains(&Role::Tagger).then(|| self.tagger.clone()),
            tail: Tail::new(self.duty.clone()),
            postbox: Postbox::new(self.duty.clone()),
        }
    }

    /// Until the pipeline ends. It costs a client for each role, so it is for a process that serves metrics.
    pub fn measure_lag(&self) -> Result<()> {
        let (duty, roles) = (self.duty.clone(), self.roles.clone());
        spawn("lag", move || lag::watch(&duty, &roles)).map(drop)
    }

    /// Runs the roles until `stop` is cancelled, then drains. It blocks, so call it from a plain thread.
    pub fn run(self, stop: &CancellationToken) -> Result<()> {
        let Self { mut duty, roles, tagger } = self;
        let _helpers_end_with_the_roles = duty.stop.clone().drop_guard();
        if roles != [Role::Archiver] {
            let watching = duty.clone();
            duty.lists.watch(&watching)?;
        }
        let start = |role: Role| {
            let (duty, tagger) =
                (RoleContext { stop: CancellationToken::new(), ..duty.named(role.name()) }, tagger.clone());
            Ok(Running {
                role,
                stop: duty.stop.clone(),
                thread: spawn(role.name(), move || perform(role, &duty, tagger))?,
            })
        };
        let running = roles.into_iter().map(start).collect::<Result<Vec<_>>>()?;
        // A role ends by itself only on an error that no retry can mend.
        while !stop.is_cancelled() && !running.iter().any(|role| role.thread.is_finished()) {
            thread::sleep(TICK);
        }
        duty.health.set_ready("shutdown", false);
        drain(running, Duration::from_secs_f64(duty.settings.kafka.drain_seconds))
    }
}

fn perform(role: Role, duty: &RoleContext, tagger: Arc<Tagger>) -> Result<()> {
    // At this level the name stays on warnings whatever the filter.
    let _span = tracing::error_span!("role", name = %duty.name).entered();
    let _while_it_runs = duty.health.watch(role.name());
    match role {
        Role::Tagger => tagger::run(duty, tagger),
        Role::Trainer => trainer::run(duty),
        Role::Archiver => archiver::run(duty),
    }
}

struct Running {
    role: Role,
    stop: CancellationToken,
    thread: JoinHandle<Result<()>>,
}

fn drain(running: Vec<Running>, limit: Duration) -> Result<()> {
    info!("stopping");
    let began = Instant::now();
    while began.elapsed() < limit && !running.iter().all(|role| role.thread.is_finished()) {
        // The archiver outlasts the tagger, to archive its last results.
        let tagging = running.iter().any(|role| role.role == Role::Tagger && !role.thread.is_finished());
        let due = running.iter().filter(|role| role.role != Role::Archiver || !tagging || began.elapsed() > limit / 2);
        due.for_each(|role| role.stop.cancel());
        thread::sleep(TICK);
    }
    for Running { role, stop, thread } in running {
        stop.cancel();
        if thread.is_finished() {
            thread.join().map_err(|_| anyhow!("the {} crashed", role.name()))??;
        } else {
            warn!("the {} did not finish within kafka.drain_seconds; its open work will be done again", role.name());
        }
    }
    Ok(())
}
