//! Gives a child a terminal of its own.

use std::os::unix::process::CommandExt;

use rustix::{
    process::{ioctl_tiocsctty, setsid},
    stdio::stdin,
};
use tokio::process::Command;

/// Makes `command` start a new session, whose controlling terminal is its stdin. A session is also a
/// new process group.
pub(super) fn start_with_terminal(command: &mut Command) {
    let start = || {
        setsid()?;
        Ok(ioctl_tiocsctty(stdin())?)
    };
    // SAFETY: The closure only makes two system calls, so it neither allocates nor takes a lock.
    unsafe { command.pre_exec(start) };
}

/// Gives the signals of a terminal their default actions in `command`. If this process ignores them, as
/// after `nohup` or a script's `&`, the child would inherit that, and Ctrl-C would do nothing.
pub(super) fn reset_terminal_signals(command: &mut std::process::Command) {
    let reset = || {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: The default action is no handler, so no code of ours can run because of it.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` is async-signal-safe, and the closure calls nothing else.
    unsafe { command.pre_exec(reset) };
}
