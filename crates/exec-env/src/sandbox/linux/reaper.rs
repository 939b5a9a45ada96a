//! The reaper: the process between turnstep and a command, which adopts and kills the command's
//! descendants.
//!
//! Everything here except [`Reaper::new`] runs after `fork`.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{self, Mode, OFlags},
    io::{read, write},
    process::{
        Pid, Signal, WaitOptions, getpid, ioctl_tiocsctty, kill_process, kill_process_group,
        set_child_subreaper, setsid, wait,
    },
};

use super::{
    setup::{Failure, Setup},
    sys::{self, AfterFork},
};
use crate::process::Stdin;

/// The prefix of the message that names the stage of the sandbox's setup that failed. The message
/// is sent over the lifeline, because `spawn` passes on only an error's number.
pub(super) const FAILED: &str = "failed: ";

pub(super) struct Reaper {
    /// The socket to turnstep. The reaper reports on it, and kills the command when it closes.
    lifeline: OwnedFd,
    sandbox: Option<Setup>,
    stdin: Stdin,
}

impl AfterFork for Reaper {
    /// Forks again. The parent becomes the reaper and never returns. The child returns, and goes on
    /// to execute the command.
    fn run(&mut self) -> io::Result<()> {
        // The signal handlers inherited from turnstep would forward a signal to turnstep, through a
        // pipe that both processes share.
        sys::block_signals(true)?;
        setsid()?;
        self.in_sandbox(Setup::enter)?;
        set_child_subreaper(Some(getpid()))?;
        if let Some(command) = sys::fork()? {
            sys::close_all_but([self.lifeline.as_fd(); 2]);
            let _ = self.supervise(command);
            kill_descendants();
            let no_children_left = reap(|_, _| {});
            sys::exit(no_children_left);
        }
        // A new session does not have the user's terminal, so the command can neither read nor fake
        // keystrokes there.
        setsid()?;
        if self.stdin == Stdin::Terminal {
            ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        self.in_sandbox(Setup::restrict)?;
        sys::block_signals(false)
    }
}

impl Reaper {
    pub(super) fn new(lifeline: OwnedFd, sandbox: Option<Setup>, stdin: Stdin) -> Self {
        Self { lifeline, sandbox, stdin }
    }

    /// Runs `action` on the sandbox, if there is one, and reports a failure over the lifeline.
    fn in_sandbox(&mut self, action: fn(&mut Setup) -> Result<(), Failure>) -> io::Result<()> {
        let Some(sandbox) = &mut self.sandbox else { return Ok(()) };
        action(sandbox).map_err(|Failure { stage, error }| {
            let _ = write(&self.lifeline, FAILED.as_bytes());
            let _ = write(&self.lifeline, stage.as_bytes());
            error
        })
    }

    /// Reaps children until none is left or the lifeline closes.
    ///
    /// When the command exits, this reports its status and whether no children are left. If some
    /// are, it later reports the status of the first of them that fails, or else 0.
    fn supervise(&self, command: Pid) -> io::Result<()> {
        let signals = sys::child_signals()?;
        let mut is_running = true;
        let mut background_status = 0;
        loop {
            let mut command_status = None;
            let no_children_left = reap(|child, status| {
                if is_running && child == command {
                    command_status = Some(status);
                } else if !is_running && background_status == 0 {
                    background_status = status;
                }
            });
            if let Some(status) = command_status {
                is_running = false;
                write(&self.lifeline, &[status, no_children_left.into()])?;
            } else if no_children_left {
                write(&self.lifeline, &[background_status])?;
            }
            if no_children_left {
                return Ok(());
            }
            let mut watched = [&self.lifeline, &signals].map(|fd| PollFd::new(fd, PollFlags::IN));
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            if !watched[0].revents().is_empty() {
                // Once the command has been reaped, its ID may belong to another process group.
                if is_running {
                    kill_process_group(command, Signal::KILL)?;
                }
                return Ok(());
            }
            let _ = read(&signals, &mut [0; 128]);
        }
    }
}

/// Reaps every child that has exited, and passes its ID and status to `on_exit`. Returns whether no
/// children are left.
fn reap(mut on_exit: impl FnMut(Pid, u8)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((child, status))) => {
                let signal = status.terminating_signal().map(|signal| 128 + signal);
                on_exit(child, status.exit_status().or(signal).unwrap_or_default() as u8);
            }
            Ok(None) => return false,
            Err(_) => return true,
        }
    }
}

/// Kills all descendants, one generation at a time. When a child dies, this process becomes the
/// parent of that child's children, however they have detached themselves.
fn kill_descendants() {
    let mut list = [0; 4096];
    loop {
        let file = fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty());
        let count = file.and_then(|file| read(file, &mut list)).unwrap_or(0);
        // An ID with no space after it was truncated, and is left for the next round.
        let ids = list[..count].split_inclusive(|byte| *byte == b' ');
        let children = ids.filter_map(|id| {
            Pid::from_raw(str::from_utf8(id.strip_suffix(b" ")?).ok()?.parse().ok()?)
        });
        let mut has_killed = false;
        for child in children {
            if kill_process(child, Signal::KILL).is_ok() {
                has_killed = true;
            }
        }
        if !has_killed || wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}
