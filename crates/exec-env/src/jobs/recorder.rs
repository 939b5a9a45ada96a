//! Records what a command does, until a tool call takes it.

use std::{mem, sync::Arc, time::Duration};

use encoding_rs::{Decoder, UTF_8};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};
use turn_core::{Exit, JobState, MachineError, Masker, ProcessEvent, ProcessListener, Secrets};

use super::{
    progress::ProgressText,
    transcript::{TOLERATED_BYTES, Transcript},
};

/// How long a command must be silent after a prompt before it counts as waiting for input.
const QUIET_AFTER_PROMPT: Duration = Duration::from_millis(200);
/// The same after any other output, which more output usually follows.
const QUIET_AFTER_OUTPUT: Duration = Duration::from_secs(1);

/// Records the events of one command. Clones share the record.
#[derive(Clone)]
pub(crate) struct Recorder {
    record: Arc<Mutex<Record>>,
    state_changed: Arc<Notify>,
}

pub(crate) struct Record {
    pub(crate) state: JobState,
    /// The state in the last [`Update`].
    pub(crate) reported_state: JobState,
    /// Why the command's outcome is unknown, if it is.
    error: Option<MachineError>,
    notes: Vec<String>,

    decoder: Decoder,
    /// Masks secrets before they are drawn, because redrawing a line can overwrite the start of one.
    /// They are masked again afterwards, because a colour code can split one.
    masker: Masker,
    /// The output for the model.
    output: Transcript,
    /// The output for the user, who reads it as it arrives.
    progress: ProgressText,
    last_output_at: Instant,
}

/// What a job has done since the last update.
pub(crate) struct Update {
    pub(crate) state: JobState,
    /// Whether the state differs from that in the last update.
    pub(crate) is_new_state: bool,
    pub(crate) error: Option<MachineError>,
    pub(crate) output: String,
    /// Whether some of the output was overwritten by later output.
    pub(crate) was_redrawn: bool,
    /// Whether the output was so long that its middle is lost.
    pub(crate) is_cut: bool,
    pub(crate) is_at_prompt: bool,
    /// Sentences for the model.
    pub(crate) notes: Vec<String>,
    /// The output that has not been taken as progress yet.
    pub(super) progress: String,
}

impl Recorder {
    pub(crate) fn new(secrets: Secrets) -> Self {
        let record = Record {
            state: JobState::Running,
            reported_state: JobState::Running,
            error: None,
            notes: Vec::new(),
            decoder: UTF_8.new_decoder_without_bom_handling(),
            masker: Masker::new(secrets.clone()),
            output: Transcript::new(secrets.clone()),
            progress: ProgressText::new(secrets),
            last_output_at: Instant::now(),
        };
        Self { record: Arc::new(Mutex::new(record)), state_changed: Arc::default() }
    }

    /// Returns the listener to start the command with.
    pub(crate) fn listener(&self) -> ProcessListener {
        let recorder = self.clone();
        Box::new(move |event| recorder.add(event))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }

    /// Returns a future that completes when the job's state next changes.
    pub(super) fn next_change(&self) -> Notified<'_> {
        self.state_changed.notified()
    }

    fn add(&self, event: ProcessEvent<'_>) {
        let mut record = self.lock();
        record.state = match (event, record.state) {
            (ProcessEvent::Output(bytes), _) => return record.push(bytes, false),
            (ProcessEvent::Note(note), _) => return record.notes.push(note),
            (ProcessEvent::Exited { exit: Ok(exit), has_background: true }, _) => {
                JobState::Background(exit)
            }
            (ProcessEvent::Exited { exit, .. }, _) => {
                record.error = exit.clone().err();
                JobState::Ended(exit.unwrap_or(Exit::Unknown))
            }
            // A helper that ends well must not hide the failure of the command that started it.
            (ProcessEvent::BackgroundEnded(exit), JobState::Background(Exit::Status(status)))
                if status != 0 && exit != Exit::Stopped =>
            {
                JobState::Ended(Exit::Status(status))
            }
            (ProcessEvent::BackgroundEnded(exit), _) => JobState::Ended(exit),
            _ => return,
        };
        if record.state.has_ended() {
            record.push(&[], true);
        }
        self.state_changed.notify_waiters();
    }
}

impl Record {
    /// Returns whether there is output to read, other than the echo of the last input.
    pub(super) fn has_news(&self) -> bool {
        self.output.screen.has_news()
    }

    pub(super) fn is_quiet(&self) -> bool {
        let is_at_prompt = self.output.screen.is_at_prompt();
        let quiet = if is_at_prompt { QUIET_AFTER_PROMPT } else { QUIET_AFTER_OUTPUT };
        self.last_output_at.elapsed() >= quiet
    }

    /// Makes a wait ignore the output so far and the terminal's echo of `input`, so that it returns
    /// only with the command's answer.
    pub(crate) fn expect_echo(&mut self, input: &str) {
        self.output.screen.expect_echo(input);
    }

    /// Removes and returns the output that the user has not been shown yet.
    pub(super) fn take_progress(&mut self) -> String {
        self.progress.take()
    }

    pub(super) fn take_update(&mut self) -> Update {
        // The last letters of a prompt may have been held back as the possible start of a secret.
        let mut masker = mem::take(&mut self.masker).tolerating(TOLERATED_BYTES);
        self.draw(&masker.push(""));
        self.masker = masker.tolerating(0);

        let state = self.state;
        let (output, lost_bytes) = self.output.take_all(state.has_ended());
        self.expect_echo("");
        let mut notes = mem::take(&mut self.notes);
        if lost_bytes > 0 {
            notes.push(format!(
                "The output is too long to keep, so {lost_bytes} bytes in its middle are lost."
            ));
        }
        Update {
            state,
            is_new_state: mem::replace(&mut self.reported_state, state) != state,
            error: self.error.clone(),
            output,
            was_redrawn: self.output.screen.take_was_redrawn(),
            is_at_prompt: self.output.screen.is_at_prompt(),
            is_cut: lost_bytes > 0,
            notes,
            progress: self.progress.finish_call(state.has_ended()),
        }
    }

    fn push(&mut self, bytes: &[u8], is_last: bool) {
        let capacity = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0);
        let mut text = String::with_capacity(capacity);
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        let mut masked = self.masker.push(&text);
        if is_last {
            masked += &self.masker.flush();
            // A decoder that has finished panics if it is used again.
            self.decoder = UTF_8.new_decoder_without_bom_handling();
        }
        self.draw(&masked);
        self.last_output_at = Instant::now();
    }

    fn draw(&mut self, text: &str) {
        self.output.push(text);
        self.progress.push(text);
    }
}
