//! `trust.json` in our home: for each project, the definitions and the code that are trusted.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use turnstep::capture::parse_json;

use super::workspace::Moment;
use crate::{
    Dirs,
    error::{ConfigError, Result},
};

const FORMAT: u32 = 2;

pub(crate) struct TrustStore {
    pub(crate) path: PathBuf,
    home: PathBuf,
    /// A relative command means another program in another directory, so trust is for one.
    cwd: String,
}

/// What is trusted in one directory.
#[derive(Default)]
pub(crate) struct Trusted {
    /// Each definition's digest, by its id.
    pub(crate) definitions: BTreeMap<String, String>,
    /// By the key of the server or remote that runs it.
    pub(crate) code: BTreeMap<String, TrustedCode>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TrustedCode {
    /// When the user trusted it, or 0 if that is not known.
    pub(crate) at: Moment,
    /// The digest of each file that the definition names.
    pub(crate) files: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    format: u32,
    directories: BTreeMap<String, BTreeMap<String, String>>,
    #[serde(default)]
    code: BTreeMap<String, BTreeMap<String, TrustedCode>>,
}

impl TrustStore {
    pub(crate) fn new(dirs: &Dirs) -> Self {
        let cwd = dirs.cwd.to_string_lossy().into_owned();
        Self { path: dirs.home.join("trust.json"), home: dirs.home.clone(), cwd }
    }

    pub(crate) fn read(&self) -> Result<Trusted> {
        let Contents { mut directories, mut code, .. } = self.contents()?;
        let definitions = directories.remove(&self.cwd).unwrap_or_default();
        Ok(Trusted { definitions, code: code.remove(&self.cwd).unwrap_or_default() })
    }

    pub(crate) fn add(&self, Trusted { definitions, code }: Trusted) -> Result {
        let failed = |error: io::Error| {
            ConfigError::failed(format!("{} cannot be written: {error}", self.path.display()))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.home).map_err(failed)?;
        // Two commands at once must not lose each other's entries.
        let lock = File::open(&self.home).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let mut contents = Contents { format: FORMAT, ..self.contents()? };
        contents.directories.entry(self.cwd.clone()).or_default().extend(definitions);
        contents.code.entry(self.cwd.clone()).or_default().extend(code);
        self.write(&contents).map_err(failed)
    }

    fn write(&self, contents: &Contents) -> io::Result<()> {
        let draft = NamedTempFile::new_in(&self.home)?;
        serde_json::to_writer_pretty(&draft, contents)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.path)?;
        Ok(())
    }

    fn contents(&self) -> Result<Contents> {
        let contents = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Contents::default());
            }
            read => read
                .map_err(|error| error.to_string())
                .and_then(|bytes| parse_json::<Contents>(&bytes)),
        };
        let current = |it: Contents| {
            if it.format <= FORMAT { Ok(it) } else { Err("a later release wrote it".to_owned()) }
        };
        contents.and_then(current).map_err(|why| {
            ConfigError::failed(format!("{} cannot be read: {why}", self.path.display()))
                .hint("mend it, or delete it and trust your projects again")
        })
    }
}
