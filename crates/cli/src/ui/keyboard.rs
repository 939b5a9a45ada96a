//! Lines typed while a turn runs. The terminal's own line editing is in charge then.

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::net::unix::pipe::Receiver;

/// The most that a terminal passes on as one line.
const LONGEST_LINE: usize = 4096;

pub(super) struct Keyboard {
    stdin: Receiver,
    /// What Ctrl-D has passed on of a line that is not finished.
    start: Vec<u8>,
}

impl Keyboard {
    /// There is one if the user can both see a question and answer it.
    pub(super) fn open() -> Option<Self> {
        let is_there = io::stdin().is_terminal() && io::stderr().is_terminal();
        let stdin = is_there.then(|| io::stdin().as_fd().try_clone_to_owned())?.ok()?;
        Some(Self { stdin: Receiver::from_owned_fd_unchecked(stdin).ok()?, start: Vec::new() })
    }

    /// The next line, or `None` at the end of input. Dropping the future loses nothing.
    pub(super) async fn line(&mut self) -> Option<String> {
        while !self.start.ends_with(b"\n") {
            self.stdin.readable().await.ok()?;
            let mut buffer = [0; LONGEST_LINE];
            match self.stdin.try_io(|| self.read(&mut buffer)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) | Ok(0) => return None,
                Ok(count) => self.start.extend_from_slice(&buffer[..count]),
            }
        }
        Some(String::from_utf8_lossy(&std::mem::take(&mut self.start)).trim().to_owned())
    }

    /// Stdin is shared with the user's shell, so it stays blocking, and we look before we read.
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let now = Timespec { tv_sec: 0, tv_nsec: 0 };
        match poll(&mut [PollFd::new(&self.stdin, PollFlags::IN)], Some(&now)) {
            Ok(1) => Ok(rustix::io::read(&self.stdin, buffer)?),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}
