//! Asks git what a repository tracks. If git is not installed or fails, it tracks nothing.

use std::{
    env,
    ffi::OsStr,
    io::{self, Seek, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// Returns the files at or under `paths` that the repository at `work_tree` tracks.
pub(crate) fn tracked_files(work_tree: &Path, paths: &[&Path]) -> Vec<PathBuf> {
    let list = || {
        git(work_tree)?.args(["--literal-pathspecs", "ls-files", "-z", "--"]).args(paths).output()
    };
    let names = list().map(|output| output.stdout).unwrap_or_default();
    let names = names.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    names.map(|name| work_tree.join(OsStr::from_bytes(name))).collect()
}

/// Returns the staged and the last committed contents of `files`, which are relative to `folder`. The
/// contents follow each other, with a line of git's before each.
pub(crate) fn stored_versions(folder: &Path, files: &[PathBuf]) -> Vec<u8> {
    let read = || {
        let mut names = tempfile::tempfile()?;
        for file in files {
            writeln!(names, ":./{0}\nHEAD:./{0}", file.display())?;
        }
        names.rewind()?;
        git(folder)?.args(["cat-file", "--batch"]).stdin(names).output()
    };
    read().map(|output| output.stdout).unwrap_or_default()
}

/// Returns a git that runs none of the repository's programs. Apart from the monitor, the commands above
/// could start only a transport, to fetch what a partial clone lacks.
fn git(folder: &Path) -> io::Result<Command> {
    let mut git = Command::new(find_git(folder).ok_or(io::ErrorKind::NotFound)?);
    git.args(["-c", "core.fsmonitor=false", "-c", "safe.directory=*"])
        .env("GIT_ALLOW_PROTOCOL", "none")
        .env("GIT_NO_LAZY_FETCH", "1")
        .current_dir(folder)
        .stdin(Stdio::null());
    Ok(git)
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
