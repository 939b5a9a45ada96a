use std::{
    fs,
    path::{Path, PathBuf},
};

use exec_env::LocalFolder;
use step_capture::{Capturer, Sources, Step};
use tempfile::TempDir;
use turn_core::{Secrets, Turn};

/// A repository at `project/`, with the user's `home/` and `elsewhere/` beside it.
pub(crate) struct Repository {
    pub(crate) top: PathBuf,
    pub(crate) folder: LocalFolder,
    pub(crate) capturer: Capturer,
    _scratch: TempDir,
}

impl Repository {
    pub(crate) fn new() -> Self {
        Self::at("project")
    }

    pub(crate) fn at(cwd: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for folder in ["project/.git", "home/.turnstep", "elsewhere", cwd] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        let own = top.join("home/.turnstep");
        let folder =
            LocalFolder::new(top.join(cwd)).unwrap().with_home(top.join("home")).hiding(&own);
        let capturer = Capturer::new(
            Sources::default().global_instructions(LocalFolder::new(&top).unwrap(), own),
        );
        Self { top, folder, capturer, _scratch: scratch }
    }

    /// Paths are from the project's root.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let path = path
            .strip_prefix("..")
            .map_or_else(|_| self.top.join("project").join(path), |it| self.top.join(it));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.path(path), content).unwrap();
    }

    pub(crate) fn link(&self, path: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    pub(crate) async fn capture(&mut self) -> Step {
        self.capture_for("").await
    }

    pub(crate) async fn capture_for(&mut self, input: &str) -> Step {
        let turn = Turn::builder().environment(self.folder.clone()).operator_input(true).build();
        self.capturer.steps(&Secrets::default()).capture(&turn, &[input.to_owned()]).await.unwrap()
    }

    /// The sections of one kind as `name: text`, and then the warnings.
    pub(crate) async fn seen(&mut self, kind: &str) -> String {
        let step = self.capture().await;
        let sections = step.world().sections().iter().filter(|section| section.kind == kind);
        let lines = sections
            .map(|section| format!("{}: {}", section.name, section.text.replace('\n', " ")));
        let warnings = step.warnings().iter().map(|warning| format!("warning: {warning}"));
        self.tidy(&lines.chain(warnings).collect::<Vec<_>>().join("\n"))
    }

    pub(crate) fn tidy(&self, text: &str) -> String {
        text.replace(self.top.to_str().unwrap(), "")
    }
}

pub(crate) fn skill(description: &str) -> String {
    format!("---\ndescription: {description}\n---\nThe body.\n")
}

/// `text` as editors save it.
pub(crate) fn saved_forms(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    [text.into(), windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
}
