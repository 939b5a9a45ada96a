//! Searches a command's output for a path that the sandbox kept it from using.

use std::{
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};

use super::{Hints, Obstacle};
use crate::files::resolve;

/// How many lines before a denial are searched for its path. An error that is printed with its
/// causes often names the path on an earlier line.
const CONTEXT_LINES: usize = 4;
/// The maximum number of denials that are examined, starting from the end of the output.
const MAX_DENIALS: usize = 16;
/// The maximum number of a script's `cd` commands that are considered.
const MAX_CD_TARGETS: usize = 16;

/// The kind of error that a line of output reports.
#[derive(Clone, Copy, PartialEq)]
enum Denial {
    ReadOnly,
    /// The path is a mount point, so it cannot be renamed or removed.
    Busy,
    Forbidden,
}

/// Returns the file restriction that the command ran into, if its output shows one.
pub(super) fn obstacle(hints: &Hints, output: &str, has_failed: bool) -> Option<Obstacle> {
    let may_have_failed = hints.may_have_failed(has_failed);
    // `git stash` names neither the file nor the cause, and in git 2.39 it says nothing at all.
    let is_silent = has_failed && output.is_empty() && runs_git_stash(&hints.script);
    if is_silent || may_have_failed && output.contains("error: could not write index") {
        let mut indexes = hints.cwd.ancestors().map(|folder| folder.join(".git/index"));
        let index = indexes.find(|index| index.exists());
        if let Some(index) = index.filter(|index| hints.policy.is_sealed(index)) {
            return classify(hints, index, Denial::ReadOnly);
        }
    }
    // The workspace's path is replaced by `./` before a line is split, because the path may contain
    // spaces and quotes.
    let cwd = format!("{}/", hints.cwd.display());
    let lines: Vec<&str> = output.lines().collect();
    let denials = (0..lines.len()).rev().filter_map(|at| Some((at, denial_in(lines[at])?)));
    denials.take(MAX_DENIALS).find_map(|(at, denial)| {
        let nearby = &lines[at.saturating_sub(CONTEXT_LINES)..=at];
        let named = nearby
            .iter()
            .rev()
            .map(|line| line.replace(&cwd, "./"))
            .enumerate()
            .map(|(distance, line)| paths_in(&line, distance == 0))
            .find(|paths| !paths.is_empty())?;
        let named =
            named.iter().filter(|path| may_have_failed || hints.script.contains(path.as_str()));
        let mut candidates =
            named.flat_map(|path| base_folders(hints).map(move |folder| folder.join(path)));
        candidates.find_map(|path| classify(hints, resolve(&path).ok()?.real, denial))
    })
}

/// Returns whether `script` runs `git stash` outside a pipeline.
fn runs_git_stash(script: &str) -> bool {
    let mut commands = script.split([';', '&', '\n']).filter(|command| !command.contains('|'));
    commands.any(|command| {
        command.trim_start().starts_with("git ") && command.split(' ').any(|word| word == "stash")
    })
}

fn denial_in(line: &str) -> Option<Denial> {
    let line = line.to_ascii_lowercase();
    [
        ("read-only file system", Denial::ReadOnly),
        ("resource busy", Denial::Busy),
        ("permission denied", Denial::Forbidden),
        ("operation not permitted", Denial::Forbidden),
    ]
    .into_iter()
    .find_map(|(words, denial)| line.contains(words).then_some(denial))
}

/// Returns the possible paths in `line`, the most likely first. A name without a slash counts only
/// on the line that reports the denial.
fn paths_in(line: &str, is_the_denial: bool) -> Vec<String> {
    // An error message usually starts with the program's own name or path, which is skipped.
    let rest = match line.split_once(": ") {
        Some((program, rest)) if !program.contains(' ') => rest,
        _ => line,
    };
    let quoted = rest.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
    let quoted = quoted.filter(|text| text.contains('/') || is_the_denial && !text.contains(' '));
    let fields =
        rest.split(": ").filter(|field| is_the_denial && !field.contains([' ', '\'', '"']));
    let words = rest
        .split_whitespace()
        .filter(|word| word.contains('/') && !word.contains(['\'', '"', '`']));
    let words =
        words.map(|word| word.trim_start_matches("unix://").trim_end_matches([':', ',', '.']));
    let mut paths: Vec<_> = words
        .chain(fields)
        .chain(quoted)
        .filter(|path| !path.is_empty())
        .map(str::to_owned)
        .collect();
    paths.reverse();
    paths
}

/// Returns the folders that a relative path may start from: the working directory, and the targets
/// of the script's `cd` commands.
fn base_folders(hints: &Hints) -> impl Iterator<Item = PathBuf> {
    let targets =
        hints.script.split("cd ").skip(1).filter_map(|rest| rest.split([' ', ';', '\n']).next());
    let targets = targets
        .take(MAX_CD_TARGETS)
        .map(|target| hints.cwd.join(target))
        .filter(|folder| folder.is_dir());
    [hints.cwd.clone()].into_iter().chain(targets)
}

/// Returns the restriction that explains `denial` for `path`, or `None` if the sandbox is not the
/// cause.
fn classify(hints: &Hints, path: PathBuf, denial: Denial) -> Option<Obstacle> {
    let existing = path.ancestors().find(|ancestor| ancestor.exists())?;
    // No sandbox can open these, and debuggers warn about them even when they work.
    if path.starts_with("/proc") || path.starts_with("/sys") {
        return None;
    }
    // The sandbox is not the cause if it allows the write, or if the user cannot write there
    // either.
    if hints.policy.covers(&path) || access(existing, Access::WRITE_OK).is_err() {
        return None;
    }
    let history = path.ancestors().find(|ancestor| ancestor.ends_with(".git")).map(Path::to_owned);
    let is_code = match &history {
        Some(git) => {
            ["hooks", "config", "config.lock"].iter().any(|name| path.starts_with(git.join(name)))
        }
        None => hints.policy.is_sealed(&path),
    };
    let is_socket = path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    match denial {
        Denial::Forbidden => is_socket.then_some(Obstacle::Sealed(path)),
        Denial::Busy => hints.policy.is_sealed(&path).then_some(Obstacle::Sealed(path)),
        Denial::ReadOnly if is_code => Some(Obstacle::Sealed(path)),
        Denial::ReadOnly => Some(history.map_or(Obstacle::ReadOnly(path), Obstacle::History)),
    }
}
