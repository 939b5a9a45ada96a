//! The one source of knowledge about what has changed in a workspace.
//!
//! The model's list of changed files, the checkpoints, the search for repositories and the masking
//! of the project's secrets all go by the same watcher. A [`Workspace`] connects them to it.

mod calls;
mod keeper;
mod state;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::SystemTime,
};

use tokio::sync::Mutex;
use turn_core::{FileChanges, Secrets};

pub(crate) use self::calls::RunningCall;
use self::state::State;
use crate::{
    checkpoints::Store,
    credentials::{LocalStores, SecretFiles},
    process::blocking,
};

/// The mark of a reader that asked before the first scan was done.
const BEFORE_FIRST_SCAN: u64 = u64::MAX;

/// A workspace with up to this many entries and bytes is scanned in a few milliseconds.
const MAX_SMALL_ENTRIES: usize = 200;
const MAX_SMALL_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    /// The workspace's resolved path.
    pub(crate) path: PathBuf,
    pub(crate) home: Option<PathBuf>,
    /// The resolved paths that are never read or reported.
    pub(crate) hidden: Arc<[PathBuf]>,
    /// Whether the model is told about changed files.
    pub(crate) is_tracking: bool,
    pub(crate) store: Option<Store>,
    pub(crate) max_watches: Option<usize>,
}

/// The answer of [`Local::writes_since`](crate::Local::writes_since).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Writes {
    /// The mark to ask with next time.
    pub mark: u64,
    /// The absolute paths that were written, which may include some outside the folder. This is
    /// `None` if anything else may have happened, such as a rename, so the folder must be walked.
    pub files: Option<Vec<PathBuf>>,
}

/// Clones share their state. Nothing is read or watched until the first use.
#[derive(Debug, Clone)]
pub(crate) struct Workspace(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    settings: Settings,
    /// This is `None` until the first use.
    state: Arc<Mutex<Option<State>>>,
    /// Whether the first scan is done. This can be read while a scan holds the lock on `state`.
    has_scanned: AtomicBool,
    secrets: Arc<SecretFiles>,
    first_secrets: Once,
}

impl Settings {
    /// Credentials are hidden even if no home was given to read skills from.
    pub(crate) fn users_home(&self) -> Option<PathBuf> {
        self.home.clone().or_else(std::env::home_dir)
    }
}

impl Workspace {
    pub(crate) fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared {
            settings,
            state: Arc::default(),
            has_scanned: AtomicBool::new(false),
            secrets: Arc::default(),
            first_secrets: Once::new(),
        }))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Returns the files that changed after the mark `since`, or `None` if files are not tracked.
    pub(crate) async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
        let Settings { is_tracking, store, .. } = self.settings();
        // A session's first Step has no changes to report, so the scan can run while the model thinks.
        if since.is_none() && (*is_tracking || store.is_some()) && self.scans_in_background() {
            return is_tracking.then(|| FileChanges::new(BEFORE_FIRST_SCAN));
        }
        if !is_tracking {
            return None;
        }
        let changes = self.when_current(move |state| state.changes(since)).await;
        Some(changes.unwrap_or_else(|_| {
            let mut lost = FileChanges::new(since.unwrap_or(0));
            lost.incomplete = true;
            lost
        }))
    }

    /// Returns the files that changed after `time`, which may be before this process started.
    pub(crate) async fn changes_after(&self, time: SystemTime) -> Option<FileChanges> {
        if !self.settings().is_tracking {
            return None;
        }
        self.with_state(move |state| state.changes_after(time)).await.ok()
    }

    /// Returns the secrets in the project's files, including those that are found later.
    pub(crate) fn secrets(&self) -> Secrets {
        // The first request may quote these files, and does not wait for the scan.
        self.0.first_secrets.call_once(|| {
            self.0.secrets.add_around(&self.settings().path);
            self.0.secrets.refresh();
        });
        self.0.secrets.secrets()
    }

    /// Reads the secrets in the files that have changed.
    pub(crate) async fn refresh_secrets(&self) {
        let _ = self.when_current(|_| ()).await;
    }

    /// Finds the user's credential stores, and masks the secrets of those that are not hidden.
    pub(crate) fn credential_stores(&self, cwd: &Path) -> LocalStores {
        self.0.secrets.find_stores(self.settings().users_home().as_deref(), cwd)
    }

    /// Returns the folders under `roots` that may be or contain a repository, and watches those
    /// roots from now on. This blocks.
    pub(crate) fn repository_hints(&self, roots: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        let mut state = self.0.state.blocking_lock();
        self.initialized(&mut state).repository_hints(roots)
    }

    /// Returns the files that were written after `mark`. During a scan, it returns no list rather than
    /// wait.
    pub(crate) fn writes_since(&self, top: &Path, mark: u64) -> Writes {
        let mut slot = self.0.state.try_lock().ok();
        match slot.as_mut().and_then(|slot| slot.as_mut()) {
            Some(state) => {
                let (mark, files) = state.writes_since(top, mark);
                Writes { mark, files }
            }
            None => Writes { mark: 0, files: None },
        }
    }

    /// Starts the first scan on a thread if the workspace is large. Returns whether it is running.
    fn scans_in_background(&self) -> bool {
        if self.0.has_scanned.load(SeqCst) {
            return false;
        }
        let Ok(mut slot) = self.0.state.clone().try_lock_owned() else { return true };
        if self.settings().is_tracking && is_small(&self.settings().path) {
            return false;
        }
        let workspace = self.clone();
        let asked_at = SystemTime::now();
        // Unlike a blocking task, a thread does not keep the runtime from shutting down.
        let scan = std::thread::Builder::new().name("turnstep-scan".to_owned()).spawn(move || {
            workspace.initialized(&mut slot).sync_for_reader_at(asked_at);
            workspace.0.has_scanned.store(true, SeqCst);
        });
        scan.is_ok()
    }

    /// Brings the state up to date and calls `work`, which must be quick. If nothing has happened,
    /// no other thread is needed.
    async fn when_current<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> io::Result<T> {
        if let Some(state) = self.0.state.lock().await.as_mut().filter(|state| state.is_current()) {
            return Ok(work(state));
        }
        self.with_state(work).await
    }

    /// Brings the state up to date and calls `work`, on a thread that may block.
    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> io::Result<T> {
        let mut slot = self.0.state.clone().lock_owned().await;
        let workspace = self.clone();
        blocking(move || {
            let state = workspace.initialized(&mut slot);
            state.sync();
            workspace.0.has_scanned.store(true, SeqCst);
            work(state)
        })
        .await
    }

    fn initialized<'a>(&self, slot: &'a mut Option<State>) -> &'a mut State {
        slot.get_or_insert_with(|| State::new(self.settings().clone(), self.0.secrets.clone()))
    }
}

fn is_small(workspace: &Path) -> bool {
    let mut pending = vec![workspace.to_owned()];
    let (mut count, mut bytes) = (0, 0);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            count += 1;
            if metadata.is_dir() {
                pending.push(entry.path());
            } else {
                bytes += metadata.len();
            }
            if count > MAX_SMALL_ENTRIES || bytes > MAX_SMALL_BYTES {
                return false;
            }
        }
    }
    true
}
