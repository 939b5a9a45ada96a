//! A folder on this machine, as an environment that can only be read.

pub(crate) mod probe;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use turn_core::{Environment, EnvironmentError, FileChanges, Finding, Probe, async_trait};

use self::probe::Reader;
use crate::watcher::tracker;

/// A folder on this machine, as the environment `local`. It can be read, and runs nothing.
///
/// Clones share what they have read and one watch on the files, so give many sessions clones.
#[derive(Debug, Clone)]
pub struct LocalFolder {
    name: Arc<str>,
    cwd: PathBuf,
    home: Option<PathBuf>,
    reader: Reader,
    #[cfg(target_os = "linux")]
    tracker: Option<Arc<tracker::Tracker>>,
    is_tracking: bool,
}

impl LocalFolder {
    /// The folder at `path`, which is resolved now. Nothing under `/proc` is ever read.
    ///
    /// # Errors
    ///
    /// Returns the operating system's error if `path` cannot be resolved, for example because it
    /// does not exist. Returns [`io::ErrorKind::NotADirectory`] if it is not a directory.
    pub fn new(path: impl AsRef<Path>) -> io::Result<Self> {
        let cwd = path.as_ref().canonicalize()?;
        if !cwd.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        Ok(Self {
            name: "local".into(),
            cwd,
            home: None,
            reader: Reader::default().hiding(Arc::from([PathBuf::from("/proc")])),
            #[cfg(target_os = "linux")]
            tracker: None,
            is_tracking: false,
        })
    }

    /// Gives it another name than `local`, as a second folder of one session needs.
    #[must_use]
    pub fn named(self, name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Lets skills and plugins be read from this home folder too, even if it lies in a hidden one.
    #[must_use]
    pub fn with_home(mut self, home: impl Into<PathBuf>) -> Self {
        let home = home.into();
        let resolved = home.canonicalize().unwrap_or_else(|_| home.clone());
        self.reader.shown = [".agents", ".codex/skills"].map(|root| resolved.join(root)).into();
        Self { home: Some(home), ..self }.restarted()
    }

    /// Never reads or reports what is under `path`, whatever link leads there.
    #[must_use]
    pub fn hiding(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().canonicalize().unwrap_or_else(|_| self.cwd.join(path));
        if self.reader.hidden.contains(&path) {
            return self;
        }
        let hidden = self.reader.hidden.iter().cloned().chain([path]).collect();
        Self { reader: self.reader.hiding(hidden), ..self }.restarted()
    }

    /// Reports the files that change between Steps, leaving out those that git ignores.
    ///
    /// The watches are set by a thread in the background, from now on. This needs Linux; elsewhere,
    /// and past 200,000 files or 50,000 folders, the model is told that files are not tracked.
    #[must_use]
    pub fn tracking_files(self) -> Self {
        Self { is_tracking: true, ..self }.restarted()
    }

    #[cfg(target_os = "linux")]
    fn restarted(self) -> Self {
        let start =
            || tracker::Tracker::start(&self.cwd, self.home.as_deref(), &self.reader.hidden);
        Self { tracker: self.is_tracking.then(start), ..self }
    }

    #[cfg(not(target_os = "linux"))]
    fn restarted(self) -> Self {
        self
    }
}

#[async_trait]
impl Environment for LocalFolder {
    fn name(&self) -> &str {
        &self.name
    }

    fn cwd(&self) -> &Path {
        &self.cwd
    }

    fn home(&self) -> Option<PathBuf> {
        self.home.clone()
    }

    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError> {
        if self.reader.is_quick_for(probes) {
            return Ok(self.reader.answer_all(probes));
        }
        let (reader, probes) = (self.reader.clone(), probes.to_vec());
        let findings = tokio::task::spawn_blocking(move || reader.answer_all(&probes)).await;
        findings.map_err(|error| EnvironmentError(error.to_string()))
    }

    #[cfg(target_os = "linux")]
    async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
        Some(self.tracker.as_ref()?.changes(since).await)
    }

    #[cfg(target_os = "linux")]
    async fn changes_after(&self, time: std::time::SystemTime) -> Option<FileChanges> {
        Some(self.tracker.as_ref()?.changes_after(time).await)
    }

    #[cfg(not(target_os = "linux"))]
    async fn changes(&self, _: Option<u64>) -> Option<FileChanges> {
        let untracked = Some("that needs Linux".to_owned());
        let mut changes = FileChanges::default();
        changes.untracked = untracked;
        self.is_tracking.then_some(changes)
    }
}
