//! Ctrl-C and the requests to exit. While `Signals` lives, they no longer kill the process.

use std::io;

use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Error, Result};

pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// There is none under `nohup`.
    hangup: Option<Signal>,
    /// Whether the process has been asked to exit. Ctrl-C only cancels the turn.
    pub(crate) must_exit: bool,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        // A limit on file size then fails the write, as a full disk does, and does not kill us.
        // The handler stays when its listener is dropped.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        let hears_hangups = !turnstep_config::ignores_hangups();
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: hears_hangups.then(|| signal(SignalKind::hangup())).transpose()?,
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
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => true,
        };
    }
}
