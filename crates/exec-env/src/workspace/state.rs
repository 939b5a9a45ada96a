//! Passes the watcher's findings on to the change log, the store and the list of secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use turn_core::{FileChanges, TurnKey};

use super::{BEFORE_FIRST_SCAN, Settings, keeper::Keeper};
use crate::{
    checkpoints::{LockedStore, Recorder, Store},
    credentials::SecretFiles,
    failure::WORKSPACE_IS_GONE,
    files::LAG,
    git::{self, Repository, Rules},
    watcher::{Change, ChangeLog, Scope, Snapshot, Stale, Tree, Update},
};

/// The total size of the files whose contents are compared and kept.
const MAX_SNAPSHOT_BYTES: u64 = 1 << 30;

/// Every method may block.
#[derive(Debug)]
pub(super) struct State {
    pub(super) settings: Settings,
    secrets: Arc<SecretFiles>,
    tree: Tree,
    /// This is `None` until the first scan.
    snapshot: Option<Snapshot>,
    log: ChangeLog,
    /// What changed between the first reader's question and the end of the first scan.
    missed: FileChanges,
    /// This is `None` if there is no store, or if the store cannot be written.
    recorder: Option<Recorder>,
    /// The last failure to start one, and when to try again.
    recorder_failure: Option<(String, Instant)>,
    pub(super) running_turns: BTreeMap<TurnKey, RunningTurn>,
    /// The warnings that each turn has had, so that it gets none twice.
    pub(super) warnings_given: BTreeSet<(TurnKey, String)>,
}

/// A turn that has at least one call running.
#[derive(Debug, Default)]
pub(super) struct RunningTurn {
    pub(super) call_count: usize,
    /// The changes that the next call to finish will show.
    pub(super) unreported: Vec<Change>,
}

impl State {
    pub(super) fn new(settings: Settings, secrets: Arc<SecretFiles>) -> Self {
        let Settings { path, home, hidden, max_watches, .. } = &settings;
        let rules = Rules::above(path, home.as_deref());
        Self {
            tree: Tree::new(path, rules, hidden.clone(), *max_watches),
            settings,
            secrets,
            snapshot: None,
            log: ChangeLog::default(),
            missed: FileChanges::default(),
            recorder: None,
            recorder_failure: None,
            running_turns: BTreeMap::new(),
            warnings_given: BTreeSet::new(),
        }
    }

