//! A bucket and a clock in memory, shared by simulated processes. One seed decides who runs next, who freezes and
//! for how long, who is killed, and which requests fail before or after they have taken effect.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rand::prelude::*;

use super::{Backend, Entry, Store};

const STEP: Duration = Duration::from_millis(10);
const LONGEST_FREEZE: u32 = 1500;

/// A promise that the store breaks, to show that the checks would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    CreatesTwice,
    LosesMoves,
    KeepsRemoved,
}

/// What a process does from its start until it ends or fails. It is started again for as long as the run lasts.
pub type Program<'a> = &'a (dyn Fn(&Process) -> Result<()> + Sync);

pub struct Simulator {
    state: Mutex<State>,
    turn_changed: Condvar,
    began: Instant,
}

struct State {
    objects: BTreeMap<String, Bytes>,
    rng: StdRng,
    flaw: Option<Flaw>,
    step: u32,
    last_step: u32,
    running: usize,
    /// For each process that has not ended, the step until which it is frozen.
    frozen_until: BTreeMap<usize, u32>,
    killed: BTreeSet<usize>,
}

#[derive(Clone)]
pub struct Process {
    simulator: Arc<Simulator>,
    /// `None` for the checks after the run, which meet no faults.
    id: Option<usize>,
}

/// Runs `check` on `usual` seeds, or on as many as `SPANSTREAM_SEEDS` says, or on the one in `SPANSTREAM_SEED`. Its
/// first complaint names the seed.
pub fn for_seeds(usual: u64, check: impl Fn(u64) -> Result<()>) -> Result<()> {
    let number = |name| std::env::var(name).ok().map(|number| number.parse::<u64>()).transpose();
    let count = number("SPANSTREAM_SEEDS")?.unwrap_or(usual);
    let mut seeds = number("SPANSTREAM_SEED")?.map_or(0..count, |seed| seed..seed + 1);
    seeds.try_for_each(|seed| check(seed).map_err(|error| error.context(format!("SPANSTREAM_SEED={seed}"))))
}

impl Simulator {
    /// Returns a process that sees what the run has left.
    pub fn run(seed: u64, steps: u32, flaw: Option<Flaw>, programs: &[Program]) -> Process {
        let state = State {
            objects: BTreeMap::new(),
            rng: StdRng::seed_from_u64(seed),
            flaw,
            step: 0,
            last_step: steps,
            running: 0,
            frozen_until: (0..programs.len()).map(|id| (id, 0)).collect(),
            killed: BTreeSet::new(),
        };
        let simulator = Arc::new(Self { state: state.into(), turn_changed: Condvar::new(), began: Instant::now() });
        thread::scope(|scope| {
            for (id, program) in programs.iter().enumerate() {
                let process = Process { simulator: simulator.clone(), id: Some(id) };
                scope.spawn(move || {
                    let _even_after_a_panic = Exit(&process.simulator, id);
                    drop(process.simulator.wait_for_turn(process.simulator.state(), id));
                    while process.pause().is_ok() || process.simulator.state().killed.remove(&id) {
                        program(&process).ok();
                    }
                });
            }
        });
        Process { simulator, id: None }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn wait_for_turn<'a>(&self, mut state: MutexGuard<'a, State>, id: usize) -> MutexGuard<'a, State> {
        self.turn_changed.wait_while(&mut state, |state| state.running != id);
        state
    }

    fn pass_turn(&self, state: &mut State) {
        let soonest = state.frozen_until.values().copied().min().unwrap_or(0).max(state.step);
        let awake = state.frozen_until.iter().filter(|(_, until)| **until <= soonest).map(|(&id, _)| id);
        state.running = awake.choose(&mut state.rng).unwrap_or(usize::MAX);
        self.turn_changed.notify_all();
    }
}

struct Exit<'a>(&'a Simulator, usize);

impl Drop for Exit<'_> {
    fn drop(&mut self) {
        let state = &mut *self.0.state();
        state.frozen_until.remove(&self.1);
        self.0.pass_turn(state);
    }
}

