//! The work around each command and edit that has to look at the whole workspace. It all blocks.

use std::{io, path::PathBuf};

use parking_lot::Mutex;

use super::{
    bounds::Bounds,
    git::{self, Search, Sweep},
    transaction,
    unfinished::Unfinished,
};

#[derive(Debug, Default)]
pub(super) struct Guard {
    search: Search,
    /// What the next command's result tells the model.
    news: Mutex<Vec<String>>,
}

impl Guard {
    /// Seals the user's repositories.
    pub(super) fn seal(&self, bounds: &mut Bounds, home: Option<&PathBuf>) -> io::Result<()> {
        for repository in self.search.under(&bounds.lasting_roots())? {
            if !repository.is_the_sandboxs() {
                bounds.guard(&repository, home.map(PathBuf::as_path));
            }
        }
        Ok(())
    }

    pub(super) fn sweep(&self, sweep: &Sweep, adopts: bool) {
        self.tell(sweep.run(&self.search, adopts));
    }

    /// Tidies up after processes that were killed in an edit or a command.
    pub(super) fn recover(&self, unfinished: &Unfinished) {
        for abandoned in unfinished.abandoned() {
            match abandoned.fields.first().and_then(|kind| kind.to_str()) {
                Some(transaction::KIND) => transaction::recover(abandoned),
                Some(git::KIND) => self.tell(Sweep::recover(abandoned, &self.search)),
                // A later release knows what to do with it.
                _ => {}
            }
        }
    }

    pub(super) fn tell(&self, news: Option<String>) {
        if let Some(news) = news {
            self.news.lock().push(news);
        }
    }

    pub(super) fn take_news(&self) -> Vec<String> {
        std::mem::take(&mut self.news.lock())
    }
}
