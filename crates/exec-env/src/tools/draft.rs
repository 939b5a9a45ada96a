//! The files of one edit, changed in memory and then written together.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use encoding_rs::UTF_8;
use similar::TextDiff;
use turn_core::{FileWrite, MachineError, Secrets, ToolOutput};

use super::{
    mask,
    site::{MAX_FILE, Outcome, Question, Site},
};
use crate::edit::{Text, is_binary, rewrite};

/// The most that the files of one edit may hold together, before it.
const MAX_TOTAL: usize = 64 << 20;

const REMEDY: &str = "To allow it ahead of time, use sandbox_mode = \"workspace-write\" and list the \
    folder in writable_roots, or set sandbox_mode = \"danger-full-access\".";

pub(super) struct Draft<'a> {
    site: &'a Site,
    writes: Vec<FileWrite>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(site: &'a Site) -> Self {
        Self { site, writes: Vec::new() }
    }

    /// Writes a whole file. If it takes the place of text, it takes that text's form.
    pub(super) async fn create(&mut self, name: &str, content: &str) -> Result<(), String> {
        let secrets = self.site.secrets();
        let write = self.claim(name).await?;
        let new = match write.after.as_deref().map(|old| Text::decode(old, secrets)) {
            Some(Ok(text)) => rewrite(&text, content).map_err(|why| cannot_edit(name, &why))?,
            _ => content.into(),
        };
        write.after = Some(new.into());
        Ok(())
    }

    /// A file that is there already is replaced only if the model knows what it holds.
    async fn claim(&mut self, name: &str) -> Result<&mut FileWrite, String> {
        let site = self.site;
        let write = self.open(name).await?;
        let is_known = |old: &Bytes| old.is_empty() || site.has_seen(&write.path, old).is_some();
        if !write.after.as_ref().is_none_or(is_known) {
            return Err(format!(
                "{name} already exists. Edit it, or read it before you replace it."
            ));
        }
        Ok(write)
    }

    pub(super) async fn remove(&mut self, name: &str) -> Result<Bytes, String> {
        self.open(name).await?.after.take().ok_or_else(|| missing(name))
    }

    pub(super) async fn change(
        &mut self,
        name: &str,
        edit: impl FnOnce(&Text<'_>) -> Result<Vec<u8>, String>,
    ) -> Result<(), String> {
        let secrets = self.site.secrets();
        let write = self.open(name).await?;
        let old = write.after.as_deref().ok_or_else(|| missing(name))?;
        let new = Text::decode(old, secrets).and_then(|text| edit(&text));
        write.after = Some(new.map_err(|why| cannot_edit(name, &why))?.into());
        Ok(())
    }

    pub(super) async fn rename(&mut self, from: &str, to: &str) -> Result<(), String> {
        let content = self.remove(from).await?;
        let source = self.open(from).await?;
        let origin = source.moved_from.take().unwrap_or_else(|| source.path.clone());
        let target = self.claim(to).await?;
        (target.after, target.moved_from) = (Some(content), Some(origin));
        Ok(())
    }

    /// Writes all that has changed, with the user's approval if that is needed.
    pub(super) async fn commit(self) -> Outcome {
        let Self { site, mut writes } = self;
        writes.retain(|write| write.before != write.after);
        if writes.is_empty() {
            return Ok(ToolOutput::text("The edit changes nothing."));
        }
        if writes.iter().flat_map(|write| &write.after).any(|content| content.len() > MAX_FILE) {
            return Err(format!("A file may have {MAX_FILE} bytes at most."));
        }
        if let Some(write) = mask::written(&writes, &site.secrets()) {
            let (name, mask) = (site.show(&write.path), Secrets::MASK);
            return Err(format!(
                "No file was changed, as this would put `{mask}` in the place of a secret in \
                 {name}. You are shown that mask, but the file holds the real value. Edit only \
                 the text around it, or use a command such as `sed` to change its line."
            ));
        }
        let question = || {
            let mut detail: String = writes.iter().map(|write| diff(site, write)).collect();
            site.secrets().redact(&mut detail);
            let names: Vec<String> = writes.iter().map(|write| site.show(&write.path)).collect();
            let grant = format!("on {}", site.brief(&names.join(", ")));
            // The reason names the files, and a standing approval covers just those.
            Question { detail, scope: String::new(), grant, motive: None, remedy: REMEDY }
        };
        let machine = site.machine()?;
        site.with_approval(question, &mut String::new(), |it| machine.write(&writes, it)).await?;

        let summary = writes.iter().map(|FileWrite { path, before, after, .. }| {
            site.record(path, after.as_deref());
            let verb = match (before, after) {
                (None, _) => "Created",
                (_, None) => "Deleted",
                _ => "Changed",
            };
            format!("{verb} {}", site.show(path))
        });
        Ok(ToolOutput::text(summary.collect::<Vec<_>>().join("\n")))
    }

    async fn open(&mut self, name: &str) -> Result<&mut FileWrite, String> {
        let path = self.site.path(name)?;
        let known = self.writes.iter().position(|write| write.path == path);
        let place = known.unwrap_or(self.writes.len());
        if known.is_none() {
            self.load(name, path).await?;
        }
        Ok(&mut self.writes[place])
    }

    async fn load(&mut self, name: &str, path: PathBuf) -> Result<(), String> {
        let before = self.site.read(&path).await?;
        if before.as_ref().is_some_and(|content| self.site.has_seen(&path, content) == Some(false))
        {
            return Err(MachineError::Changed(Path::new(name).to_owned()).to_string());
        }
        self.writes.push(FileWrite { path, after: before.clone(), before, moved_from: None });
        if self.writes.iter().flat_map(|it| &it.before).map(Bytes::len).sum::<usize>() > MAX_TOTAL {
            return Err(format!("The files of one edit may have {MAX_TOTAL} bytes at most."));
        }
        Ok(())
    }
}

fn cannot_edit(name: &str, why: &str) -> String {
    format!("{name} cannot be edited: {why}.")
}

fn missing(name: &str) -> String {
    format!("{name} does not exist.")
}

fn diff(site: &Site, FileWrite { path, before, after, .. }: &FileWrite) -> String {
    // A newline in a name could pass for more of the diff.
    let name = site.show(path).replace('\n', "\\n");
    let [from, to] = [before, after].map(|it| if it.is_some() { &name } else { "/dev/null" });
    let contents = [before, after].map(|content| content.as_deref().unwrap_or_default());
    if contents.into_iter().any(is_binary) {
        return format!("Binary files {from} and {to} differ\n");
    }
    let [old, new] = contents.map(|content| UTF_8.decode(content).0);
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(&*old, &*new);
    format!("--- {from}\n+++ {to}\n{}", diff.unified_diff())
}
