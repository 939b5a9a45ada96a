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
        Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper,
        setsid, wait,
    },
};

use super::{
    setup::{Failure, Setup},
    sys::{self, AfterFork},
};

/// The prefix of the message that names the stage of the sandbox's setup that failed. The message
/// is sent over the lifeline, because `spawn` passes on only an error's number.
pub(super) const FAILED: &str = "failed: ";

pub(super) struct Reaper {
    /// The socket to turnstep. The reaper reports on it, and kills the command when it closes.
    lifeline: OwnedFd,
    sandbox: Option<Setup>,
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
            let (_, no_children_left) = reap(command);
            sys::exit(no_children_left);
        }
        // A new session has no terminal, so the command can neither read nor fake keystrokes.
        setsid()?;
        self.in_sandbox(Setup::restrict)?;
        sys::block_signals(false)
    }
}

impl Reaper {
    pub(super) fn new(lifeline: OwnedFd, sandbox: Option<Setup>) -> Self {
        Self { lifeline, sandbox }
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

    /// Reaps children until none is left or the lifeline closes. When the command exits, reports
    /// its status, whether no children are left, and its process ID.
    fn supervise(&self, command: Pid) -> io::Result<()> {
        let signals = sys::child_signals()?;
        let mut is_running = true;
        loop {
            let (status, no_children_left) = reap(command);
            if let Some(status) = status {
                is_running = false;
                let [a, b, c, d] = command.as_raw_nonzero().get().to_ne_bytes();
                write(&self.lifeline, &[status, no_children_left.into(), a, b, c, d])?;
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

/// Reaps every child that has exited. Returns the command's status if the command was one of them,
/// and whether no children are left.
fn reap(command: Pid) -> (Option<u8>, bool) {
    let mut command_status = None;
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == command => {
                let signal = status.terminating_signal().map(|signal| 128 + signal);
                command_status = status.exit_status().or(signal).map(|status| status as u8);
            }
            Ok(Some(_)) => {}
            other => return (command_status, other.is_err()),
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
