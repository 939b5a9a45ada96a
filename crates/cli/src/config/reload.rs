//! Gives the MCP runtime the config's servers anew whenever they may have changed.

use std::sync::Arc;

use parking_lot::Mutex;
use turnstep::{
    capture::Plugin,
    mcp::{ConfigSource, Servers},
};

use super::{Loaded, Loader};
use crate::{project::Stamps, ui::Notices};

#[derive(Clone)]
pub(crate) struct Reloader(Arc<Mutex<State>>);

struct State {
    loader: Loader,
    /// The files that trust depends on, as they were when it was last checked.
    stamps: Stamps,
    has_new_plugins: bool,
    notices: Notices,
}

impl Reloader {
    pub(crate) fn new(loader: Loader, loaded: &Loaded, notices: Notices) -> Self {
        let stamps = loaded.stamps.clone();
        Self(Arc::new(Mutex::new(State { loader, stamps, has_new_plugins: false, notices })))
    }

    pub(crate) fn load(&self) -> Loaded {
        self.0.lock().loader.load()
    }

    /// Fails unless the project's definition of `key` is trusted, and still has this digest.
    pub(crate) fn still_trusts(&self, key: &str, digest: &str) -> Result<(), String> {
        let mut definitions = self.load().definitions.into_iter();
        match definitions.any(|it| it.is_trusted && it.key == key && it.digest == digest) {
            true => Ok(()),
            false => {
                Err("it, or a file that it names, has changed since the user trusted it".to_owned())
            }
        }
    }

    pub(crate) fn set_plugins(&self, plugins: &[Plugin]) {
        let mut state = self.0.lock();
        if state.loader.plugins != plugins {
            (state.loader.plugins, state.has_new_plugins) = (plugins.to_vec(), true);
        }
    }
}

impl ConfigSource for Reloader {
    /// A broken file gives no error here. Its last good version is used instead, because trust in
    /// the files that it names must still be checked.
    fn poll(&self) -> Option<Result<Servers, String>> {
        let state = &mut *self.0.lock();
        let has_changed = state.loader.refresh() | std::mem::take(&mut state.has_new_plugins);
        if !has_changed && state.stamps.still_hold() {
            return None;
        }
        let loaded = state.loader.load();
        let (servers, problems) = loaded.servers();
        state.stamps = loaded.stamps;
        state
            .notices
            .replace(loaded.warnings.into_iter().chain(problems.iter().map(|it| it.warning())));
        Some(Ok(servers))
    }
}
