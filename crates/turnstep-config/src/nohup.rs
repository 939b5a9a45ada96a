//! Tells a front end whether it was started under `nohup`.

use std::fs;

/// Returns whether this process ignores SIGHUP, as it does under `nohup`.
///
/// Ask before you listen for that signal, since a listener would undo what the user asked for. Only
/// Linux reports this, so the answer is `false` on any other system.
pub fn ignores_hangups() -> bool {
    // The mask has one bit for each signal, and SIGHUP is the first. See proc_pid_status(5).
    const SIGHUP: u128 = 1;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|ignored| ignored & SIGHUP != 0)
}
