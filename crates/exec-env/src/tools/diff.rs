//! Shows a write to the user, before it is approved or once it is done.

use turn_core::{FileChange, FileEdit, FileWrite};

use super::call_environment::CallEnvironment;
use crate::edit::diff;

/// Returns the whole diff, with its header.
pub(super) fn to_approve(env: &CallEnvironment, write: &FileWrite) -> String {
    // A newline in a name could pass for more of the diff.
    let name = env.display_path(&write.path).replace('\n', "\\n");
    let [from, to] = [&write.before, &write.after]
        .map(|contents| if contents.is_some() { &name } else { "/dev/null" });
    diff::with_header(from, to, hunks(env, write))
}

pub(super) fn done(env: &CallEnvironment, write: &FileWrite) -> FileEdit {
    let change = match (&write.before, &write.after) {
        (None, _) => FileChange::Created,
        (_, None) => FileChange::Deleted,
        _ => FileChange::Changed,
    };
    diff::edit(env.qualified_path(&write.path), change, hunks(env, write).unwrap_or_default())
}

fn hunks(env: &CallEnvironment, FileWrite { before, after, .. }: &FileWrite) -> Option<String> {
    let [before, after] = [before, after].map(|contents| contents.as_deref().unwrap_or_default());
    diff::hunks(before, after, &env.secrets())
}
