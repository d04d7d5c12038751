//! Sizes the thread pools. It is among the kernels because setting a variable is `unsafe`.
#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::{env, fs, thread};

/// Gives every pool as many threads as the process has CPUs. Call it before the first thread starts.
///
/// Rayon finds that number by itself. Candle's pool, which spins, counts the host's cores unless this variable is set.
pub fn size_thread_pools() {
    const THREADS: &str = "RAYON_NUM_THREADS";
    let is_chosen = env::var(THREADS).is_ok_and(|count| count.parse::<NonZeroUsize>().is_ok());
    if !is_chosen && let Ok(cpus) = thread::available_parallelism() {
        set_variable_at_start(THREADS, &cpus.to_string());
    }
}

/// Sets a variable for libraries that take their settings in no other way. It does nothing unless the process is
/// known to have a single thread, which only Linux tells.
fn set_variable_at_start(name: &str, value: &str) {
    if fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
        // SAFETY: no other thread exists to read the environment meanwhile.
        unsafe { env::set_var(name, value) };
    }
}
