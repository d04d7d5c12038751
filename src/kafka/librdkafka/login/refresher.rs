//! The thread that fetches tokens, runs trials, and passes new credentials on to the clients.

use std::time::Duration;

use anyhow::{Context, Result};
use tracing::{info, warn};

use super::method::{self, Method};
use super::{Login, Verdict};
use crate::kafka::librdkafka::Unreachable;
use crate::kafka::librdkafka::admin::NativeConnection;
use crate::kafka::{ClientConfig, aws};
use crate::runtime::clock::Timer;
use crate::runtime::login::{Fingerprint, LoginBackoff, Refused, TokenCache};

const TICK: Duration = Duration::from_millis(250);

pub struct Refresher {
    client: ClientConfig,
    method: Method,
    tokens: TokenCache,
    backoff: LoginBackoff,
}

impl Refresher {
    pub fn new(client: ClientConfig, method: Method) -> Self {
        Self { client, method, tokens: TokenCache::default(), backoff: LoginBackoff::default() }
    }

    /// Until the process ends.
    pub fn run(mut self) {
        let _span = tracing::error_span!(parent: None, "login").entered();
        loop {
            let credentials = Fingerprint::of(self.client.properties.current());
            let verdict = self.login().verdict();
            let is_accepted = matches!(verdict, Verdict::Accepted(_));
            if is_accepted {
                // The cache has logged the failure. Clients go on with the old token until it is refused.
                self.renew_token(credentials).ok();
            }
            self.update_clients(is_accepted);
            if !is_accepted && self.backoff.holds_back(credentials).is_none() {
                let outcome = self.try_login(credentials);
                if matches!((verdict, &outcome), (Verdict::Failed(_), Verdict::Accepted(_))) {
                    info!("logged in to the brokers");
                }
                self.login().state.lock().verdict = outcome;
                self.login().changed.notify_all();
                self.update_clients(matches!(self.login().verdict(), Verdict::Accepted(_)));
            }
            let mut state = self.login().state.lock();
            if !matches!(state.verdict, Verdict::Pending) {
                self.login().changed.wait_for(&mut state, TICK);
            }
        }
    }

    fn login(&self) -> &Login {
        self.client.properties.login()
    }

    fn renew_token(&mut self, credentials: Fingerprint) -> Result<()> {
        let ClientConfig { brokers, properties, .. } = &self.client;
        let token = match self.method {
            Method::Password => return Ok(()),
            Method::Oidc => self.tokens.get(credentials, || method::oidc_token(properties))?,
            Method::MskIam => self.tokens.get(credentials, || aws::msk_token(brokers).context(Unreachable::NO_IAM))?,
        };
        self.login().state.lock().token = token;
        Ok(())
    }

    fn update_clients(&self, is_accepted: bool) {
        // A client cannot be told to stop trying, and its owner may take long to drop it. With no name it locks nobody.
        let value = |name| self.client.properties.get(name).filter(|_| is_accepted).unwrap_or_default();
        let (username, password, token) = (value("sasl.username"), value("sasl.password"), self.login().token());
        for registered in self.login().clients.lock().values() {
            match self.method {
                Method::Password => registered.session.give_password(&*registered.client, &username, &password),
                Method::Oidc | Method::MskIam => registered.session.give_token(&*registered.client, &token),
            }
        }
    }

    fn try_login(&mut self, credentials: Fingerprint) -> Verdict {
        if let Err(error) = self.renew_token(credentials) {
            return Verdict::Failed(Unreachable(format!("{error:#}")));
        }
        // If the properties do not fit together, each client will say so itself.
        let trial = NativeConnection::for_trial(&self.client).ok();
        let failure = trial.and_then(|trial| trial.reach(&self.client.brokers).err());
        let Some(why) = failure else {
            self.backoff.note_success();
            return Verdict::Accepted(Timer::start());
        };
        if !why.is_refused_login() {
            return Verdict::Failed(why);
        }
        let why = match self.method {
            Method::Password => why,
            Method::Oidc => Unreachable(format!("{}: {why}", Unreachable::TOKEN_REFUSED)),
            Method::MskIam => Unreachable(format!("{}: {why}", Unreachable::IAM_REFUSED)),
        };
        self.tokens.discard();
        let delay = self.backoff.note_failure(&Refused(why.to_string()).into());
        warn!("{why}; logging in again in {} s, or when a secret's file changes", delay.as_secs());
        Verdict::Failed(why)
    }
}
