//! Matches a script against the prefixes that the user has allowed.

use std::{collections::BTreeSet, path::PathBuf};

use super::{Policy, View, script};
use crate::files::{FileStamp, resolve};

/// The maximum number of prefixes in one offer. The user would not read a longer list.
const MAX_OFFERED_PREFIXES: usize = 4;
/// The maximum length of a prefix that is offered to the user.
const MAX_PREFIX_BYTES: usize = 80;

/// Why a script is not allowed.
pub(crate) struct Mismatch {
    /// The reason, worded to follow "because".
    pub(crate) why: String,
    /// The prefixes that would make the script allowed. This is empty if none can be offered.
    pub(crate) missing_prefixes: Vec<String>,
}

/// Checks that `script` consists only of `allowed` commands. `is_planted` returns whether a
/// sandboxed command could have written a program, in which case the script is never allowed.
pub(crate) fn check(
    script: &str,
    allowed: &[String],
    is_planted: impl Fn(&str) -> bool,
) -> Result<(), Mismatch> {
    let never_allowed = |why| Mismatch { why, missing_prefixes: Vec::new() };
    let commands = script::parse(script);
    let commands = commands.ok_or_else(|| {
        never_allowed("it has a `$`, a redirection to a file, an assignment or the like".into())
    })?;

    let programs: BTreeSet<&str> =
        commands.iter().filter_map(|command| command.words.first().copied()).collect();
    let mut found_on_path = programs.into_iter().filter(|program| !program.contains('/'));
    if let Some(program) = found_on_path.find(|program| is_planted(program)) {
        return Err(never_allowed(format!("`{program}` is found in a writable folder")));
    }

    let needing_prefix =
        commands.iter().filter(|command| !command.is_filter).map(|command| &command.words);
    let mut unlisted = needing_prefix
        .filter(|words| !allowed.iter().any(|prefix| has_prefix(words, prefix)))
        .peekable();
    let Some(first) = unlisted.peek() else { return Ok(()) };
    let why = match prefix_to_offer(first) {
        Some(prefix) => format!("`{prefix}` is not among them"),
        None => "a part of it is not among them".into(),
    };
    let prefixes: Option<BTreeSet<String>> = unlisted.map(|words| prefix_to_offer(words)).collect();
    let prefixes = prefixes.filter(|prefixes| prefixes.len() <= MAX_OFFERED_PREFIXES);
    Err(Mismatch { why, missing_prefixes: prefixes.into_iter().flatten().collect() })
}

/// Returns whether a command could have written the first of these programs that exists.
pub(super) fn is_planted(candidates: &[PathBuf], policy: &Policy, view: &View) -> bool {
    let mut resolved = candidates.iter().filter_map(|path| Some((path, view.resolve(path).ok()?)));
    let Some((path, found)) = resolved.find(|(_, found)| view.locate(&found.real).is_file()) else {
        return false;
    };
    // A program that the user installed can be under a private layer. A write to it through the
    // layer changes its `ctime`, so equal times show that it is unmodified.
    let changed_at =
        |path: PathBuf| path.metadata().ok().map(|metadata| FileStamp::changed_at(&metadata));
    let is_unmodified = resolve(path).is_ok_and(|outside| outside.real == found.real)
        && changed_at(view.locate(&found.real)) == changed_at(found.real.clone());
    !is_unmodified || found.links.iter().chain([&found.real]).any(|entry| policy.covers(entry))
}

fn has_prefix(words: &[&str], prefix: &str) -> bool {
    let prefix: Vec<&str> = prefix.split_whitespace().collect();
    !prefix.is_empty() && words.starts_with(&prefix)
}

/// Returns the prefix that the user could allow for a command, if there is a safe one.
///
/// The prefix is usually the program and its subcommand. After a subcommand such as `run`, it also
/// includes the name of what is run. A command without a subcommand is offered in full. Nothing is
/// offered for a program that has only options, such as `sh` or `python3 -`, because that prefix
/// would allow anything.
fn prefix_to_offer(words: &[&str]) -> Option<String> {
    let is_subcommand = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_runner = |word: &&&str| ["dlx", "exec", "pip", "run", "tool", "x"].contains(word);
    let last = 1 + words.iter().skip(1).take_while(is_runner).count();
    let words = if words.get(last).is_some_and(is_subcommand) { &words[..=last] } else { words };
    words.iter().skip(last).find(|word| !word.starts_with('-'))?;
    let needs_no_quoting = |c: char| c.is_ascii_alphanumeric() || " +,-./:=@_".contains(c);
    let prefix = words.join(" ");
    (prefix.len() <= MAX_PREFIX_BYTES && prefix.chars().all(needs_no_quoting)).then_some(prefix)
}
