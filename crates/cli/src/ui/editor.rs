//! Typed lines, with line editing and a history. The editor blocks, so it runs on another thread.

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
    modes::{Modes, can_edit},
    screen,
};
use crate::error::{Error, Result};

type Inner = rustyline::Editor<Watcher, DefaultHistory>;

pub(super) enum Typed {
    Line(String),
    Interrupt,
    End,
}

pub(super) struct Editor {
    /// The one with the history. A question gets its own, so nothing that was typed ahead answers it.
    idle: Option<Inner>,
    reading: Option<JoinHandle<(rustyline::Result<String>, Option<Inner>)>>,
    /// There are none until it is first opened on a terminal.
    modes: Option<Modes>,
    /// Whether keys are kept for it while it is closed.
    catches_keys: bool,
}

impl Editor {
    pub(super) fn new(catches_keys: bool) -> Self {
        Self { idle: None, reading: None, modes: None, catches_keys }
    }

    pub(super) fn is_open(&self) -> bool {
        self.reading.is_some()
    }

    /// Starts to read a line of the conversation, or the answer to a `question`.
    pub(super) fn open(&mut self, question: Option<&str>) {
        self.modes = self.modes.take().or_else(|| Modes::take_over(self.catches_keys));
        let (is_terminal, is_kept) = (io::stdin().is_terminal(), question.is_none());
        let prompt = question.unwrap_or(if is_terminal { "> " } else { "" }).to_owned();
        screen::end_line();
        screen::typing(can_edit().then(|| (prompt.clone(), String::new())));
        let idle = self.idle.take_if(|_| is_kept);
        self.reading = Some(spawn_blocking(move || {
            let behavior = if is_terminal { Behavior::PreferTerm } else { Behavior::Stdio };
            let config = Config::builder().behavior(behavior).color_mode(ColorMode::Forced);
            let config = config.auto_add_history(true).build();
            let (line, editor) = match idle.map_or_else(|| Inner::with_config(config), Ok) {
                Ok(mut editor) => {
                    editor.set_helper(Some(Watcher(prompt.clone())));
                    (editor.readline(&prompt), Some(editor))
                }
                Err(error) => (Err(error), None),
            };
            screen::typing(None);
            (line, editor.filter(|_| is_kept))
        }));
    }

    /// Waits for the open line. Dropping the future loses nothing.
    pub(super) async fn typed(&mut self) -> Result<Typed> {
        let Some(reading) = &mut self.reading else { return pending().await };
        let (line, editor) = reading.await.map_err(io::Error::from)?;
        (self.reading, self.idle) = (None, editor.or(self.idle.take()));
        self.modes.iter().for_each(Modes::set);
        match line {
            Ok(line) => Ok(Typed::Line(line.trim().to_owned())),
            Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
            Err(ReadlineError::Eof) => Ok(Typed::End),
            Err(error) => Err(Error::failed(format!("the input cannot be read: {error}"))
                .hint("`turnstep run -` takes a whole prompt from stdin")),
        }
    }
}

/// Waits until something has been typed, and leaves it to be read.
pub(super) async fn key() -> io::Result<()> {
    // A new registration is ready only for what is there now.
    Receiver::from_owned_fd_unchecked(io::stdin().as_fd().try_clone_to_owned()?)?.readable().await
}

/// Drops what has been typed and not read.
pub(super) fn discard_keys() {
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
}

/// Tells the screen of each change to the line after this prompt.
struct Watcher(String);

impl Highlighter for Watcher {
    fn highlight<'l>(&self, line: &'l str, cursor: usize) -> Cow<'l, str> {
        self.highlight_char(line, cursor, CmdKind::Other);
        line.into()
    }

    fn highlight_char(&self, line: &str, cursor: usize, _: CmdKind) -> bool {
        let (before, after) = line.split_at_checked(cursor).unwrap_or((line, ""));
        screen::typing(Some((format!("{}{before}", self.0), after.to_owned())));
        false
    }
}

impl rustyline::Helper for Watcher {}
impl rustyline::validate::Validator for Watcher {}
impl rustyline::completion::Completer for Watcher {
    type Candidate = String;
}
impl rustyline::hint::Hinter for Watcher {
    type Hint = String;
}
