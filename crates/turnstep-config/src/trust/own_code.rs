//! The code in the workspace that a server or a remote would run.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::{
    change_search::{ChangeSearch, Files, Query},
    languages::{Language, reached_from},
    launch::Launch,
    workspace::{Moment, Workspace},
};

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

    /// Returns a source file that is not among the named ones, and changed after `moment`.
    pub(super) fn source_changed_after(
        &self,
        moment: Moment,
        search: &ChangeSearch,
    ) -> Option<PathBuf> {
        self.sources.iter().find_map(|(folder, languages)| {
            let files = Files::Sources { languages: languages.clone(), except: self.named.clone() };
            search.find(Query { folder: folder.clone(), after: moment, files })
        })
    }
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
