//! One client's share in the login.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig as NativeConfig, ClientContext};
use tracing::warn;

use super::method::Method;
use super::{Registered, Verdict};
use crate::kafka::librdkafka::bounded::Bounded;
use crate::kafka::librdkafka::config;
use crate::kafka::librdkafka::reporter::Reporter;
use crate::kafka::{ClientConfig, Properties, Unreachable};
use crate::runtime::clock::Timer;
use crate::runtime::login::Fingerprint;

/// The lifetime that librdkafka is told, whatever the real one. It only decides when the client asks again.
const TOKEN_LEASE_MS: i64 = 1000;
/// By then the lease has run out, and librdkafka's timer, which ticks each second, has queued its request.
const TOKEN_REQUEST_IS_QUEUED: Duration = Duration::from_millis(2500);

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// What the refresher does to any of librdkafka's clients.
pub trait LiveClient: Send + Sync + 'static {
    fn set_password(&self, username: &str, password: &str) -> KafkaResult<()>;

    /// Polls once for its request for a token, which goes before all else in its queue. Not needed by a client that
    /// is polled all the time.
    fn serve_token_request(&self) {}
}

pub struct Session {
    id: u64,
    properties: Properties,
    /// The trial's failures are reported by the refresher.
    pub is_trial: bool,
    /// librdkafka reads them only when the client is made.
    tls_files: Fingerprint,
    was_refused: AtomicBool,
    /// The password or token that it last got, and when.
    given: Mutex<Option<(Fingerprint, Timer)>>,
}

impl Session {
    pub fn note_failure(&self, failure: &Unreachable) {
        if failure.is_refusal() {
            self.was_refused.store(true, Relaxed);
        }
        if (failure.is_refused_login() || failure.is_hang_up_in_login()) && !self.is_trial {
            self.properties.login().note_refusal();
        }
    }

    /// Fails if the client is being refused, and had better be dropped.
    pub fn check(&self) -> Result<()> {
        if !self.was_refused.swap(false, Relaxed) {
            return Ok(());
        }
        if let Verdict::Failed(why) = self.properties.login().verdict() {
            bail!(why);
        }
        ensure!(
            self.properties.tls_files() == self.tls_files,
            "TLS fails, and its files have changed since they were read"
        );
        Ok(())
    }

    pub fn take_token(&self) -> Result<OAuthToken> {
        let token = self.properties.login().token();
        ensure!(!token.is_empty(), "an unsecured token cannot be renewed");
        *self.given.lock() = Some((Fingerprint::of(&token), Timer::start()));
        let lifetime_ms = chrono::Utc::now().timestamp_millis() + TOKEN_LEASE_MS;
        Ok(OAuthToken { token, principal_name: "spanstream".into(), lifetime_ms })
    }

    pub(super) fn give_token(&self, client: &dyn LiveClient, token: &str) {
        let given = *self.given.lock();
        if given.is_none_or(|(old, when)| old != Fingerprint::of(token) && when.elapsed() > TOKEN_REQUEST_IS_QUEUED) {
            client.serve_token_request();
        }
    }

    pub(super) fn give_password(&self, client: &dyn LiveClient, username: &str, password: &str) {
        let new = Fingerprint::of((username, password));
        if self.given.lock().replace((new, Timer::start())).is_none_or(|(old, _)| old != new)
            && client.set_password(username, password).is_err()
        {
            warn!("librdkafka does not accept the new sasl.username or sasl.password");
        }
    }
}

/// A client whose credentials are kept up to date.
pub struct LoggedIn<T: LiveClient> {
    client: Bounded<T>,
    pub session: Arc<Session>,
}

impl<T: LiveClient> LoggedIn<T> {
    /// Fails with [`Unreachable`] while the login does.
    pub fn new<C: ClientContext>(
        client: &ClientConfig,
        config: &NativeConfig,
        context: impl FnOnce(Reporter) -> C,
    ) -> Result<Self>
    where
        T: FromClientConfigAndContext<C>,
    {
        let Some(method) = Method::of(&client.properties) else { return Self::create(client, config, context, false) };
        let login = client.properties.login();
        login.admit(client, method)?;
        let new = Self::create(client, config, context, false)?;
        let registered = Registered { client: new.client.share(), session: new.session.clone() };
        login.clients.lock().insert(new.session.id, registered);
        Ok(new)
    }

    /// With the credentials as they are, whether or not they have been tried.
    pub fn create<C: ClientContext>(
        client: &ClientConfig,
        config: &NativeConfig,
        context: impl FnOnce(Reporter) -> C,
        is_trial: bool,
    ) -> Result<Self>
    where
        T: FromClientConfigAndContext<C>,
    {
        let session = Arc::new(Session {
            id: NEXT_ID.fetch_add(1, Relaxed),
            properties: client.properties.clone(),
            is_trial,
            tls_files: client.properties.tls_files(),
            was_refused: false.into(),
            given: Mutex::default(),
        });
        let native: T = config::create(config, context(Reporter::new(session.clone())))?;
        if Method::of(&client.properties).is_some_and(Method::has_token) {
            native.serve_token_request();
        }
        Ok(Self { client: Bounded::new(native), session })
    }
}

impl<T: LiveClient> Deref for LoggedIn<T> {
    type Target = Bounded<T>;

    fn deref(&self) -> &Bounded<T> {
        &self.client
    }
}

impl<T: LiveClient> Drop for LoggedIn<T> {
    /// Before the client is dropped, so that it is never the refresher that waits for it to close.
    fn drop(&mut self) {
        self.session.properties.login().clients.lock().remove(&self.session.id);
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use rdkafka::consumer::{BaseConsumer, Consumer};

    use super::*;
    use crate::kafka::backend::ConsumerKind;
    use crate::kafka::librdkafka::consumer_context::RebalanceContext;
    use crate::runtime::clock;

    #[test]
    fn a_consumer_that_nobody_polls_gets_a_new_token_and_keeps_its_events() -> Result<()> {
        // It hangs up on everybody, so that errors pile up in the consumer's queue.
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let brokers = listener.local_addr()?.to_string();
        std::thread::spawn(move || listener.incoming().for_each(drop));
        let properties = toml::from_str("'security.protocol' = 'SASL_PLAINTEXT'\n'sasl.mechanism' = 'OAUTHBEARER'")?;
        let client = ClientConfig { brokers, group: "test".into(), transactional: false, properties };
        let set_token = |token: &str| client.properties.login().state.lock().token = token.into();

        set_token("first");
        let config = config::for_consumer(&client, ConsumerKind::Standalone);
        let consumer = LoggedIn::<BaseConsumer<_>>::create(&client, &config, RebalanceContext::new, false)?;
        let has = |token: &str| consumer.session.given.lock().is_some_and(|(given, _)| given == Fingerprint::of(token));
        set_token("second");
        consumer.session.give_token(&**consumer, "second");
        assert!(has("first"));

        clock::sleep(TOKEN_REQUEST_IS_QUEUED + Duration::from_secs(1));
        consumer.session.give_token(&**consumer, "second");
        assert!(has("second"));
        assert!(matches!(consumer.context().in_turn(|| consumer.poll(Duration::from_secs(30)))?, Some(Err(_))));
        Ok(())
    }
}
