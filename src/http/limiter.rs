//! A rate limit for each client.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::clock::{Clock, MonotonicClock};
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use quick_cache::sync::Cache;

/// A client may send this many seconds of requests at once, so that a page can load.
const BURST_SECONDS: f64 = 2.0;
const MOST_CLIENTS: usize = 10_000;

type ClientLimiter<C> = RateLimiter<NotKeyed, InMemoryState, C, NoOpMiddleware<<C as Clock>::Instant>>;

pub struct Limiter<C: Clock = MonotonicClock> {
    quota: Quota,
    clock: C,
    /// Governor's own table of clients has no bound.
    clients: Cache<IpAddr, Arc<ClientLimiter<C>>>,
}

impl<C: Clock + Clone> Limiter<C> {
    /// `per_second` is at least 1.
    pub fn new(per_second: f64, clock: C) -> Self {
        let period = Duration::from_secs_f64(1.0 / per_second).max(Duration::from_nanos(1));
        let burst = NonZeroU32::new((BURST_SECONDS * per_second) as u32).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(period).expect("the period is not zero").allow_burst(burst);
        Self { quota, clock, clients: Cache::new(MOST_CLIENTS) }
    }

    pub fn admits(&self, client: IpAddr) -> bool {
        let create = || Ok::<_, ()>(Arc::new(RateLimiter::direct_with_clock(self.quota, self.clock.clone())));
        self.clients.get_or_insert_with(&client, create).is_ok_and(|limiter| limiter.check().is_ok())
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use governor::clock::FakeRelativeClock;

    use super::*;

    /// How many of twenty requests at once.
    fn admitted(limiter: &Limiter<FakeRelativeClock>, client: u32) -> usize {
        (0..20).filter(|_| limiter.admits(Ipv4Addr::from(client).into())).count()
    }

    #[test]
    fn each_client_has_a_burst_and_then_the_rate() {
        let clock = FakeRelativeClock::default();
        let limiter = Limiter::new(5.0, clock.clone());
        assert_eq!([admitted(&limiter, 0), admitted(&limiter, 1)], [10, 10]);
        clock.advance(Duration::from_secs(1));
        assert_eq!(admitted(&limiter, 0), 5);
        clock.advance(Duration::from_secs(59));
        assert_eq!(admitted(&limiter, 0), 10);
    }

    #[test]
    fn idle_clients_make_room_and_a_busy_one_stays_limited() {
        let limiter = Limiter::new(5.0, FakeRelativeClock::default());
        assert_eq!(admitted(&limiter, 0), 10);
        for client in 1..3 * MOST_CLIENTS as u32 {
            assert_eq!([admitted(&limiter, client), admitted(&limiter, 0)], [10, 0]);
        }
        // Each shard rounds its share up.
        assert!(limiter.clients.len() < MOST_CLIENTS + limiter.clients.num_shards());
    }
}
