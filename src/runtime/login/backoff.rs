//! Spaces out logins that fail, since a few refused ones in a row can lock an account.

use std::time::Duration;

use super::Fingerprint;
use crate::runtime::clock::Timer;

const SECONDS_AFTER_REFUSALS: [u64; 5] = [2, 8, 30, 120, 300];
const SECONDS_AFTER_OUTAGES: [u64; 4] = [1, 2, 4, 8];

/// The other side has judged the credentials, and said no.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

#[derive(Default)]
pub struct LoginBackoff {
    credentials: Fingerprint,
    refusals: usize,
    outages: usize,
    last: Option<Failure>,
}

struct Failure {
    reason: String,
    since: Timer,
    delay: Duration,
}

impl LoginBackoff {
    /// The last failure, while it is too early to try again. Other credentials may be tried at once.
    pub fn holds_back(&mut self, credentials: Fingerprint) -> Option<&str> {
        if credentials != self.credentials {
            *self = Self { credentials, ..Self::default() };
        }
        self.last.as_ref().filter(|last| last.since.elapsed() < last.delay).map(|last| last.reason.as_str())
    }

    pub fn note_success(&mut self) {
        *self = Self { credentials: self.credentials, ..Self::default() };
    }

    pub fn forget_outages(&mut self) {
        self.outages = 0;
    }

    /// Returns the delay, which grows much faster if the error is [`Refused`].
    pub fn note_failure(&mut self, error: &anyhow::Error) -> Duration {
        let (count, seconds) = match error.is::<Refused>() {
            true => (&mut self.refusals, &SECONDS_AFTER_REFUSALS[..]),
            false => (&mut self.outages, &SECONDS_AFTER_OUTAGES[..]),
        };
        let delay = Duration::from_secs(seconds[(*count).min(seconds.len() - 1)]);
        *count += 1;
        self.last = Some(Failure { reason: format!("{error:#}"), since: Timer::start(), delay });
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_wait_ever_longer_until_the_credentials_change() {
        let (mut backoff, refusal) = (LoginBackoff::default(), Refused("no".into()).into());
        assert_eq!(backoff.holds_back(Fingerprint::of("old")), None);
        assert_eq!([(); 6].map(|()| backoff.note_failure(&refusal).as_secs()), [2, 8, 30, 120, 300, 300]);
        assert_eq!(backoff.holds_back(Fingerprint::of("old")), Some("no"));
        assert_eq!(backoff.note_failure(&anyhow::anyhow!("down")).as_secs(), 1);
        assert_eq!(backoff.note_failure(&refusal).as_secs(), 300);

        assert_eq!(backoff.holds_back(Fingerprint::of("new")), None);
        assert_eq!(backoff.note_failure(&refusal).as_secs(), 2);
        backoff.note_success();
        assert_eq!(backoff.holds_back(Fingerprint::of("new")), None);
    }
}
