//! Which files git would ignore.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use turn_core::{Finding, Probe};

use crate::local_folder::probe::Reader;

const LARGEST_FILE: usize = 256 * 1024;

/// The ignore files that hold in one folder, the nearest first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules(Option<Arc<(Gitignore, Rules)>>);

impl Rules {
    /// All that holds in `folder` but its own `.gitignore`.
    pub(crate) fn above(folder: &Path, home: Option<&Path>) -> Self {
        let root = folder.ancestors().find(|it| it.join(".git").exists()).unwrap_or(folder);
        let users = home.map(|home| home.join(".config/git/ignore"));
        let general = users.into_iter().chain([root.join(".git/info/exclude")]);
        let rules = general.fold(Self::default(), |rules, file| rules.with(root, file));
        let between: Vec<_> =
            folder.ancestors().skip(1).take_while(|it| it.starts_with(root)).collect();
        between.into_iter().rev().fold(rules, |rules, folder| rules.entering(folder))
    }

    pub(crate) fn entering(&self, folder: &Path) -> Self {
        self.with(folder, folder.join(".gitignore"))
    }

    pub(crate) fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let files = std::iter::successors(self.0.as_deref(), |(_, outer)| outer.0.as_deref());
        let mut verdicts = files.map(|(file, _)| file.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    fn with(&self, base: &Path, path: PathBuf) -> Self {
        let probe = Probe::Read { path, limit: LARGEST_FILE, within: None };
        let Finding::File { bytes, .. } = Reader::default().answer(&probe) else {
            return self.clone();
        };
        let mut builder = GitignoreBuilder::new(base);
        for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
            // Git too passes over a pattern that it cannot read.
            let _ = builder.add_line(None, line);
        }
        builder
            .build()
            .map_or_else(|_| self.clone(), |file| Self(Some(Arc::new((file, self.clone())))))
    }
}
