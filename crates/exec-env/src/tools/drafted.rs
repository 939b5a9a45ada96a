//! One file of an edit, and what the model knows about it before and after the edit.

use std::path::PathBuf;

use tool_router::FileView;
use turn_core::{FileRead, FileWrite};

use super::{
    call_environment::CallEnvironment,
    seen::{unknown_version, version_of},
    unseen::{OldContent, Seen},
};
use crate::files::sha256;

/// One file of a [`Draft`](super::draft::Draft).
pub(super) struct Drafted {
    /// The pending write. Its `after` holds the file's content as the edit has left it so far.
    pub(super) write: FileWrite,
    /// The content that replacing or deleting this path would destroy. A move takes it along.
    pub(super) old_content: Option<OldContent>,
    /// Whether the edit creates a file at this path or moves one here, even if the content stays
    /// the same.
    pub(super) is_written_whole: bool,
    /// The file as it was read before the edit, or `None` if it did not exist.
    original: Option<FileRead>,
    /// What the model knew about the file when it made this call.
    model_view: Option<FileView>,
}

impl Drafted {
    /// Reads the file at `path`, which messages call `name`.
    ///
    /// Fails if the file holds credentials that are hidden from the model.
    pub(super) async fn load(
        env: &CallEnvironment,
        name: &str,
        path: PathBuf,
    ) -> Result<Self, String> {
        let original = env.read(&path).await?;
        if original.as_ref().is_some_and(|file| file.is_censored) {
            let advice = if env.access().can_ask { " Use a command with `escalate`." } else { "" };
            return Err(format!(
                "{name} holds credentials that you are not shown, so it cannot be edited with this \
                 tool.{advice}"
            ));
        }
        // Knowing that a file was missing tells the model nothing about a file that has appeared
        // since.
        let model_view =
            env.known(&path).filter(|view| view.sha256().is_some() || original.is_none());
        let mut old_content = None;
        if let Some(file) = &original {
            let seen = match &model_view {
                Some(view) if view.sha256() != Some(&sha256(&file.bytes)) => Seen::OlderVersion,
                None if env.has_changed_since_step(&path, Some(file)).await => Seen::OlderVersion,
                _ if file.bytes.is_empty() => Seen::Everything,
                Some(view) => view.first_unseen_line().map_or(Seen::Everything, Seen::FirstLines),
                None => Seen::FirstLines(0),
            };
            old_content = Some(OldContent { path: path.clone(), bytes: file.bytes.clone(), seen });
        }
        let before = original.as_ref().map(|file| file.bytes.clone());
        let write = FileWrite { path, after: before.clone(), before, ..FileWrite::default() };
        Ok(Self { write, old_content, is_written_whole: false, original, model_view })
    }

    /// Returns whether the content includes a change that the model has not seen.
    pub(super) fn has_unseen_change(&self) -> bool {
        self.seen() == Seen::OlderVersion
    }

    /// Reports what the model knows about the file after the edit is written.
    pub(super) fn report_written(&self, env: &CallEnvironment) {
        let FileWrite { path, after, .. } = &self.write;
        let view = match (after, self.seen()) {
            (None, _) => FileView::default(),
            (Some(after), Seen::Everything) => version_of(after).with_whole_text(),
            (Some(after), Seen::FirstLines(_)) => version_of(after),
            // Editing or moving a file does not show the model a change that someone else made.
            (Some(_), Seen::OlderVersion) => unknown_version(),
        };
        env.note_written(path, view);
    }

    /// Returns whether the path is a symbolic link that the edit has not yet removed or replaced.
    pub(super) fn is_link(&self) -> bool {
        self.original.as_ref().is_some_and(|file| file.is_link) && !self.write.replaces_link
    }

    /// Removes the symbolic link. Its target stays, so no content is lost.
    pub(super) fn unlink(&mut self) {
        self.write.replaces_link = true;
        self.write.after = None;
        self.old_content = None;
    }

    /// Checks that deleting the file would not destroy a change that the model has not seen.
    pub(super) fn check_deletable(&self, env: &CallEnvironment) -> Result<(), String> {
        let Some(content) = &self.old_content else { return Ok(()) };
        if self.has_unseen_change() && self.model_view.is_none() {
            // Otherwise the next Step would forget the change, and a retry would delete the file.
            env.note_written(&content.path, unknown_version());
        }
        content.check_deletable(env)
    }

    /// Checks that replacing the whole file would destroy only content that the model has seen, and
    /// would not bring back a file that someone else has deleted.
    pub(super) async fn check_replaceable(
        &self,
        env: &CallEnvironment,
        name: &str,
    ) -> Result<(), String> {
        if self.original.is_none() && !self.is_written_whole && self.was_deleted(env).await {
            env.note_read(&self.write.path, FileView::default());
            return Err(format!(
                "{name} was deleted since you last saw it, perhaps by the user. If it should exist \
                 again, repeat this call in a later reply."
            ));
        }
        match &self.old_content {
            Some(content) => content.check_replaceable(env),
            None => Ok(()),
        }
    }

    /// The model wrote all of a file that has no old content.
    fn seen(&self) -> Seen {
        self.old_content.as_ref().map_or(Seen::Everything, |content| content.seen)
    }

    /// For a file that does not exist, returns whether it existed when the model last looked.
    async fn was_deleted(&self, env: &CallEnvironment) -> bool {
        match &self.model_view {
            Some(view) => view.sha256().is_some(),
            None => env.has_changed_since_step(&self.write.path, None).await,
        }
    }
}
