//! Finds the checked-out git branch by reading `HEAD`, without running git.

use std::path::Path;

use turn_core::{EnvironmentError, Finding};
use turnstep_text::decode_text;

use super::prober::{Prober, complete_file};

/// The maximum size of a `HEAD` or `.git` file.
const MAX_FILE_BYTES: usize = 4096;
/// The number of hex digits in a SHA-1 hash, which is the shortest kind of commit id.
const MIN_COMMIT_DIGITS: usize = 40;
/// The number of hex digits that are shown of a commit id.
const SHORT_COMMIT_DIGITS: usize = 8;

/// Returns the branch that is checked out at `root`, or a description of the commit if `HEAD` is
/// detached.
pub(crate) async fn branch(
    prober: &Prober<'_>,
    root: &Path,
) -> Result<Option<String>, EnvironmentError> {
    let mut head = trimmed_text(&prober.read(root.join(".git/HEAD"), MAX_FILE_BYTES, None).await?);
    if head.is_empty() {
        // In a worktree or a submodule, `.git` is a file that names the real folder.
        let pointer = trimmed_text(&prober.read(root.join(".git"), MAX_FILE_BYTES, None).await?);
        if let Some(folder) = pointer.strip_prefix("gitdir: ") {
            head = trimmed_text(
                &prober.read(root.join(folder).join("HEAD"), MAX_FILE_BYTES, None).await?,
            );
        }
    }
    // Return only a branch name or a commit id, because `HEAD` could be a link to any file.
    Ok(match head.strip_prefix("ref: refs/heads/") {
        // A repository that uses the reftable format has this placeholder in `HEAD`.
        Some(".invalid") => None,
        Some(branch) => branch.lines().next().map(str::to_owned),
        None if head.len() >= MIN_COMMIT_DIGITS
            && head.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
        {
            Some(format!("none, at {}", &head[..SHORT_COMMIT_DIGITS]))
        }
        None => None,
    })
}

/// Returns a file's trimmed text, or an empty string if the file could not be read completely.
fn trimmed_text(finding: &Finding) -> String {
    decode_text(complete_file(finding).ok().flatten().unwrap_or_default()).trim().to_owned()
}
