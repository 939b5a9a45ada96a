//! Gives a child a terminal of its own.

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
