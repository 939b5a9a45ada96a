//! The code in the workspace that a server or a remote would run.

use std::{
    collections::BTreeSet,
    fs::{self, DirEntry},
    path::{Path, PathBuf},
};

use super::{
    languages::{Language, reached_from},
    launch::Launch,
    workspace::{Moment, Workspace, changed_at},
};

const MOST_ENTRIES: usize = 2_000_000;

pub(super) struct OwnCode {
    /// The files that its command line names.
    pub(super) named: BTreeSet<PathBuf>,
    /// Where it could load more from, and in which languages.
    sources: Vec<(PathBuf, Vec<&'static Language>)>,
}

impl OwnCode {
    /// `programs` are those of its own that it finds on the `PATH`.
    pub(super) fn of(launch: &Launch, programs: Vec<PathBuf>, workspace: &Workspace) -> Self {
        let is_ours = |file: &PathBuf| file.is_file() && workspace.root_of(file).is_some();
        let mut named: BTreeSet<_> =
            launch.files().into_iter().chain(programs).filter(is_ours).collect();
        let of_files = named.iter().map(|file| (file.clone(), reached_from(file)));
        let of_folders = launch.load_paths().into_iter().map(|(folder, it)| (folder, vec![it]));

        let mut sources: Vec<(PathBuf, Vec<_>)> = Vec::new();
        for (path, languages) in of_files.chain(of_folders).filter(|(_, it)| !it.is_empty()) {
            let Some(folder) = reach(&path, workspace) else { continue };
            match sources.iter_mut().find(|(known, _)| *known == folder) {
                Some((_, known)) => known.extend(languages),
                None => sources.push((folder, languages)),
            }
        }
        named.extend(launch.settings().filter(is_ours));
        Self { named, sources }
    }

    pub(super) fn loads(&self, language: &Language) -> bool {
        self.sources.iter().flat_map(|(_, all)| all).any(|it| std::ptr::eq(*it, language))
    }

    pub(super) fn loads_any(&self) -> bool {
        !self.sources.is_empty()
    }

    /// A source that is not among the named, and changed after `moment`.
    pub(super) fn source_changed_after(&self, moment: Moment) -> Option<PathBuf> {
        self.sources.iter().find_map(|(folder, languages)| {
            let is_source = |entry: &DirEntry| {
                let name = entry.file_name();
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                languages.iter().any(|it| it.loads(&name.to_string_lossy()))
                    || is_link && entry.path().is_dir()
            };
            changed_in(folder, moment, |entry| {
                is_source(entry) && !self.named.contains(&entry.path())
            })
        })
    }
}

/// A file under `top` that `counts`, and changed after `moment`. A folder that cannot be searched
/// to its end stands for such a file.
pub(super) fn changed_in(
    top: &Path,
    moment: Moment,
    counts: impl Fn(&DirEntry) -> bool,
) -> Option<PathBuf> {
    let is_new = |metadata: fs::Metadata| changed_at(&metadata) > moment;
    let (mut pending, mut left) = (vec![top.to_owned()], MOST_ENTRIES);
    while let Some(folder) = pending.pop() {
        let Ok(entries) = fs::read_dir(&folder) else {
            // A folder that cannot be listed may still be entered.
            if folder.join(".").metadata().is_ok_and(is_new) {
                return Some(folder);
            }
            continue;
        };
        for entry in entries.flatten() {
            left -= 1;
            if left == 0 {
                return Some(top.to_owned());
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                // Python is told to keep its compiled files elsewhere.
                let is_skipped = [".git", "__pycache__"].iter().any(|it| entry.file_name() == *it);
                pending.extend((!is_skipped).then(|| entry.path()));
            } else if counts(&entry) && entry.metadata().is_ok_and(is_new) {
                return Some(entry.path());
            }
        }
    }
    None
}

/// The folder that code at `path` could load from. An installed package stays among its like.
fn reach(path: &Path, workspace: &Workspace) -> Option<PathBuf> {
    let root = workspace.root_of(path)?;
    let venv = path.ancestors().find(|folder| folder.join("pyvenv.cfg").is_file());
    let venv = venv.filter(|venv| !has_an_editable_install(venv, root));
    let real = path.canonicalize().unwrap_or_default();
    let modules = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let narrow = venv.or(modules).and_then(|folder| folder.canonicalize().ok());
    Some(narrow.filter(|folder| folder.starts_with(root)).unwrap_or(root.to_owned()))
}

fn has_an_editable_install(venv: &Path, root: &Path) -> bool {
    let list =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let mut files = list(venv.join("lib")).flat_map(|version| list(version.join("site-packages")));
    files.any(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let names_the_root =
            || fs::read_to_string(&file).is_ok_and(|it| it.contains(&*root.to_string_lossy()));
        name.starts_with("__editable__")
            || name.ends_with(".pth") && file.is_file() && names_the_root()
    })
}