impl Process {
    pub fn store(&self) -> Store {
        Store::new(self.clone())
    }

    pub fn now(&self) -> Instant {
        self.simulator.began + STEP * self.simulator.state().step
    }

    pub fn draw(&self, range: Range<u32>) -> u32 {
        self.simulator.state().rng.random_range(range)
    }

    /// Lets others run for this many steps.
    pub fn sleep(&self, steps: u32) -> Result<()> {
        let mut state = self.simulator.state();
        let until = state.step + steps;
        state.frozen_until.extend(self.id.map(|id| (id, until)));
        drop(state);
        self.pause()
    }

    /// One step, in which anything may happen. It fails once the process has been killed, or the run is over.
    pub fn pause(&self) -> Result<()> {
        let Some(id) = self.id else { return Ok(()) };
        let mut state = self.simulator.state();
        ensure!(!state.killed.contains(&id), "killed");
        state.step += 1;
        if state.rng.random_ratio(1, 250) {
            let until = state.step + state.rng.random_range(0..LONGEST_FREEZE);
            state.frozen_until.insert(id, until);
        }
        if state.frozen_until[&id] > state.step || state.rng.random_ratio(1, 8) {
            self.simulator.pass_turn(&mut state);
            state = self.simulator.wait_for_turn(state, id);
        }
        ensure!(state.step < state.last_step, "the run is over");
        if state.rng.random_ratio(1, 300) {
            state.killed.insert(id);
            bail!("killed");
        }
        Ok(())
    }

    fn request<T>(&self, effect: impl Fn(&mut State) -> T) -> Result<T> {
        self.pause()?;
        let state = &mut *self.simulator.state();
        let fate = if self.id.is_some() { state.rng.random_range(0..400) } else { u32::MAX };
        ensure!(fate != 0, "the store is unreachable");
        let outcome = effect(state);
        ensure!(fate != 1, "the answer was lost");
        // The client sends the request again.
        Ok(if fate == 2 { effect(state) } else { outcome })
    }
}

impl State {
    fn shows(&mut self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw) && self.rng.random_bool(0.5)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("memory")
    }
}

impl Backend for Process {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let Some(whole) = self.request(|state| state.objects.get(key).cloned())? else { return Ok(None) };
        let range = range.unwrap_or(0..u64::MAX);
        let clamp = |offset: u64| whole.len().min(offset as usize);
        Ok(Some(whole.slice(clamp(range.start)..clamp(range.end))))
    }

    fn write(&self, key: &str, content: &mut (dyn Read + Send)) -> Result<()> {
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes)?;
        self.request(|state| drop(state.objects.insert(key.into(), bytes.clone().into())))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<bool> {
        self.request(|state| {
            let is_free = !state.objects.contains_key(key) || state.shows(Flaw::CreatesTwice);
            if is_free {
                state.objects.insert(key.into(), Bytes::copy_from_slice(content));
            }
            is_free
        })
    }

    fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let copied = self.request(|state| {
            let Some(content) = state.objects.get(from).cloned() else { return false };
            if !state.shows(Flaw::LosesMoves) {
                state.objects.insert(to.into(), content);
            }
            true
        })?;
        self.remove(from).map(|()| copied)
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.request(|state| {
            if !state.shows(Flaw::KeepsRemoved) {
                state.objects.remove(key);
            }
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.request(|state| {
            let mut entries = Vec::new();
            for (key, content) in state.objects.range(prefix.clone()..) {
                let Some(name) = key.strip_prefix(&prefix) else { break };
                entries.push(match name.split_once('/') {
                    Some((folder, _)) => Entry::folder(folder),
                    None => Entry { name: name.into(), is_folder: false, size: content.len() as u64, modified: None },
                });
            }
            entries.dedup_by(|a, b| a.name == b.name);
            entries
        })
    }

    fn token(&self) -> u64 {
        self.simulator.state().rng.random()
    }
}
