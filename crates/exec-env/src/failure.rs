//! Error messages, and parts of messages, that several modules share.

use std::{collections::HashSet, fmt::Display, path::Path};

use turn_core::{FileRead, Finding, MachineError};

pub(crate) const NOT_A_FILE: &str = "it is not a regular file";

pub(crate) fn cannot_read(path: &Path, why: impl Display) -> MachineError {
    MachineError::Failed(format!("{} cannot be read: {why}.", path.display()))
}

pub(crate) fn too_large(path: &Path, limit: usize) -> MachineError {
    cannot_read(path, format_args!("it is over {limit} bytes, so use the shell for it"))
}

/// Converts the finding of a read probe with this `limit` into the result of
/// [`Machine::read`](turn_core::Machine::read).
pub(crate) fn content_of(
    finding: Finding,
    path: &Path,
    limit: usize,
) -> Result<Option<FileRead>, MachineError> {
    match finding {
        Finding::File { cut: true, .. } => Err(too_large(path, limit)),
        Finding::File { bytes, .. } => Ok(Some(bytes.into())),
        Finding::Unreadable(why) => Err(cannot_read(path, why)),
        _ => Ok(None),
    }
}

pub(crate) fn cannot_write(path: &Path, why: impl Display) -> MachineError {
    MachineError::Failed(format!("{} cannot be written: {why}.", path.display()))
}

pub(crate) fn cannot_run(why: impl Display) -> MachineError {
    MachineError::Failed(format!("The command was not run: {why}."))
}

/// Checks that no two writes of a batch resolve to the same file, because the second would silently
/// undo the first.
pub(crate) fn check_distinct<'a>(
    resolved: impl IntoIterator<Item = &'a Path>,
) -> Result<(), MachineError> {
    let mut seen = HashSet::new();
    match resolved.into_iter().find(|path| !seen.insert(*path)) {
        Some(path) => Err(cannot_write(path, "two paths of this edit lead to it")),
        None => Ok(()),
    }
}

pub(crate) const WORKSPACE_IS_GONE: &str = "the working directory has been renamed or deleted";

/// Joins the first `max` of `names` with commas, and counts the rest.
pub(crate) fn list_names(mut names: Vec<String>, max: usize) -> String {
    if names.len() > max {
        let unlisted = names.len() - max;
        names.splice(max.., [format!("and {unlisted} more")]);
    }
    names.join(", ")
}
