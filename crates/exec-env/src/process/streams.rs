//! Connects a command to a pipe or to a pseudo-terminal.

use std::{
    io,
    os::fd::OwnedFd,
    process::{Command, Stdio},
};

use rustix::{
    fs::{Mode, OFlags, open},
    io::{FdFlags, fcntl_setfd, ioctl_fionbio},
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    termios::{Winsize, tcsetwinsize},
};
use tokio::{
    io::Interest,
    net::unix::pipe::{Receiver, Sender},
};

use super::session::reset_terminal_signals;

pub(crate) const TERMINAL_ROWS: u16 = 50;
pub(crate) const TERMINAL_COLUMNS: u16 = 160;

/// What a child's stdin is connected to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stdin {
    #[default]
    Closed,
    /// Whatever the caller has set on the command.
    Given,
    /// A pseudo-terminal, which becomes the child's controlling terminal.
    Terminal,
}

/// Our end of a command's stdout and stderr, and of its stdin if it has a terminal.
pub(crate) struct Streams {
    output: Receiver,
    input: Option<Sender>,
}

impl Streams {
    /// Closes the command's stdin, and sends its stdout and stderr to one pipe.
    pub(crate) fn pipe(command: &mut Command) -> io::Result<Self> {
        let (ours, theirs) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(theirs.try_clone()?).stderr(theirs);
        Ok(Self { output: Receiver::from_owned_fd(ours.into())?, input: None })
    }

    /// Connects all three of the command's streams to a new pseudo-terminal.
    pub(crate) fn terminal(command: &mut Command) -> io::Result<Self> {
        let ours = open_terminal()?;
        grantpt(&ours)?;
        unlockpt(&ours)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = open(ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
        let size =
            Winsize { ws_row: TERMINAL_ROWS, ws_col: TERMINAL_COLUMNS, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&theirs, size)?;
        // In a dumb terminal, programs print plain lines instead of drawing on the whole screen.
        command.env("TERM", "dumb");
        reset_terminal_signals(command);
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        // A terminal is not a pipe, but it can be read and written like one.
        ioctl_fionbio(&ours, true)?;
        let input = Some(Sender::from_owned_fd_unchecked(ours.try_clone()?)?);
        Ok(Self { output: Receiver::from_owned_fd_unchecked(ours)?, input })
    }

    /// Waits for output. Returns `None` once no process can write any more.
    pub(crate) async fn read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        loop {
            self.output.readable().await.ok()?;
            match self.output.try_read(buffer) {
                Ok(count @ 1..) => return Some(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // A pipe reports its end as an empty read, and a terminal as an error.
                Ok(0) | Err(_) => return None,
            }
        }
    }

    /// Returns output that has already been written, even if the runtime has not noticed it yet.
    pub(crate) fn try_read<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let count = rustix::io::read(&self.output, &mut *buffer).ok()?;
        (count > 0).then(|| &buffer[..count])
    }

    /// Types `input` into the terminal, if there is one.
    pub(crate) async fn write_all(&self, mut input: &[u8]) -> io::Result<()> {
        let Some(terminal) = &self.input else { return Ok(()) };
        while !input.is_empty() {
            if terminal.ready(Interest::WRITABLE).await?.is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            match terminal.try_write(input) {
                Ok(count) => input = &input[count..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Opens our end of a new terminal. No child may inherit it, because it could then type for the model.
fn open_terminal() -> io::Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    // Where the flag exists, it also covers a child that another thread starts at this moment.
    #[cfg(target_os = "linux")]
    let flags = flags | OpenptFlags::CLOEXEC;
    let terminal = openpt(flags)?;
    fcntl_setfd(&terminal, FdFlags::CLOEXEC)?;
    Ok(terminal)
}
