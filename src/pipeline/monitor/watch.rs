//! Keeps a view up to date on a thread of its own, from the first request until nobody has asked for a while.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::{Mutex, MutexGuard};

use crate::pipeline::RoleContext;
use crate::runtime::clock::{self, Timer};
use crate::runtime::{Stop, spawn};

const UNWATCHED_AFTER: Duration = Duration::from_secs(90);
const LOADING_TIMEOUT: Duration = Duration::from_secs(15);

pub trait Source: 'static {
    type View: Default + Send;
    const INTERVAL: Duration;

    fn new(context: &RoleContext) -> Self;

    /// Whether the view has caught up.
    fn update(&mut self, view: &Mutex<Self::View>) -> Result<bool>;
}

pub struct Watch<S: Source>(Arc<Shared<S::View>>);

struct Shared<V> {
    context: RoleContext,
    view: Mutex<V>,
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    /// `None` while no thread reads.
    last_request: Option<Timer>,
    is_loaded: bool,
    error: Option<String>,
}

impl<S: Source> Watch<S> {
    pub(super) fn new(context: &RoleContext) -> Self {
        Self(Arc::new(Shared { context: context.clone(), view: Mutex::default(), status: Mutex::default() }))
    }

    /// As far as it has been read.
    pub fn now(&self) -> Result<MutexGuard<'_, S::View>> {
        self.start()?;
        Ok(self.0.view.lock())
    }

    /// Waits until it has caught up once.
    pub fn loaded(&self) -> Result<MutexGuard<'_, S::View>> {
        let timer = Timer::start();
        while !self.start()? {
            match self.error() {
                Some(error) => bail!(error),
                None if timer.elapsed() > LOADING_TIMEOUT => bail!("the topics are still being read"),
                None => clock::sleep(Stop::TICK),
            }
        }
        Ok(self.0.view.lock())
    }

    /// Keeps it going, and says whether it has caught up.
    pub fn start(&self) -> Result<bool> {
        let mut status = self.0.status.lock();
        if status.last_request.is_none() {
            let shared = self.0.clone();
            spawn("console", move || shared.run::<S>())?;
        }
        status.last_request = Some(Timer::start());
        Ok(status.is_loaded)
    }

    /// Why its last update failed.
    pub fn error(&self) -> Option<String> {
        self.0.status.lock().error.clone()
    }
}

impl<V: Default> Shared<V> {
    fn run<S: Source<View = V>>(&self) {
        let mut source = S::new(&self.context);
        while !self.ends_now() {
            let timer = Timer::start();
            let outcome = source.update(&self.view);
            let mut status = self.status.lock();
            status.is_loaded |= matches!(outcome, Ok(true));
            status.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
            drop(status);
            if !matches!(outcome, Ok(false)) {
                self.context.stop.sleep(S::INTERVAL.saturating_sub(timer.elapsed()));
            }
        }
    }

    /// If so, the next request starts another thread. Nothing is kept, since nobody would see it forgotten.
    fn ends_now(&self) -> bool {
        let mut status = self.status.lock();
        let is_unwatched = status.last_request.is_none_or(|timer| timer.elapsed() > UNWATCHED_AFTER);
        let ends = is_unwatched || self.context.stop.is_requested();
        if ends {
            *status = Status::default();
            *self.view.lock() = V::default();
        }
        ends
    }
}
