//! Each of the Turn's environments: whether it is ready, and what a Step read in it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::time::timeout;
use turn_core::{Environment, EnvironmentError, FileChanges, Readiness};

use crate::{
    CaptureError, Instructions, Plugin, Skill,
    scan::{CachedScan, Scan},
};

/// One environment as a Step saw it. Only one that is ready has instructions, skills or plugins.
#[derive(Debug, Clone)]
pub struct EnvironmentSnapshot {
    name: String,
    cwd: PathBuf,
    readiness: Readiness,
    pub(crate) reading: Option<Reading>,
}

/// What one capture read in an environment that was ready.
#[derive(Debug, Clone)]
pub(crate) struct Reading {
    pub(crate) scan: Arc<CachedScan>,
    /// The files that changed since the reading before, where they are tracked.
    pub(crate) changes: Option<Arc<FileChanges>>,
}

impl EnvironmentSnapshot {
    /// The environment's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its working directory.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// Whether it could be used.
    pub fn readiness(&self) -> &Readiness {
        &self.readiness
    }

    /// The project's root: the nearest folder with a marker such as `.git`, else the directory.
    pub fn project_root(&self) -> &Path {
        self.scan().map_or(&self.cwd, |scan| &scan.root)
    }

    /// The git branch, or the commit if none is checked out.
    pub fn branch(&self) -> Option<&str> {
        self.scan()?.branch.as_deref()
    }

    /// Its AGENTS.md files, the most general first.
    pub fn instructions(&self) -> &[Instructions] {
        self.scan().map_or(&[], |scan| &scan.instructions.files)
    }

    /// The folders that were searched for skills and plugins, and exist.
    pub fn capability_roots(&self) -> &[PathBuf] {
        self.scan().map_or(&[], |scan| &scan.discovery.roots)
    }

    /// Its skills, the nearest to the working directory first.
    pub fn skills(&self) -> &[Skill] {
        self.scan().map_or(&[], |scan| &scan.discovery.skills)
    }

    /// Its plugins.
    pub fn plugins(&self) -> &[Plugin] {
        self.scan().map_or(&[], |scan| &scan.discovery.plugins)
    }

    /// Has `read` read the environment if it is ready. Only a required one can fail the capture.
    pub(crate) async fn take<F: Future<Output = Result<Reading, EnvironmentError>>>(
        environment: &dyn Environment,
        cwd: &Path,
        read: impl Fn() -> F,
    ) -> Result<Self, CaptureError> {
        // It may have been lost again while another was waited for.
        let (mut readiness, mut reading) = (wait_for_readiness(environment, None).await?, None);
        if readiness == Readiness::Ready {
            let mut outcome = read().await;
            if outcome.is_err() && environment.is_required() {
                // The link broke just now, and may be on its way back.
                environment.started().await;
                outcome = read().await;
            }
            match outcome {
                Ok(read) => reading = Some(read),
                Err(EnvironmentError(reason)) => readiness = Readiness::Failed(reason),
            }
        }
        let readiness = unless_required_and_failed(environment, readiness)?;
        Ok(Self { name: environment.name().to_owned(), cwd: cwd.to_owned(), readiness, reading })
    }

    pub(crate) fn scan(&self) -> Option<&Scan> {
        Some(&self.reading.as_ref()?.scan.scan)
    }

    pub(crate) fn changes(&self) -> Option<&FileChanges> {
        self.reading.as_ref()?.changes.as_deref()
    }

    /// Why changes to its files are not tracked, though that was asked for.
    pub(crate) fn untracked(&self) -> Option<&str> {
        self.changes()?.untracked.as_deref()
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        self.readiness == other.readiness
            && self.untracked() == other.untracked()
            && self.scan().map(std::ptr::from_ref) == other.scan().map(std::ptr::from_ref)
    }
}

impl Reading {
    pub(crate) fn mark(&self) -> Option<u64> {
        Some(self.changes.as_ref()?.mark)
    }
}

/// Waits for a required environment, and for an optional one as long as there is `grace`.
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
    unless_required_and_failed(environment, environment.readiness())
}

fn unless_required_and_failed(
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
