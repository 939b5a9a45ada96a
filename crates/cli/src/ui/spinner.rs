//! The line that shows how long a turn has been running, and what it is doing.

use std::time::{Duration, Instant};

use super::{format_duration, one_line, output::sanitize, screen, terminal};

/// How long each frame of the animation is shown.
pub(super) const FRAME_TIME: Duration = Duration::from_millis(100);

const FRAMES: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

/// Dropping the spinner erases its line.
pub(super) struct Spinner {
    started: Instant,
    /// The text after the time, such as the latest line of a command's output.
    activity: String,
}

impl Spinner {
    pub(super) fn start() -> Self {
        Self { started: Instant::now(), activity: String::new() }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Sets the text after the time. It appears with the next frame.
    pub(super) fn set_activity(&mut self, activity: &str) {
        self.activity = one_line(&sanitize(activity), screen::width());
    }

    /// Draws the current frame, if the terminal can show it.
    pub(super) fn draw(&self) {
        if !terminal::can_animate() {
            return;
        }
        let elapsed = self.elapsed();
        let frame = FRAMES[(elapsed.as_millis() / FRAME_TIME.as_millis()) as usize % FRAMES.len()];
        let time = match elapsed.as_secs() {
            seconds @ ..60 => format!("{seconds} s"),
            seconds => format_duration(seconds * 1_000),
        };
        // The indent keeps the frame out from under the cursor, which rests in the first column.
        screen::set_status_line(&format!("  {frame} {time}  {}", self.activity));
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        screen::clear_status_line();
    }
}
