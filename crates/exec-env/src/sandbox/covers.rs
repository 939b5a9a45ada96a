//! What a sandboxed command sees in the place of the user's credentials.

use std::path::{Path, PathBuf};

use super::{bounds::Bounds, guard as git, hint::Watch};
use crate::{
    credentials::{self, Kind, Store},
    files::{folder, links_in, resolve},
};

/// A larger file of settings is hidden whole.
const LARGEST_SETTINGS: usize = 1 << 20;

/// All paths are resolved.
#[derive(Debug, Default)]
pub(crate) struct Covers {
    /// These look empty.
    pub(crate) folders: Vec<PathBuf>,
    /// These hold the text beside them.
    pub(crate) files: Vec<(PathBuf, String)>,
    /// The stores that look empty, as a command would spell them after the home.
    names: Vec<String>,
}

/// The stores that exist, resolved, with the files that their own links lead to.
pub(crate) fn stores(home: Option<PathBuf>, cwd: &Path) -> Vec<Store> {
    let real =
        |(path, kind): (PathBuf, Kind)| Some(Store { path: resolve(&path).ok()?.real, kind });
    existing(home, cwd).filter_map(real).collect()
}

fn existing(home: Option<PathBuf>, cwd: &Path) -> impl Iterator<Item = (PathBuf, Kind)> + use<> {
    let of_git = git::users_configs_in(cwd, home.as_deref());
    let mut stores = credentials::on_this_machine(home);
    stores.extend(of_git.into_iter().map(|path| Store { path, kind: Kind::Settings }));
    // A `~/.env` may be a venv.
    let exists =
        |it: &Store| if it.kind == Kind::Secrets { it.path.exists() } else { it.path.is_file() };
    let stores = stores.into_iter().filter(exists);
    stores.flat_map(|Store { path, kind }| {
        links_in(&path).filter(|link| link.is_file()).chain([path]).map(move |path| (path, kind))
    })
}

impl Covers {
    pub(crate) fn new(home: Option<PathBuf>, cwd: &Path, bounds: &mut Bounds) -> Self {
        let mut covers = Self::default();
        for (path, kind) in existing(home, cwd) {
            let Ok(resolved) = resolve(&path) else { continue };
            // Whoever works in a store, or lets it be written, has asked for it.
            let roots = bounds.policy.roots.iter().map(PathBuf::as_path);
            if roots.chain([cwd]).any(|root| root.starts_with(&resolved.real)) {
                continue;
            }
            if covers.files.iter().any(|(covered, _)| *covered == resolved.real) {
                continue;
            }
            if resolved.real.is_dir() {
                covers.folders.push(bounds.pin(resolved));
            } else if let Some(text) = text_for(&resolved.real, kind) {
                covers.files.push((bounds.pin(resolved), text));
            }
            let path = path.to_string_lossy();
            let name = path.rfind("/.").filter(|_| kind == Kind::Secrets).map(|at| &path[at..]);
            covers.names.extend(name.map(str::to_owned));
        }
        covers
    }

    /// Without this, a model that looks for a key would conclude that there is none.
    pub(crate) fn note_for(&self, script: &str, watch: &Watch, can_ask: bool) -> Option<String> {
        let name = self.names.iter().find(|name| script.contains(*name))?;
        let cure = can_ask
            .then(|| format!(" If the task needs it, call again with {}.", watch.escalation()));
        Some(format!(
            "~{name} holds credentials, so it looks empty in the sandbox.{}",
            cure.unwrap_or_default()
        ))
    }
}

fn text_for(real: &Path, kind: Kind) -> Option<String> {
    let file = folder::open(real).ok()??;
    if kind == Kind::Secrets {
        return Some(String::new());
    }
    match folder::read_past(&file, LARGEST_SETTINGS) {
        Ok(bytes) if bytes.len() <= LARGEST_SETTINGS => credentials::censored(&bytes, kind),
        _ => Some(String::new()),
    }
}
