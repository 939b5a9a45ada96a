//! An environment for tests that keeps its files in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use turn_core::{
    Access, Environment, EnvironmentError, FileChange, FileChanges, FileRead, FileWrite, Finding,
    Machine, MachineError, Probe, Process, ProcessListener, Readiness, ShellCommand, async_trait,
};

use crate::{
    failure::{NOT_A_FILE, cannot_run, cannot_write, check_distinct, content_of},
    sandbox::Policy,
};

const CWD: &str = "/project";

/// An environment that keeps its files in a map, so that snapshots contain no real paths.
///
/// Its working directory is `/project`, and relative paths start there. It has no shell, symbolic
/// links or file modes, and a folder exists only while it contains a file. Clones share the files
/// and the readiness.
///
/// ```
/// use exec_env::testing::InMemory;
///
/// let project = InMemory::new().with_file("AGENTS.md", "Be brief.");
/// let turn = turn_core::Turn::builder().environment(project.clone()).build();
/// assert_eq!(turn.cwd(), Some("/project".as_ref()));
/// assert_eq!(project.file("/project/AGENTS.md").unwrap(), "Be brief.");
/// ```
#[derive(Debug, Clone)]
pub struct InMemory {
    name: String,
    is_required: bool,
    readiness: watch::Sender<Readiness>,
    disk: Arc<Mutex<Disk>>,
}

#[derive(Debug, Default)]
struct Disk {
    files: BTreeMap<PathBuf, Bytes>,
    /// The path of each write so far, and whether the file existed before that write.
    log: Vec<(PathBuf, bool)>,
}

impl InMemory {
    /// Creates an environment named `local` that is ready and has no files.
    pub fn new() -> Self {
        let readiness = watch::Sender::new(Readiness::Ready);
        Self { name: "local".to_owned(), is_required: false, readiness, disk: Arc::default() }
    }

    /// Sets the environment's name.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets whether a Step must wait for this environment, and fail if it is unavailable.
    #[must_use]
    pub fn required(self, is_required: bool) -> Self {
        Self { is_required, ..self }
    }

    /// Adds a file to the environment.
    #[must_use]
    pub fn with_file(self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Self {
        self.set_file(path, content);
        self
    }

    /// Creates or replaces a file, as the user might.
    pub fn set_file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        self.disk.lock().set(absolute(path), Some(Bytes::copy_from_slice(content.as_ref())));
    }

    /// Removes a file, if it exists.
    pub fn remove_file(&self, path: impl AsRef<Path>) {
        self.disk.lock().set(absolute(path), None);
    }

    /// Returns a file's current content, or `None` if the file does not exist.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<Bytes> {
        self.disk.lock().files.get(&absolute(path)).cloned()
    }

    /// Sets the readiness, and wakes the tasks that are waiting for the environment to start.
    pub fn set_readiness(&self, readiness: Readiness) {
        self.readiness.send_replace(readiness);
    }
}

impl Default for InMemory {
    fn default() -> Self {
        Self::new()
    }
}

fn absolute(path: impl AsRef<Path>) -> PathBuf {
    Path::new(CWD).join(path)
}

impl Disk {
    /// Writes a file, or removes it if `content` is `None`, and logs the write.
    fn set(&mut self, path: PathBuf, content: Option<Bytes>) {
        let old = match content {
            Some(content) => self.files.insert(path.clone(), content),
            None => self.files.remove(&path),
        };
        self.log.push((path, old.is_some()));
    }

    fn is_folder(&self, path: &Path) -> bool {
        Path::new(CWD).starts_with(path)
            || self.files.keys().any(|file| file != path && file.starts_with(path))
    }

    fn answer(&self, probe: &Probe) -> Finding {
        match probe {
            Probe::Exists(path) if self.files.contains_key(path) || self.is_folder(path) => {
                Finding::Exists
            }
            Probe::List { path, limit } if self.is_folder(path) => {
                let descendants = self.files.keys().filter_map(|file| file.strip_prefix(path).ok());
                let children: BTreeSet<_> =
                    descendants.filter_map(|file| file.iter().next()).collect();
                let folders =
                    children.iter().take(*limit).filter(|name| self.is_folder(&path.join(name)));
                let names = folders.map(Into::into).collect();
                Finding::Folder { resolved: path.clone(), names, cut: children.len() > *limit }
            }
            Probe::Read { path, limit, within } => match self.files.get(path) {
                Some(_) if within.as_ref().is_some_and(|root| !path.starts_with(root)) => {
                    Finding::Outside
                }
                Some(content) => Finding::File {
                    bytes: content.slice(..content.len().min(*limit)),
                    cut: content.len() > *limit,
                },
                None if self.is_folder(path) => Finding::Unreadable(NOT_A_FILE.to_owned()),
                None => Finding::Missing,
            },
            _ => Finding::Missing,
        }
    }
}

