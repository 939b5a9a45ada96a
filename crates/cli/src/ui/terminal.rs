//! Detects what the terminal can do, and sets and restores its modes.

use std::io::{self, IsTerminal, Write};

use rustix::{
    process::{Signal, getpgrp},
    termios::{
        LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcsetattr,
    },
};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};

use super::screen;

const ENABLE_BRACKETED_PASTE: &str = "\x1b[?2004h";
const DISABLE_BRACKETED_PASTE: &str = "\x1b[?2004l";

/// Returns whether the user can both see a question and answer it.
pub(crate) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Returns whether rustyline edits the line itself, instead of leaving that to the kernel.
pub(super) fn can_edit() -> bool {
    is_interactive() && !is_dumb()
}

/// Returns whether a line on stderr can be redrawn in place. A background process must not do that,
/// because it would overwrite the shell's prompt.
pub(super) fn can_animate() -> bool {
    !is_dumb() && tcgetpgrp(io::stderr()) == Ok(getpgrp())
}

/// Returns whether `TERM` names one of the terminals that rustyline does not support.
fn is_dumb() -> bool {
    let name = std::env::var("TERM").unwrap_or_default().to_lowercase();
    ["dumb", "cons25", "emacs"].contains(&name.as_str())
}

/// Keeps the terminal in the modes that the editor needs, also after Ctrl-Z and `fg`. Dropping it
/// restores the original modes.
pub(super) struct TerminalModes {
    original: Termios,
    allows_type_ahead: bool,
    /// The task that applies the modes again after each SIGCONT.
    resume_task: JoinHandle<()>,
}

impl TerminalModes {
    /// Saves the current modes. Returns `None` if stdin is not a terminal.
    ///
    /// With `allows_type_ahead`, the terminal keeps keys and marks pastes even while the editor is
    /// closed. Without it, the terminal is left alone at those times, so that the command can run in
    /// the background.
    pub(super) fn save(allows_type_ahead: bool) -> Option<Self> {
        let original = tcgetattr(io::stdin()).ok()?;
        let mut resumes = signal(SignalKind::from_raw(Signal::CONT.as_raw())).ok()?;
        let modes = original.clone();
        let resume_task = tokio::spawn(async move {
            while resumes.recv().await.is_some() {
                apply(&modes, allows_type_ahead);
                screen::redraw_editor_line();
            }
        });
        Some(Self { original, allows_type_ahead, resume_task })
    }

    /// Sets the modes that suit the editor's current state.
    pub(super) fn apply(&self) {
        apply(&self.original, self.allows_type_ahead);
    }
}

impl Drop for TerminalModes {
    fn drop(&mut self) {
        self.resume_task.abort();
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
        // A stopped terminal must not keep the process from exiting.
        if can_edit() && screen::is_writable(&io::stderr()) {
            let _ = write!(io::stderr(), "{DISABLE_BRACKETED_PASTE}");
            screen::set_editor_line(None);
        }
    }
}

fn apply(original: &Termios, allows_type_ahead: bool) {
    let is_editing = screen::is_editing();
    if can_edit() && (allows_type_ahead || is_editing) {
        let mut modes = original.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        // An open editor reads Ctrl-C as a key.
        modes.local_modes.set(LocalModes::ISIG, !is_editing);
        modes.special_codes[SpecialCodeIndex::VMIN] = 1;
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &modes);
        let _ = write!(io::stderr(), "{ENABLE_BRACKETED_PASTE}");
    }
}
