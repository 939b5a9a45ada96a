//! The process that stands between us and a command. All but `new` runs after `fork`.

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
    sandbox::{Failure, Sandbox},
    sys::{self, AfterFork},
};

/// Leads the name of a stage that failed, since `spawn` passes on only an error's number.
pub(super) const FAILED: &str = "failed: ";

pub(super) struct Reaper {
    lifeline: OwnedFd,
    sandbox: Option<Sandbox>,
}

impl AfterFork for Reaper {
    /// Forks the reaper off, and returns only in the process that is to become the command.
    fn run(&mut self) -> io::Result<()> {
        // Our parent's handlers would pass a signal on to it, through a pipe that we share.
        sys::block_signals(true)?;
        setsid()?;
        self.in_sandbox(Sandbox::enter)?;
        set_child_subreaper(Some(getpid()))?;
        if let Some(command) = sys::fork()? {
            sys::close_all_but([self.lifeline.as_fd(); 2]);
            let _ = self.keep(command);
            kill_descendants();
            sys::exit(reap(command).1);
        }
        // With no terminal, the command can neither read the user's keys nor type for them.
        setsid()?;
        self.in_sandbox(Sandbox::restrict)?;
        sys::block_signals(false)
    }
}

impl Reaper {
    pub(super) fn new(lifeline: OwnedFd, sandbox: Option<Sandbox>) -> Self {
        Self { lifeline, sandbox }
    }

    fn in_sandbox(&mut self, act: fn(&mut Sandbox) -> Result<(), Failure>) -> io::Result<()> {
        self.sandbox.as_mut().map_or(Ok(()), act).map_err(|Failure { stage, error }| {
            let _ = write(&self.lifeline, FAILED.as_bytes());
            let _ = write(&self.lifeline, stage.as_bytes());
            error
        })
    }

    /// Reports the command's end, and reaps until no child is left or the lifeline closes.
    fn keep(&self, command: Pid) -> io::Result<()> {
        let signals = sys::child_signals()?;
        let mut is_running = true;
        loop {
            let (status, is_last) = reap(command);
            if let Some(status) = status {
                is_running = false;
                let [a, b, c, d] = command.as_raw_nonzero().get().to_ne_bytes();
                write(&self.lifeline, &[status, is_last.into(), a, b, c, d])?;
            }
            if is_last {
                return Ok(());
            }
            let mut watched = [&self.lifeline, &signals].map(|fd| PollFd::new(fd, PollFlags::IN));
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            if !watched[0].revents().is_empty() {
                // Once the command has been reaped, its id may name some other group.
                if is_running {
                    kill_process_group(command, Signal::KILL)?;
                }
                return Ok(());
            }
            let _ = read(&signals, &mut [0; 128]);
        }
    }
}

/// Gives the command's status if it was among the dead, and whether no child is left.
fn reap(command: Pid) -> (Option<u8>, bool) {
    let mut found = None;
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == command => {
                let signal = status.terminating_signal().map(|signal| 128 + signal);
                found = status.exit_status().or(signal).map(|status| status as u8);
            }
            Ok(Some(_)) => {}
            rest => return (found, rest.is_err()),
        }
    }
}

/// Each death makes us the parent of the next generation, however far it has detached.
fn kill_descendants() {
    let mut list = [0; 4096];
    loop {
        let file = fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty());
        let count = file.and_then(|file| read(file, &mut list)).unwrap_or(0);
        // An id with no space after it was cut short, and waits for the next round.
        let ids = list[..count].split_inclusive(|byte| *byte == b' ');
        let children = ids.filter_map(|id| {
            Pid::from_raw(str::from_utf8(id.strip_suffix(b" ")?).ok()?.parse().ok()?)
        });
        let killed = children.filter(|child| kill_process(*child, Signal::KILL).is_ok()).count();
        if killed == 0 || wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}
