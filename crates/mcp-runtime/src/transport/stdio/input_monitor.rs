//! Distinguishes a server that hangs on the version probe from one that is still starting.
//!
//! Both are silent. Python's `mcp` up to 1.9 reads the probe, and then never responds or exits at
//! the next line. A server that starts slowly has not read the probe from the pipe yet.

use std::{
    future::pending,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use rustix::io::ioctl_fionread;
use tokio::{io::AsyncWrite, time::sleep};
use tokio_util::io::InspectWriter;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Watches the pipe to a server's input, to learn whether the server reads from it.
///
/// The default monitor is for an input that is not a pipe, and never sees a read.
#[derive(Default)]
pub(crate) struct InputMonitor {
    pipe: Option<OwnedFd>,
    bytes_written: Arc<AtomicU64>,
    /// Whether the server read the probe before anything followed it.
    pub(crate) has_read_in_time: bool,
}

impl InputMonitor {
    /// Returns a monitor of `pipe`, and the writer to use in the pipe's place.
    pub(crate) fn attach<W: AsyncWrite + AsFd>(pipe: W) -> (Self, impl AsyncWrite + use<W>) {
        let monitor = Self { pipe: pipe.as_fd().try_clone_to_owned().ok(), ..Self::default() };
        let bytes_written = monitor.bytes_written.clone();
        let writer = InspectWriter::new(pipe, move |bytes| {
            bytes_written.fetch_add(bytes.len() as u64, SeqCst);
        });
        (monitor, writer)
    }

    /// Waits until the server has read from its input, and `is_silent` has then stayed set for
    /// `limit`.
    pub(crate) async fn wait_until_unresponsive(
        &mut self,
        is_silent: &AtomicBool,
        limit: Duration,
    ) {
        loop {
            sleep(POLL_INTERVAL).await;
            if !self.has_read() {
                continue;
            }
            if is_silent.load(SeqCst) {
                break;
            }
            self.has_read_in_time = true;
        }
        sleep(limit).await;
        if !is_silent.load(SeqCst) {
            pending().await
        }
    }

    /// Returns whether the pipe holds fewer bytes than were written to it.
    ///
    /// An empty pipe alone proves nothing: on a busy machine, the probe may not have been written
    /// yet.
    fn has_read(&self) -> bool {
        let Some(pipe) = &self.pipe else { return false };
        // The count is loaded first, so that a concurrent write cannot look like a read.
        let written = self.bytes_written.load(SeqCst);
        ioctl_fionread(pipe).is_ok_and(|unread| unread < written)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::pin::pin;

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::unix::pipe::pipe,
        time::timeout,
    };

    use super::*;

    /// Runs `monitor` for a minute of paused time, and returns whether it found the server
    /// unresponsive.
    async fn is_found_unresponsive(monitor: &mut InputMonitor, is_silent: bool) -> bool {
        let is_silent = AtomicBool::new(is_silent);
        let wait_until_unresponsive =
            monitor.wait_until_unresponsive(&is_silent, Duration::from_secs(1));
        timeout(Duration::from_secs(60), wait_until_unresponsive).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_is_unresponsive_only_once_it_has_read_something() {
        let (input, mut server) = pipe().unwrap();
        let (mut monitor, input) = InputMonitor::attach(input);
        let mut input = pin!(input);

        assert!(!is_found_unresponsive(&mut monitor, true).await, "nothing was written");
        input.write_all(b"probe\n").await.unwrap();
        assert!(!is_found_unresponsive(&mut monitor, true).await, "nothing was read");

        // The pipe now holds more than before, although the server has read the probe.
        server.read_exact(&mut [0; 6]).await.unwrap();
        input.write_all(b"initialize\n").await.unwrap();
        assert!(is_found_unresponsive(&mut monitor, true).await);
        assert!(!monitor.has_read_in_time);
    }

    #[tokio::test(start_paused = true)]
    async fn a_probe_that_is_written_late_does_not_count_as_read() {
        let (input, mut server) = pipe().unwrap();
        let (mut monitor, input) = InputMonitor::attach(input);
        let mut input = pin!(input);

        assert!(!is_found_unresponsive(&mut monitor, false).await);
        assert!(!monitor.has_read_in_time);

        input.write_all(b"probe\n").await.unwrap();
        server.read_exact(&mut [0; 6]).await.unwrap();
        assert!(!is_found_unresponsive(&mut monitor, false).await);
        assert!(monitor.has_read_in_time);
    }
}
