//! Finds every repository under some folders, ignored ones included.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use crate::{
    FileStamp,
    files::folder::exists,
    git::{Repository, has_the_parts},
};

const MOST_FOLDERS: usize = 1_000_000;

/// Remembers each folder's listing, so that a search lists only those that have changed.
#[derive(Debug, Default)]
pub(crate) struct Search(Mutex<HashMap<PathBuf, Listing>>);

#[derive(Debug, Default)]
struct Listing {
    stamp: Option<FileStamp>,
    folders: Vec<OsString>,
    /// Some file systems ignore case, and there git takes `.GIT` for its own.
    dot_git: Option<OsString>,
    is_git_folder: bool,
}

/// The repositories that these folders lie in.
pub(crate) fn around<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Vec<Repository> {
    let above = folders.into_iter().flat_map(Path::ancestors);
    above.filter_map(|folder| Repository::of(folder.join(".git"))).collect()
}

/// The folder, resolved, in which git keeps the history of the nearest of those.
pub(crate) fn history_around(cwd: &Path) -> Option<PathBuf> {
    around([cwd]).first()?.rightful_history()
}

/// The config files that git reads there, but for those that a sandboxed command may write.
pub(crate) fn users_configs_in(cwd: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let own = around([cwd]).into_iter().filter(|it| !it.is_the_sandboxs());
    own.chain([Repository::elsewhere()]).flat_map(|it| it.code(home).configs).collect()
}

impl Search {
    /// Those that the roots lie in and those that lie in the roots, each before any within it.
    pub(crate) fn under(&self, roots: &[PathBuf]) -> io::Result<Vec<Repository>> {
        let mut found = around(roots.iter().filter_map(|root| root.parent()));
        found.push(Repository::elsewhere());
        let mut known = self.0.lock();
        let mut listings = HashMap::with_capacity(known.len());
        // No sandbox opens all of `/`.
        let mut pending: Vec<_> =
            roots.iter().filter(|it| it.parent().is_some()).cloned().collect();
        while let Some(folder) = pending.pop() {
            if listings.len() == MOST_FOLDERS {
                let why = format!("more than {MOST_FOLDERS} folders would be writable");
                return Err(io::Error::other(why));
            }
            if listings.contains_key(&folder) {
                continue;
            }
            let stamp = fs::symlink_metadata(&folder).ok().and_then(|it| FileStamp::of(&it));
            let same = known.remove(&folder).filter(|it| stamp.is_some() && it.stamp == stamp);
            let listing = same.unwrap_or_else(|| Listing { stamp, ..Listing::of(&folder) });
            found.extend(listing.dot_git.as_ref().and_then(|it| Repository::of(folder.join(it))));
            if listing.is_git_folder && !folder.ends_with(".git") {
                found.push(Repository::bare(folder.clone()));
            }
            pending.extend(listing.folders.iter().map(|name| folder.join(name)));
            listings.insert(folder, listing);
        }
        *known = listings;
        Ok(found)
    }
}

impl Listing {
    fn of(folder: &Path) -> Self {
        let Ok(entries) = fs::read_dir(folder) else {
            // Git can enter a folder that cannot be listed.
            return Self { dot_git: Some(".git".into()), ..Self::default() };
        };
        let (mut listing, mut has_head) = (Self::default(), false);
        for entry in entries.flatten() {
            let name = entry.file_name();
            has_head |= name.eq_ignore_ascii_case("HEAD");
            if name.eq_ignore_ascii_case(".git")
                && listing.dot_git.as_ref().is_none_or(|it| it != ".git")
            {
                listing.dot_git = Some(name.clone());
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                listing.folders.push(name);
            }
        }
        listing.is_git_folder = has_head && has_the_parts(|name| exists(&folder.join(name)));
        if listing.is_git_folder && folder.iter().any(|name| name == ".git") {
            listing.folders.retain(|name| name != "objects");
        }
        listing
    }
}
