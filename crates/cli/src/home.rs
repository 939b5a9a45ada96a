use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::{
    args::GlobalFlags,
    error::{Error, Result},
};

/// Where we keep our files, and where the user works. Both are absolute.
#[derive(Debug, Clone)]
pub(crate) struct Dirs {
    pub(crate) home: PathBuf,
    pub(crate) cwd: PathBuf,
}

impl Dirs {
    /// This is the one place that depends on the process's directory.
    pub(crate) fn find(flags: &GlobalFlags) -> Result<Self> {
        let given = flags.directory.as_deref().unwrap_or(Path::new("."));
        let cannot = |why: String| {
            Error::usage(format!("cannot work in {}: {why}", given.display()))
                .hint("give -C a directory that exists")
        };
        let cwd = given.canonicalize().map_err(|error| cannot(error.to_string()))?;
        if !cwd.is_dir() {
            return Err(cannot("it is not a directory".to_owned()));
        }
        let home = match std::env::var_os("TURNSTEP_HOME").filter(|home| !home.is_empty()) {
            Some(home) => std::path::absolute(home)?,
            None => etcetera::choose_base_strategy()
                .map_err(|error| Error::of(&error).hint("set TURNSTEP_HOME"))?
                .config_dir()
                .join("turnstep"),
        };
        Ok(Self { home: home.canonicalize().unwrap_or(home), cwd })
    }

    pub(crate) fn config(&self) -> PathBuf {
        self.home.join("config.toml")
    }

    /// The nearest folder with a `.git`, else the working directory.
    pub(crate) fn project_root(&self) -> &Path {
        self.cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&self.cwd)
    }
}
