//! The Kafka pipeline: three roles, each on a thread of its own. Knows nothing of tensors.
//!
//! Kafka and the stores hold all state. So whatever goes wrong, the cure is the same: the role drops all that it has
//! in memory, and restarts from what was committed.

mod archiver;
mod config;
mod context;
pub mod dead_letters;
pub mod dry_run;
mod follower;
mod lists;
mod monitor;
mod ownership;
mod parse;
mod resume;
#[cfg(test)]
mod simulation;
mod tagger;
mod topics;
mod trainer;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::kafka::AsyncProducer;
use crate::kb::SharedKb;
use crate::model::Scorer;
use crate::runtime::clock::{self, Timer};
use crate::runtime::health::Health;
use crate::runtime::metrics::METRICS;
use crate::runtime::{Stop, Task, spawn};
use crate::tag::Tagger;
pub use archiver::ArchiveOptions;
#[cfg(test)]
pub use config::Start;
pub use config::{Config, Guarantee, KafkaOptions, PipelineOptions, StoreOptions};
use context::RoleContext;
pub use lists::KbOptions;
use lists::Lists;
use monitor::Monitor;
use ownership::Ownership;
pub use parse::LARGEST_ANSWER;
pub use tagger::{InputOptions, OutputOptions};
pub use topics::{TOO_OLD, Topics, new_topic};
pub use trainer::FeedbackOptions;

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
    /// Of the threads that the roles share. They are stopped after the roles.
    context: RoleContext,
    roles: Vec<Role>,
    tagger: Arc<Tagger>,
}

/// What the HTTP edge may have of a pipeline.
pub struct Handle {
    pub config: Arc<Config>,
    pub roles: Vec<Role>,
    pub health: Arc<Health>,
    pub kb: SharedKb,
    /// Only with that role.
    pub tagger: Option<Arc<Tagger>>,
    pub pretrained: Option<Arc<dyn Scorer>>,
    pub monitor: Monitor,
    pub producer: AsyncProducer,
}

impl Pipeline {
    /// Reads the lists. No broker is asked yet.
    pub fn new(config: Config, roles: &[Role]) -> Result<Self> {
        let roles = Vec::from_iter(Role::ALL.into_iter().filter(|role| roles.contains(role)));
        // Shared consumers join no group, but must name one that the ACLs allow.
        let mut context = RoleContext::new(roles.first().unwrap_or(&Role::Tagger).name(), config.into());
        if roles != [Role::Archiver] {
            context.lists = Lists::load(&context.config)?;
        }
        let tags = roles.contains(&Role::Tagger);
        context.ownership = Arc::new(Ownership::new(&context.config, tags));
        METRICS.pipeline.with_label_values(&[&context.config.kafka.group, &tags.to_string()]).set(1);
        for role in &roles {
            context.health.set_ready(role.name(), false);
            METRICS.failures.with_label_values(&[role.name()]).reset();
        }
        let tagger = Tagger::new(context.lists.kb.clone(), context.config.tagger.clone());
        let tagger = Arc::new(tagger.with_pretrained(context.lists.pretrained.clone()));
        Ok(Self { context, roles, tagger })
    }

    pub fn handle(&self) -> Handle {
        let context = &self.context;
        Handle {
            config: context.config.clone(),
            roles: self.roles.clone(),
            health: context.health.clone(),
            kb: context.lists.kb.clone(),
            tagger: self.roles.contains(&Role::Tagger).then(|| self.tagger.clone()),
            pretrained: context.lists.pretrained.clone(),
            monitor: Monitor::new(context),
            producer: AsyncProducer::new(context.config.kafka.client_config(&context.name)),
        }
    }

    /// Until the pipeline ends. It costs a client for each role, so it is for a process that serves metrics.
    pub fn measure_lag(&self) -> Result<()> {
        let (context, roles) = (self.context.clone(), self.roles.clone());
        spawn("lag", move || monitor::watch_lag(&context, &roles)).map(drop)
    }

    /// Runs the roles until `stop` is cancelled, then drains. It blocks, so call it from a plain thread.
    pub fn run(self, stop: &CancellationToken) -> Result<()> {
        let Self { mut context, roles, tagger } = self;
        let _shared_threads_end_last = context.stop.request_on_drop();
        if roles != [Role::Archiver] {
            let watching = context.clone();
            context.lists.watch(&watching)?;
        }
        let mut running = Vec::new();
        for role in roles {
            running.push(RunningRole::start(role, &context, tagger.clone())?);
        }
        // A role ends by itself only on an error that no retry can mend.
        while !stop.is_cancelled() && !running.iter().any(RunningRole::is_finished) {
            clock::sleep(Stop::TICK);
        }
        context.health.set_ready("shutdown", false);
        drain(running, Duration::from_secs_f64(context.config.kafka.drain_seconds))
    }
}

struct RunningRole {
    role: Role,
    stop: Stop,
    task: Task<Result<()>>,
}

impl RunningRole {
    fn start(role: Role, shared: &RoleContext, tagger: Arc<Tagger>) -> Result<Self> {
        let stop = Stop::default();
        let context = RoleContext { stop: stop.clone(), ..shared.named(role.name()) };
        let task = spawn(role.name(), move || {
            // At this level the name stays on warnings whatever the filter.
            let _span = tracing::error_span!("role", name = %context.name).entered();
            let _heartbeat = context.health.watch(role.name());
            match role {
                Role::Tagger => tagger::run(&context, tagger),
                Role::Trainer => trainer::run(&context),
                Role::Archiver => archiver::run(&context),
            }
        })?;
        Ok(Self { role, stop, task })
    }

    fn is_finished(&self) -> bool {
        self.task.is_finished()
    }
}

fn drain(running: Vec<RunningRole>, limit: Duration) -> Result<()> {
    info!("stopping");
    let timer = Timer::start();
    while timer.elapsed() < limit && !running.iter().all(RunningRole::is_finished) {
        // The archiver outlasts the tagger, to archive its last results.
        let is_tagging = running.iter().any(|one| one.role == Role::Tagger && !one.is_finished());
        let archiver_waits = is_tagging && timer.elapsed() <= limit / 2;
        for one in running.iter().filter(|one| one.role != Role::Archiver || !archiver_waits) {
            one.stop.request();
        }
        clock::sleep(Stop::TICK);
    }
    for RunningRole { role, stop, task } in running {
        stop.request();
        if task.is_finished() {
            task.join().map_err(|_| anyhow!("the {} crashed", role.name()))??;
        } else {
            warn!("the {} did not finish within kafka.drain_seconds; its open work will be done again", role.name());
        }
    }
    Ok(())
}
