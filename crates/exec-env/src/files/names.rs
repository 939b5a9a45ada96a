//! Compares paths as the file system does, which may ignore case and Unicode normalisation.

use std::{
    ffi::OsStr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Returns whether `path` is `guarded` or lies inside it. Neither may contain a link or `..`.
///
/// The file system decides whether two spellings name the same entry. If neither exists yet, it
/// cannot be asked, and spellings that differ only in case count as the same.
pub(crate) fn is_within(path: &Path, guarded: &Path) -> bool {
    let mut names = path.iter();
    for (index, guarded_name) in guarded.iter().enumerate() {
        let Some(name) = names.next() else { return false };
        if name == guarded_name {
            continue;
        }
        if name.is_ascii() && guarded_name.is_ascii() && !name.eq_ignore_ascii_case(guarded_name) {
            return false;
        }
        let identity = |path: &Path| identity(&path.iter().take(index + 1).collect::<PathBuf>());
        let is_same = match (identity(path), identity(guarded)) {
            (None, None) => fold_case(name) == fold_case(guarded_name),
            (ours, theirs) => ours == theirs,
        };
        if !is_same {
            return false;
        }
    }
    true
}

/// Like [`is_within`], for paths on another machine, whose file system may ignore case.
pub(crate) fn may_be_within(path: &Path, guarded: &Path) -> bool {
    let mut names = path.iter().map(fold_case);
    guarded.iter().all(|guarded_name| names.next() == Some(fold_case(guarded_name)))
}

/// Returns the device and inode of the entry at `path`, without following a final link.
pub(crate) fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Converting to upper case first also folds letters such as `ſ`, as file systems do.
fn fold_case(name: &OsStr) -> String {
    name.to_string_lossy().to_uppercase().to_lowercase()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_file_system_decides_whether_spellings_are_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let within = |path: &str, guarded: &str| {
            is_within(&folder.path().join(path), &folder.path().join(guarded))
        };
        fs::write(folder.path().join(".netrc"), "").unwrap();
        fs::write(folder.path().join("caf\u{e9}"), "").unwrap();
        assert_eq!(within(".NETRC", ".netrc"), folder.path().join(".NETRC").exists());

        // Where case matters, a hard link stands in for a second spelling of the same entry.
        let _ = fs::hard_link(folder.path().join(".netrc"), folder.path().join(".NETRC"));
        let _ = fs::hard_link(folder.path().join("caf\u{e9}"), folder.path().join("cafe\u{301}"));
        assert!(within(".NETRC", ".netrc") && within("cafe\u{301}", "caf\u{e9}"));
        assert!(within(".HUSKY/pre-commit", ".husky") && within(".\u{17f}sh/id", ".ssh"));
        assert!(!within(".husky2/a", ".husky") && !within("", ".husky"));
    }
}
