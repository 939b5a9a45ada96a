//! Lays the config's files over each other (home, project, overrides), and builds what they describe.

mod auth;
mod confined;
mod model;
mod servers;

use std::{collections::BTreeMap, fmt};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use turnstep::{
    Secrets, Turn,
    capture::{Capturer, Plugin, ProjectDocs, Sources},
};

pub use self::{confined::run_confined, servers::LeftOut};
use crate::{
    Definition, Dirs, Override,
    error::{ConfigError, Result},
    settings::{ConfigFile, Layer, Settings, merge},
    trust::{self, ChangeSearch, Program, Stamps, TrustStore, Vetter},
};

/// The config at one moment, without what the project defines and the user has not trusted.
pub struct Config {
    pub(crate) dirs: Dirs,
    pub(crate) settings: Settings,
    warnings: Vec<String>,
    /// All that the project defines that needs trust, whether or not it has it.
    pub(crate) definitions: Vec<Definition>,
    /// What was decided about each server and remote that is a program, by its key.
    pub(crate) programs: BTreeMap<String, Program>,
    pub(crate) stamps: Stamps,
    pub(crate) loader: Loader,
    layers: Vec<Layer>,
}

/// What a config is made from.
#[derive(Clone)]
pub(crate) struct Loader {
    dirs: Dirs,
    home: ConfigFile,
    project: Vec<ConfigFile>,
    overrides: Vec<Layer>,
    /// The servers that the embedder has added.
    added: Vec<Layer>,
    pub(crate) plugins: Vec<Plugin>,
    confiner: Vec<String>,
    pub(crate) search: ChangeSearch,
}

impl Config {
    /// Reads the home's and the project's files.
    ///
    /// This blocks while it checks the code that servers would run, which may take a project's walk.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](crate::ConfigErrorKind::Invalid) if a `config.toml`
    /// cannot be read, is larger than 1 MiB or is not valid TOML. It returns the same kind if the
    /// file has a misspelled key, an invalid value, a restriction that turnstep cannot honour or an
    /// incomplete server. A missing file is not an error, and a broken `.mcp.json` only adds a
    /// [warning](Self::warnings).
    pub fn load(dirs: Dirs, overrides: impl IntoIterator<Item = Override>) -> Result<Self> {
        let mut paths = Vec::new();
        for folder in [dirs.project_root(), &dirs.cwd] {
            for path in Dirs::project_files(folder) {
                if !paths.contains(&path) && path != dirs.config_file() {
                    paths.push(path);
                }
            }
        }
        let (home, project) = (
            ConfigFile::read(dirs.config_file()),
            paths.into_iter().map(ConfigFile::read).collect(),
        );
        let overrides = overrides.into_iter().map(|it| it.0).collect();
        let (added, plugins, confiner, search) = Default::default();
        let loader = Loader { dirs, home, project, overrides, added, plugins, confiner, search };
        let trouble = loader.files().find_map(ConfigFile::fatal_trouble);
        trouble.map_or_else(|| Ok(loader.load()), Err)
    }

    /// Names a command that passes one further argument to [`run_confined`]. A server whose code has
    /// changed then runs inside the sandbox. Without one, it is left out.
    #[must_use]
    pub fn confining_with(mut self, command: impl IntoIterator<Item: Into<String>>) -> Self {
        self.loader.confiner = command.into_iter().map(Into::into).collect();
        self
    }

    /// Adds servers that the user chose elsewhere, such as in an editor, with the keys of
    /// `[mcp_servers]`. They need no trust, but their code is checked as the home's servers' is, so this
    /// blocks too. A file's server of the same name wins. `origin` says in errors where they came from.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](crate::ConfigErrorKind::Invalid) if an entry of
    /// `servers` does not fit the schema of `[mcp_servers]`, for example because a value has the
    /// wrong type.
    pub fn with_servers(mut self, origin: &str, servers: Map<String, Value>) -> Result<Self> {
        if servers.is_empty() {
            return Ok(self);
        }
        let value = json!({ "mcp_servers": servers });
        Settings::deserialize(&value)
            .map_err(|error| ConfigError::invalid(format!("{origin}: {error}")))?;
        self.loader.added.push(Layer::of_value(origin.to_owned(), value));
        Ok(self.loader.load())
    }

    /// Adds the servers of the project's plugins. An [`Agent`](crate::Agent) does that at each Step.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Failed`](crate::ConfigErrorKind::Failed) if the working directory
    /// can no longer be resolved, or if the task that reloads the config panics or is cancelled. A
    /// broken plugin only adds a [warning](Self::warnings).
    pub async fn with_plugins(mut self) -> Result<Self> {
        let turn = Turn::builder().environment(self.dirs.folder()?).build();
        let mut capturer = Capturer::new(Sources::default().project_docs(self.project_docs()));
        let step = capturer.steps(&Secrets::default()).capture(&turn, &[]).await;
        let step = step.map_err(ConfigError::failed)?;
        self.loader.plugins =
            step.environments().iter().flat_map(|it| it.plugins()).cloned().collect();
        let loading = tokio::task::spawn_blocking(|| self.loader.load());
        let mut config = loading.await.map_err(ConfigError::failed)?;
        // A broken plugin would otherwise look like one with no servers.
        config.warnings.extend_from_slice(step.warnings());
        Ok(config)
    }

    /// The JSON Schema of `config.toml`.
    pub fn schema() -> Value {
        schemars::schema_for!(Settings).into()
    }

