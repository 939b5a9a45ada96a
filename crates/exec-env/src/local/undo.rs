//! Checkpoints around each call, and showing, undoing and redoing a turn.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use turn_core::{CallChanges, Checkpoint, Environment, Turn, async_trait};

use super::{Local, tasks::Tasks};
use crate::{
    checkpoints::{Differ, Direction, Restored, Store, TurnChanges, UndoError},
    process::blocking,
    workspace::RunningCall,
};

impl Local {
    /// Saves the workspace's files before each call, so that a turn can be [undone](Self::undo).
    /// The copies go into `folder`, which several workspaces and processes can share. Tools cannot
    /// reach it.
    ///
    /// This covers the files that git does not ignore, up to 64 MiB each, and ignored files up to
    /// 1 MiB outside dependency and build folders. Turns are kept for 30 days, and within 4 GiB.
    #[must_use]
    pub fn keeping_checkpoints_in(self, folder: impl AsRef<Path>) -> Self {
        let store = Store::new(&self.cwd().join(&folder), self.cwd());
        let local = self.protecting(folder);
        local.with_folder(|folder| folder.with_settings(|settings| settings.store = Some(store)))
    }

    /// Returns what [`undo`](Self::undo) would revert: the changes of the newest turn of `session`
    /// that changed files and has not been undone.
    ///
    /// # Errors
    ///
    /// Fails if no checkpoints are kept, or if they cannot be read.
    pub async fn last_changes(&self, session: &str) -> Result<Option<TurnChanges>, UndoError> {
        let secrets = turn_core::Machine::secrets(self);
        self.with_store(session, move |store, session| {
            let differ = Differ::new(store, secrets);
            let last = store.last_changes(session)?;
            Ok(last.map(|(turn, changes)| TurnChanges { turn, diff: differ.unified(&changes) }))
        })
        .await
    }

    /// Reverts what changed during the calls of the newest turn of `session` that changed files.
    /// Calling it again reverts the turn before. Returns `None` if there is nothing left to undo.
    ///
    /// A file that has changed since is left alone. Every version that this replaces is kept for
    /// [`redo`](Self::redo). The model learns of the undo in its next Step. If the future is dropped,
    /// an undo that has begun still runs to its end.
    ///
    /// # Errors
    ///
    /// Fails if no checkpoints are kept, if they cannot be used, if the session is running a call, or
    /// if the workspace is gone. A file that cannot be restored is not an error, and is listed in
    /// [`Restored::skipped`].
    pub async fn undo(&self, session: &str) -> Result<Option<Restored>, UndoError> {
        self.restore(session, Direction::Undo).await
    }

    /// Takes back the last [`undo`](Self::undo) of `session`. Returns `None` if there is none.
    ///
    /// # Errors
    ///
    /// Returns the same errors as [`undo`](Self::undo).
    pub async fn redo(&self, session: &str) -> Result<Option<Restored>, UndoError> {
        self.restore(session, Direction::Redo).await
    }

    async fn restore(
        &self,
        session: &str,
        direction: Direction,
    ) -> Result<Option<Restored>, UndoError> {
        let workspace = self.cwd().to_owned();
        self.with_store(session, move |store, session| {
            store.restore(&workspace, session, direction)
        })
        .await
    }

    async fn with_store<T: Send + 'static>(
        &self,
        session: &str,
        work: impl FnOnce(&Store, &str) -> Result<T, UndoError> + Send + 'static,
    ) -> Result<T, UndoError> {
        self.recover().await;
        let store = self.folder.workspace().recovered_store().await?;
        let own_store = store.clone();
        let session = session.to_owned();
        blocking(move || work(&own_store, &session)).await.map_err(|source| store.error(source))?
    }
}

pub(super) struct CallCheckpoint {
    call: RunningCall,
    tasks: Arc<Tasks>,
    /// This is `None` if no checkpoints are kept.
    differ: Option<Differ>,
    paths: DisplayedPaths,
}

impl CallCheckpoint {
    pub(super) async fn take(local: &Local, turn: &Turn) -> Option<Self> {
        let workspace = local.folder.workspace();
        let call = workspace.start_call(turn.key()).await.ok()?;
        let store = workspace.settings().store.as_ref();
        let differ = store.map(|store| Differ::new(store, turn.secrets()));
        Some(Self {
            call,
            tasks: local.tasks.clone(),
            differ,
            paths: DisplayedPaths::new(local, turn),
        })
    }
}

#[async_trait]
impl Checkpoint for CallCheckpoint {
    fn warning(&self) -> Option<&str> {
        self.call.warning.as_deref()
    }

    async fn finish(self: Box<Self>) -> CallChanges {
        let Self { call, tasks, differ, paths } = *self;
        tasks.wait_for_stopped().await;
        let (changes, warnings) = call.finish().await;
        let mut result = CallChanges::default();
        result.warnings = warnings;
        if let Some(differ) = differ.filter(|_| changes.of_files().next().is_some()) {
            let edits = blocking(move || differ.edits(&changes, |path| paths.display(path)));
            result.edits = edits.await.unwrap_or_default();
        }
        result
    }
}

/// Writes the workspace's paths as the file tools do in their edits.
struct DisplayedPaths {
    workspace: PathBuf,
    turn_cwd: PathBuf,
    /// The environment's name and a colon, unless it is the Turn's first.
    prefix: String,
}

impl DisplayedPaths {
    fn new(local: &Local, turn: &Turn) -> Self {
        let mut environments = turn.environments().enumerate();
        let found = environments.find(|(_, (environment, _))| environment.name() == local.name());
        let (index, turn_cwd) = found.map_or((0, local.cwd()), |(index, (_, cwd))| (index, cwd));
        let prefix = if index == 0 { String::new() } else { format!("{}:", local.name()) };
        Self { workspace: local.cwd().to_owned(), turn_cwd: turn_cwd.to_owned(), prefix }
    }

    fn display(&self, relative: &Path) -> String {
        let path = self.workspace.join(relative);
        format!("{}{}", self.prefix, path.strip_prefix(&self.turn_cwd).unwrap_or(&path).display())
    }
}
