//! Decides how closely each file and folder is followed.

use std::{ffi::OsStr, path::Path};

use serde::{Deserialize, Serialize};

use crate::git::Rules;

/// Folders that hold only dependencies, caches or a repository's history, whether or not git ignores
/// them.
const ALWAYS_SKIPPED: &str = ".cache .dart_tool .git .gradle .hg .jj .m2 .mypy_cache .next .npm \
    .nuxt .parcel-cache .pnpm-store .pytest_cache .ruff_cache .rustup .svelte-kit .svn .terraform \
    .tox .turbo .venv __pycache__ node_modules";

/// Folders that hold dependencies or build output if git ignores them. Otherwise they may hold source.
const SKIPPED_IF_IGNORED: &str = ".build .output .stack-work .yarn .zig-cache _build _deps _site \
    bower_components build coverage deps DerivedData dist dist-newstyle obj out Pods target vendor \
    venv zig-out";

/// Files with which tools mark a folder as a cache or a Python environment.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Coverage {
    /// Changes are reported to the model, and can be undone.
    Full,
    /// Git ignores it. Changes are not reported, but those to small files can be undone.
    Ignored,
    /// A dependency or build folder. Its files are not followed, but it is watched for repositories.
    Skipped,
}

impl Coverage {
    /// Returns the coverage of `path`, an entry of a folder with this coverage and these `rules`.
    pub(super) fn of_entry(self, rules: &Rules, path: &Path, is_folder: bool) -> Self {
        let name = path.file_name().unwrap_or_default();
        let is_among = |names: &str| is_folder && names.split(' ').any(|known| name == known);
        if self == Self::Skipped || is_among(ALWAYS_SKIPPED) {
            Self::Skipped
        } else if self == Self::Full && !rules.ignores(path, is_folder) {
            Self::Full
        } else if is_among(SKIPPED_IF_IGNORED) {
            Self::Skipped
        } else {
            Self::Ignored
        }
    }

    /// Returns how many files may be followed with this coverage. Further folders are skipped.
    pub(super) fn max_files(self) -> usize {
        match self {
            Self::Full => 200_000,
            Self::Ignored => 50_000,
            Self::Skipped => usize::MAX,
        }
    }
}

/// Returns whether a file of this name makes its folder a skipped one.
pub(super) fn is_marker(name: &OsStr) -> bool {
    MARKERS.iter().any(|marker| name == *marker)
}