    /// Where it was loaded for.
    pub fn dirs(&self) -> &Dirs {
        &self.dirs
    }

    /// What the user should know, such as a key that is ignored or a server that waits for trust.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        for (key, Program { changed, passed_over, .. }) in &self.programs {
            let is_confined = key.starts_with("mcp_servers.") && !self.loader.confiner.is_empty();
            let fate = if is_confined {
                "runs inside the sandbox and without secrets"
            } else {
                "is not started"
            };
            for (fate, file) in
                [(fate, changed), ("leaves the workspace off its PATH", passed_over)]
            {
                warnings.extend(file.iter().map(|file| {
                    format!(
                        "`{key}` {fate}, as {} has changed; review it with `turnstep trust`",
                        file.display()
                    )
                }));
            }
        }
        warnings
    }

    /// Returns the permissions that each turn starts with.
    pub fn permissions(&self) -> turnstep::Permissions {
        self.settings.permissions()
    }

    /// Whether it says which built-in tools to offer. Otherwise all are.
    pub fn names_builtin_tools(&self) -> bool {
        self.settings.builtin_tools.is_some()
    }

    pub(crate) fn project_docs(&self) -> ProjectDocs {
        let (settings, mut docs) = (&self.settings, ProjectDocs::default());
        docs.root_markers = settings.project_root_markers.clone().unwrap_or(docs.root_markers);
        docs.fallback_names.clone_from(&settings.project_doc_fallback_filenames);
        docs.max_bytes = settings.project_doc_max_bytes.unwrap_or(docs.max_bytes);
        docs
    }

    /// An error about the key at `path`, which says where that is written.
    pub(crate) fn error_at(&self, path: &[&str], message: impl fmt::Display) -> ConfigError {
        let layer = self.layers.iter().rfind(|layer| layer.get(path).is_some());
        let place = layer.map(|layer| format!("{}: ", layer.place_of(path))).unwrap_or_default();
        ConfigError::invalid(format!("{place}`{}`: {message}", path.join(".")))
    }
}

impl Loader {
    /// Reads the files again, and says whether any has changed.
    pub(crate) fn refresh(&mut self) -> bool {
        self.project.iter_mut().fold(self.home.refresh(), |changed, file| file.refresh() | changed)
    }

    pub(crate) fn load(self) -> Config {
        let mut warnings: Vec<_> = self.files().filter_map(ConfigFile::warning).collect();
        let all = self.files().filter_map(|file| file.layer.as_ref()).chain(&self.overrides);
        warnings.extend(all.flat_map(|layer| layer.warnings.iter().cloned()));

        let store = TrustStore::new(&self.dirs);
        let mut stamps = Stamps::of_store(store.path.clone());
        let trusted = store.read().map_err(|it| warnings.push(it.to_string())).unwrap_or_default();
        let project: Vec<_> = self.project.iter().filter_map(|file| file.layer.as_ref()).collect();
        let admitted = trust::admit(&self.dirs, &project, &self.plugins, &trusted, &mut warnings);
        let trusted = trusted.into_trusted(&admitted.definitions);
        let (mut merged, mut layers) = (json!({}), admitted.plugins);
        layers.extend(self.added.iter().cloned());
        layers.extend(self.home.layer.clone().into_iter().chain(admitted.project));
        // A file's server or provider is taken whole, so a project cannot inherit the user's key.
        for layer in &layers {
            merge(&mut merged, &layer.value, 2);
        }
        for layer in &self.overrides {
            merge(&mut merged, &layer.value, usize::MAX);
        }
        layers.extend(self.overrides.iter().cloned());

        // A later layer's rows come after the earlier ones, instead of replacing them.
        let rows = layers.iter().filter_map(|layer| layer.value["model_profiles"].as_array());
        merged["model_profiles"] = rows.flatten().cloned().collect();

        // Each layer has been checked, so their sum is sound.
        let settings = Settings::deserialize(&merged).unwrap_or_default();
        let programs = Vetter::new(&self.dirs, &settings, &self.search).vet_all(&merged, &trusted);
        for program in programs.values() {
            stamps.add(program);
        }
        let (dirs, definitions) = (self.dirs.clone(), admitted.definitions);
        Config { dirs, settings, warnings, definitions, programs, stamps, loader: self, layers }
    }

    /// Fails unless the program at `key` may still start outside the sandbox. `definitions` and
    /// `program` are from the config that first allowed it.
    pub(crate) fn still_allows(
        self,
        key: &str,
        definitions: &[Definition],
        program: Option<&Program>,
    ) -> Result<(), String> {
        let now = self.load();
        let is_it = |it: &&Definition| it.is_trusted && it.key == key;
        if let Some(was) = definitions.iter().rfind(is_it)
            && !now.definitions.iter().filter(is_it).any(|it| it.digest == was.digest)
        {
            return Err("it has changed since the user trusted it".to_owned());
        }
        let trusted = TrustStore::new(&now.dirs).read().unwrap_or_default().here;
        let changed = program.and_then(|was| {
            let is = Vetter::new(&now.dirs, &now.settings, &now.loader.search)
                .vet(&was.definition, trusted.code.get(key))?;
            is.changed.or(is.passed_over.filter(|_| is.variables != was.variables))
        });
        changed.map_or(Ok(()), |it| {
            Err(format!("{} has changed, and the user has not trusted that", it.display()))
        })
    }

    fn files(&self) -> impl Iterator<Item = &ConfigFile> {
        [&self.home].into_iter().chain(&self.project)
    }
}
