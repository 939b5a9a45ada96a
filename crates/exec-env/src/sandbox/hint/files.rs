//! Finds the path that a command was kept from, in what it printed.

use std::{
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};

use super::{Hints, Obstacle};
use crate::files::resolve;

/// How many lines before a denial may name its path, as in an error with its causes.
const CONTEXT: usize = 4;
/// How many denials are looked into, from the last.
const MOST: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Denial {
    ReadOnly,
    /// What is mounted on cannot be renamed or removed.
    Busy,
    Forbidden,
}

pub(super) fn obstacle(hints: &Hints, output: &str, has_failed: bool) -> Option<Obstacle> {
    let may_have_failed = hints.may_have_failed(has_failed);
    // `git stash` names neither the file nor the cause, and in git 2.39 it says nothing at all.
    let is_silent = has_failed && output.is_empty() && stashes(&hints.script);
    if is_silent || may_have_failed && output.contains("error: could not write index") {
        let index = hints.cwd.ancestors().map(|it| it.join(".git/index")).find(|it| it.exists());
        if let Some(index) = index.filter(|it| hints.policy.is_sealed(it)) {
            return judge(hints, index, Denial::ReadOnly);
        }
    }
    // The workspace's own name may hold blanks and quotes.
    let cwd = format!("{}/", hints.cwd.display());
    let lines: Vec<&str> = output.lines().collect();
    let denials = (0..lines.len()).rev().filter_map(|at| Some((at, denial_in(lines[at])?)));
    denials.take(MOST).find_map(|(at, denial)| {
        let near =
            lines[at.saturating_sub(CONTEXT)..=at].iter().rev().map(|it| it.replace(&cwd, "./"));
        let named = near
            .enumerate()
            .map(|(back, line)| paths_in(&line, back == 0))
            .find(|it| !it.is_empty())?;
        let named = named.iter().filter(|it| may_have_failed || hints.script.contains(it.as_str()));
        let places = named.flat_map(|path| folders(hints).map(move |folder| folder.join(path)));
        places.into_iter().find_map(|path| judge(hints, resolve(&path).ok()?.real, denial))
    })
}

fn stashes(script: &str) -> bool {
    let mut parts = script.split([';', '&', '\n']).filter(|it| !it.contains('|'));
    parts.any(|it| it.trim_start().starts_with("git ") && it.split(' ').any(|word| word == "stash"))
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

/// The likeliest first. A name with no slash counts only on the denial's own line.
fn paths_in(line: &str, is_the_denial: bool) -> Vec<String> {
    // A line starts with the program's own name or path.
    let rest = line.split_once(": ").filter(|(it, _)| !it.contains(' ')).map_or(line, |it| it.1);
    let quoted = rest.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
    let quoted = quoted.filter(|it| it.contains('/') || is_the_denial && !it.contains(' '));
    let alone = rest.split(": ").filter(|it| is_the_denial && !it.contains([' ', '\'', '"']));
    let words =
        rest.split_whitespace().filter(|it| it.contains('/') && !it.contains(['\'', '"', '`']));
    let words = words.map(|it| it.trim_start_matches("unix://").trim_end_matches([':', ',', '.']));
    let mut paths: Vec<_> =
        words.chain(alone).chain(quoted).filter(|it| !it.is_empty()).map(str::to_owned).collect();
    paths.reverse();
    paths
}

/// Where a relative path may start.
fn folders(hints: &Hints) -> impl Iterator<Item = PathBuf> {
    let moves =
        hints.script.split("cd ").skip(1).filter_map(|it| it.split([' ', ';', '\n']).next());
    let moves = moves.take(MOST).map(|it| hints.cwd.join(it)).filter(|it| it.is_dir());
    [hints.cwd.clone()].into_iter().chain(moves)
}

fn judge(hints: &Hints, path: PathBuf, denial: Denial) -> Option<Obstacle> {
    let existing = path.ancestors().find(|it| it.exists())?;
    // What the user cannot write either is not the sandbox's doing.
    if hints.policy.covers(&path) || access(existing, Access::WRITE_OK).is_err() {
        return None;
    }
    let history = path.ancestors().find(|it| it.ends_with(".git")).map(Path::to_owned);
    let is_code = match &history {
        Some(git) => {
            ["hooks", "config", "config.lock"].iter().any(|it| path.starts_with(git.join(it)))
        }
        None => hints.policy.is_sealed(&path),
    };
    let is_socket = path.metadata().is_ok_and(|it| it.file_type().is_socket());
    match denial {
        Denial::Forbidden => is_socket.then_some(Obstacle::Sealed(path)),
        Denial::Busy => hints.policy.is_sealed(&path).then_some(Obstacle::Sealed(path)),
        Denial::ReadOnly if is_code => Some(Obstacle::Sealed(path)),
        Denial::ReadOnly => Some(history.map_or(Obstacle::Closed(path), Obstacle::History)),
    }
}
