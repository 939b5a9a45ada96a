//! What a sandboxed command sees in place of the user's credentials.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use super::bounds::Bounds;
use crate::{
    credentials::{self, FoundStore, Kind, LocalStores},
    files::{folder, sha256},
    git,
};

/// All paths are resolved.
#[derive(Debug, Default)]
pub(super) struct Covers {
    /// Folders that look empty, and files that cannot be opened.
    pub(super) hidden: BTreeSet<PathBuf>,
    pub(super) files: BTreeMap<PathBuf, Cover>,
    /// The stores that look empty, as a command would spell them after the home.
    names: Vec<String>,
}

/// What is shown in place of a file.
#[derive(Debug)]
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(super) enum Cover {
    Text(String),
    Link(PathBuf),
}

impl Covers {
    pub(super) fn new(stores: &LocalStores, bounds: &mut Bounds) -> Self {
        let mut covers = Self::default();
        for FoundStore { path, resolved, kind } in &stores.found {
            // A user who lets a store be written has asked for it to be seen.
            if bounds.policy.roots.iter().any(|root| root.starts_with(&resolved.real)) {
                continue;
            }
            if covers.add(&resolved.real, *kind, &stores.tracked, bounds) {
                bounds.pin(resolved.clone());
                let path = path.to_string_lossy();
                let name =
                    path.rfind("/.").filter(|_| *kind == Kind::Secrets).map(|at| &path[at..]);
                covers.names.extend(name.map(str::to_owned));
            }
        }
        covers
    }

    /// Returns the first hidden store that the script names, as in `/.ssh`.
    pub(super) fn named_in(&self, script: &str) -> Option<&str> {
        self.names.iter().map(String::as_str).find(|name| script.contains(name))
    }

    /// Keeps git from committing a cover as if it were the user's file.
    ///
    /// The covers in the work tree are added to git's ignore patterns, in a file under `scratch`. A
    /// command can override those, so if it can commit, they are made unreadable as well, except for
    /// the configs that git itself needs.
    pub(super) fn keep_out_of_commits(
        &mut self,
        cwd: &Path,
        bounds: &Bounds,
        home: Option<&Path>,
        scratch: &Path,
        variables: &mut BTreeMap<OsString, OsString>,
    ) -> io::Result<()> {
        let repositories = git::around([cwd]);
        let work_tree = repositories.first().and_then(|it| it.entry.parent()).unwrap_or(cwd);
        let inside = self.files.keys().chain(&self.hidden);
        let inside = inside.filter_map(|path| path.strip_prefix(work_tree).ok());
        let patterns: String =
            inside.filter(|path| !path.starts_with(".git")).map(ignore_pattern).collect();
        if patterns.is_empty() {
            return Ok(());
        }
        let users = home.and_then(|home| folder::read_small(&git::global_ignore_file(home)));
        let contents = [users.unwrap_or_default(), patterns.into_bytes()].join(&b'\n');
        let file = scratch.join(format!("ignore-{}", &sha256(&contents)[..16]));
        if !file.exists() {
            fs::write(&file, contents)?;
        }
        git::config::set_in_variables(variables, "core.excludesFile", file.into());

        if git::history_around(cwd).is_some_and(|history| bounds.is_opened(&history)) {
            let configs = git::users_configs_in(cwd, home).into_iter();
            let configs: Vec<_> = configs.filter_map(|path| path.canonicalize().ok()).collect();
            let covered = self
                .files
                .extract_if(.., |path, _| path.starts_with(work_tree) && !configs.contains(path));
            self.hidden.extend(covered.map(|(path, _)| path));
        }
        Ok(())
    }

    /// Covers all at `real` that is not tracked. Returns whether that is anything.
    fn add(
        &mut self,
        real: &Path,
        kind: Kind,
        tracked: &BTreeSet<PathBuf>,
        bounds: &mut Bounds,
    ) -> bool {
        if tracked.contains(real) || real.is_symlink() {
            return false;
        }
        if !real.is_dir() {
            let Some(text) = text_for(real, kind) else { return false };
            self.files.entry(real.to_owned()).or_insert(Cover::Text(text));
        } else if tracked.iter().any(|file| file.starts_with(real)) {
            // The tracked files must stay visible, so the other entries are covered one by one. The
            // seal keeps a command from adding any, such as an `authorized_keys`.
            bounds.policy.sealed.insert(real.to_owned());
            for entry in fs::read_dir(real).into_iter().flatten().flatten() {
                self.add(&entry.path(), kind, tracked, bounds);
            }
        } else {
            self.hidden.insert(real.to_owned());
        }
        true
    }
}

/// Returns `None` if the file can be shown as it is.
fn text_for(real: &Path, kind: Kind) -> Option<String> {
    let file = folder::open(real).ok()??;
    if kind == Kind::Secrets {
        return Some(String::new());
    }
    match folder::read_past(&file, folder::MAX_SETTINGS_BYTES) {
        Ok(bytes) if bytes.len() <= folder::MAX_SETTINGS_BYTES => {
            credentials::censored(&bytes, kind)
        }
        _ => Some(String::new()),
    }
}

/// Returns a line for an ignore file that matches only this path.
fn ignore_pattern(relative: &Path) -> String {
    let escape = |character| match character {
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{character}"),
        '\n' => "?".to_owned(),
        _ => character.to_string(),
    };
    format!("/{}\n", relative.to_string_lossy().chars().map(escape).collect::<String>())
}
