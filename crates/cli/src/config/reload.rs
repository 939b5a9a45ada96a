//! Gives the MCP runtime the config's servers anew whenever they may have changed.

use std::sync::Arc;

use parking_lot::Mutex;
use turnstep::{
    capture::Plugin,
    exec::Local,
    mcp::{ConfigSource, Servers},
};

use super::{Loaded, Loader};
use crate::{
    project::{Program, Stamps},
    ui::Notices,
};

#[derive(Clone)]
pub(crate) struct Reloader(Arc<Mutex<State>>);

struct State {
    loader: Loader,
    /// The files that trust depends on, as they were when it was last checked.
    stamps: Stamps,
    has_new_plugins: bool,
    local: Local,
    /// How far the tools had come at that check.
    activity: Option<u64>,
    servers: Servers,
    notices: Notices,
}

impl Reloader {
    pub(crate) fn new(
        loader: Loader,
        loaded: &Loaded,
        servers: Servers,
        local: Local,
        notices: Notices,
    ) -> Self {
        let (stamps, activity) = (loaded.stamps.clone(), local.activity());
        let state =
            State { loader, stamps, has_new_plugins: false, local, activity, servers, notices };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn load(&self) -> Loaded {
        self.0.lock().loader.load()
    }

    /// Fails unless the program at `key` may still start outside the sandbox, just as it did. A
    /// project's definition has a `digest`, which must still be trusted.
    pub(crate) fn still_allows(
        &self,
        key: &str,
        digest: Option<&str>,
        program: &Program,
    ) -> Result<(), String> {
        let loaded = self.load();
        let mut trusted = loaded.definitions.iter().filter(|it| it.is_trusted && it.key == key);
        if digest.is_some_and(|digest| !trusted.any(|it| it.digest == digest)) {
            return Err("it has changed since the user trusted it".to_owned());
        }
        match program.changed_since(key, &loaded) {
            Some(file) => {
                Err(format!("{} has changed, and the user has not trusted that", file.display()))
            }
            None => Ok(()),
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
        let before = std::mem::replace(&mut state.activity, state.local.activity());
        let has_written = state.activity.is_none() || state.activity != before;
        if !has_changed && (!has_written || state.servers.is_empty()) && state.stamps.still_hold() {
            return None;
        }
        let loaded = state.loader.load();
        let (servers, problems) = loaded.servers();
        state.stamps = loaded.stamps;
        state
            .notices
            .replace(loaded.warnings.into_iter().chain(problems.iter().map(|it| it.warning())));
        (std::mem::replace(&mut state.servers, servers.clone()) != servers).then_some(Ok(servers))
    }
}
