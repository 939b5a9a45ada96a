//! Keeps the end of a server's stderr for error messages.

use std::{pin::pin, time::Duration};

use tokio::{io::AsyncReadExt, process::ChildStderr, time::timeout};

/// How much of the end of a server's stderr is kept.
const MAX_BYTES: usize = 2048;

/// How long the pipe may stay open after the process tree has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

/// Reads a child's stderr so that the child never blocks on it, and keeps only the end.
pub(super) struct StderrTail {
    pipe: ChildStderr,
    bytes: Vec<u8>,
}

impl StderrTail {
    pub(super) fn new(pipe: ChildStderr) -> Self {
        Self { pipe, bytes: Vec::new() }
    }

    /// Reads stderr while `work` runs, and briefly afterwards.
    pub(super) async fn read_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        tokio::select! {
            () = self.read_to_end() => work.await,
            output = &mut work => {
                let _ = timeout(DRAIN_TIMEOUT, self.read_to_end()).await;
                output
            }
        }
    }

    pub(super) fn text(&self) -> String {
        let mut bytes = &self.bytes[..];
        if bytes.len() == MAX_BYTES {
            // A partial first word is removed, because redaction would not recognize half of a
            // token.
            bytes = &bytes[bytes.iter().position(u8::is_ascii_whitespace).unwrap_or(0)..];
        }
        String::from_utf8_lossy(bytes).trim().to_owned()
    }

    async fn read_to_end(&mut self) {
        let mut buffer = vec![0; 8 * 1024];
        while let Ok(count @ 1..) = self.pipe.read(&mut buffer).await {
            self.bytes.extend_from_slice(&buffer[..count]);
            self.bytes.drain(..self.bytes.len().saturating_sub(MAX_BYTES));
            // Continuous output must not starve the other tasks on this thread.
            tokio::task::yield_now().await;
        }
    }
}
