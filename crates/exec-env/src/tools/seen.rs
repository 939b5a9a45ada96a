//! What the model knows of an environment's files, and what has happened to them behind its back.

use std::path::{Path, PathBuf};

use tool_router::{CapturedAt, Effects, FileSeen, FileView, FilesSeen};
use turn_core::{FileChanges, FileRead, Finding, Probe};

use super::call_environment::CallEnvironment;
use crate::files::sha256;

/// The view of a model that knows which `content` a file has, but has not been shown its text.
pub(super) fn version_of(content: &[u8]) -> FileView {
    FileView::of_version(sha256(content))
}

impl CallEnvironment {
    /// What the model knew of the file when it wrote this call.
    pub(super) fn known(&self, path: &Path) -> Option<FileView> {
        self.seen()?.get(self.environment.name(), path).cloned()
    }

    /// Reports what this call's result shows of the file.
    pub(super) fn note_read(&self, path: &Path, view: FileView) {
        let file = FileSeen::new(self.environment.name(), path, view);
        Effects::report(&self.context, |effects| effects.files_read.push(file));
    }

    /// Reports what the model knows of a file that this call has written or deleted.
    pub(super) fn note_written(&self, path: &Path, view: FileView) {
        let file = FileSeen::new(self.environment.name(), path, view);
        Effects::report(&self.context, |effects| effects.files_written.push(file));
    }

    /// Whether the file was written or deleted after the model's Step. Its own time covers what is
    /// not tracked, but lags by a tick of the clock.
    pub(super) async fn has_changed_since_step(&self, path: &Path, now: Option<&FileRead>) -> bool {
        let Some(step) = self.context.extensions().get::<CapturedAt>() else { return false };
        if now.and_then(|file| file.changed_at).is_some_and(|time| time > step.time) {
            return true;
        }
        let changes = self.changes(step.marks.get(self.environment.name()).copied()).await;
        let names = [Some(path), now.and_then(|file| file.real_path.as_deref())];
        let mut names = names.into_iter().filter_map(|name| name?.strip_prefix(&self.cwd).ok());
        names.any(|name| changes.files.contains_key(name))
    }

    /// Runs a command of the model's. A file that goes meanwhile is not one that the user deleted.
    pub(super) async fn noting_deletions<T>(&self, command: impl Future<Output = T>) -> T {
        let known =
            self.seen().into_iter().flat_map(|it| it.existing_files(self.environment.name()));
        let known = known.map(Path::to_owned).collect();
        let there = self.found_to_be(Finding::Exists, known).await;
        let outcome = command.await;
        for path in self.found_to_be(Finding::Missing, there).await {
            self.note_written(&path, FileView::default());
        }
        outcome
    }

    async fn found_to_be(&self, wanted: Finding, paths: Vec<PathBuf>) -> Vec<PathBuf> {
        if paths.is_empty() {
            return paths;
        }
        let probes: Vec<Probe> = paths.iter().cloned().map(Probe::Exists).collect();
        let findings = self.environment.inspect(&probes).await.unwrap_or_default();
        let found = paths.into_iter().zip(findings).filter(|(_, finding)| *finding == wanted);
        found.map(|(path, _)| path).collect()
    }

    async fn changes(&self, since: Option<u64>) -> FileChanges {
        self.environment.changes(since).await.unwrap_or_default()
    }

    fn seen(&self) -> Option<&FilesSeen> {
        self.context.extensions().get()
    }
}
