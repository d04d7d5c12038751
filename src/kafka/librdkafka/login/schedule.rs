//! When the next trial may run.

use std::time::Duration;

use anyhow::anyhow;

use super::method::Method;
use crate::kafka::librdkafka::Unreachable;
use crate::runtime::login::{Fingerprint, LoginBackoff, Refused};

/// Some proxies hang up on a wrong password, as a broker does that goes away. So many in a row are a refusal.
const HANG_UPS_OF_A_REFUSAL: usize = 3;
/// While a password is being changed, a trial may pass at one broker and clients be refused by another.
const FORGET_REFUSALS_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Schedule {
    backoff: LoginBackoff,
    credentials: Fingerprint,
    hang_ups: usize,
}

impl Schedule {
    pub fn is_due(&mut self, credentials: Fingerprint) -> bool {
        if credentials != self.credentials {
            (self.credentials, self.hang_ups) = (credentials, 0);
        }
        self.backoff.holds_back(credentials).is_none()
    }

    /// A trial passed so long ago, and no client has been refused since.
    pub fn note_accepted_for(&mut self, duration: Duration) {
        self.hang_ups = 0;
        if duration >= FORGET_REFUSALS_AFTER {
            self.backoff.note_success();
        } else {
            self.backoff.forget_outages();
        }
    }

    /// Returns the delay if the login counts as refused. Any other failure is an outage.
    pub fn note_failure(&mut self, why: &Unreachable, method: Method) -> Option<Duration> {
        self.hang_ups = if why.is_hang_up_in_login() { self.hang_ups + 1 } else { 0 };
        let is_refused = why.is_refused_login() || self.hang_ups >= HANG_UPS_OF_A_REFUSAL;
        // IAM has no account to lock, and its credentials and policies are mended where we see no change.
        let may_lock = is_refused && method != Method::MskIam;
        let error = if may_lock { Refused(why.to_string()).into() } else { anyhow!("{why}") };
        let delay = self.backoff.note_failure(&error);
        is_refused.then_some(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFUSAL: &str = "SASL authentication error: Invalid username or password";
    const HANG_UP: &str = "SASL authentication error: SaslAuthenticateRequest failed: Local: Broker transport failure";
    const ABSENCE: &str = "Connect to ipv4#127.0.0.1:9092 failed: Connection refused";

    fn fail(schedule: &mut Schedule, report: &str, method: Method) -> Option<u64> {
        schedule.note_failure(&Unreachable(report.into()), method).map(|delay| delay.as_secs())
    }

    #[test]
    fn every_failure_delays_the_next_trial() {
        for report in [REFUSAL, HANG_UP, ABSENCE] {
            let mut schedule = Schedule::default();
            assert!(schedule.is_due(Fingerprint::of("old")));
            fail(&mut schedule, report, Method::Password);
            assert!(!schedule.is_due(Fingerprint::of("old")), "{report}");
        }
    }

    #[test]
    fn the_third_hang_up_in_a_row_is_a_refusal() {
        let mut schedule = Schedule::default();
        let reports = [HANG_UP, HANG_UP, ABSENCE, HANG_UP, HANG_UP, HANG_UP, HANG_UP];
        let delays = reports.map(|report| fail(&mut schedule, report, Method::Password));
        assert_eq!(delays, [None, None, None, None, None, Some(2), Some(8)]);
        assert!(schedule.is_due(Fingerprint::of("new")));
        assert_eq!(fail(&mut schedule, HANG_UP, Method::Password), None);
    }

    #[test]
    fn refusals_are_forgotten_only_after_a_minute_without_any() {
        let mut schedule = Schedule::default();
        for (accepted_seconds, delay) in [(0, 2), (0, 8), (59, 30), (60, 2)] {
            schedule.note_accepted_for(Duration::from_secs(accepted_seconds));
            assert_eq!(fail(&mut schedule, REFUSAL, Method::Password), Some(delay));
        }
    }

    #[test]
    fn iam_is_tried_again_as_after_an_outage() {
        let mut schedule = Schedule::default();
        assert_eq!([(); 5].map(|()| fail(&mut schedule, REFUSAL, Method::MskIam)), [1, 2, 4, 8, 8].map(Some));
    }
}
