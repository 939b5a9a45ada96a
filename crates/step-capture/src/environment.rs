//! Captures one environment of a Turn: whether it is ready, and what its files contain.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::time::timeout;
use turn_core::{Environment, EnvironmentError, FileChanges, Machine, Readiness, Turn};

use crate::{
    CaptureError, Instructions, Plugin, Skill,
    scan::{CachedScan, Scan},
};

/// One environment as a Step saw it. Only an environment that was ready has instructions, skills or
/// plugins.
#[derive(Debug, Clone)]
pub struct EnvironmentSnapshot {
    name: String,
    cwd: PathBuf,
    readiness: Readiness,
    /// What the environment wants the model to know.
    pub(crate) notes: Vec<String>,
    /// What was read in the environment, or `None` if it was not ready.
    pub(crate) files: Option<ProjectFiles>,
}

/// What one capture learned about the files of an environment that was ready.
#[derive(Debug, Clone)]
pub(crate) struct ProjectFiles {
    /// The scan of the project's instructions, skills and plugins.
    pub(crate) cached: Arc<CachedScan>,
    /// The files that changed since the previous capture, if the environment tracks them.
    pub(crate) changes: Option<Arc<FileChanges>>,
}

impl EnvironmentSnapshot {
    /// Returns the environment's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the environment's working directory.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// Returns the state that the environment was in.
    pub fn readiness(&self) -> &Readiness {
        &self.readiness
    }

    /// Returns the project's root, which is the nearest folder with a marker such as `.git`. If
    /// there is no such folder, returns the working directory.
    pub fn project_root(&self) -> &Path {
        self.scan().map_or(&self.cwd, |scan| &scan.root)
    }

    /// Returns the checked-out git branch. With a detached `HEAD`, returns `none, at` followed by
    /// the abbreviated commit.
    pub fn branch(&self) -> Option<&str> {
        self.scan()?.branch.as_deref()
    }

    /// Returns the environment's AGENTS.md files, the most general first.
    pub fn instructions(&self) -> &[Instructions] {
        self.scan().map_or(&[], |scan| &scan.instructions.files)
    }

    /// Returns the existing folders that were searched for skills and plugins.
    pub fn capability_roots(&self) -> &[PathBuf] {
        self.scan().map_or(&[], |scan| &scan.discovery.roots)
    }

    /// Returns the environment's skills, starting with those nearest to the working directory.
    pub fn skills(&self) -> &[Skill] {
        self.scan().map_or(&[], |scan| &scan.discovery.skills)
    }

    /// Returns the environment's plugins.
    pub fn plugins(&self) -> &[Plugin] {
        self.scan().map_or(&[], |scan| &scan.discovery.plugins)
    }

    /// Captures `environment`, calling `read` to read its files if it is ready.
    ///
    /// Returns an error only for a required environment. An optional one records its failure in the
    /// snapshot.
    pub(crate) async fn capture<F: Future<Output = Result<ProjectFiles, EnvironmentError>>>(
        environment: &dyn Environment,
        turn: &Turn,
        cwd: &Path,
        read: impl Fn() -> F,
    ) -> Result<Self, CaptureError> {
        // Check again, because this environment may have disconnected while the capture was waiting
        // for another.
        let mut readiness = wait_for_readiness(environment, None).await?;
        let mut files = None;
        if readiness == Readiness::Ready {
            let mut outcome = read().await;
            if outcome.is_err() && environment.is_required() {
                // The connection has just failed, and the environment may be reconnecting.
                environment.started().await;
                outcome = read().await;
            }
            match outcome {
                Ok(project_files) => files = Some(project_files),
                Err(EnvironmentError(reason)) => readiness = Readiness::Failed(reason),
            }
        }
        let readiness = check_required(environment, readiness)?;
        let system = environment.machine().and_then(Machine::system);
        let mut notes = Vec::from_iter(system.map(|system| format!("system: {system}")));
        notes.extend(environment.notes(turn));
        Ok(Self {
            name: environment.name().to_owned(),
            cwd: cwd.to_owned(),
            readiness,
            notes,
            files,
        })
    }

    pub(crate) fn scan(&self) -> Option<&Scan> {
        Some(&self.files.as_ref()?.cached.scan)
    }

    pub(crate) fn changes(&self) -> Option<&FileChanges> {
        self.files.as_ref()?.changes.as_deref()
    }

    /// Returns the reason that file changes are not tracked, if tracking was requested but does not
    /// work.
    pub(crate) fn untracked_reason(&self) -> Option<&str> {
        self.changes()?.untracked.as_deref()
    }

    /// Returns whether both snapshots would be described in the same way. Scans are compared by
    /// pointer, because an unchanged scan is reused.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        self.readiness == other.readiness
            && self.notes == other.notes
            && self.untracked_reason() == other.untracked_reason()
            && self.scan().map(std::ptr::from_ref) == other.scan().map(std::ptr::from_ref)
    }
}

impl ProjectFiles {
    /// Returns the mark from which the next capture should ask for changes.
    pub(crate) fn mark(&self) -> Option<u64> {
        Some(self.changes.as_ref()?.mark)
    }
}

/// Waits for a required environment to start, and returns its state. An optional environment is
/// waited for only if `grace` is set, and for at most that long.
pub(crate) async fn wait_for_readiness(
    environment: &dyn Environment,
    grace: Option<Duration>,
) -> Result<Readiness, CaptureError> {
    match (environment.readiness(), grace) {
        (Readiness::Ready, _) => {}
        _ if environment.is_required() => environment.started().await,
        (Readiness::Starting, Some(grace)) => _ = timeout(grace, environment.started()).await,
        _ => {}
    }
    check_required(environment, environment.readiness())
}

/// Returns `readiness`, or an error if it says that a required environment has failed.
fn check_required(
    environment: &dyn Environment,
    readiness: Readiness,
) -> Result<Readiness, CaptureError> {
    match readiness {
        Readiness::Failed(reason) if environment.is_required() => {
            Err(CaptureError::Environment { name: environment.name().to_owned(), reason })
        }
        readiness => Ok(readiness),
    }
}
