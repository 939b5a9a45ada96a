//! Asks git which files a repository tracks.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// Returns the files at or under `paths` that the repository at `work_tree` tracks. If git is not
/// installed or fails, there are none.
pub(crate) fn tracked_files(work_tree: &Path, paths: &[&Path]) -> Vec<PathBuf> {
    let Some(git) = find_git(work_tree) else { return Vec::new() };
    let output = Command::new(git)
        // The monitor is the only program of the repository's that `ls-files` could start.
        .args(["-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-z", "--"])
        .args(paths)
        .current_dir(work_tree)
        .stdin(Stdio::null())
        .output();
    let names = output.map(|output| output.stdout).unwrap_or_default();
    let names = names.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names.map(|name| work_tree.join(OsStr::from_bytes(name))).collect()
}

/// Prefers the system's git, and skips any that a command could have put into the work tree.
fn find_git(work_tree: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [PathBuf::from("/usr/bin")].into_iter().chain(env::split_paths(&path));
    let mut programs = folders
        .filter(|folder| folder.is_absolute() && !folder.starts_with(work_tree))
        .map(|folder| folder.join("git"));
    programs.find(|program| program.is_file())
}
