use std::path::Path;

use turn_core::{EnvironmentError, Finding};

use super::prober::{Prober, whole};
use crate::decode_text;

const LIMIT: usize = 4096;

/// The branch that is checked out at `root`, or the commit if there is none.
pub(crate) async fn branch(
    prober: &Prober<'_>,
    root: &Path,
) -> Result<Option<String>, EnvironmentError> {
    let mut head = text(&prober.read(root.join(".git/HEAD"), LIMIT, None).await?);
    if head.is_empty() {
        // In a worktree or a submodule, `.git` is a file that names the real folder.
        let pointer = text(&prober.read(root.join(".git"), LIMIT, None).await?);
        if let Some(folder) = pointer.strip_prefix("gitdir: ") {
            head = text(&prober.read(root.join(folder).join("HEAD"), LIMIT, None).await?);
        }
    }
    // Nothing else is passed on, since a link could make this any file.
    Ok(match head.strip_prefix("ref: refs/heads/") {
        // A repository that keeps its references in tables has this placeholder.
        Some(".invalid") => None,
        Some(branch) => branch.lines().next().map(str::to_owned),
        None if head.len() >= 40 && head.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            Some(format!("none, at {}", &head[..8]))
        }
        None => None,
    })
}

fn text(finding: &Finding) -> String {
    decode_text(whole(finding).ok().flatten().unwrap_or_default()).trim().to_owned()
}
