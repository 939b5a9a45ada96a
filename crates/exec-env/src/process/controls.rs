//! The handle through which a job types into a command or stops it.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;
use turn_core::Process;

/// Receives what is typed into a command.
pub(crate) type Input = UnboundedReceiver<Vec<u8>>;

/// Passes input and the order to stop to the task that follows a command.
pub(crate) struct Controls {
    input: UnboundedSender<Vec<u8>>,
    stop: CancellationToken,
    /// Is cancelled once the command has outlived its call.
    pub(crate) detached: CancellationToken,
    pub(crate) is_privileged: bool,
    pub(crate) note: Option<&'static str>,
}

impl Controls {
    pub(crate) fn new(stop: CancellationToken) -> (Self, Input) {
        let (input, receiver) = unbounded_channel();
        (
            Self {
                input,
                stop,
                detached: CancellationToken::new(),
                is_privileged: false,
                note: None,
            },
            receiver,
        )
    }
}

impl Process for Controls {
    fn write(&self, input: &[u8]) {
        // This fails only if the command has ended, and its listener is told about that.
        let _ = self.input.send(input.to_vec());
    }

    fn stop(&self) {
        self.stop.cancel();
    }

    fn is_privileged(&self) -> bool {
        self.is_privileged
    }

    fn detach(&self) -> Option<&str> {
        self.detached.cancel();
        self.note
    }
}
