//! Gives the MCP runtime the config's servers anew whenever they may have changed.

use std::sync::Arc;

use parking_lot::Mutex;
use turnstep::{
    capture::Plugin,
    exec::Local,
    mcp::{ConfigSource, Servers},
};

use crate::{Config, LeftOut, config::Loader, trust::ChangeSearch};

/// A load may walk the whole project, so it never runs under this lock, which every Step takes.
#[derive(Clone)]
pub(crate) struct Reloader(Arc<Mutex<State>>);

struct State {
    loader: Loader,
    config: Arc<Config>,
    has_changed: bool,
    local: Local,
    /// How far the tools had come when that was last looked at.
    activity: Option<u64>,
    servers: Servers,
    left_out: Vec<(String, String)>,
    warnings: Vec<String>,
    unseen: Vec<String>,
}

impl Reloader {
    /// Gives the servers to start with, too.
    pub(crate) fn new(config: Arc<Config>, local: Local) -> (Self, Servers) {
        let mut loader = config.loader.clone();
        loader.search = ChangeSearch::with_watcher(local.clone());
        let activity = local.activity();
        let (servers, left_out, warnings, unseen, has_changed) = Default::default();
        let state = State {
            loader,
            config: config.clone(),
            has_changed,
            local,
            activity,
            servers,
            left_out,
            warnings,
            unseen,
        };
        let reloader = Self(Arc::new(Mutex::new(state)));
        let servers = reloader.adopt(config).unwrap_or_default();
        (reloader, servers)
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.0.lock().config.clone()
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unseen)
    }

    pub(crate) fn set_plugins(&self, plugins: &[Plugin]) {
        let mut state = self.0.lock();
        if state.loader.plugins != plugins {
            (state.loader.plugins, state.has_changed) = (plugins.to_vec(), true);
        }
    }

    /// Fails unless the program at `key` may still start outside the sandbox, just as `first` let it.
    pub(crate) fn still_allows(&self, key: &str, first: &Config) -> Result<(), String> {
        let loader = self.0.lock().loader.clone();
        loader.still_allows(key, &first.definitions, first.programs.get(key))
    }

    /// Gives the servers if they differ, or those that are left out do.
    fn adopt(&self, config: Arc<Config>) -> Option<Servers> {
        let ((servers, not_run), mut warnings, mut left_out) =
            (config.servers(), config.warnings(), Vec::new());
        for (name, why) in not_run {
            let reason = match why {
                LeftOut::Untrusted => {
                    "the user has not trusted its definition as it is now".to_owned()
                }
                LeftOut::Broken(error) => {
                    warnings.push(format!("the MCP server `{name}` is left out: {error}"));
                    error.to_string()
                }
                LeftOut::Disabled => continue,
            };
            left_out.push((name, reason));
        }
        let state = &mut *self.0.lock();
        state.unseen.extend(warnings.iter().filter(|it| !state.warnings.contains(it)).cloned());
        let differs = state.servers != servers || state.left_out != left_out;
        (state.config, state.warnings, state.servers, state.left_out) =
            (config, warnings, servers, left_out);
        differs.then(|| state.servers.clone())
    }
}

impl ConfigSource for Reloader {
    fn is_unchanged(&self) -> bool {
        let state = &mut *self.0.lock();
        let before = std::mem::replace(&mut state.activity, state.local.activity());
        let has_written = state.activity.is_none() || state.activity != before;
        state.has_changed |= state.loader.refresh() || has_written && !state.servers.is_empty();
        !state.has_changed && state.config.stamps.still_hold()
    }

    /// A broken file gives no error here. Its last good version is used instead, because trust in
    /// the files that it names must still be checked.
    fn poll(&self) -> Option<Result<Servers, String>> {
        if self.is_unchanged() {
            return None;
        }
        let mut state = self.0.lock();
        state.has_changed = false;
        let loader = state.loader.clone();
        drop(state);
        self.adopt(loader.load().into()).map(Ok)
    }

    fn left_out(&self) -> Vec<(String, String)> {
        self.0.lock().left_out.clone()
    }
}
