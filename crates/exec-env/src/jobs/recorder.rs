//! Records what a command does, until a tool call takes it.

use std::{mem, sync::Arc, time::Duration};

use encoding_rs::{Decoder, UTF_8};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};
use turn_core::{Exit, MachineError, ProcessEvent, ProcessListener, Secrets};

use super::{progress::ProgressText, transcript::Transcript};

/// How long a command must be silent after a prompt before it counts as waiting for input.
const QUIET_AFTER_PROMPT: Duration = Duration::from_millis(200);
/// The same after a whole line, which more lines usually follow.
const QUIET_AFTER_LINE: Duration = Duration::from_secs(1);

/// Records the events of one command. Clones share the record.
#[derive(Clone)]
pub(crate) struct Recorder {
    state: Arc<Mutex<State>>,
    ended: Arc<Notify>,
}

pub(crate) struct State {
    /// How the command itself has ended. An error means that the outcome is unknown.
    exit: Option<Result<Exit, MachineError>>,
    /// Whether an [`Update`] has reported that.
    is_exit_reported: bool,
    background: Background,
    notes: Vec<String>,

    decoder: Decoder,
    /// The output for the model.
    output: Transcript,
    /// The output for the user, who reads it as it arrives.
    progress: ProgressText,
    last_output_at: Instant,
    /// There is something new to read once the screen has drawn more bytes than this.
    news_threshold: usize,
}

/// The processes that a command has left running.
#[derive(Clone, Copy, PartialEq)]
enum Background {
    None,
    Running,
    Ended(Exit),
}

/// What a job has done since the last update.
pub(crate) struct Update {
    pub(crate) status: Status,
    pub(crate) output: String,
    /// Sentences for the model.
    pub(crate) notes: Vec<String>,
    /// The output that has not been taken as progress yet.
    pub(crate) progress: String,
}

pub(crate) enum Status {
    Running,
    /// The command has just exited, but processes that it started are still running.
    Detached(Exit),
    /// No process is left.
    Ended(Result<Exit, MachineError>),
}

impl Recorder {
    pub(crate) fn new(secrets: Secrets) -> Self {
        let state = State {
            exit: None,
            is_exit_reported: false,
            background: Background::None,
            notes: Vec::new(),
            decoder: UTF_8.new_decoder_without_bom_handling(),
            output: Transcript::new(secrets.clone()),
            progress: ProgressText::new(secrets),
            last_output_at: Instant::now(),
            news_threshold: 0,
        };
        Self { state: Arc::new(Mutex::new(state)), ended: Arc::default() }
    }

    /// Returns the listener to start the command with.
    pub(crate) fn listener(&self) -> ProcessListener {
        let recorder = self.clone();
        Box::new(move |event| recorder.record(event))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Returns a future that completes when the command or its background processes next end.
    pub(super) fn next_end(&self) -> Notified<'_> {
        self.ended.notified()
    }

    fn record(&self, event: ProcessEvent<'_>) {
        let mut state = self.state();
        match event {
            ProcessEvent::Output(bytes) => state.push(bytes, false),
            ProcessEvent::Note(note) => state.notes.push(note),
            ProcessEvent::Exited { exit, has_background } => {
                state.exit = Some(exit);
                if has_background {
                    state.background = Background::Running;
                } else {
                    state.push(&[], true);
                }
                self.ended.notify_waiters();
            }
            ProcessEvent::BackgroundEnded(exit) => {
                state.background = Background::Ended(exit);
                self.ended.notify_waiters();
            }
            _ => {}
        }
    }
}

impl State {
    /// Returns whether the command itself has ended, even if background processes remain.
    pub(crate) fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    /// Returns how the job ended, once none of its processes is left.
    pub(crate) fn final_exit(&self) -> Option<Exit> {
        match self.background {
            Background::None => Some(self.exit.clone()?.unwrap_or(Exit::Unknown)),
            Background::Running => None,
            Background::Ended(exit) => Some(exit),
        }
    }

    /// Returns whether the command has exited since the last update.
    pub(super) fn has_unreported_exit(&self) -> bool {
        self.has_exited() && !self.is_exit_reported
    }

    /// Returns whether there is new output, and the command has been quiet since.
    pub(super) fn has_settled_output(&self) -> bool {
        let screen = self.output.screen();
        let quiet = if screen.is_mid_line() { QUIET_AFTER_PROMPT } else { QUIET_AFTER_LINE };
        screen.bytes_drawn() > self.news_threshold && self.last_output_at.elapsed() >= quiet
    }

    /// Makes a wait ignore the output so far and the terminal's echo of `input`, so that it returns
    /// only with the command's answer.
    pub(crate) fn expect_echo(&mut self, input: &str) {
        self.news_threshold = self.output.screen().bytes_drawn() + input.len();
    }

    /// Removes and returns the output that the user has not been shown yet.
    pub(super) fn take_progress(&mut self) -> String {
        self.progress.take()
    }

    pub(crate) fn take_update(&mut self) -> Update {
        let status = match (self.exit.clone(), self.background, self.is_exit_reported) {
            (None, ..) | (Some(_), Background::Running, true) => Status::Running,
            (Some(Ok(exit)), Background::Running, false) => Status::Detached(exit),
            (Some(_), Background::Ended(exit), true) => Status::Ended(Ok(exit)),
            (Some(exit), ..) => Status::Ended(exit),
        };
        self.is_exit_reported = self.has_exited();
        self.news_threshold = self.output.screen().bytes_drawn();

        let is_last = matches!(status, Status::Ended(_));
        let (output, lost_bytes) = self.output.take_all(is_last);
        let mut notes = mem::take(&mut self.notes);
        if lost_bytes > 0 {
            notes.push(format!(
                "The output is too long to keep, so {lost_bytes} bytes in its middle are lost."
            ));
        }
        let progress = self.progress.finish_call(is_last);
        Update { status, output, notes, progress }
    }

    fn push(&mut self, bytes: &[u8], is_last: bool) {
        let capacity = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0);
        let mut text = String::with_capacity(capacity);
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        self.output.push(&text);
        self.progress.push(&text);
        self.last_output_at = Instant::now();
    }
}
