//! Who gets the cores when tagging and training share a process: tagging does.
//!
//! A low priority is not enough. Under a container's CPU quota, training runs beside tagging on the host's spare
//! cores and uses up the time of both. So training also waits, between its operations, while tagging is at work.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LOOK_EVERY: Duration = Duration::from_millis(2);
/// How long a report of a backlog holds. It lapses, so a tagger that hangs on the broker holds nobody up.
const BACKLOG_LASTS: Duration = Duration::from_millis(250);
/// Tagging that never rests still leaves background work a [`SLICE`] this often, so that its round ends.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const SLICE: Duration = Duration::from_millis(40);

static CORES: LazyLock<Cores> = LazyLock::new(|| Cores::new(LONGEST_WAIT));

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

/// On a background thread, waits while tagging is at work, for two seconds at most. On any other it does nothing, so
/// code that tagging shares with training may call it.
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
    longest_wait: Duration,
    tagging: AtomicUsize,
    /// In milliseconds since `began`.
    backlog_until: AtomicU64,
    /// The end of the latest slice, which all background threads share.
    slice_until: Mutex<Instant>,
    background_activity: AtomicU64,
}

impl Cores {
    fn new(longest_wait: Duration) -> Self {
        let began = Instant::now();
        Self {
            began,
            longest_wait,
            tagging: 0.into(),
            backlog_until: 0.into(),
            slice_until: began.into(),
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
        self.backlog_until.store((self.began.elapsed() + BACKLOG_LASTS).as_millis() as u64, Relaxed);
    }

    fn are_wanted(&self) -> bool {
        self.tagging.load(Relaxed) > 0 || self.began.elapsed() < Duration::from_millis(self.backlog_until.load(Relaxed))
    }

    fn give_way(&self) {
        if !IN_BACKGROUND.get() {
            return;
        }
        self.background_activity.fetch_add(1, Relaxed);
        let since = Instant::now();
        while self.are_wanted() && !self.has_slice(since) {
            thread::sleep(LOOK_EVERY);
        }
    }

    fn has_slice(&self, waiting_since: Instant) -> bool {
        let mut until = self.slice_until.lock();
        if waiting_since.elapsed() >= self.longest_wait {
            *until = Instant::now() + SLICE;
        }
        Instant::now() < *until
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
    fn tagging_that_never_rests_leaves_a_slice_after_each_wait() {
        let cores = Cores::new(Duration::from_millis(50));
        cores.tagging(|| {
            in_background(|| {
                cores.give_way();
                thread::sleep(SLICE);
                cores.give_way();
            })
        });
        assert!(cores.began.elapsed() >= 2 * cores.longest_wait + SLICE);
    }
}
