//! Tracks what the model knows about an environment's files, and detects changes that it has not
//! seen.

use std::path::{Path, PathBuf};

use tool_router::{CapturedAt, Effects, FileSeen, FileView, FilesSeen};
use turn_core::{FileChanges, FileRead, Finding, Probe};

use super::call_environment::CallEnvironment;
use crate::files::sha256;

/// Returns the view of a model that knows which version of a file exists, the one with this
/// `content`, but has not been shown its text.
pub(super) fn version_of(content: &[u8]) -> FileView {
    FileView::of_version(sha256(content))
}

/// Returns a view that matches no version of a file, so that the file counts as changed until the
/// model reads it.
pub(super) fn unknown_version() -> FileView {
    FileView::of_version("unknown")
}

impl CallEnvironment {
    /// Returns what the model knew about the file when it made this call.
    pub(super) fn known(&self, path: &Path) -> Option<FileView> {
        self.files_seen()?.get(self.environment.name(), path).cloned()
    }

    /// Reports what this call's result shows the model of the file.
    pub(super) fn note_read(&self, path: &Path, view: FileView) {
        let file = FileSeen::new(self.environment.name(), path, view);
        Effects::report(&self.context, |effects| effects.files_read.push(file));
    }

    /// Reports what the model knows about a file that this call has written or deleted.
    pub(super) fn note_written(&self, path: &Path, view: FileView) {
        let file = FileSeen::new(self.environment.name(), path, view);
        Effects::report(&self.context, |effects| effects.files_written.push(file));
    }

    /// Returns whether the file was written or deleted after the model's Step was captured.
    /// `current` is the file as it is now, if it exists.
    ///
    /// Both the environment's list of changes and the file's own timestamp are checked. The
    /// timestamp covers files that the environment does not track, but it can lag by a clock tick.
    pub(super) async fn has_changed_since_step(
        &self,
        path: &Path,
        current: Option<&FileRead>,
    ) -> bool {
        let Some(step) = self.context.extensions().get::<CapturedAt>() else { return false };
        if current.and_then(|file| file.changed_at).is_some_and(|time| time > step.time) {
            return true;
        }
        let changes = self.changes(step.marks.get(self.environment.name()).copied()).await;
        let names = [Some(path), current.and_then(|file| file.real_path.as_deref())];
        let mut names = names.into_iter().filter_map(|name| name?.strip_prefix(&self.cwd).ok());
        names.any(|name| changes.files.contains_key(name))
    }

    /// Runs one of the model's commands, and reports the known files that disappear while it runs,
    /// so that they are not later taken for files that the user deleted.
    pub(super) async fn run_tracking_deletions<T>(&self, command: impl Future<Output = T>) -> T {
        let known = self
            .files_seen()
            .into_iter()
            .flat_map(|seen| seen.existing_files(self.environment.name()));
        let known = known.map(Path::to_owned).collect();
        let existing = self.paths_with_finding(Finding::Exists, known).await;
        let outcome = command.await;
        for path in self.paths_with_finding(Finding::Missing, existing).await {
            self.note_written(&path, FileView::default());
        }
        outcome
    }

    /// Probes whether each of `paths` exists, and returns those whose finding is `wanted`.
    async fn paths_with_finding(&self, wanted: Finding, paths: Vec<PathBuf>) -> Vec<PathBuf> {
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

    fn files_seen(&self) -> Option<&FilesSeen> {
        self.context.extensions().get()
    }
}
