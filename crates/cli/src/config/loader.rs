//! Reads the config's files, and lays them over each other: home, project, flags.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use turnstep::{Permissions, capture::Plugin};

use super::{Config, Layer, file::ConfigFile};
use crate::{
    args::GlobalFlags,
    error::{Error, Result},
    home::Dirs,
    project::{self, Definition, Program, Stamps, TrustStore},
    ui,
};

pub(crate) struct Loader {
    pub(crate) dirs: Dirs,
    /// The home's comes first.
    files: Vec<ConfigFile>,
    flags: Vec<Layer>,
    pub(crate) plugins: Vec<Plugin>,
}

/// The config at one moment.
pub(crate) struct Loaded {
    pub(crate) dirs: Dirs,
    pub(crate) config: Config,
    pub(crate) warnings: Vec<String>,
    /// All that the project defines that needs trust, whether or not it has it.
    pub(crate) definitions: Vec<Definition>,
    /// What was decided about each server and remote that is a program, by its key.
    pub(crate) programs: BTreeMap<String, Program>,
    pub(super) stamps: Stamps,
    layers: Vec<Layer>,
}

impl Loader {
    pub(crate) fn open(flags: &GlobalFlags) -> Result<Self> {
        let dirs = Dirs::find(flags)?;
        let mut paths = vec![dirs.config()];
        for folder in [dirs.project_root(), &dirs.cwd] {
            for path in [folder.join(".mcp.json"), folder.join(".turnstep/config.toml")] {
                if !paths.contains(&path) {
                    paths.push(path);
                }
            }
        }
        let mut layers =
            flags.overrides.iter().map(|it| Layer::of_override(it)).collect::<Result<Vec<_>>>()?;
        for (flag, key, value) in
            [("--model", "model", &flags.model), ("--provider", "model_provider", &flags.provider)]
        {
            layers.extend(
                value.iter().map(|value| Layer::of_value(flag.into(), json!({ key: value }))),
            );
        }
        let files: Vec<_> = paths.into_iter().map(ConfigFile::read).collect();
        match files.iter().find_map(ConfigFile::fatal_trouble) {
            Some(error) => Err(error),
            None => Ok(Self { dirs, files, flags: layers, plugins: Vec::new() }),
        }
    }

    /// Reads the files again, and says whether any has changed.
    pub(super) fn refresh(&mut self) -> bool {
        self.files.iter_mut().fold(false, |changed, file| file.refresh() | changed)
    }

    pub(crate) fn load(&self) -> Loaded {
        let mut warnings: Vec<_> = self.files.iter().filter_map(ConfigFile::warning).collect();
        let [home, project @ ..] = &self.files[..] else {
            unreachable!("there is always the home's file")
        };
        let project: Vec<_> = project.iter().filter_map(|file| file.layer.as_ref()).collect();
        let all = home.layer.iter().chain(project.iter().copied()).chain(&self.flags);
        warnings.extend(all.flat_map(|layer| layer.warnings.iter().cloned()));

        let store = TrustStore::new(&self.dirs);
        let mut stamps = Stamps::of_store(store.path.clone());
        let trusted = store.read().map_err(|it| warnings.push(it.to_string())).unwrap_or_default();
        let admitted = project::admit(&self.dirs, &project, &self.plugins, &trusted, &mut warnings);
        let mut merged = json!({});
        let mut layers = admitted.plugins;
        layers.extend(home.layer.clone().into_iter().chain(admitted.project));
        // A file's server or provider is taken whole, so a project cannot inherit the user's key.
        layers.iter().for_each(|layer| merge(&mut merged, &layer.value, 2));
        self.flags.iter().for_each(|layer| merge(&mut merged, &layer.value, usize::MAX));
        layers.extend(self.flags.iter().cloned());

        // Each layer has been checked, so their sum is sound.
        let config = Config::deserialize(&merged).unwrap_or_default();
        let programs =
            project::vet_programs((&merged, &config), &self.dirs, &trusted, &mut warnings);
        programs.values().for_each(|program| stamps.add(program));
        let loaded = Loaded {
            dirs: self.dirs.clone(),
            config,
            warnings,
            definitions: admitted.definitions,
            programs,
            stamps,
            layers,
        };
        ui::mask_from_now_on(&loaded.secrets());
        loaded
    }
}

impl Config {
    pub(crate) fn permissions(&self) -> Permissions {
        Permissions::default()
            .sandbox(self.sandbox_mode)
            .approval(self.approval_policy)
            .network_access(self.sandbox_workspace_write.network_access)
            .writable_roots(&self.sandbox_workspace_write.writable_roots)
    }
}

impl Loaded {
    /// An error about the key at `path`, which says where that is written.
    pub(crate) fn error_at(&self, path: &[&str], message: impl std::fmt::Display) -> Error {
        let layer = self.layers.iter().rfind(|layer| layer.get(path).is_some());
        let place = layer.map(|layer| format!("{}: ", layer.place_of(path))).unwrap_or_default();
        Error::usage(format!("{place}`{}`: {message}", path.join(".")))
    }
}

/// Tables are merged down to `depth` levels, and replaced below that.
pub(super) fn merge(base: &mut Value, over: &Value, depth: usize) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) if depth > 0 => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value, depth - 1);
            }
        }
        (base, over) => *base = over.clone(),
    }
}
