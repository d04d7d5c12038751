//! No arithmetic, but `unsafe`, which is allowed only here.
#![allow(unsafe_code)]

use std::fs;

/// Sets a variable for libraries that take their settings in no other way. It does nothing unless the process is
/// known to have a single thread, which only Linux tells.
pub fn set_variable_at_start(name: &str, value: &str) {
    if fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
        // SAFETY: no other thread exists to read the environment meanwhile.
        unsafe { std::env::set_var(name, value) };
    }
}
