//! Tells any number of sessions which files changed, from one set of watches.
//!
//! The kernel queues an event before the write returns. So draining the queue at capture finds all
//! that a tool wrote before it returned, with no thread, no delay and no walk.

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::SystemTime,
};

use tokio::sync::Mutex;
use turn_core::{FileChange, FileChanges};

use super::tree::Tree;
use crate::git::Rules;

/// How many changes are kept for sessions that have yet to ask.
const MOST_LOGGED: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Tracker {
    state: Arc<Mutex<State>>,
    first_walk: Arc<FirstWalk>,
}

#[derive(Debug)]
struct State {
    tree: Result<Tree, String>,
    log: Log,
}

/// What the thread that sets the watches shares with the tracker.
#[derive(Debug, Default)]
pub(crate) struct FirstWalk {
    /// When a session first asked. What the walk finds changed after that, it has missed.
    pub(crate) asked_at: OnceLock<SystemTime>,
    pub(crate) is_abandoned: AtomicBool,
    is_done: AtomicBool,
}

impl Tracker {
    pub(crate) fn start(root: &Path, home: Option<&Path>, hidden: &Arc<[PathBuf]>) -> Arc<Self> {
        let tree = Err("their watches could not be set".to_owned());
        let state = Arc::new(Mutex::new(State { tree, log: Log::default() }));
        let first_walk = Arc::<FirstWalk>::default();
        let (root, home, hidden) = (root.to_owned(), home.map(Path::to_owned), hidden.clone());
        let (held, walk) = (state.clone().try_lock_owned(), first_walk.clone());
        let _ = std::thread::Builder::new().name("turnstep-watch".to_owned()).spawn(move || {
            if let Ok(mut state) = held {
                let rules = Rules::above(&root, home.as_deref());
                state.tree = Tree::watch(root, hidden, rules, &walk, &mut state.log);
                walk.is_done.store(true, SeqCst);
            }
        });
        Arc::new(Self { state, first_walk })
    }

    pub(crate) async fn changes(&self, since: Option<u64>) -> FileChanges {
        // A session's first Step has no changes to tell, so it need not wait for the watches.
        if since.is_none() && !self.first_walk.is_done.load(SeqCst) {
            self.first_walk.asked_at.get_or_init(SystemTime::now);
            return FileChanges::default();
        }
        let mut state = self.state.clone().lock_owned().await;
        if !state.tree.as_mut().is_ok_and(Tree::has_events) {
            return state.changes(since);
        }
        // A new folder may hold any number of files, so this leaves the thread that runs the loop.
        let flushing = tokio::task::spawn_blocking(move || {
            let State { tree, log } = &mut *state;
            if let Ok(Err(reason)) = tree.as_mut().map(|tree| tree.flush(log)) {
                *tree = Err(reason);
            }
            state.changes(since)
        });
        flushing.await.unwrap_or_else(|_| {
            let mut lost = FileChanges::new(since.unwrap_or(0));
            lost.incomplete = true;
            lost
        })
    }

    pub(crate) async fn changes_after(&self, time: SystemTime) -> FileChanges {
        let mut changes = FileChanges::new(self.changes(Some(u64::MAX)).await.mark);
        let state = self.state.clone().lock_owned().await;
        let looking = tokio::task::spawn_blocking(move || {
            match &state.tree {
                Ok(tree) => tree.changes_after(time, &mut changes),
                Err(reason) => changes.untracked = Some(reason.clone()),
            }
            changes
        });
        looking.await.unwrap_or_default()
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.first_walk.is_abandoned.store(true, SeqCst);
    }
}

impl State {
    fn changes(&self, since: Option<u64>) -> FileChanges {
        let mark = self.log.forgotten + self.log.entries.len() as u64;
        let mut changes = FileChanges::new(mark);
        match (&self.tree, since) {
            (Err(reason), _) => changes.untracked = Some(reason.clone()),
            (Ok(_), Some(since)) => self.log.sum_up(since, &mut changes),
            (Ok(_), None) => {}
        }
        changes
    }
}

/// Changes in order. A mark is a count of entries, and `None` stands for changes that were missed.
#[derive(Debug, Default)]
pub(crate) struct Log {
    entries: VecDeque<Option<(PathBuf, FileChange)>>,
    forgotten: u64,
}

impl Log {
    pub(crate) fn push(&mut self, entry: Option<(PathBuf, FileChange)>) {
        self.entries.push_back(entry);
        if self.entries.len() > MOST_LOGGED {
            self.entries.pop_front();
            self.forgotten += 1;
        }
    }

    fn sum_up(&self, since: u64, changes: &mut FileChanges) {
        changes.incomplete = since < self.forgotten;
        // For each file, whether it was there before, and whether it is now.
        let mut files = BTreeMap::<&Path, (bool, bool)>::new();
        for entry in self.entries.iter().skip(since.saturating_sub(self.forgotten) as usize) {
            let Some((path, change)) = entry else {
                changes.incomplete = true;
                continue;
            };
            let state = files.entry(path).or_insert((*change != FileChange::Created, false));
            state.1 = *change != FileChange::Deleted;
        }
        changes.files.extend(files.into_iter().filter_map(|(path, state)| {
            let change = match state {
                (false, true) => FileChange::Created,
                (true, true) => FileChange::Changed,
                (true, false) => FileChange::Deleted,
                (false, false) => return None,
            };
            Some((path.to_owned(), change))
        }));
    }
}
