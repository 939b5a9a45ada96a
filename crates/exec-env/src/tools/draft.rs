//! The files of one edit, changed in memory and then written together.

use bytes::Bytes;
use turn_core::{FileWrite, Secrets, ToolOutput};

use super::{
    call_environment::{ApprovalText, CallEnvironment, Granted, MAX_FILE, Outcome},
    diff,
    drafted::Drafted,
    mask,
};
use crate::edit::{Text, rewrite};

/// The most that the files of one edit may hold together, before it.
const MAX_TOTAL: usize = 64 << 20;

const REMEDY: &str = "To allow it ahead of time, use sandbox_mode = \"workspace-write\" and list the \
    folder in writable_roots, or set sandbox_mode = \"danger-full-access\".";

pub(super) struct Draft<'a> {
    env: &'a CallEnvironment,
    files: Vec<Drafted>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(env: &'a CallEnvironment) -> Self {
        Self { env, files: Vec::new() }
    }

    /// Writes a whole file. If it takes the place of text, it takes that text's form.
    pub(super) async fn create(&mut self, name: &str, content: &str) -> Result<(), String> {
        let env = self.env;
        let file = self.open(name).await?;
        file.check_replaceable(env, name).await?;
        let new = match file.write.after.as_deref().map(|old| Text::decode(old, env.secrets())) {
            Some(Ok(text)) => rewrite(&text, content).map_err(|why| cannot_edit(name, &why))?,
            _ => content.into(),
        };
        (file.write.after, file.is_target) = (Some(new.into()), true);
        Ok(())
    }

    pub(super) async fn delete(&mut self, name: &str) -> Result<(), String> {
        let env = self.env;
        let file = self.open(name).await?;
        file.write.after.take().ok_or_else(|| missing(name))?;
        if file.is_link() {
            file.unlink();
            return Ok(());
        }
        file.check_deletable(env, name)
    }

    pub(super) async fn change(
        &mut self,
        name: &str,
        edit: impl FnOnce(&Text<'_>) -> Result<Vec<u8>, String>,
    ) -> Result<(), String> {
        let secrets = self.env.secrets();
        let write = &mut self.open(name).await?.write;
        let old = write.after.as_deref().ok_or_else(|| missing(name))?;
        let new = Text::decode(old, secrets).and_then(|text| edit(&text));
        write.after = Some(new.map_err(|why| cannot_edit(name, &why))?.into());
        Ok(())
    }

    /// As with `mv`, a link at either end is not followed.
    pub(super) async fn rename(&mut self, from: &str, to: &str) -> Result<(), String> {
        let env = self.env;
        if env.path(from)? == env.path(to)? {
            return self.open(from).await?.write.after.as_ref().map(drop).ok_or(missing(from));
        }
        let source = self.open(from).await?;
        let content = source.write.after.take().ok_or_else(|| missing(from))?;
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
        (target.write.after, target.write.moved_from) = (Some(content), Some(origin));
        (target.unseen, target.is_target) = (unseen, true);
        Ok(())
    }

    /// Writes all that has changed, with the user's approval if that is needed.
    pub(super) async fn commit(self) -> Outcome {
        let Self { env, mut files } = self;
        let differs = |it: &Drafted| it.write.before != it.write.after || it.write.replaces_link;
        if !files.iter().any(differs) {
            return Ok(ToolOutput::text("The edit changes nothing."));
        }
        // A target that seems unchanged may be another name for a file that the edit takes away.
        files.retain(|file| differs(file) || file.is_target && file.write.after.is_some());
        let writes: Vec<FileWrite> = files.iter().map(|file| file.write.clone()).collect();
        if writes.iter().flat_map(|write| &write.after).any(|content| content.len() > MAX_FILE) {
            return Err(format!("A file may have {MAX_FILE} bytes at most."));
        }
        if let Some(write) = mask::written(&writes, &env.secrets()) {
            let (name, mask) = (env.show(&write.path), Secrets::MASK);
            return Err(format!(
                "No file was changed, as this would put `{mask}` in the place of a secret in \
                 {name}. You are shown that mask where a file holds a real key. Edit only \
                 the text around it, or use a command such as `sed` to change its line."
            ));
        }
        let text = || {
            let detail = writes.iter().map(|write| diff::to_approve(env, write)).collect();
            let names: Vec<String> = writes.iter().map(|write| env.show(&write.path)).collect();
            let grant = format!("on {}", env.brief(&names.join(", ")));
            // The reason names the files, and a standing approval covers just those.
            ApprovalText { detail, scope: String::new(), grant, motive: None, remedy: REMEDY }
        };
        let machine = env.machine()?;
        env.with_approval(text, &mut Granted::default(), |it| machine.write(&writes, it)).await?;

        let summary = files.iter().map(|file| {
            file.note_written(env);
            let edit = diff::done(env, &file.write);
            let line = format!("{:?} {}", edit.change, env.show(&file.write.path));
            env.context.report_edit(edit);
            line
        });
        Ok(ToolOutput::text(summary.collect::<Vec<_>>().join("\n")))
    }

    async fn open(&mut self, name: &str) -> Result<&mut Drafted, String> {
        let path = self.env.path(name)?;
        let known = self.files.iter().position(|file| file.write.path == path);
        let place = known.unwrap_or(self.files.len());
        if known.is_none() {
            self.files.push(Drafted::load(self.env, name, path).await?);
            let sizes = self.files.iter().flat_map(|it| &it.write.before).map(Bytes::len);
            if sizes.sum::<usize>() > MAX_TOTAL {
                return Err(format!("The files of one edit may have {MAX_TOTAL} bytes at most."));
            }
        }
        Ok(&mut self.files[place])
    }
}

fn cannot_edit(name: &str, why: &str) -> String {
    format!("{name} cannot be edited: {why}.")
}

fn missing(name: &str) -> String {
    format!("{name} does not exist.")
}
