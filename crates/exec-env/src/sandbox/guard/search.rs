//! Finds every repository around and under some folders, including ignored ones.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    files::folder::exists,
    git::{self, Repository, has_the_parts},
};

/// Returns the repositories around `roots`, and those in the folders that the watcher gave as `hints`.
/// Each comes before any that lie inside it.
pub(super) fn repositories(roots: &[PathBuf], hints: &[PathBuf]) -> Vec<Repository> {
    let mut found = git::around(roots.iter().filter_map(|root| root.parent()));
    found.push(Repository::elsewhere());
    for folder in hints {
        found.extend(Repository::of(dot_git_in(folder)));
        if !folder.ends_with(".git") && has_the_parts(|name| exists(&folder.join(name))) {
            found.push(Repository::bare(folder.clone()));
        }
    }
    found
}

/// Returns the path of a folder's `.git`. Where the file system ignores case, git also accepts `.GIT`.
fn dot_git_in(folder: &Path) -> PathBuf {
    let usual = folder.join(".git");
    if exists(&usual) {
        return usual;
    }
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let other = entries.find(|entry| entry.file_name().eq_ignore_ascii_case(".git"));
    other.map_or(usual, |entry| entry.path())
}
