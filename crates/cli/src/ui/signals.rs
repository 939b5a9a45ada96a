//! Listens for SIGINT, SIGTERM and SIGHUP, so that they stop the turn instead of killing the process.

use std::io;

use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Error, Result};

pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// This is `None` under `nohup`.
    hangup: Option<Signal>,
    must_exit: bool,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        // With a handler for SIGXFSZ, a file size limit fails the write instead of killing the
        // process. The handler stays installed after its listener is dropped.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        let hangup = if turnstep_config::ignores_hangups() {
            None
        } else {
            Some(signal(SignalKind::hangup())?)
        };
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup,
            must_exit: false,
        })
    }

    /// Returns whether SIGTERM or SIGHUP has arrived. SIGINT only cancels the turn.
    pub(crate) fn must_exit(&self) -> bool {
        self.must_exit
    }

    /// Waits for `work`. If a signal arrives first, this drops `work` and returns an error.
    pub(crate) async fn unless_interrupted<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        tokio::select! {
            output = work => Ok(output),
            () = self.next() => Err(Error::interrupted()),
        }
    }

    /// Waits for the next signal.
    pub(crate) async fn next(&mut self) {
        let hangup = OptionFuture::from(self.hangup.as_mut().map(Signal::recv));
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => self.must_exit = true,
            Some(_) = hangup => self.must_exit = true,
        }
    }
}