#[async_trait]
impl Environment for InMemory {
    fn name(&self) -> &str {
        &self.name
    }

    fn cwd(&self) -> &Path {
        Path::new(CWD)
    }

    fn is_required(&self) -> bool {
        self.is_required
    }

    fn readiness(&self) -> Readiness {
        self.readiness.borrow().clone()
    }

    async fn started(&self) {
        let _ = self
            .readiness
            .subscribe()
            .wait_for(|readiness| *readiness != Readiness::Starting)
            .await;
    }

    async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
        let disk = self.disk.lock();
        let writes = since.and_then(|mark| disk.log.get(mark as usize..)).unwrap_or_default();
        // Later entries overwrite earlier ones, so collecting in reverse records whether each file
        // existed before its first write.
        let existed: BTreeMap<_, _> = writes.iter().rev().cloned().collect();
        let files = existed.into_iter().filter_map(|(path, existed)| {
            let change = match (existed, disk.files.contains_key(&path)) {
                (false, false) => return None,
                (false, true) => FileChange::Created,
                (true, true) => FileChange::Changed,
                (true, false) => FileChange::Deleted,
            };
            Some((path.strip_prefix(CWD).ok()?.to_owned(), change))
        });
        let mut changes = FileChanges::new(disk.log.len() as u64);
        changes.files = files.collect();
        Some(changes)
    }

    fn machine(&self) -> Option<&dyn Machine> {
        Some(self)
    }

    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError> {
        if self.readiness() != Readiness::Ready {
            return Err(EnvironmentError("it is not ready".to_owned()));
        }
        let disk = self.disk.lock();
        Ok(probes.iter().map(|probe| disk.answer(probe)).collect())
    }
}

#[async_trait]
impl Machine for InMemory {
    async fn start(
        &self,
        _: ShellCommand<'_>,
        _: Access<'_>,
        _: ProcessListener,
    ) -> Result<Box<dyn Process>, MachineError> {
        Err(cannot_run("this environment has no shell"))
    }

    async fn read(
        &self,
        path: &Path,
        limit: usize,
        _: Access<'_>,
    ) -> Result<Option<FileRead>, MachineError> {
        let probe = Probe::Read { path: path.to_owned(), limit, within: None };
        content_of(self.disk.lock().answer(&probe), path, limit)
    }

    async fn list(&self, folder: &Path, limit: usize, _: Access<'_>) -> Vec<OsString> {
        let disk = self.disk.lock();
        let names =
            disk.files.keys().filter_map(|path| path.strip_prefix(folder).ok()?.iter().next());
        let names: BTreeSet<_> = names.collect();
        names.into_iter().take(limit).map(OsString::from).collect()
    }

    async fn write(&self, writes: &[FileWrite], access: Access<'_>) -> Result<(), MachineError> {
        let paths = || writes.iter().map(|write| write.path.as_path());
        let extra_roots = access.permissions.writable_roots.iter().map(absolute);
        let roots = extra_roots.chain([access.cwd.to_owned()]).collect();
        check_distinct(paths())?;
        Policy { roots, ..Policy::default() }.check(paths(), access)?;

        let mut disk = self.disk.lock();
        for FileWrite { path, before, .. } in writes {
            if disk.files.get(path) != before.as_ref() {
                return Err(MachineError::Changed(path.clone()));
            }
            let is_file = |ancestor: &Path| {
                disk.files.contains_key(ancestor) || paths().any(|written| written == ancestor)
            };
            if disk.is_folder(path) || path.ancestors().skip(1).any(is_file) {
                return Err(cannot_write(path, "a file and a folder would share a name"));
            }
        }
        for write in writes {
            disk.set(write.path.clone(), write.after.clone());
        }
        Ok(())
    }
}
