//! Reads typed lines with rustyline, which blocks and therefore runs on another thread.

use std::{
    borrow::Cow,
    future::pending,
    io::{self, IsTerminal},
    os::fd::AsFd,
};

use rustix::termios::{QueueSelector, tcflush};
use rustyline::{
    Behavior, ColorMode, Config,
    error::ReadlineError,
    highlight::{CmdKind, Highlighter},
    history::DefaultHistory,
};
use tokio::{
    net::unix::pipe::Receiver,
    task::{JoinHandle, spawn_blocking},
};

use super::{
    history::{self, InputHistory},
    screen::{self, EditorLine},
    terminal::{TerminalModes, can_edit},
    warn,
};
use crate::error::{Error, Result};

type Rustyline = rustyline::Editor<LineTracker, DefaultHistory>;

/// How the user closed the editor.
pub(super) enum Input {
    Line(String),
    /// The user pressed Ctrl-C.
    Interrupt,
    /// The user pressed Ctrl-D, or stdin ended.
    Eof,
}

pub(super) struct Editor {
    /// The instance that reads the conversation's lines, while it is not reading. Each question gets a
    /// new instance, so that keys which were typed ahead cannot answer it.
    idle: Option<Rustyline>,
    /// The thread that is reading a line, while the editor is open.
    reading: Option<JoinHandle<Reading>>,
    /// This is `None` until the editor is first opened on a terminal.
    modes: Option<TerminalModes>,
    /// Whether keys that are pressed while the editor is closed are kept for it.
    allows_type_ahead: bool,
    /// Where lines are saved. This becomes `None` after a failure, so the user is warned only once.
    history: Option<InputHistory>,
}

/// What the reading thread returns.
struct Reading {
    line: rustyline::Result<String>,
    /// The instance to use for the next line. This is `None` if it read the answer to a question.
    reusable: Option<Rustyline>,
}

impl Editor {
    pub(super) fn new(allows_type_ahead: bool, history: Option<InputHistory>) -> Self {
        Self { idle: None, reading: None, modes: None, allows_type_ahead, history }
    }

    pub(super) fn is_open(&self) -> bool {
        self.reading.is_some()
    }

    /// Starts to read a line of the conversation.
    pub(super) fn open(&mut self) -> Result {
        let rustyline = match self.idle.take() {
            Some(rustyline) => rustyline,
            None => {
                let entries = self.use_history(InputHistory::load).unwrap_or_default();
                new_rustyline(entries).map_err(unreadable)?
            }
        };
        let prompt = if io::stdin().is_terminal() { "> " } else { "" };
        self.start_reading(rustyline, prompt, true);
        Ok(())
    }

    /// Starts to read the answer to a question. The answer is not added to the history.
    pub(super) fn open_for_answer(&mut self, prompt: &'static str) -> Result {
        self.start_reading(new_rustyline(Vec::new()).map_err(unreadable)?, prompt, false);
        Ok(())
    }

    /// Waits until the user closes the editor, or forever if it is not open. This is cancel safe.
    pub(super) async fn input(&mut self) -> Result<Input> {
        let Some(reading) = &mut self.reading else { return pending().await };
        let Reading { line, reusable } = reading.await.map_err(io::Error::from)?;
        self.reading = None;
        if let Some(modes) = &self.modes {
            modes.apply();
        }
        if let Some(rustyline) = reusable {
            self.idle = Some(rustyline);
            if let Ok(line) = &line {
                self.use_history(|history| history.add(line));
            }
        }
        match line {
            Ok(line) => Ok(Input::Line(line.trim().to_owned())),
            Err(ReadlineError::Interrupted) => Ok(Input::Interrupt),
            Err(ReadlineError::Eof) => Ok(Input::Eof),
            Err(error) => Err(unreadable(error)),
        }
    }

    fn start_reading(&mut self, mut rustyline: Rustyline, prompt: &'static str, is_reusable: bool) {
        if self.modes.is_none() {
            self.modes = TerminalModes::save(self.allows_type_ahead);
        }
        screen::end_line();
        let empty_line = EditorLine { before_cursor: prompt.into(), after_cursor: String::new() };
        screen::set_editor_line(can_edit().then_some(empty_line));
        rustyline.set_helper(Some(LineTracker { prompt }));
        self.reading = Some(spawn_blocking(move || {
            let line = rustyline.readline(prompt);
            screen::set_editor_line(None);
            Reading { line, reusable: is_reusable.then_some(rustyline) }
        }));
    }

    /// Runs `action` on the history, if there is one. A failure turns the history off for this run.
    fn use_history<T>(&mut self, action: impl FnOnce(&InputHistory) -> io::Result<T>) -> Option<T> {
        let history = self.history.as_ref()?;
        match action(history) {
            Ok(output) => Some(output),
            Err(error) => {
                let path = history.path().display();
                warn(format!("this run's input will not be saved to {path}: {error}"));
                self.history = None;
                None
            }
        }
    }
}

/// Waits until a key has been pressed, and leaves it unread.
pub(super) async fn wait_for_key() -> io::Result<()> {
    // Stdin is registered again each time, so that readiness from an earlier key cannot linger.
    let stdin = io::stdin().as_fd().try_clone_to_owned()?;
    Receiver::from_owned_fd_unchecked(stdin)?.readable().await
}

/// Discards the keys that have been pressed but not read.
pub(super) fn discard_keys() {
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
}

fn new_rustyline(history_entries: Vec<String>) -> rustyline::Result<Rustyline> {
    let behavior = if io::stdin().is_terminal() { Behavior::PreferTerm } else { Behavior::Stdio };
    let config = Config::builder()
        .behavior(behavior)
        // Rustyline calls the `LineTracker` only if colours are on.
        .color_mode(ColorMode::Forced)
        .auto_add_history(true)
        .max_history_size(history::MAX_ENTRIES)?;
    let mut rustyline = Rustyline::with_config(config.build())?;
    for entry in history_entries {
        rustyline.add_history_entry(entry)?;
    }
    Ok(rustyline)
}

fn unreadable(error: ReadlineError) -> Error {
    Error::failed(format!("the input cannot be read: {error}"))
        .hint("`turnstep run -` takes a whole prompt from stdin")
}

/// Reports each change of the line to the screen. Rustyline has no hook for that, so this acts as a
/// highlighter that changes nothing.
struct LineTracker {
    prompt: &'static str,
}

impl LineTracker {
    fn report(&self, line: &str, cursor: usize) {
        let (before, after) = line.split_at_checked(cursor).unwrap_or((line, ""));
        screen::set_editor_line(Some(EditorLine {
            before_cursor: format!("{}{before}", self.prompt),
            after_cursor: after.to_owned(),
        }));
    }
}

impl Highlighter for LineTracker {
    fn highlight<'l>(&self, line: &'l str, cursor: usize) -> Cow<'l, str> {
        self.report(line, cursor);
        line.into()
    }

    fn highlight_char(&self, line: &str, cursor: usize, _: CmdKind) -> bool {
        self.report(line, cursor);
        false
    }
}

impl rustyline::Helper for LineTracker {}
impl rustyline::validate::Validator for LineTracker {}
impl rustyline::completion::Completer for LineTracker {
    type Candidate = String;
}
impl rustyline::hint::Hinter for LineTracker {
    type Hint = String;
}
