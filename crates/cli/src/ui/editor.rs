//! Lines typed between turns, with line editing and a history.

use std::io::{self, IsTerminal};

use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rustyline::{DefaultEditor, error::ReadlineError};
use tokio::task::spawn_blocking;

use super::Signals;
use crate::error::{Error, Result};

/// It lends its editor to another thread for each line.
pub(crate) struct LineEditor(Option<DefaultEditor>);

impl LineEditor {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Some(DefaultEditor::new().map_err(unreadable)?)))
    }

    /// Gives `None` at the end of input, and an empty line for Ctrl-C.
    pub(super) async fn line(&mut self, signals: &mut Signals) -> Result<Option<String>> {
        let Some(mut editor) = self.0.take() else { return Ok(None) };
        let is_terminal = io::stdin().is_terminal();
        let prompt = if is_terminal { "> " } else { "" };
        let before = tcgetattr(io::stdin());
        let mut reading = spawn_blocking(move || (editor.readline(prompt), editor));
        let (line, editor) = loop {
            tokio::select! {
                read = &mut reading => break read.map_err(io::Error::from)?,
                () = signals.next() => {}
            }
            if signals.must_exit || !is_terminal {
                // The editor still has the terminal in raw mode.
                let _ = before.map(|before| tcsetattr(io::stdin(), OptionalActions::Now, &before));
                return Err(Error::interrupted());
            }
        };
        let editor = self.0.insert(editor);
        match line {
            Ok(line) => {
                let _ = editor.add_history_entry(&line);
                Ok(Some(line.trim().to_owned()))
            }
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(unreadable(error)),
        }
    }
}

fn unreadable(error: ReadlineError) -> Error {
    Error::failed(format!("the input cannot be read: {error}"))
        .hint("`turnstep run -` takes a whole prompt from stdin")
}
