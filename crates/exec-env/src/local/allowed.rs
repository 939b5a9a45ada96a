//! Matches a script against the prefixes that the user has allowed.

use std::{env, ffi::OsStr, path::Path};

use super::{job::plain_commands, resolve::resolve};
use crate::policy::Policy;

/// The prefixes that the script lacks to be allowed, which are none if it is. It cannot be allowed if
/// it is more than a list of plain commands, or if a command could have planted one of its programs.
pub(super) fn lacking(
    script: &str,
    allowed: &[String],
    (path, cwd): (&OsStr, &Path),
    policy: &Policy,
) -> Option<Vec<String>> {
    let mut lacking = Vec::new();
    let mut commands = plain_commands(script)?;
    for words in commands.iter().filter(|it| !allowed.iter().any(|prefix| starts(it, prefix))) {
        let prefix = prefix_of(words)?;
        if !lacking.contains(&prefix) {
            lacking.push(prefix);
        }
    }
    commands.sort();
    commands.dedup_by_key(|words| words.first().copied());
    let is_planted = |program: &&str| {
        let found =
            env::split_paths(path).map(|it| cwd.join(it).join(program)).find(|it| it.is_file());
        let found = found.filter(|_| !program.contains('/')).and_then(|it| resolve(&it).ok());
        found.is_some_and(|it| it.links.iter().chain([&it.real]).any(|it| policy.covers(it)))
    };
    (lacking.len() <= MOST_OFFERED && !commands.iter().filter_map(|it| it.first()).any(is_planted))
        .then_some(lacking)
}

/// More than the user would read in one answer.
const MOST_OFFERED: usize = 4;
const LONGEST_OFFERED: usize = 80;

fn starts(words: &[&str], prefix: &str) -> bool {
    let prefix: Vec<&str> = prefix.split_whitespace().collect();
    !prefix.is_empty() && words.starts_with(&prefix)
}

/// A program with its subcommand, and after `run` or the like with what it runs. A program with only
/// options, as `sh` or `python3 -`, would allow anything. Any other command is offered with all its words.
fn prefix_of(words: &[&str]) -> Option<String> {
    let is_a_name = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let passes_on = |word: &&&str| ["dlx", "exec", "pip", "run", "tool", "x"].contains(word);
    let last = 1 + words.iter().skip(1).take_while(passes_on).count();
    let words = if words.get(last).is_some_and(is_a_name) { &words[..=last] } else { words };
    words.iter().skip(last).find(|word| !word.starts_with('-'))?;
    let is_bare = |c: char| c.is_ascii_alphanumeric() || " +,-./:=@_".contains(c);
    Some(words.join(" ")).filter(|it| it.len() <= LONGEST_OFFERED && it.chars().all(is_bare))
}
