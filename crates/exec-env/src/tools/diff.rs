//! A write as the user is shown it, before it is approved or once it is done.

use std::time::Duration;

use encoding_rs::UTF_8;
use similar::TextDiff;
use turn_core::{FileChange, FileEdit, FileWrite};

use super::call_environment::CallEnvironment;
use crate::edit::is_binary;

/// What a journal keeps of one file's diff.
const MOST_KEPT: usize = 64 * 1024;

/// The whole diff, with its header.
pub(super) fn to_approve(env: &CallEnvironment, write: &FileWrite) -> String {
    // A newline in a name could pass for more of the diff.
    let name = env.show(&write.path).replace('\n', "\\n");
    let [from, to] =
        [&write.before, &write.after].map(|it| if it.is_some() { &name } else { "/dev/null" });
    match hunks(env, write) {
        Some(hunks) => format!("--- {from}\n+++ {to}\n{hunks}"),
        None => format!("Binary files {from} and {to} differ\n"),
    }
}

pub(super) fn done(env: &CallEnvironment, write: &FileWrite) -> FileEdit {
    let change = match (&write.before, &write.after) {
        (None, _) => FileChange::Created,
        (_, None) => FileChange::Deleted,
        _ => FileChange::Changed,
    };
    let mut edit =
        FileEdit::new(env.locate(&write.path), change, hunks(env, write).unwrap_or_default());
    if edit.diff.len() > MOST_KEPT {
        let kept = &edit.diff[..edit.diff.floor_char_boundary(MOST_KEPT)];
        edit.diff = kept[..kept.rfind('\n').map_or(0, |end| end + 1)].to_owned();
        edit.is_cut = true;
    }
    edit
}

/// The texts are masked first, as a secret of several lines would not be found in a diff.
fn hunks(env: &CallEnvironment, FileWrite { before, after, .. }: &FileWrite) -> Option<String> {
    let contents = [before, after].map(|content| content.as_deref().unwrap_or_default());
    if contents.into_iter().any(is_binary) {
        return None;
    }
    let [old, new] = contents.map(|content| {
        let mut text = UTF_8.decode(content).0.into_owned();
        env.secrets().redact(&mut text);
        text
    });
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(&old, &new);
    Some(diff.unified_diff().to_string())
}
