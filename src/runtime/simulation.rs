//! Runs threads one at a time on a simulated clock, so that a seed decides their whole interleaving.
//!
//! A thread runs until it sleeps or waits through [`super::clock`], and must then hold no lock that another needs.
//! The clock jumps to whichever thread wakes next.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rand::prelude::*;

use super::{Stop, clock};

/// A run that takes longer has a thread that never ends.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const MAX_FREEZE_MS: u64 = 6000;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Simulation>>> = const { RefCell::new(None) };
}

pub struct Simulation {
    started: Instant,
    state: Mutex<State>,
}

struct State {
    elapsed: Duration,
    rng: StdRng,
    injects_faults: bool,
    /// Every thread but the one that runs, by when it wakes and by its turn's number.
    sleeping: BTreeMap<(Duration, u64), Arc<Condvar>>,
    next_turn: u64,
    running_turn: u64,
}

struct Turn {
    number: u64,
    arrived: Arc<Condvar>,
}

/// Runs `main`, and then the threads that it has spawned until they end.
pub fn run<T>(seed: u64, main: impl FnOnce() -> T) -> T {
    let state = State {
        elapsed: Duration::ZERO,
        rng: StdRng::seed_from_u64(seed),
        injects_faults: true,
        sleeping: BTreeMap::new(),
        next_turn: 1,
        running_turn: 0,
    };
    let simulation = Arc::new(Simulation { started: Instant::now(), state: state.into() });
    CURRENT.set(Some(simulation.clone()));
    let outcome = main();
    while !simulation.state.lock().sleeping.is_empty() {
        simulation.sleep(Duration::from_secs(1));
    }
    CURRENT.set(None);
    outcome
}

pub(super) fn current() -> Option<Arc<Simulation>> {
    CURRENT.with_borrow(Clone::clone)
}

/// Makes a new thread's `body` part of this thread's simulation, if there is one.
pub(super) fn adopt(body: impl FnOnce() + Send) -> impl FnOnce() + Send {
    let adopted = current().map(|simulation| {
        let turn = simulation.state.lock().schedule(Duration::ZERO);
        (simulation, turn)
    });
    move || {
        let Some((simulation, turn)) = adopted else { return body() };
        turn.wait(&mut simulation.state.lock());
        CURRENT.set(Some(simulation.clone()));
        body();
        simulation.state.lock().wake_next();
    }
}

fn with_state<T>(read: impl FnOnce(&mut State) -> T) -> T {
    read(&mut current().expect("this thread is in a simulation").state.lock())
}

pub fn draw(range: Range<u64>) -> u64 {
    with_state(|state| state.rng.random_range(range))
}

/// True once in `rarity` times, until [`end_faults`].
pub fn fault(rarity: u32) -> bool {
    with_state(|state| state.injects_faults && state.rng.random_ratio(1, rarity))
}

pub fn end_faults() {
    with_state(|state| state.injects_faults = false);
}

impl Simulation {
    pub(super) fn now(&self) -> Instant {
        self.started + self.state.lock().elapsed
    }

    pub(super) fn sleep(&self, duration: Duration) {
        let mut state = self.state.lock();
        let turn = state.schedule(duration);
        state.wake_next();
        turn.wait(&mut state);
        assert!(state.elapsed < TIME_LIMIT, "the simulation does not end");
    }

    /// Looks at the condition at random times, as a thread would that the system is slow to wake.
    pub(super) fn wait_while<T>(
        &self,
        guard: &mut MutexGuard<T>,
        timeout: Option<Duration>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) {
        let deadline = self.now() + timeout.unwrap_or(TIME_LIMIT);
        while condition(guard) && self.now() < deadline {
            let pause = Duration::from_millis(draw(0..200)).min(deadline - self.now());
            MutexGuard::unlocked(guard, || self.sleep(pause));
        }
    }
}

impl State {
    fn schedule(&mut self, delay: Duration) -> Turn {
        let jitter = Duration::from_micros(self.rng.random_range(1..1000));
        let turn = Turn { number: self.next_turn, arrived: Arc::default() };
        self.next_turn += 1;
        self.sleeping.insert((self.elapsed + delay + jitter, turn.number), turn.arrived.clone());
        turn
    }

    fn wake_next(&mut self) {
        if let Some(((time, number), arrived)) = self.sleeping.pop_first() {
            self.elapsed = time;
            self.running_turn = number;
            arrived.notify_one();
        }
    }
}

impl Turn {
    fn wait(&self, state: &mut MutexGuard<State>) {
        self.arrived.wait_while(state, |state| state.running_turn != self.number);
    }
}

/// A simulated process, which may crash or freeze at any request to a simulated service. After a crash its threads
/// wind down, but none of their requests has any effect.
#[derive(Clone, Default)]
pub struct Node {
    pub stop: Stop,
    outage: Arc<Mutex<Option<Outage>>>,
}

#[derive(Clone, Copy)]
struct Outage {
    from: Instant,
    /// `None` for a crash.
    until: Option<Instant>,
}

impl Node {
    /// Comes before each request. The process crashes at one in `rarity`, and freezes at another.
    pub fn request(&self, rarity: u32) -> Result<()> {
        clock::sleep(Duration::ZERO);
        let now = clock::now();
        if self.silent_for().is_none() {
            if fault(rarity) {
                *self.outage.lock() = Some(Outage { from: now, until: None });
                self.stop.request();
            } else if fault(rarity) {
                let until = now + Duration::from_millis(draw(0..MAX_FREEZE_MS));
                *self.outage.lock() = Some(Outage { from: now, until: Some(until) });
            }
        }
        while self.silent_for().is_some() {
            ensure!(!self.has_crashed(), "the process has crashed");
            clock::sleep(Duration::from_millis(250));
        }
        Ok(())
    }

    pub fn has_crashed(&self) -> bool {
        self.outage.lock().is_some_and(|outage| outage.until.is_none())
    }

    /// For how long it has been crashed or frozen, if it is.
    pub fn silent_for(&self) -> Option<Duration> {
        let now = clock::now();
        let outage = (*self.outage.lock())?;
        outage.until.is_none_or(|until| now < until).then(|| now - outage.from)
    }
}
