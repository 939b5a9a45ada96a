//! Keeps commands from planting code that the user's git would run outside the sandbox.
//!
//! Before a command, the user's repositories are sealed. Afterwards, a sweep disarms the hooks and
//! settings of any new ones. Everything here blocks.

mod disarm;
mod search;
mod sweep;

use std::{fmt, io, sync::Arc};

use parking_lot::Mutex;

pub(super) use self::sweep::Sweep;
use super::bounds::Bounds;
use crate::{
    files::{transaction, unfinished::Unfinished},
    workspace::Workspace,
};

type Listener = dyn Fn(&str) + Send + Sync;

#[derive(Default)]
pub(crate) struct Guard {
    /// Messages for the model, which the next command's result includes.
    news: Mutex<Vec<String>>,
    /// Receives messages for the user.
    pub(crate) listener: Mutex<Option<Arc<Listener>>>,
}

impl Guard {
    /// Seals the user's repositories.
    pub(super) fn seal(bounds: &mut Bounds, workspace: &Workspace) -> io::Result<()> {
        let roots = bounds.lasting_roots();
        let home = workspace.settings().users_home();
        for repository in search::repositories(&roots, &workspace.repository_hints(&roots)?) {
            if !repository.is_made_in_sandbox() && !repository.is_build_dependency(&roots) {
                bounds.guard(&repository, home.as_deref());
            }
        }
        Ok(())
    }

    pub(super) fn sweep(&self, sweep: &Sweep, workspace: &Workspace, adopts: bool) {
        self.report_sweep(sweep.run(workspace, adopts));
    }

    /// Cleans up after processes that were killed during an edit or a command.
    pub(super) fn recover(&self, unfinished: &Unfinished) {
        for abandoned in unfinished.abandoned() {
            match abandoned.fields.first().and_then(|kind| kind.to_str()) {
                Some(transaction::KIND) => self.tell_the_user(transaction::recover(abandoned)),
                Some(sweep::KIND) => self.report_sweep(Sweep::recover(abandoned)),
                // A later release wrote this note, and will handle it.
                _ => {}
            }
        }
    }

    pub(crate) fn take_news(&self, can_ask: bool) -> Vec<String> {
        let remedy =
            if can_ask { " If the user wants them, set them with `escalate`." } else { "" };
        self.news.lock().drain(..).map(|news| news + remedy).collect()
    }

    pub(super) fn tell_the_model(&self, news: Option<String>) {
        self.news.lock().extend(news);
    }

    /// The user is told too, because a sweep cannot tell the command's work from what the user set up
    /// while it ran.
    fn report_sweep(&self, news: Option<String>) {
        self.tell_the_model(news.clone());
        self.tell_the_user(news.map(|news| format!("{news} If any are yours, rename them back.")));
    }

    fn tell_the_user(&self, notice: Option<String>) {
        let listener = self.listener.lock().clone();
        if let Some((listener, notice)) = listener.zip(notice) {
            listener(&notice);
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
