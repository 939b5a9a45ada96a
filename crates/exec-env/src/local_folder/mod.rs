//! A folder on this machine, as an environment that can only be read.

mod probe;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use turn_core::{Environment, EnvironmentError, FileChanges, Finding, Probe, async_trait};

use self::probe::Reader;
use crate::workspace::{Settings, Workspace};

/// A folder on this machine, as the environment `local`. It can be read, but runs no commands.
///
/// Clones share what they have read and one watcher, so give each session a clone.
#[derive(Debug, Clone)]
pub struct LocalFolder {
    name: Arc<str>,
    reader: Reader,
    workspace: Workspace,
}

impl LocalFolder {
    /// Opens the folder at `path`, which is resolved now. Nothing under `/proc` is ever read.
    ///
    /// # Errors
    ///
    /// Returns the operating system's error if `path` cannot be resolved, for example because it
    /// does not exist. Returns [`io::ErrorKind::NotADirectory`] if it is not a directory.
    pub fn new(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref().canonicalize()?;
        if !path.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let hidden: Arc<[PathBuf]> = Arc::from([PathBuf::from("/proc")]);
        Ok(Self {
            name: "local".into(),
            reader: Reader::default().hiding(hidden.clone()),
            workspace: Workspace::new(Settings { path, hidden, ..Settings::default() }),
        })
    }

    /// Replaces the name `local`. Each environment of a session needs its own name.
    #[must_use]
    pub fn named(self, name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the user's home folder. Its skills and plugins can be read even if it is hidden.
    #[must_use]
    pub fn with_home(mut self, home: impl Into<PathBuf>) -> Self {
        let home = home.into();
        let resolved = home.canonicalize().unwrap_or_else(|_| home.clone());
        self.reader.shown = SKILL_FOLDERS.map(|folder| resolved.join(folder)).into();
        self.with_settings(|settings| settings.home = Some(home))
    }

    /// Never reads or reports what is under `path`, even through a link.
    #[must_use]
    pub fn hiding(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().canonicalize().unwrap_or_else(|_| self.cwd().join(path));
        if self.reader.hidden.contains(&path) {
            return self;
        }
        let hidden: Arc<[PathBuf]> = self.reader.hidden.iter().cloned().chain([path]).collect();
        self.reader = self.reader.hiding(hidden.clone());
        self.with_settings(|settings| settings.hidden = hidden)
    }

    /// Reports the files whose contents change between Steps, except those that git ignores and
    /// those in dependency folders.
    ///
    /// A large folder is scanned in the background, starting at the first Step. Past 200,000 files,
    /// the model is told that changes are not tracked.
    #[must_use]
    pub fn tracking_files(self) -> Self {
        self.with_settings(|settings| settings.is_tracking = true)
    }

    /// Uses at most `count` of the kernel's watches, one for each folder. The default is half of
    /// the user's limit.
    ///
    /// A folder without a watch is compared with the disk each time. That finds the same changes,
    /// but more slowly. Only Linux has watches.
    #[must_use]
    pub fn limiting_watches(self, count: usize) -> Self {
        self.with_settings(|settings| settings.max_watches = Some(count))
    }

    pub(crate) fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub(crate) fn with_settings(self, edit: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.workspace.settings().clone();
        edit(&mut settings);
        Self { workspace: Workspace::new(settings), ..self }
    }
}

/// The folders of the user's home that can be read even if all of that home is hidden.
pub(crate) const SKILL_FOLDERS: [&str; 2] = [".agents", ".codex/skills"];

#[async_trait]
impl Environment for LocalFolder {
    fn name(&self) -> &str {
        &self.name
    }

    fn cwd(&self) -> &Path {
        &self.workspace.settings().path
    }

    fn home(&self) -> Option<PathBuf> {
        self.workspace.settings().home.clone()
    }

    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError> {
        if self.reader.is_quick_for(probes) {
            return Ok(self.reader.answer_all(probes));
        }
        let (reader, probes) = (self.reader.clone(), probes.to_vec());
        let findings = tokio::task::spawn_blocking(move || reader.answer_all(&probes)).await;
        findings.map_err(|error| EnvironmentError(error.to_string()))
    }

    async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
        self.workspace.changes(since).await
    }

    async fn changes_after(&self, time: SystemTime) -> Option<FileChanges> {
        self.workspace.changes_after(time).await
    }
}
