//! The work around each command and edit that has to look at the whole workspace. It all blocks.

mod disarm;
mod search;
mod sweep;

use std::{fmt, io, path::PathBuf, sync::Arc};

use parking_lot::Mutex;

pub(crate) use self::{search::*, sweep::Sweep};
use super::bounds::Bounds;
use crate::files::{transaction, unfinished::Unfinished};

pub(crate) type Listener = dyn Fn(&str) + Send + Sync;

#[derive(Default)]
pub(crate) struct Guard {
    search: Search,
    /// What the next command's result tells the model.
    news: Mutex<Vec<String>>,
    /// Tells the user.
    pub(crate) listener: Mutex<Option<Arc<Listener>>>,
}

impl Guard {
    /// Seals the user's repositories.
    pub(crate) fn seal(&self, bounds: &mut Bounds, home: Option<&PathBuf>) -> io::Result<()> {
        let roots = bounds.lasting_roots();
        for repository in self.search.under(&roots)? {
            if !repository.is_the_sandboxs() && !repository.is_a_builds_download(&roots) {
                bounds.guard(&repository, home.map(PathBuf::as_path));
            }
        }
        Ok(())
    }

    pub(crate) fn sweep(&self, sweep: &Sweep, adopts: bool) {
        self.tell_of_sweep(sweep.run(&self.search, adopts));
    }

    /// Tidies up after processes that were killed in an edit or a command.
    pub(crate) fn recover(&self, unfinished: &Unfinished) {
        for abandoned in unfinished.abandoned() {
            match abandoned.fields.first().and_then(|kind| kind.to_str()) {
                Some(transaction::KIND) => self.tell_the_user(transaction::recover(abandoned)),
                Some(sweep::KIND) => self.tell_of_sweep(Sweep::recover(abandoned, &self.search)),
                // A later release knows what to do with it.
                _ => {}
            }
        }
    }

    pub(crate) fn take_news(&self, can_ask: bool) -> Vec<String> {
        let cure = if can_ask { " If the user wants them, set them with `escalate`." } else { "" };
        self.news.lock().drain(..).map(|news| news + cure).collect()
    }

    /// A sweep cannot tell the command's doing from what the user set up while it ran.
    fn tell_of_sweep(&self, news: Option<String>) {
        let Some(news) = news else { return };
        self.news.lock().push(news.clone());
        self.tell_the_user(Some(format!("{news} If any are yours, rename them back.")));
    }

    fn tell_the_user(&self, notice: Option<String>) {
        let listener = self.listener.lock().clone();
        listener.zip(notice).iter().for_each(|(listener, notice)| listener(notice));
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
