//! Matches a script against the prefixes that the user has allowed.

use std::{collections::BTreeSet, path::PathBuf};

use super::{Policy, View, script};
use crate::files::{FileStamp, resolve};

/// Why a script is not allowed.
pub(crate) struct Mismatch {
    /// Words to follow "because".
    pub(crate) why: String,
    /// The prefixes that would make it allowed, if any can be offered.
    pub(crate) lacking: Vec<String>,
}

/// Checks that the script consists of allowed commands, none of whose programs `is_planted`.
pub(crate) fn check(
    script: &str,
    allowed: &[String],
    is_planted: impl Fn(&str) -> bool,
) -> Result<(), Mismatch> {
    let never = |why| Mismatch { why, lacking: Vec::new() };
    let commands = script::parse(script);
    let commands = commands.ok_or_else(|| {
        never("it has a `$`, a redirection to a file, an assignment or the like".into())
    })?;

    let programs: BTreeSet<&str> =
        commands.iter().filter_map(|command| command.words.first().copied()).collect();
    let mut found_on_path = programs.into_iter().filter(|program| !program.contains('/'));
    if let Some(program) = found_on_path.find(|program| is_planted(program)) {
        return Err(never(format!("`{program}` is found in a writable folder")));
    }

    let to_list =
        commands.iter().filter(|command| !command.is_filter).map(|command| &command.words);
    let mut unlisted =
        to_list.filter(|it| !allowed.iter().any(|prefix| starts(it, prefix))).peekable();
    let Some(first) = unlisted.peek() else { return Ok(()) };
    let why = prefix_of(first)
        .map_or("a part of it is not among them".into(), |it| format!("`{it}` is not among them"));
    let lacking: Option<BTreeSet<String>> = unlisted.map(|words| prefix_of(words)).collect();
    Err(Mismatch {
        why,
        lacking: lacking.filter(|it| it.len() <= MOST_OFFERED).into_iter().flatten().collect(),
    })
}

/// Returns whether a command could have written the first of these programs that exists.
pub(super) fn is_planted(candidates: &[PathBuf], policy: &Policy, view: &View) -> bool {
    let mut resolved = candidates.iter().filter_map(|path| Some((path, view.resolve(path).ok()?)));
    let Some((path, found)) = resolved.find(|(_, found)| view.locate(&found.real).is_file()) else {
        return false;
    };
    // The user's own program can lie under a layer. Any write to it there changes its `ctime`.
    let changed_at = |path: PathBuf| path.metadata().ok().map(|it| FileStamp::changed_at(&it));
    let is_the_users = resolve(path).is_ok_and(|outside| outside.real == found.real)
        && changed_at(view.locate(&found.real)) == changed_at(found.real.clone());
    !is_the_users || found.links.iter().chain([&found.real]).any(|entry| policy.covers(entry))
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
