//! The time limit of one request, which progress reports extend.

use std::time::Duration;

use tokio::time::Instant;

/// A call that keeps reporting progress may take this many times its timeout.
const MAX_TIMEOUTS_WITH_PROGRESS: u32 = 10;

/// The deadline of one request. Each progress report restarts the timeout, up to a cap.
pub(super) struct Deadline {
    timeout: Duration,
    started: Instant,
    last_progress: Option<Instant>,
}

impl Deadline {
    pub(super) fn start(timeout: Duration) -> Self {
        Self { timeout, started: Instant::now(), last_progress: None }
    }

    /// Returns when the request times out, unless progress is reported before then.
    pub(super) fn instant(&self) -> Instant {
        let extended = self.last_progress.unwrap_or(self.started) + self.timeout;
        extended.min(self.started + self.cap())
    }

    pub(super) fn record_progress(&mut self) {
        self.last_progress = Some(Instant::now());
    }

    /// Leaves out `duration`, which the user took to answer a question.
    pub(super) fn exclude(&mut self, duration: Duration) {
        self.started += duration;
        if let Some(last_progress) = &mut self.last_progress {
            *last_progress += duration;
        }
    }

    /// Says how long the request ran, and which limit it reached.
    pub(super) fn describe_timeout(&self) -> String {
        let timeout = self.timeout;
        let elapsed = self.instant() - self.started;
        if self.last_progress.is_none() {
            format!("it timed out after {timeout:?}")
        } else if elapsed < self.cap() {
            format!("it timed out after {elapsed:.1?}, with no progress in the last {timeout:?}")
        } else {
            format!(
                "it timed out after {elapsed:?}. A call that reports progress may take at most \
                 {MAX_TIMEOUTS_WITH_PROGRESS} times its timeout of {timeout:?}"
            )
        }
    }

    fn cap(&self) -> Duration {
        self.timeout * MAX_TIMEOUTS_WITH_PROGRESS
    }
}
