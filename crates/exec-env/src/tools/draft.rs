//! Collects the changes of one edit in memory, and then writes all the files together.

use bytes::Bytes;
use turn_core::{FileWrite, Secrets, ToolOutput};

use super::{
    call_environment::{ApprovalText, CallEnvironment, Granted, MAX_FILE_BYTES, Outcome},
    diff,
    drafted::Drafted,
    mask,
    unseen::describe_read,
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
        take_content(env, file, name).await?;
        if file.is_link() {
            file.unlink();
            return Ok(());
        }
        file.check_deletable(env)
    }

    /// Replaces the content of an existing text file with the bytes that `edit` returns.
    ///
    /// `edit` must overwrite only text that the model has quoted. The model therefore need not have
    /// seen the rest of the file, nor any change to it.
    pub(super) async fn edit(
        &mut self,
        name: &str,
        edit: impl FnOnce(&Text<'_>) -> Result<Vec<u8>, String>,
    ) -> Result<(), String> {
        let env = self.env;
        let file = self.open(name).await?;
        let old = take_content(env, file, name).await?;
        let mut text = Text::decode(&old, env.secrets()).map_err(|why| cannot_edit(name, &why))?;
        text.has_unseen_change = file.has_unseen_change();
        let new = edit(&text).map_err(|why| {
            let mut message = cannot_edit(name, &why);
            if let Some(content) = file.old_content.as_ref().filter(|_| text.has_unseen_change) {
                message += &format!(
                    " The file has changed since you last saw it. Quote its current text, which \
                     {} shows.",
                    describe_read(env, &content.path)
                );
            }
            message
        })?;
        file.write.after = Some(new.into());
        Ok(())
    }

    /// Moves a file. As with `mv`, a symbolic link at either end is not followed.
    pub(super) async fn rename(&mut self, from: &str, to: &str) -> Result<(), String> {
        let env = self.env;
        let source = self.open(from).await?;
        let content = take_content(env, source, from).await?;
        if source.write.path == env.resolve_path(to)? {
            source.write.after = Some(content);
            return Ok(());
        }
        let origin = source.write.moved_from.take().unwrap_or_else(|| source.write.path.clone());
        let old_content = source.old_content.take();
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
        target.old_content = old_content;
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
            return Err(format!(
                "No file was changed, because one would exceed the limit of {MAX_FILE_BYTES} bytes."
            ));
        }
        if let Some(write) = mask::written(&writes, &env.secrets()) {
            let name = env.display_path(&write.path);
            let mask = Secrets::MASK;
            return Err(format!(
                "No file was changed, because this would write `{mask}` in the place of a secret in \
                 {name}. You see that mask where the file holds a real key. Edit only \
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
        let lookalikes = note_lookalikes(env, &writes).await;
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
        summary.extend(lookalikes);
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
            return Err(format!(
                "The files of this edit exceed the limit of {MAX_TOTAL_BYTES} bytes in total."
            ));
        }
        Ok(&mut self.files[index])
    }
}

fn cannot_edit(name: &str, why: &str) -> String {
    format!("{name} cannot be edited: {why}.")
}

/// Removes the drafted content of `file` and returns it. Fails if the file does not exist.
async fn take_content(
    env: &CallEnvironment,
    file: &mut Drafted,
    name: &str,
) -> Result<Bytes, String> {
    match file.write.after.take() {
        Some(content) => Ok(content),
        None => Err(env.explain_missing(name, &file.write.path).await),
    }
}

/// Returns a note for each new file whose name looks like that of a file that the edit leaves alone,
/// since the model may have meant to replace that file.
async fn note_lookalikes(env: &CallEnvironment, writes: &[FileWrite]) -> Vec<String> {
    let mut notes = Vec::new();
    for created in writes.iter().filter(|write| write.before.is_none()) {
        if let Some(other) = env.find_lookalike(&created.path).await
            && writes.iter().all(|write| write.path != other)
        {
            let name = env.display_path(&created.path);
            notes.push(format!("{name} is a new file. {}", env.describe_lookalike(&other)));
        }
    }
    notes
}
