//! One SASL login for all of a process's clients.
//!
//! librdkafka retries a refused login many times a second, for each client, and no property slows that down enough.
//! So no client is made until one trial has shown that the credentials work, and a refusal leads to a new trial.

pub mod method;
mod refresher;
mod schedule;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::{Condvar, Mutex};

use super::Unreachable;
use crate::kafka::ClientConfig;
use crate::runtime::clock::Timer;
use crate::runtime::{health, spawn};
use method::Method;
use refresher::Refresher;
pub use session::{LiveClient, LoggedIn, Session};

/// Long enough for a token and a trial.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(30);
/// For so long after a trial has passed, a client may still report refusals from before it.
const STALE_REPORTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Login {
    state: Mutex<State>,
    changed: Condvar,
    /// By their sessions' ids. Locked before `state`, if both are.
    clients: Mutex<BTreeMap<u64, Registered>>,
}

#[derive(Default)]
struct State {
    has_refresher: bool,
    verdict: Verdict,
    token: String,
}

#[derive(Clone, Default)]
enum Verdict {
    #[default]
    Pending,
    Accepted(Timer),
    Failed(Unreachable),
}

struct Registered {
    client: Arc<dyn LiveClient>,
    session: Arc<Session>,
}

impl Login {
    /// Waits for the trial, and fails with [`Unreachable`] unless it has passed.
    fn admit(&self, client: &ClientConfig, method: Method) -> Result<()> {
        let mut state = self.state.lock();
        if !state.has_refresher {
            let refresher = Refresher::new(client.clone(), method);
            spawn("login", move || refresher.run())?;
            state.has_refresher = true;
        }
        self.changed.wait_while_for(&mut state, |state| matches!(state.verdict, Verdict::Pending), VERDICT_TIMEOUT);
        health::beat();
        match &state.verdict {
            Verdict::Accepted(_) => Ok(()),
            Verdict::Failed(why) => bail!(why.clone()),
            Verdict::Pending => bail!(Unreachable(format!("no answer from {}", client.brokers))),
        }
    }

    /// The newest, which may have expired while the issuer is away.
    pub fn token(&self) -> String {
        self.state.lock().token.clone()
    }

    fn verdict(&self) -> Verdict {
        self.state.lock().verdict.clone()
    }

    fn note_refusal(&self) {
        let mut state = self.state.lock();
        if matches!(state.verdict, Verdict::Accepted(since) if since.elapsed() > STALE_REPORTS) {
            state.verdict = Verdict::Pending;
            self.changed.notify_all();
        }
    }
}
