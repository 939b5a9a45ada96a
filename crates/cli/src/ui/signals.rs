use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Error, Result};

/// Ctrl-C and the requests to end. While this lives, they no longer kill the process.
pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
    /// Whether more than the turn should end.
    pub(crate) must_exit: bool,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        // A limit on file size then fails the write, as a full disk does, and does not kill us.
        // The handler stays when its listener is dropped.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
            must_exit: false,
        })
    }

    pub(crate) async fn unless_interrupted<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        tokio::select! { output = work => Ok(output), () = self.next() => Err(Error::interrupted()) }
    }

    pub(crate) async fn next(&mut self) {
        self.must_exit |= tokio::select! {
            _ = self.interrupt.recv() => false,
            _ = self.terminate.recv() => true,
            _ = self.hangup.recv() => true,
        };
    }
}
