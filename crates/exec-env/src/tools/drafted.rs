//! One file of an edit, and the rules that keep an edit from destroying content that the model has
//! not seen.

use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use tool_router::FileView;
use turn_core::{FileRead, FileWrite, MachineError};

use super::{call_environment::CallEnvironment, seen::version_of};
use crate::{edit::is_binary, files::sha256};

/// One file of a [`Draft`](super::draft::Draft).
pub(super) struct Drafted {
    /// The pending write. Its `after` holds the file's content as the edit has left it so far.
    pub(super) write: FileWrite,
    /// What the model has not seen of the content that is at this path, or that the edit has
    /// deleted from this path.
    pub(super) unseen: Option<Unseen>,
    /// Whether the edit creates a file at this path or moves one here, even if the content stays
    /// the same.
    pub(super) is_written_whole: bool,
    /// The file as it was read before the edit, or `None` if it did not exist.
    original: Option<FileRead>,
    /// What the model knew about the file when it made this call.
    model_view: Option<FileView>,
}

/// The part of a file that the model has not seen.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unseen {
    /// The file was saved after the model's Step was captured.
    Change,
    /// The file is binary, so none of it can be shown.
    Binary,
    /// The model has not seen the line with this index, counted from 0.
    FromLine(usize),
    /// The model has seen everything except a secret, which was masked.
    Secret,
}

impl Drafted {
    /// Reads the file at `path`, which messages call `name`.
    ///
    /// Fails if the file holds credentials that are hidden from the model, or if it is not the
    /// version that the model knows.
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
        let before = original.as_ref().map(|file| file.bytes.clone());
        // Knowing that a file was missing tells the model nothing about a file that has appeared
        // since.
        let model_view =
            env.known(&path).filter(|view| view.sha256().is_some() || before.is_none());
        if let Some((model_view, now)) = model_view.as_ref().zip(before.as_deref())
            && model_view.sha256() != Some(&sha256(now))
        {
            return Err(MachineError::Changed(Path::new(name).to_owned()).to_string());
        }
        let first_unseen = model_view.as_ref().map_or(Some(0), FileView::first_unseen_line);
        let has_changed = model_view.is_none()
            && original.is_some()
            && env.has_changed_since_step(&path, original.as_ref()).await;
        let unseen = match (before.as_deref().unwrap_or_default(), first_unseen) {
            _ if has_changed => Some(Unseen::Change),
            ([], _) => None,
            (bytes, Some(_)) if is_binary(bytes) => Some(Unseen::Binary),
            (_, Some(line)) => Some(Unseen::FromLine(line)),
            (bytes, None) => {
                env.secrets().appear_in(&UTF_8.decode(bytes).0).then_some(Unseen::Secret)
            }
        };
        let write = FileWrite { path, after: before.clone(), before, ..FileWrite::default() };
        Ok(Self { write, unseen, is_written_whole: false, original, model_view })
    }

    /// Reports what the model knows about the file after the edit is written.
    ///
    /// Making an edit does not show the model a change that someone else made, so nothing is
    /// reported for a file with such a change.
    pub(super) fn report_written(&self, env: &CallEnvironment) {
        let FileWrite { path, after, .. } = &self.write;
        let view = match (after, self.unseen) {
            (_, Some(Unseen::Change)) => return,
            (None, _) => FileView::default(),
            (Some(after), None | Some(Unseen::Secret)) => version_of(after).with_whole_text(),
            (Some(after), Some(Unseen::Binary | Unseen::FromLine(_))) => version_of(after),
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
        self.unseen = None;
    }

    /// Checks that the file may be deleted.
    ///
    /// The model need not have read the file, but it cannot have meant to delete content that was
    /// saved after its Step.
    pub(super) fn check_deletable(&self, env: &CallEnvironment, name: &str) -> Result<(), String> {
        if self.unseen != Some(Unseen::Change) {
            return Ok(());
        }
        // Recording a different version makes later edits fail too, until the model reads the file.
        env.note_written(&self.write.path, version_of(b"\0"));
        Err(changed_message(name))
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
                "{name} was deleted since you last looked, perhaps by the user. Write it again \
                 only if it should come back."
            ));
        }
        match self.unseen {
            Some(Unseen::Change) => Err(changed_message(name)),
            Some(Unseen::Binary) => Err(format!(
                "{name} already exists, and is binary. If it is to go, delete it in a call of its own."
            )),
            Some(Unseen::FromLine(line)) => Err(format!(
                "{name} already exists, and you have not been shown all of it. Edit it, or call \
                 read_file with offset {} and wait for the result before you replace it. If a line \
                 is too long to be shown, delete the file in a call of its own.",
                line + 1
            )),
            Some(Unseen::Secret) => Err(format!(
                "{name} cannot be replaced whole, as you are shown a mask in the place of a secret \
                 there. Edit only the text around it."
            )),
            None => Ok(()),
        }
    }

    /// For a file that does not exist, returns whether it existed when the model last looked.
    async fn was_deleted(&self, env: &CallEnvironment) -> bool {
        match &self.model_view {
            Some(view) => view.sha256().is_some(),
            None => env.has_changed_since_step(&self.write.path, None).await,
        }
    }
}

fn changed_message(name: &str) -> String {
    format!("{name} has changed since you last looked. Read it first.")
}
