//! Decides whether a server or a remote may start outside the sandbox, and with which `PATH`.
//!
//! It may unless it would run code of the workspace that has changed since both the agent could
//! write there and the user last trusted it.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde_json::Value;
use sha2::{Digest, Sha256};
use turnstep::SandboxMode;

use super::{
    change_search::{ChangeSearch, Files, Query},
    languages::PYTHON,
    launch::Launch,
    own_code::OwnCode,
    store::{Trusted, TrustedCode},
    workspace::{Moment, Workspace, moment},
};
use crate::{Dirs, settings::Settings};

/// What was decided about one definition that starts a program.
#[derive(Clone, Default)]
pub(crate) struct Program {
    /// The file that keeps it from running outside the sandbox.
    pub(crate) changed: Option<PathBuf>,
    /// A new program in the workspace that is passed over for one of its name further down the `PATH`.
    pub(crate) passed_over: Option<PathBuf>,
    /// What it gets when it runs outside.
    pub(crate) variables: Vec<(&'static str, String)>,
    /// The files that are looked at before every Step.
    pub(super) watched: Vec<PathBuf>,
    pub(crate) definition: Value,
}

pub(crate) struct Vetter<'a> {
    dirs: &'a Dirs,
    workspace: Workspace,
    search: &'a ChangeSearch,
    /// Without a sandbox there is none to leave, and only what the user trusted is held to.
    is_sandboxed: bool,
}

impl<'a> Vetter<'a> {
    pub(crate) fn new(dirs: &'a Dirs, settings: &Settings, search: &'a ChangeSearch) -> Self {
        let is_sandboxed = settings.sandbox_mode != SandboxMode::DangerFullAccess;
        Self { dirs, workspace: Workspace::new(dirs, settings), search, is_sandboxed }
    }

    /// Decides on each server, remote and provider's `auth` command of the `merged` config, by its key.
    pub(crate) fn vet_all(&self, merged: &Value, trusted: &Trusted) -> BTreeMap<String, Program> {
        let mut programs = BTreeMap::new();
        for table in ["mcp_servers", "environments"] {
            let entries = merged[table].as_object().into_iter().flatten();
            for (name, definition) in entries.filter(|(_, it)| it["enabled"] != false) {
                let key = format!("{table}.{name}");
                programs.extend(self.vet(definition, trusted.code.get(&key)).map(|it| (key, it)));
            }
        }
        for (name, provider) in merged["model_providers"].as_object().into_iter().flatten() {
            let key = format!("model_providers.{name}");
            programs.extend(self.vet(provider, trusted.code.get(&key)).map(|it| (key, it)));
        }
        programs
    }

    pub(crate) fn vet(&self, definition: &Value, trusted: Option<&TrustedCode>) -> Option<Program> {
        let (launch, workspace) = (Launch::of(definition, &self.dirs.cwd)?, &self.workspace);
        let entered = workspace.entered_at().filter(|_| self.is_sandboxed);
        let since = entered.max(trusted.map(|it| it.at).filter(|at| *at > 0));
        let is_changed =
            |file: &PathBuf| match trusted.and_then(|it| it.files.get(&*file.to_string_lossy())) {
                Some(known) => *known != digest(file, workspace),
                None => since.is_some_and(|since| workspace.changed_at(file) > Some(since)),
            };

        let (inside, outside) = split_path(&launch, workspace);
        let mut programs = programs_in(&launch, &inside);
        let has_a_namesake = |file: &Path| {
            outside.iter().any(|it| it.join(file.file_name().unwrap_or_default()).is_file())
        };
        let passed_over = programs.iter().find(|it| is_changed(it) && has_a_namesake(it)).cloned();
        programs.retain(|_| passed_over.is_none());
        let is_found_inside = !programs.is_empty();
        let code = OwnCode::of(&launch, programs, workspace);
        let keeps_path = passed_over.is_none() && (is_found_inside || code.loads_any());

        let in_sources = |since: Moment| {
            let mut folders = inside.iter().filter(|_| keeps_path);
            let on_path = folders.find_map(|folder| {
                self.search.find(Query {
                    folder: folder.clone(),
                    after: since,
                    files: Files::Programs,
                })
            });
            on_path.or_else(|| code.source_changed_after(since, self.search))
        };
        let changed = code.named.iter().find(|file| is_changed(file)).cloned();
        let changed = changed.or_else(|| in_sources(since.filter(|_| entered.is_some())?));

        let mut variables = Vec::new();
        if self.is_sandboxed {
            if !keeps_path && !inside.is_empty() {
                let path = env::join_paths(outside).unwrap_or_default();
                // An empty `PATH` would stand for the working directory.
                let path = if path.is_empty() { "/usr/bin:/bin".into() } else { path };
                variables.push(("PATH", path.to_string_lossy().into_owned()));
            }
            if code.loads(PYTHON) {
                let folder = self.dirs.home.join("pycache");
                variables.push(("PYTHONPYCACHEPREFIX", folder.to_string_lossy().into_owned()));
            }
            if launch.runs_a_python_module()
                && !code
                    .named
                    .iter()
                    .any(|it| it.extension().is_some_and(|it| it == "py" || it == "toml"))
            {
                variables.push(("PYTHONSAFEPATH", "1".to_owned()));
            }
        }
        let mut watched = code.named;
        if trusted.is_some() {
            // A file that its line names may yet appear.
            watched.extend(launch.files().into_iter().filter(|it| workspace.root_of(it).is_some()));
        }
        let (watched, definition) = (watched.into_iter().collect(), definition.clone());
        Some(Program { changed, passed_over, variables, watched, definition })
    }
}

/// The code that a definition would run, as it is now.
pub(crate) fn as_it_is(
    definition: &Value,
    dirs: &Dirs,
    workspace: &Workspace,
) -> Option<TrustedCode> {
    let at = moment(SystemTime::now());
    let launch = Launch::of(definition, &dirs.cwd)?;
    let programs = programs_in(&launch, &split_path(&launch, workspace).0);
    let named = OwnCode::of(&launch, programs, workspace).named;
    let files =
        named.iter().map(|file| (file.to_string_lossy().into_owned(), digest(file, workspace)));
    Some(TrustedCode { at, files: files.collect() })
}

/// The folders of its `PATH` that the agent can write, and the others.
fn split_path(launch: &Launch, workspace: &Workspace) -> (Vec<PathBuf>, Vec<PathBuf>) {
    launch.path().into_iter().partition(|folder| workspace.root_of(folder).is_some())
}

/// Those of its words that the `PATH` first finds in one of these folders.
fn programs_in(launch: &Launch, folders: &[PathBuf]) -> Vec<PathBuf> {
    let path = if folders.is_empty() { Vec::new() } else { launch.path() };
    let find = |name: &str| {
        Some(
            path.iter()
                .find(|folder| folder.join(name).is_file())
                .filter(|it| folders.contains(it))?
                .join(name),
        )
    };
    launch.programs().filter_map(find).collect()
}

/// Of a link that leads out of the workspace, as a venv's Python does, only its end counts.
fn digest(file: &Path, workspace: &Workspace) -> String {
    match file.canonicalize() {
        Ok(real) if workspace.root_holding(&real).is_none() => real.display().to_string(),
        real => real.and_then(|real| sha256(&real)).unwrap_or_else(|error| error.to_string()),
    }
}

pub(super) fn sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(hex::encode(hasher.finalize()))
}
