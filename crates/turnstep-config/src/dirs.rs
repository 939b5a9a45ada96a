use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};
use turnstep::{LocalFolder, exec::Local};

use crate::error::{ConfigError, Result};

/// Where the user's config, trust, tokens and sessions are kept, and where the agent works.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Dirs {
    /// The home, as an absolute path. It need not exist yet.
    pub home: PathBuf,
    /// The working directory, resolved.
    pub cwd: PathBuf,
}

impl Dirs {
    /// A relative path starts at the process's directory.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](crate::ConfigErrorKind::Invalid) if `cwd` cannot be
    /// resolved or is not a directory. Returns an error of kind
    /// [`Failed`](crate::ConfigErrorKind::Failed) if `home` cannot be made absolute, for example
    /// because it is empty.
    pub fn new(home: impl AsRef<Path>, cwd: impl AsRef<Path>) -> Result<Self> {
        let cannot = |why: String| {
            ConfigError::invalid(format!("cannot work in {}: {why}", cwd.as_ref().display()))
        };
        let cwd = cwd.as_ref().canonicalize().map_err(|error| cannot(error.to_string()))?;
        if !cwd.is_dir() {
            return Err(cannot("it is not a directory".to_owned()));
        }
        let home = std::path::absolute(home).map_err(ConfigError::failed)?;
        Ok(Self { home: home.canonicalize().unwrap_or(home), cwd })
    }

    /// The CLI's home: `TURNSTEP_HOME`, or else `turnstep` in the user's config folder.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Failed`](crate::ConfigErrorKind::Failed) if `TURNSTEP_HOME` is
    /// unset or empty and the user's home directory cannot be found.
    pub fn usual_home() -> Result<PathBuf> {
        let named = std::env::var_os("TURNSTEP_HOME").filter(|home| !home.is_empty());
        let usual = || Ok(etcetera::choose_base_strategy()?.config_dir().join("turnstep"));
        let home: Result<_, etcetera::HomeDirError> = named.map_or_else(usual, |it| Ok(it.into()));
        home.map_err(|error| ConfigError::failed(error).hint("set TURNSTEP_HOME"))
    }

    /// The user's own config.
    pub fn config_file(&self) -> PathBuf {
        self.home.join("config.toml")
    }

    /// Returns the file that keeps the lines typed in conversations.
    pub fn input_history_file(&self) -> PathBuf {
        self.home.join("history.jsonl")
    }

    /// Returns the working directory as an environment, with its checkpoints and caches in the home.
    /// Use it to [undo](Local::undo) a session's turn without starting an [`Agent`](crate::Agent).
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Failed`](crate::ConfigErrorKind::Failed) if the working directory
    /// no longer exists.
    pub fn local(&self) -> Result<Local> {
        Ok(guarding_home(self.folder()?.tracking_files(), &self.home)
            .protecting(self.caches())
            .keeping_caches_in(self.own_caches())
            .keeping_checkpoints_in(self.home.join("checkpoints")))
    }

    pub(crate) fn folder(&self) -> Result<LocalFolder> {
        let folder = LocalFolder::new(&self.cwd).map_err(ConfigError::failed)?.hiding(&self.home);
        Ok(std::env::home_dir().into_iter().fold(folder, LocalFolder::with_home))
    }

    /// Where every project's package caches lie. A home that has been moved takes them along.
    fn caches(&self) -> PathBuf {
        let is_usual = |it: PathBuf| it.canonicalize().unwrap_or(it) == self.home;
        let base = etcetera::choose_base_strategy().ok();
        let usual = base.filter(|it| is_usual(it.config_dir().join("turnstep")));
        usual.map_or(self.home.join("caches"), |it| it.cache_dir().join("turnstep"))
    }

    /// This project's folder among those.
    fn own_caches(&self) -> PathBuf {
        let digest = Sha256::digest(self.project_root().as_os_str().as_encoded_bytes());
        self.caches().join(hex::encode(&digest[..16]))
    }

    /// The files in which a project configures `folder`, the weaker first.
    pub(crate) fn project_files(folder: &Path) -> [PathBuf; 2] {
        [folder.join(".mcp.json"), folder.join(".turnstep/config.toml")]
    }

    /// The nearest folder with a `.git`, else the working directory.
    pub(crate) fn project_root(&self) -> &Path {
        self.cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&self.cwd)
    }
}

/// Returns an environment whose tools cannot reach turnstep's `home`.
pub(crate) fn guarding_home(folder: LocalFolder, home: &Path) -> Local {
    Local::new(folder).protecting(home).noting_unfinished_work_in(home.join("unfinished"))
}

/// `word` with a leading `~` read as a shell would: as the user's home folder.
pub(crate) fn from_home(word: &str) -> String {
    let rest = word.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let expanded = rest.and_then(|rest| Some(format!("{}{rest}", std::env::home_dir()?.to_str()?)));
    expanded.unwrap_or_else(|| word.to_owned())
}
