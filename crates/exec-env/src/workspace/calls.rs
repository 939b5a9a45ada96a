//! Marks the start and end of each call, so that the changes in between count as its work.

use std::{io, mem};

use tokio::runtime::Handle;
use turn_core::TurnKey;

use super::{Workspace, state::State};
use crate::{
    checkpoints::{NetChanges, Store, UndoError},
    failure::list_names,
    process::blocking,
    watcher::Version,
};

/// How many warnings are remembered, so that they are not repeated.
const MAX_WARNINGS: usize = 1000;
/// How many files one warning names.
const MAX_NAMED: usize = 10;

/// While this exists, every change in the workspace counts as its turn's work.
pub(crate) struct RunningCall {
    workspace: Workspace,
    /// This is `None` once the call has finished.
    turn: Option<TurnKey>,
    /// Tells the user that the call's changes may not be undoable.
    pub(crate) warning: Option<String>,
}

impl Workspace {
    /// Saves the current files as the user's, and starts a call.
    pub(crate) async fn start_call(&self, turn: TurnKey) -> io::Result<RunningCall> {
        let workspace = self.clone();
        // The call is created along with its count, so that it also ends if this future is dropped.
        self.when_current(move |state| {
            let store = workspace.settings().store.as_ref();
            state.running_turns.entry(turn.clone()).or_default().call_count += 1;
            let problem = store.and_then(|store| {
                let failure = save_running_turns(state, store);
                let limit = state.untracked_reason();
                limit.map(|reason| format!("Some changes cannot be undone: {reason}.")).or(failure)
            });
            let warning = problem.filter(|warning| is_first_time(state, &turn, warning));
            RunningCall { workspace, turn: Some(turn), warning }
        })
        .await
    }

    /// Returns the store, after recording the changes of any process that was killed during a call.
    pub(crate) async fn recovered_store(&self) -> Result<Store, UndoError> {
        let store = self.settings().store.clone().ok_or(UndoError::NoCheckpoints)?;
        if store.has_unfinished_calls() && self.settings().path.is_dir() {
            let own_store = store.clone();
            let recovery = self.with_state(move |state| state.recover_calls(&own_store)).await;
            recovery.flatten().map_err(|source| store.error(source))?;
        }
        let secrets = self.0.secrets.clone();
        let own_store = store.clone();
        let reading = blocking(move || {
            for contents in own_store.secret_files() {
                secrets.add_contents(&contents);
            }
        });
        reading.await.map_err(|source| store.error(source))?;
        Ok(store)
    }
}

impl RunningCall {
    /// Ends the call. Returns what has changed, and warnings about changes that cannot be undone.
    pub(crate) async fn finish(mut self) -> (NetChanges, Vec<String>) {
        let workspace = self.workspace.clone();
        let ending = workspace.when_current(move |state| Some(end_call(state, self.turn.take()?)));
        ending.await.ok().flatten().unwrap_or_default()
    }
}

impl Drop for RunningCall {
    /// Without a runtime, the call stays unfinished in the store, as if this process had been killed.
    fn drop(&mut self) {
        if let Some((turn, runtime)) = self.turn.take().zip(Handle::try_current().ok()) {
            let workspace = self.workspace.clone();
            runtime
                .spawn(async move { workspace.when_current(|state| end_call(state, turn)).await });
        }
    }
}

fn end_call(state: &mut State, turn: TurnKey) -> (NetChanges, Vec<String>) {
    let running = state.running_turns.entry(turn.clone()).or_default();
    let changes: NetChanges = mem::take(&mut running.unreported).into_iter().collect();
    running.call_count = running.call_count.saturating_sub(1);
    if running.call_count == 0 {
        state.running_turns.remove(&turn);
    }
    let Some(store) = state.settings.store.clone() else { return Default::default() };
    let problem = save_running_turns(state, &store);
    let problem = problem.filter(|warning| is_first_time(state, &turn, warning));
    let not_kept = name_files_not_kept(state, &turn, &changes);
    (changes, problem.into_iter().chain(not_kept).collect())
}

/// Returns a warning if that fails.
fn save_running_turns(state: &mut State, store: &Store) -> Option<String> {
    let error = state.save_running_turns(store).err()?;
    let path = store.path().display();
    Some(format!(
        "Changes cannot be undone, because no checkpoint can be written to {path}: {error}."
    ))
}

fn name_files_not_kept(state: &mut State, turn: &TurnKey, changes: &NetChanges) -> Option<String> {
    let is_unread = |version: &Option<Version>| matches!(version, Some(Version::Unread { .. }));
    let not_kept = changes.of_files().filter(|change| {
        is_unread(&change.before) || change.before.is_some() && is_unread(&change.after)
    });
    let names = not_kept.map(|change| format!("{:?}", change.path.0));
    let names: Vec<_> = names.filter(|name| is_first_time(state, turn, name)).collect();
    (!names.is_empty()).then(|| {
        format!(
            "Undo cannot restore these files, because they are too large to keep, unreadable, or \
             hold credentials: {}.",
            list_names(names, MAX_NAMED)
        )
    })
}

fn is_first_time(state: &mut State, turn: &TurnKey, warning: &str) -> bool {
    if state.warnings_given.len() >= MAX_WARNINGS {
        state.warnings_given.clear();
    }
    state.warnings_given.insert((turn.clone(), warning.to_owned()))
}