    /// Returns whether [`sync`](Self::sync) has nothing to do, and the store is up to date. This
    /// takes only a few `stat` calls.
    pub(super) fn is_current(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| !snapshot.needs_polling())
            && (self.settings.store.is_none()
                || self.recorder.as_ref().is_some_and(|it| !it.has_lost_its_store()))
            && self.tree.is_quiet()
            && self.secrets.are_current()
    }

    /// Finds and records all changes since the last time.
    pub(super) fn sync(&mut self) {
        self.tree.refresh(Scope::Followed);
        // If the folder has been renamed, its files are not gone, so nothing is recorded.
        if self.tree.has_workspace() {
            let stale = self.tree.take_stale();
            match &self.snapshot {
                None => self.scan(),
                Some(snapshot) if stale.is_empty() && !snapshot.needs_polling() => {}
                Some(_) => self.update(stale),
            }
        }
        for folder in self.tree.take_new_repository_hints() {
            let repository = Repository::of(folder.join(".git"));
            self.secrets.extend(repository.map(|repository| repository.common.join("config")));
        }
        self.secrets.refresh();
    }

    /// Does the first scan for a reader that wants the changes after `asked_at`.
    pub(super) fn sync_for_reader_at(&mut self, asked_at: SystemTime) {
        self.sync();
        self.missed = self.changes_after(asked_at - LAG);
    }

    pub(super) fn changes(&self, since: Option<u64>) -> FileChanges {
        let mut changes = match since {
            None => FileChanges::new(self.log.mark()),
            Some(BEFORE_FIRST_SCAN) => {
                let mut changes = self.log.net_changes(0);
                changes.incomplete |= self.missed.incomplete;
                for (path, change) in &self.missed.files {
                    changes.files.entry(path.clone()).or_insert(*change);
                }
                changes
            }
            Some(mark) => self.log.net_changes(mark),
        };
        changes.untracked = self.untracked_reason();
        changes
    }

    pub(super) fn changes_after(&self, time: SystemTime) -> FileChanges {
        let snapshot = self.snapshot.as_ref();
        let changes = snapshot.map(|snapshot| snapshot.changes_after(&self.settings.path, time));
        let mut changes = changes.unwrap_or_default();
        changes.mark = self.log.mark();
        changes.untracked = self.untracked_reason();
        changes
    }

    /// Returns a reason if some of the files that git does not ignore are not followed.
    pub(super) fn untracked_reason(&self) -> Option<String> {
        if self.tree.has_workspace() {
            self.tree.limit_reached()
        } else if self.settings.path.parent().is_none() {
            Some("the working directory is the whole file system".to_owned())
        } else {
            Some(WORKSPACE_IS_GONE.to_owned())
        }
    }

    pub(super) fn repository_hints(&mut self, roots: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        self.tree.repository_hints(roots)
    }

    pub(super) fn writes_since(&mut self, top: &Path, mark: u64) -> (u64, Option<Vec<PathBuf>>) {
        self.tree.writes_since(top, mark)
    }

    /// Makes sure that the store holds the current files and knows the running turns.
    pub(super) fn save_running_turns(&mut self, store: &Store) -> io::Result<()> {
        let recorder = match self.recorder.take() {
            Some(recorder) if !recorder.has_lost_its_store() => recorder,
            _ => self.start_recorder(store)?,
        };
        recorder.set_running_turns(self.running_turns.keys())?;
        self.recorder = Some(recorder);
        Ok(())
    }

    /// Records the changes of calls whose processes were killed.
    pub(super) fn recover_calls(&mut self, store: &Store) -> io::Result<()> {
        self.recorder = None;
        self.save_running_turns(store)
    }

    /// Takes the first snapshot. If the store fails, the next call tries again and tells the user.
    fn scan(&mut self) {
        self.recorder = self.settings.store.clone().and_then(|it| self.start_recorder(&it).ok());
        if self.recorder.is_none() {
            // If nobody asks what has changed, the names of the files are enough.
            let max_bytes = if self.settings.is_tracking { MAX_SNAPSHOT_BYTES } else { 0 };
            let mut snapshot = Snapshot::new(max_bytes);
            let _ = self.update_all(&mut snapshot, None);
            self.snapshot = Some(snapshot);
        }
        let Settings { path: workspace, .. } = &self.settings;
        let paths = self.snapshot.iter().flat_map(Snapshot::entries).map(|(path, _)| path);
        let secret_files: Vec<_> = paths.filter(|path| SecretFiles::is_usual_name(path)).collect();
        // `git diff` would show the old values of those that are tracked.
        let is_in_users_repository =
            || git::around([&**workspace]).first().is_some_and(|it| !it.is_made_in_sandbox());
        if !secret_files.is_empty() && is_in_users_repository() {
            self.secrets.add_contents(&git::stored_versions(workspace, &secret_files));
        }
        self.secrets.extend(secret_files.iter().map(|path| workspace.join(path)));
        self.secrets.find_stores(self.settings.users_home().as_deref(), workspace);
    }

    /// An attempt may read the whole workspace before it fails, so a slow failure is followed by a pause
    /// of nine times its length, less a second. A quick failure can be retried at once.
    fn start_recorder(&mut self, store: &Store) -> io::Result<Recorder> {
        let started = Instant::now();
        if let Some((reason, _)) =
            self.recorder_failure.as_ref().filter(|(_, retry)| started < *retry)
        {
            return Err(io::Error::other(reason.clone()));
        }
        self.try_start_recorder(store).inspect_err(|error| {
            let pause = (9 * started.elapsed()).saturating_sub(Duration::from_secs(1));
            self.recorder_failure = Some((error.to_string(), Instant::now() + pause));
        })
    }

    fn try_start_recorder(&mut self, store: &Store) -> io::Result<Recorder> {
        if !self.tree.has_workspace() {
            return Err(io::Error::other(self.untracked_reason().unwrap_or_default()));
        }
        let mut locked = store.lock()?;
        for contents in store.secret_files() {
            self.secrets.add_contents(&contents);
        }
        let (recorder, snapshot) =
            Recorder::start(&mut locked, MAX_SNAPSHOT_BYTES, &mut |snapshot, store| {
                self.update_all(snapshot, Some(store))
            })?;
        self.snapshot = Some(snapshot);
        let _ = locked.prune_if_due();
        Ok(recorder)
    }

    fn update_all(
        &self,
        snapshot: &mut Snapshot,
        store: Option<&mut LockedStore>,
    ) -> io::Result<Vec<Update>> {
        let mut keeper = Keeper::new(&self.settings, &self.secrets, store);
        let updates = snapshot
            .update_all(&self.tree, &mut |path, digest, bytes| keeper.keep(path, digest, bytes));
        keeper.finish().map(|()| updates)
    }

    fn update(&mut self, stale: Stale) {
        let Some(snapshot) = &mut self.snapshot else { return };
        // A recorder that misses an update is dropped. Its successor then finds the same changes.
        let recorder = self.recorder.take().filter(|recorder| !recorder.has_lost_its_store());
        let store = self.settings.store.as_ref().filter(|_| recorder.is_some());
        let mut store = store.and_then(|store| store.lock().ok());

        let mut keeper = Keeper::new(&self.settings, &self.secrets, store.as_mut());
        let updates = snapshot
            .update(&self.tree, stale, &mut |path, digest, bytes| keeper.keep(path, digest, bytes));
        if let (Ok(()), Some(mut recorder), Some(mut store)) = (keeper.finish(), recorder, store)
            && recorder.record(&mut store, snapshot, &updates, self.running_turns.keys()).is_ok()
        {
            self.recorder = Some(recorder);
            let _ = store.prune_if_due();
        }

        for Update { path, change, is_reported, .. } in updates {
            if SecretFiles::is_usual_name(&path.0) {
                self.secrets.extend([self.settings.path.join(path.0)]);
            }
            let Some(change) = change else { continue };
            for turn in self.running_turns.values_mut() {
                turn.unreported.push(change.clone());
            }
            if is_reported {
                self.log.push(change);
            }
        }
    }
}
