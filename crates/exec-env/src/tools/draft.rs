//! Collects the changes of one edit in memory, and then writes all the files together.

use bytes::Bytes;
use turn_core::{FileWrite, Secrets, ToolOutput};

use super::{
    call_environment::{ApprovalText, CallEnvironment, Granted, MAX_FILE_BYTES, Outcome},
    diff,
    drafted::Drafted,
    mask,
};
use crate::edit::{Text, rewrite};

/// The maximum combined size of the files of one edit, measured before the edit.
const MAX_TOTAL_BYTES: usize = 64 << 20;

/// Tells the user how to allow a write in advance.
const REMEDY: &str = "To allow it ahead of time, use sandbox_mode = \"workspace-write\" and list the \
    folder in writable_roots, or set sandbox_mode = \"danger-full-access\".";

/// An edit in progress. Nothing is written until [`commit`](Self::commit) is called.
pub(super) struct Draft<'a> {
    env: &'a CallEnvironment,
    files: Vec<Drafted>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(env: &'a CallEnvironment) -> Self {
        Self { env, files: Vec::new() }
    }

    /// Sets the whole content of a file. If this replaces a text file, the new content takes that
    /// file's encoding and line endings.
    pub(super) async fn create(&mut self, name: &str, content: &str) -> Result<(), String> {
        let env = self.env;
        let file = self.open(name).await?;
        file.check_replaceable(env, name).await?;
        let new = match file.write.after.as_deref().map(|old| Text::decode(old, env.secrets())) {
            Some(Ok(text)) => rewrite(&text, content).map_err(|why| cannot_edit(name, &why))?,
            _ => content.into(),
        };
        file.write.after = Some(new.into());
        file.is_written_whole = true;
        Ok(())
    }

    /// Deletes a file. If the path is a symbolic link, only the link is deleted.
    pub(super) async fn delete(&mut self, name: &str) -> Result<(), String> {
        let env = self.env;
        let file = self.open(name).await?;
        if file.write.after.take().is_none() {
            return Err(does_not_exist(name));
        }
        if file.is_link() {
            file.unlink();
            return Ok(());
        }
        file.check_deletable(env, name)
    }

    /// Replaces the content of an existing text file with the bytes that `edit` returns.
    pub(super) async fn edit(
        &mut self,
        name: &str,
        edit: impl FnOnce(&Text<'_>) -> Result<Vec<u8>, String>,
    ) -> Result<(), String> {
        let secrets = self.env.secrets();
        let write = &mut self.open(name).await?.write;
        let old = write.after.as_deref().ok_or_else(|| does_not_exist(name))?;
        let new = Text::decode(old, secrets).and_then(|text| edit(&text));
        write.after = Some(new.map_err(|why| cannot_edit(name, &why))?.into());
        Ok(())
    }

    /// Moves a file. As with `mv`, a symbolic link at either end is not followed.
    pub(super) async fn rename(&mut self, from: &str, to: &str) -> Result<(), String> {
        let env = self.env;
        if env.resolve_path(from)? == env.resolve_path(to)? {
            let exists = self.open(from).await?.write.after.is_some();
            return if exists { Ok(()) } else { Err(does_not_exist(from)) };
        }
        let source = self.open(from).await?;
        let content = source.write.after.take().ok_or_else(|| does_not_exist(from))?;
        let origin = source.write.moved_from.take().unwrap_or_else(|| source.write.path.clone());
        let unseen = source.unseen.take();
        if source.is_link() {
            source.unlink();
        }
        let target = self.open(to).await?;
        if target.is_link() && target.write.after == target.write.before {
            target.unlink();
        }
        target.check_replaceable(env, to).await?;
        target.write.after = Some(content);
        target.write.moved_from = Some(origin);
        target.unseen = unseen;
        target.is_written_whole = true;
        Ok(())
    }

    /// Writes every changed file, and asks for the user's approval if that is needed.
    pub(super) async fn commit(self) -> Outcome {
        let Self { env, mut files } = self;
        let is_changed =
            |file: &Drafted| file.write.before != file.write.after || file.write.replaces_link;
        if !files.iter().any(is_changed) {
            return Ok(ToolOutput::text("The edit changes nothing."));
        }
        // A file that is written whole is kept even if it seems unchanged, because its path may be
        // another name for a file that this edit removes.
        files
            .retain(|file| is_changed(file) || file.is_written_whole && file.write.after.is_some());
        let writes: Vec<FileWrite> = files.iter().map(|file| file.write.clone()).collect();
        if writes
            .iter()
            .flat_map(|write| &write.after)
            .any(|content| content.len() > MAX_FILE_BYTES)
        {
            return Err(format!("A file may have {MAX_FILE_BYTES} bytes at most."));
        }
        if let Some(write) = mask::written(&writes, &env.secrets()) {
            let name = env.display_path(&write.path);
            let mask = Secrets::MASK;
            return Err(format!(
                "No file was changed, as this would put `{mask}` in the place of a secret in \
                 {name}. You are shown that mask where a file holds a real key. Edit only \
                 the text around it, or use a command such as `sed` to change its line."
            ));
        }
        let text = || {
            let detail = writes.iter().map(|write| diff::to_approve(env, write)).collect();
            let names: Vec<String> =
                writes.iter().map(|write| env.display_path(&write.path)).collect();
            let grant = format!("on {}", env.one_line(&names.join(", ")));
            // No scope is needed: the reason names the files, so a standing approval covers only
            // those.
            ApprovalText {
                detail,
                scope: String::new(),
                grant,
                justification: None,
                remedy: REMEDY,
            }
        };
        let machine = env.machine()?;
        env.with_approval(text, &mut Granted::default(), |access| machine.write(&writes, access))
            .await?;

        let mut summary = Vec::new();
        for file in &files {
            file.report_written(env);
            let edit = diff::done(env, &file.write);
            summary.push(format!("{:?} {}", edit.change, env.display_path(&file.write.path)));
            env.context.report_edit(edit);
        }
        Ok(ToolOutput::text(summary.join("\n")))
    }

    /// Returns the draft of the file `name`, and loads the file if the edit has not touched it yet.
    async fn open(&mut self, name: &str) -> Result<&mut Drafted, String> {
        let path = self.env.resolve_path(name)?;
        if let Some(index) = self.files.iter().position(|file| file.write.path == path) {
            return Ok(&mut self.files[index]);
        }
        let index = self.files.len();
        self.files.push(Drafted::load(self.env, name, path).await?);
        let sizes = self.files.iter().flat_map(|file| &file.write.before).map(Bytes::len);
        if sizes.sum::<usize>() > MAX_TOTAL_BYTES {
            return Err(format!("The files of one edit may have {MAX_TOTAL_BYTES} bytes at most."));
        }
        Ok(&mut self.files[index])
    }
}

fn cannot_edit(name: &str, why: &str) -> String {
    format!("{name} cannot be edited: {why}.")
}

fn does_not_exist(name: &str) -> String {
    format!("{name} does not exist.")
}
