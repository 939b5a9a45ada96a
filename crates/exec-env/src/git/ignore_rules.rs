//! Decides which files git would ignore.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use turnstep_text::decode_text;

use super::global_ignore_file;
use crate::files::folder::read_small;

/// The ignore files that apply in one folder, as a list that starts with the nearest.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules(Option<Arc<IgnoreFile>>);

#[derive(Debug)]
struct IgnoreFile {
    bytes: Vec<u8>,
    patterns: Gitignore,
    outer: Rules,
}

impl Rules {
    /// Reads the rules that apply in `folder`, except for its own `.gitignore`.
    pub(crate) fn above(folder: &Path, home: Option<&Path>) -> Self {
        let root = folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(folder);
        let general = home.map(global_ignore_file).into_iter();
        let mut rules = Self::default();
        for file in general.chain([root.join(".git/info/exclude")]) {
            rules = rules.with_file(root, file, &Self::default());
        }
        let between = folder.ancestors().skip(1).take_while(|above| above.starts_with(root));
        for above in between.collect::<Vec<_>>().into_iter().rev() {
            rules = rules.entering(above, &Self::default());
        }
        rules
    }

    /// Adds the `.gitignore` of `folder`. If the result would equal `previous`, it is a clone of
    /// that, and the patterns are not compiled again.
    pub(crate) fn entering(&self, folder: &Path, previous: &Self) -> Self {
        self.with_file(folder, folder.join(".gitignore"), previous)
    }

    pub(crate) fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let files = std::iter::successors(self.0.as_deref(), |file| file.outer.0.as_deref());
        let mut verdicts = files.map(|file| file.patterns.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// Returns whether one is a clone of the other.
    pub(crate) fn ptr_eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    fn with_file(&self, base: &Path, path: PathBuf, previous: &Self) -> Self {
        let Some(bytes) = read_small(&path) else { return self.clone() };
        if previous.0.as_ref().is_some_and(|file| file.bytes == bytes && file.outer.ptr_eq(self)) {
            return previous.clone();
        }
        let mut builder = GitignoreBuilder::new(base);
        for line in decode_text(&bytes).lines() {
            // Git also skips a pattern that it cannot parse.
            let _ = builder.add_line(None, line);
        }
        match builder.build() {
            Ok(patterns) => Self(Some(IgnoreFile { bytes, patterns, outer: self.clone() }.into())),
            Err(_) => self.clone(),
        }
    }
}
