//! Compares two versions of a file, for the user to read.

use std::time::Duration;

use encoding_rs::UTF_8;
use similar::TextDiff;
use turn_core::{FileChange, FileEdit, Secrets};

use super::is_binary;

/// How much of one file's diff a journal keeps.
pub(crate) const MAX_DIFF_BYTES: usize = 64 * 1024;

/// Returns the hunks of a unified diff, or `None` if either version is binary.
pub(crate) fn hunks(before: &[u8], after: &[u8], secrets: &Secrets) -> Option<String> {
    if is_binary(before) || is_binary(after) {
        return None;
    }
    // The texts are masked first, because a secret of several lines would not be found in a diff.
    let [old, new] = [before, after].map(|contents| {
        let mut text = UTF_8.decode(contents).0.into_owned();
        secrets.redact(&mut text);
        text
    });
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(&old, &new);
    Some(diff.unified_diff().to_string())
}

/// Puts the names of both versions before the result of [`hunks`].
pub(crate) fn with_header(from: &str, to: &str, hunks: Option<String>) -> String {
    match hunks {
        Some(hunks) => format!("--- {from}\n+++ {to}\n{hunks}"),
        None => format!("Binary files {from} and {to} differ\n"),
    }
}

/// Returns an edit whose diff is cut after a whole line, if it is too long to keep.
pub(crate) fn edit(path: String, change: FileChange, hunks: String) -> FileEdit {
    let mut edit = FileEdit::new(path, change, hunks);
    if edit.diff.len() > MAX_DIFF_BYTES {
        let kept = &edit.diff[..edit.diff.floor_char_boundary(MAX_DIFF_BYTES)];
        edit.diff = kept[..kept.rfind('\n').map_or(0, |end| end + 1)].to_owned();
        edit.is_cut = true;
    }
    edit
}
