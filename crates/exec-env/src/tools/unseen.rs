//! Decides whether an edit may destroy a file's whole content, and explains each refusal.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use encoding_rs::UTF_8;

use super::{call_environment::CallEnvironment, read_file::page_bytes};
use crate::edit::is_binary;

/// Ends each refusal that asks for a read.
const WHAT_COUNTS: &str = "Then repeat this call in a later reply. Only read_file counts as a read: \
    the output of a command such as `cat` does not.";

/// The content that a file had before an edit, and how much of it the model has seen.
pub(super) struct OldContent {
    /// Where the content is on disk. The edit may have moved it to another path in memory.
    pub(super) path: PathBuf,
    pub(super) bytes: Bytes,
    pub(super) seen: Seen,
}

/// How much of a file's content the model has seen.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seen {
    /// The file changed after the model last read or wrote it, or after its Step was captured.
    OlderVersion,
    /// The model has seen this many lines from the top, and not the next one.
    FirstLines(usize),
    /// The model has seen every line, although secrets in them were masked.
    Everything,
}

impl OldContent {
    /// Checks that the content may be deleted.
    ///
    /// The model need not have read the file, but it cannot have meant to delete a change that it
    /// does not know about.
    pub(super) fn check_deletable(&self, env: &CallEnvironment) -> Result<(), String> {
        if self.seen != Seen::OlderVersion {
            return Ok(());
        }
        Err(format!(
            "{} has changed since you last saw it. To delete it, first call {}. One page is enough. \
             {WHAT_COUNTS}",
            env.display_path(&self.path),
            describe_read(env, &self.path),
        ))
    }

    /// Checks that the model has seen all of the content, so that it may be replaced.
    ///
    /// A refusal asks for a read only if the replacement would succeed after that read.
    pub(super) fn check_replaceable(&self, env: &CallEnvironment) -> Result<(), String> {
        let name = env.display_path(&self.path);
        let text = UTF_8.decode(&self.bytes).0;
        let is_binary = is_binary(&self.bytes);
        if !is_binary && env.secrets().appear_in(&text) {
            return Err(format!(
                "{name} contains a secret that is masked for you, so you cannot replace the whole \
                 file. Edit only the text around the secret."
            ));
        }
        let (problem, lines_seen) = match self.seen {
            Seen::Everything => return Ok(()),
            Seen::FirstLines(count) => ("already exists, and you have not read all of it", count),
            Seen::OlderVersion => ("has changed since you last saw it", 0),
        };
        let read = describe_read(env, &self.path);
        let page_bytes = page_bytes(env);
        if is_binary || text.lines().skip(lines_seen).any(|line| line.len() >= page_bytes) {
            let obstacle = if is_binary { "it is binary" } else { "it has a very long line" };
            let first_step = match self.seen {
                Seen::OlderVersion => format!("call {read}, and in a later reply "),
                _ => String::new(),
            };
            return Err(format!(
                "{name} {problem}. read_file cannot show all of it, because {obstacle}. To replace \
                 it anyway, first {first_step}delete it in a separate call."
            ));
        }
        let first = lines_seen + 1;
        let last = text.lines().count().max(first);
        Err(format!(
            "{name} {problem}. An edit that quotes the old text needs no read. To replace the \
             whole file, first read lines {first} to {last}: call {read} with offset {first}, and \
             continue to the last page. {WHAT_COUNTS}"
        ))
    }
}

/// Names the call that reads `path`, in words that follow "call".
pub(super) fn describe_read(env: &CallEnvironment, path: &Path) -> String {
    let name = env.display_path(path);
    if env.is_default() {
        format!("read_file on {name}")
    } else {
        format!("read_file on {name} in the environment {}", env.environment.name())
    }
}
