//! One file of an edit, and the rules that keep the edit from losing what the model has not seen.

use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use tool_router::FileView;
use turn_core::{FileRead, FileWrite, MachineError};

use super::{call_environment::CallEnvironment, seen::version_of};
use crate::{edit::is_binary, files::sha256};

pub(super) struct Drafted {
    pub(super) write: FileWrite,
    /// What the model has not seen of the text that is here, or that the edit has deleted here.
    pub(super) unseen: Option<Unseen>,
    /// Whether the edit puts a whole text here, even if that is the text which is here already.
    pub(super) is_target: bool,
    found: Option<FileRead>,
    known: Option<FileView>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unseen {
    /// It was saved after the model's Step.
    Change,
    Binary,
    /// Counted from 0.
    FromLine(usize),
    /// Only a secret, which was masked.
    Secret,
}

impl Drafted {
    /// Refuses a file that is not the version which the model knows.
    pub(super) async fn load(
        env: &CallEnvironment,
        name: &str,
        path: PathBuf,
    ) -> Result<Self, String> {
        let found = env.read(&path).await?;
        if found.as_ref().is_some_and(|file| file.is_censored) {
            let cure = if env.access().can_ask { " Use a command with `escalate`." } else { "" };
            return Err(format!(
                "{name} holds credentials that you are not shown, so it cannot be edited with this \
                 tool.{cure}"
            ));
        }
        let before = found.as_ref().map(|file| file.bytes.clone());
        // That a file was gone says nothing of one that has come since.
        let known = env.known(&path).filter(|view| view.sha256().is_some() || before.is_none());
        if let Some((known, now)) = known.as_ref().zip(before.as_deref())
            && known.sha256() != Some(&sha256(now))
        {
            return Err(MachineError::Changed(Path::new(name).to_owned()).to_string());
        }
        let first_unseen = known.as_ref().map_or(Some(0), FileView::first_unseen_line);
        let has_changed = known.is_none()
            && found.is_some()
            && env.has_changed_since_step(&path, found.as_ref()).await;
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
        Ok(Self { write, unseen, is_target: false, found, known })
    }

    /// Notes what the model knows once the edit is written. An edit does not show it a change.
    pub(super) fn note_written(&self, env: &CallEnvironment) {
        let FileWrite { path, after, .. } = &self.write;
        let view = match (after, self.unseen) {
            (_, Some(Unseen::Change)) => return,
            (None, _) => FileView::default(),
            (Some(after), None | Some(Unseen::Secret)) => version_of(after).with_whole_text(),
            (Some(after), Some(Unseen::Binary | Unseen::FromLine(_))) => version_of(after),
        };
        env.note_written(path, view);
    }

    /// Whether the path is a link that the edit has not yet removed or replaced.
    pub(super) fn is_link(&self) -> bool {
        self.found.as_ref().is_some_and(|file| file.is_link) && !self.write.replaces_link
    }

    /// Takes away the link, which loses no text.
    pub(super) fn unlink(&mut self) {
        (self.write.replaces_link, self.write.after, self.unseen) = (true, None, None);
    }

    /// A delete needs no read, but the model cannot have meant what came after its Step.
    pub(super) fn check_deletable(&self, env: &CallEnvironment, name: &str) -> Result<(), String> {
        if self.unseen != Some(Unseen::Change) {
            return Ok(());
        }
        // From now on it counts as known in another version, until it is read.
        env.note_written(&self.write.path, version_of(b"\0"));
        Err(has_changed(name))
    }

    /// Passes if a whole new text here would replace only what the model has seen.
    pub(super) async fn check_replaceable(
        &self,
        env: &CallEnvironment,
        name: &str,
    ) -> Result<(), String> {
        if self.found.is_none() && !self.is_target && self.was_deleted(env).await {
            env.note_read(&self.write.path, FileView::default());
            return Err(format!(
                "{name} was deleted since you last looked, perhaps by the user. Write it again \
                 only if it should come back."
            ));
        }
        match self.unseen {
            Some(Unseen::Change) => Err(has_changed(name)),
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

    async fn was_deleted(&self, env: &CallEnvironment) -> bool {
        match &self.known {
            Some(view) => view.sha256().is_some(),
            None => env.has_changed_since_step(&self.write.path, None).await,
        }
    }
}

fn has_changed(name: &str) -> String {
    format!("{name} has changed since you last looked. Read it first.")
}
