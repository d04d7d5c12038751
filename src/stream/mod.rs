//! The Kafka pipeline: three roles, each on a thread of its own. Knows nothing of tensors.
//!
//! A role works in sessions. Kafka and the stores hold all state, so whatever goes wrong, the cure is the same:
//! drop the session and start another from what was committed.

mod answers;
mod archiver;
pub mod dead_letters;
mod kafka;
mod resume;
mod tagger;
mod trainer;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::http::{self, Readiness};
use crate::kb::KnowledgeBase;
use crate::settings::{Settings, UsageError};

const TICK: Duration = Duration::from_millis(25);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    Tagger,
    Trainer,
    Archiver,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Tagger, Self::Trainer, Self::Archiver];

    fn name(self) -> &'static str {
        match self {
            Self::Tagger => "tagger",
            Self::Trainer => "trainer",
            Self::Archiver => "archiver",
        }
    }
}

/// What a role is given.
#[derive(Clone)]
struct Duty {
    /// The role's or the command's, which ends the name of its consumer group.
    name: String,
    settings: Arc<Settings>,
    kb: Arc<KnowledgeBase>,
    runtime: tokio::runtime::Handle,
    readiness: Arc<Readiness>,
    stop: CancellationToken,
}

/// Runs `roles` until `stop` is cancelled, then drains. It blocks, so call it from a plain thread.
pub fn run(settings: Settings, roles: &[Role], stop: CancellationToken) -> Result<()> {
    let roles: Vec<_> = Role::ALL.into_iter().filter(|role| roles.contains(role)).collect();
    let kb_files = if roles == [Role::Archiver] { &[] } else { settings.kb.files.as_slice() };
    let kb = Arc::new(KnowledgeBase::load(kb_files, settings.kb.ignore_case)?);
    let settings = Arc::new(settings);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let readiness = Arc::new(Readiness::waiting_for(roles.iter().map(|role| role.name())));
    runtime.spawn(http::serve(settings.http.listen.clone(), readiness.clone()));

    let mut running = Vec::new();
    for role in roles {
        let duty = Duty {
            name: role.name().into(),
            settings: settings.clone(),
            kb: kb.clone(),
            runtime: runtime.handle().clone(),
            readiness: readiness.clone(),
            stop: CancellationToken::new(),
        };
        running.push(Running {
            role,
            stop: duty.stop.clone(),
            thread: spawn(role.name(), move || duty.perform(role))?,
        });
    }
    // A role ends by itself only on an error that no retry can mend.
    while !stop.is_cancelled() && !running.iter().any(|role| role.thread.is_finished()) {
        thread::sleep(TICK);
    }
    readiness.set("shutdown", false);
    let outcome = drain(running, Duration::from_secs_f64(settings.kafka.drain_seconds));
    runtime.shutdown_background();
    outcome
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

impl Duty {
    /// For a command that uses the pipeline's topics, and ends by itself.
    fn errand(settings: Settings, name: &str, runtime: &tokio::runtime::Runtime) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            settings: Arc::new(settings),
            kb: Arc::new(KnowledgeBase::load(&[] as &[std::path::PathBuf], false)?),
            runtime: runtime.handle().clone(),
            readiness: Arc::new(Readiness::waiting_for([])),
            stop: CancellationToken::new(),
        })
    }

    fn perform(&self, role: Role) -> Result<()> {
        // At this level the name stays on warnings whatever the filter.
        let _span = tracing::error_span!("role", name = %self.name).entered();
        match role {
            Role::Tagger => tagger::run(self),
            Role::Trainer => trainer::run(self),
            Role::Archiver => archiver::run(self),
        }
    }

    /// Starts a new session whenever one fails, until told to stop.
    fn keep_trying(&self, mut session: impl FnMut() -> Result<()>) -> Result<()> {
        let mut delay = FIRST_RETRY;
        while !self.stopping() {
            let began = Instant::now();
            let Err(error) = session() else { break };
            self.set_ready(false);
            if error.is::<UsageError>() {
                return Err(error);
            }
            if self.stopping() {
                warn!("{error:#}; the open work will be done again");
                break;
            }
            if began.elapsed() > 2 * SLOWEST_RETRY {
                delay = FIRST_RETRY;
            }
            warn!("{error:#}; starting again from the last commit in {} s", delay.as_secs());
            self.sleep(delay);
            delay = SLOWEST_RETRY.min(delay * 2);
        }
        Ok(())
    }

    fn group(&self) -> String {
        format!("{}.{}", self.settings.kafka.group, self.name)
    }

    fn set_ready(&self, ready: bool) {
        self.readiness.set(&self.name, ready);
    }

    fn stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Wakes early when told to stop.
    fn sleep(&self, duration: Duration) {
        let began = Instant::now();
        while !self.stopping() && began.elapsed() < duration {
            thread::sleep(TICK);
        }
    }

    /// Runs slow work that cannot be interrupted. When told to stop, leaves it behind and returns `None`.
    fn unless_stopped<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<Option<T>> {
        let thread = spawn("loading", work)?;
        while !thread.is_finished() {
            if self.stopping() {
                return Ok(None);
            }
            thread::sleep(TICK);
        }
        thread.join().map(Some).map_err(|_| anyhow!("loading crashed"))
    }
}

/// Starts a thread that logs under the current role's name.
fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let span = tracing::Span::current();
    thread::Builder::new().name(name.into()).spawn(move || span.in_scope(work)).context("cannot start a thread")
}

/// Lets something happen at most once in a period, and at once the first time.
struct Every {
    period: Duration,
    last: Option<Instant>,
}

impl Every {
    fn seconds(seconds: u64) -> Self {
        Self { period: Duration::from_secs(seconds), last: None }
    }

    fn due(&mut self) -> bool {
        let due = self.last.is_none_or(|last| last.elapsed() >= self.period);
        if due {
            self.last = Some(Instant::now());
        }
        due
    }
}
