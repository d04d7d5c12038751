//! Who gets the cores when tagging and training share a process: tagging does, for up to four fifths of the time.
//!
//! A low priority is not enough. Under a container's CPU quota, training runs beside tagging on the host's spare
//! cores and uses up the time of both. So each waits, between its operations, while it is the other's turn.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LOOK_EVERY: Duration = Duration::from_millis(2);
/// How long a report of a backlog holds. It lapses, so a tagger that hangs on the broker holds nobody up.
const BACKLOG_LASTS: Duration = Duration::from_millis(250);
/// Of the time, for background work that has something to do.
const BACKGROUND_SHARE: f64 = 0.2;
/// It gets that in turns of this length. Shorter ones would be mostly over before tagging has come to rest.
const TURN: Duration = Duration::from_millis(400);

static CORES: LazyLock<Cores> = LazyLock::new(|| Cores::new(TURN));

thread_local! {
    static IN_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

/// Lowers this thread's priority, and makes it one of those that [`give_way`] holds back.
pub fn work_in_background() {
    const NICENESS: i32 = 10;
    IN_BACKGROUND.set(true);
    // Only on Linux is a priority a thread's own.
    if cfg!(target_os = "linux")
        && let Err(error) = rustix::process::setpriority_process(None, NICENESS)
    {
        tracing::debug!("a background thread keeps its priority: {error}");
    }
}

/// On a background thread, waits while tagging is at work, for two seconds at most. On any other it waits out the
/// turn that the background then gets. Code that tagging shares with training may call it.
pub fn give_way() {
    CORES.give_way();
}

/// Grows for as long as background work gets on, or waits for tagging.
pub fn background_activity() -> u64 {
    CORES.background_activity.load(Relaxed)
}

/// Runs `work` ahead of the background threads.
pub fn tagging<T>(work: impl FnOnce() -> T) -> T {
    CORES.tagging(work)
}

/// Input is waiting, so reading and writing it needs the cores between batches too.
pub fn report_backlog() {
    CORES.report_backlog();
}

struct Cores {
    began: Instant,
    turn: Duration,
    tagging: AtomicUsize,
    /// In milliseconds since `began`.
    backlog_until: AtomicU64,
    /// The same for the latest turn, which all background threads share.
    turn_until: AtomicU64,
    shortfall: Mutex<Shortfall>,
    background_activity: AtomicU64,
}

/// How much less than its share the background has had. Gaps in tagging count towards that share.
struct Shortfall {
    time: Duration,
    as_of: Instant,
}

impl Cores {
    fn new(turn: Duration) -> Self {
        let began = Instant::now();
        Self {
            began,
            turn,
            tagging: 0.into(),
            backlog_until: 0.into(),
            turn_until: 0.into(),
            shortfall: Shortfall { time: Duration::ZERO, as_of: began }.into(),
            background_activity: 0.into(),
        }
    }

    fn tagging<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leaving<'a>(&'a AtomicUsize);
        impl Drop for Leaving<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        // Background threads must not wait for one another.
        if IN_BACKGROUND.get() {
            return work();
        }
        self.tagging.fetch_add(1, Relaxed);
        let _also_on_a_panic = Leaving(&self.tagging);
        work()
    }

    fn report_backlog(&self) {
        self.set_deadline(&self.backlog_until, BACKLOG_LASTS);
    }

    fn set_deadline(&self, deadline: &AtomicU64, from_now: Duration) {
        deadline.store((self.began.elapsed() + from_now).as_millis() as u64, Relaxed);
    }

    fn time_until(&self, deadline: &AtomicU64) -> Duration {
        Duration::from_millis(deadline.load(Relaxed)).saturating_sub(self.began.elapsed())
    }

    fn are_wanted(&self) -> bool {
        self.tagging.load(Relaxed) > 0 || !self.time_until(&self.backlog_until).is_zero()
    }

    fn give_way(&self) {
        if !IN_BACKGROUND.get() {
            // Returns at once if the time is zero.
            return thread::sleep(self.time_until(&self.turn_until));
        }
        self.background_activity.fetch_add(1, Relaxed);
        let since = Instant::now();
        while self.are_wanted() && self.time_until(&self.turn_until).is_zero() {
            thread::sleep(LOOK_EVERY);
            self.count_wait(since);
        }
    }

    /// Begins a turn once one is owed.
    fn count_wait(&self, waiting_since: Instant) {
        let mut shortfall = self.shortfall.lock();
        if !self.time_until(&self.turn_until).is_zero() {
            return;
        }
        let now = Instant::now();
        let worked = waiting_since.saturating_duration_since(shortfall.as_of);
        let waited = now - waiting_since.max(shortfall.as_of);
        let left = shortfall.time.saturating_sub(worked.mul_f64(1.0 - BACKGROUND_SHARE));
        *shortfall = Shortfall { time: left + waited.mul_f64(BACKGROUND_SHARE), as_of: now };
        if shortfall.time >= self.turn.mul_f64(1.0 - BACKGROUND_SHARE) {
            *shortfall = Shortfall { time: Duration::ZERO, as_of: now };
            self.set_deadline(&self.turn_until, self.turn);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);

    fn in_background<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| {
            let thread = scope.spawn(|| {
                work_in_background();
                work()
            });
            thread.join().unwrap()
        })
    }

    #[test]
    fn background_work_waits_until_tagging_is_done() {
        let cores = Cores::new(NEVER);
        thread::scope(|scope| {
            let waiter = cores.tagging(|| {
                let waiter = scope.spawn(|| in_background(|| cores.give_way()));
                thread::sleep(Duration::from_millis(100));
                assert!(!waiter.is_finished());
                waiter
            });
            waiter.join().unwrap();
        });
    }

    #[test]
    fn no_thread_waits_for_its_own_tagging() {
        let cores = Cores::new(NEVER);
        cores.tagging(|| cores.give_way());
        assert!(!in_background(|| cores.tagging(|| cores.are_wanted())));
    }

    #[test]
    fn neither_a_panic_nor_an_old_backlog_keeps_the_cores() {
        let cores = Cores::new(NEVER);
        assert!(catch_unwind(AssertUnwindSafe(|| cores.tagging(|| panic!("a bad text")))).is_err());
        cores.report_backlog();
        in_background(|| cores.give_way());
        assert!(cores.began.elapsed() >= BACKLOG_LASTS);
    }

    #[test]
    fn tagging_that_never_rests_must_wait_out_a_turn_after_each_four() {
        let cores = Cores::new(Duration::from_millis(50));
        cores.tagging(|| {
            for _ in 0..2 {
                in_background(|| cores.give_way());
                cores.give_way();
                assert!(cores.time_until(&cores.turn_until).is_zero());
            }
        });
        assert!(cores.began.elapsed() >= 9 * cores.turn);
    }
}
