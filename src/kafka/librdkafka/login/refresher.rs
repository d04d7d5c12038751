//! The thread that fetches tokens, runs trials, and passes new credentials on to the clients.

use std::time::Duration;

use anyhow::{Context, Result};
use tracing::{info, warn};

use super::method::{self, Method};
use super::schedule::Schedule;
use super::{Login, Verdict};
use crate::kafka::librdkafka::Unreachable;
use crate::kafka::librdkafka::admin::NativeConnection;
use crate::kafka::{ClientConfig, aws};
use crate::runtime::clock::Timer;
use crate::runtime::login::{Fingerprint, TokenCache};

const TICK: Duration = Duration::from_millis(250);

pub struct Refresher {
    client: ClientConfig,
    method: Method,
    tokens: TokenCache,
    schedule: Schedule,
    has_tried: bool,
}

impl Refresher {
    pub fn new(client: ClientConfig, method: Method) -> Self {
        Self { client, method, tokens: TokenCache::default(), schedule: Schedule::default(), has_tried: false }
    }

    /// Until the process ends.
    pub fn run(mut self) {
        let _span = tracing::error_span!(parent: None, "login").entered();
        loop {
            let credentials = Fingerprint::of(self.client.properties.current());
            let verdict = self.login().verdict();
            let is_accepted = matches!(verdict, Verdict::Accepted(_));
            if let Verdict::Accepted(since) = verdict {
                self.schedule.note_accepted_for(since.elapsed());
                // The cache has logged the failure. Clients go on with the old token until it is refused.
                self.renew_token(credentials).ok();
            }
            self.update_clients(is_accepted);
            if !is_accepted && self.schedule.is_due(credentials) {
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
        let is_first = !std::mem::replace(&mut self.has_tried, true);
        // The cache spaces out its own failures.
        if let Err(error) = self.renew_token(credentials) {
            return Verdict::Failed(Unreachable(format!("{error:#}")));
        }
        let failure = match NativeConnection::for_trial(&self.client) {
            Ok(trial) => trial.reach(&self.client.brokers).err(),
            // The properties do not fit together, and each client will say so itself.
            Err(_) if is_first => None,
            // A file may be half replaced, which says nothing of the credentials.
            Err(error) => Some(Unreachable(format!("{error:#}"))),
        };
        let Some(why) = failure else { return Verdict::Accepted(Timer::start()) };
        let Some(delay) = self.schedule.note_failure(&why, self.method) else { return Verdict::Failed(why) };
        let why = match self.method {
            Method::Password => why,
            Method::Oidc => Unreachable(format!("{}: {why}", Unreachable::TOKEN_REFUSED)),
            Method::MskIam => Unreachable(format!("{}: {why}", Unreachable::IAM_REFUSED)),
        };
        self.tokens.discard();
        warn!("{why}; logging in again in {} s, or when a secret's file changes", delay.as_secs());
        Verdict::Failed(why)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_trial_that_cannot_be_made_passes_only_as_the_first() -> Result<()> {
        let (listener, authority) = (TcpListener::bind("127.0.0.1:0")?, tempfile::NamedTempFile::new()?);
        std::fs::write(&authority, "-----BEGIN CERT")?;
        let properties = toml::from_str(&format!(
            "'security.protocol' = 'SASL_SSL'\n'sasl.mechanism' = 'PLAIN'\n'sasl.username' = 'ann'\n\
             'sasl.password' = 'x'\n'ssl.ca.location' = '{}'",
            authority.path().display()
        ))?;
        let brokers = listener.local_addr()?.to_string();
        let client = ClientConfig { brokers, group: "test".into(), transactional: false, properties };
        let (mut refresher, credentials) = (Refresher::new(client, Method::Password), Fingerprint::default());

        assert!(matches!(refresher.try_login(credentials), Verdict::Accepted(_)));
        let Verdict::Failed(why) = refresher.try_login(credentials) else { panic!("it has passed again") };
        assert!(why.to_string().contains("certificates must be PEM") && why.advice().contains("its file"), "{why}");
        assert!(!refresher.schedule.is_due(credentials));
        Ok(())
    }
}
