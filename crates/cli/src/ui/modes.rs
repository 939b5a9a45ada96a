//! The terminal's modes: ours while we use it, again after Ctrl-Z, and the user's when we leave.

use std::io::{self, IsTerminal, Write};

use rustix::{
    process::Signal,
    termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};

use super::screen;

pub(super) struct Modes {
    before: Termios,
    catches_keys: bool,
    resuming: JoinHandle<()>,
}

impl Modes {
    /// With `catches_keys`, the terminal keeps each key and marks each paste for an editor that is
    /// not open yet. Without, it is left alone then, as a command in the background must leave it.
    pub(super) fn take_over(catches_keys: bool) -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let (mut continued, modes) =
            (signal(SignalKind::from_raw(Signal::CONT.as_raw())).ok()?, before.clone());
        let resuming = tokio::spawn(async move {
            while continued.recv().await.is_some() {
                set(&modes, catches_keys);
                screen::redraw();
            }
        });
        Some(Self { before, catches_keys, resuming })
    }

    pub(super) fn set(&self) {
        set(&self.before, self.catches_keys);
    }
}

fn set(before: &Termios, catches_keys: bool) {
    let (mut modes, is_typing) = (before.clone(), screen::is_typing());
    if can_edit() && (catches_keys || is_typing) {
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        // An open editor reads Ctrl-C as a key.
        modes.local_modes.set(LocalModes::ISIG, !is_typing);
        modes.special_codes[SpecialCodeIndex::VMIN] = 1;
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &modes);
        let _ = write!(io::stderr(), "\x1b[?2004h");
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        self.resuming.abort();
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
        // A terminal that takes no output must not hold up our end.
        if can_edit() && screen::has_room(&io::stderr()) {
            let _ = write!(io::stderr(), "\x1b[?2004l");
            screen::typing(None);
        }
    }
}

/// Whether the user can both see a question and answer it.
pub(crate) fn has_a_user() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// In the terminals named here, rustyline leaves the editing to the kernel.
pub(super) fn can_edit() -> bool {
    let name = std::env::var("TERM").unwrap_or_default().to_lowercase();
    has_a_user() && !["dumb", "cons25", "emacs"].contains(&name.as_str())
}
