//! `trust.json` in our home: for each project, the digest of each definition that is trusted.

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

use super::Definition;
use crate::{
    error::{Error, Result},
    home::Dirs,
};

const FORMAT: u32 = 1;

pub(crate) struct TrustStore {
    pub(super) path: PathBuf,
    home: PathBuf,
    /// A relative command means another program in another directory, so trust is for one.
    cwd: String,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    directories: BTreeMap<String, BTreeMap<String, String>>,
}

impl TrustStore {
    pub(crate) fn new(dirs: &Dirs) -> Self {
        let cwd = dirs.cwd.to_string_lossy().into_owned();
        Self { path: dirs.home.join("trust.json"), home: dirs.home.clone(), cwd }
    }

    pub(super) fn read(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.contents()?.directories.remove(&self.cwd).unwrap_or_default())
    }

    pub(crate) fn add(&self, definitions: &[&Definition]) -> Result {
        let failed = |error: io::Error| {
            Error::failed(format!("{} cannot be written: {error}", self.path.display()))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.home).map_err(failed)?;
        // Two commands at once must not lose each other's entries.
        let lock = File::open(&self.home).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let mut contents = self.contents()?;
        let trusted = contents.directories.entry(self.cwd.clone()).or_default();
        trusted.extend(definitions.iter().map(|it| (it.id(), it.digest.clone())));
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
                return Ok(Contents { format: FORMAT, directories: BTreeMap::new() });
            }
            read => read
                .map_err(|error| error.to_string())
                .and_then(|bytes| parse_json::<Contents>(&bytes)),
        };
        let current = |it: Contents| {
            if it.format == FORMAT { Ok(it) } else { Err("a later release wrote it".to_owned()) }
        };
        contents.and_then(current).map_err(|why| {
            Error::failed(format!("{} cannot be read: {why}", self.path.display()))
                .hint("mend it, or delete it and trust your projects again")
        })
    }
}
