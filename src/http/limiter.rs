//! A bucket of requests for each client, which refills at a steady rate.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Instant;

use parking_lot::Mutex;

/// A bucket holds this many seconds of requests, so that a page can load at once.
const BURST_SECONDS: f64 = 2.0;
const MOST_CLIENTS: usize = 10_000;

pub struct Limiter {
    per_second: f64,
    /// What each client had left, and when.
    buckets: Mutex<HashMap<IpAddr, (f64, Instant)>>,
}

impl Limiter {
    pub fn new(per_second: f64) -> Self {
        Self { per_second, buckets: Mutex::default() }
    }

    pub fn admits(&self, client: IpAddr, now: Instant) -> bool {
        let mut buckets = self.buckets.lock();
        if buckets.len() >= MOST_CLIENTS && !buckets.contains_key(&client) {
            // A bucket that has filled up again is as good as none.
            buckets.retain(|_, (_, when)| now.duration_since(*when).as_secs_f64() < BURST_SECONDS);
            if buckets.len() >= MOST_CLIENTS {
                return false;
            }
        }
        let full = BURST_SECONDS * self.per_second;
        let (left, when) = buckets.entry(client).or_insert((full, now));
        *left = full.min(*left + now.duration_since(std::mem::replace(when, now)).as_secs_f64() * self.per_second);
        let is_admitted = *left >= 1.0;
        *left -= f64::from(is_admitted);
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_client_has_a_burst_and_then_the_rate_and_idle_ones_make_room() {
        let (limiter, began) = (Limiter::new(5.0), Instant::now());
        let admitted = |client: u32, seconds| {
            let now = began + Duration::from_secs(seconds);
            (0..20).filter(|_| limiter.admits(Ipv4Addr::from(client).into(), now)).count()
        };
        assert_eq!([admitted(0, 0), admitted(1, 0), admitted(0, 1), admitted(0, 60)], [10, 10, 5, 10]);
        assert!((1..MOST_CLIENTS as u32).all(|client| admitted(client, 60) == 10));
        assert_eq!([admitted(u32::MAX, 60), admitted(u32::MAX, 63)], [0, 10]);
    }
}
