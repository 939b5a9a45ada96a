//! One config file, which keeps its last good version while the file is broken.

use std::{
    fs::{File, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::json;
use turnstep::exec::FileStamp;
use turnstep_text::decode_text;

use super::{
    keys::{Settings, TRANSPORT_HINT},
    layer::Layer,
    mcp_json,
};
use crate::error::{ConfigError, Result};

const LARGEST_FILE: u64 = 1024 * 1024;

#[derive(Clone)]
pub(crate) struct ConfigFile {
    path: PathBuf,
    stamp: Option<FileStamp>,
    /// What the last read gave, if there was a file.
    bytes: Result<Option<Vec<u8>>, String>,
    /// The last version that could be used.
    pub(crate) layer: Option<Layer>,
    trouble: Option<ConfigError>,
}

impl ConfigFile {
    pub(crate) fn read(path: PathBuf) -> Self {
        let mut file = Self { path, stamp: None, bytes: Ok(None), layer: None, trouble: None };
        file.refresh();
        file
    }

    /// `.mcp.json` is shared with other agents, so a broken one is no reason not to start.
    pub(crate) fn fatal_trouble(&self) -> Option<ConfigError> {
        self.trouble.clone().filter(|_| !self.is_json())
    }

    fn is_json(&self) -> bool {
        self.path.ends_with(".mcp.json")
    }

    /// Reads the file again, and says whether it has changed.
    pub(crate) fn refresh(&mut self) -> bool {
        let metadata = self.path.metadata();
        let stamp = metadata.as_ref().ok().and_then(FileStamp::of);
        if stamp.is_some() && stamp == self.stamp {
            return false;
        }
        let bytes = read(&self.path, metadata).map_err(|error| error.to_string());
        self.stamp = stamp.filter(|_| bytes.is_ok());
        if bytes == self.bytes {
            return false;
        }
        self.bytes = bytes;
        self.trouble = self.parse().map(|layer| self.layer = layer).err();
        true
    }

    fn parse(&self) -> Result<Option<Layer>> {
        let origin = self.path.display().to_string();
        let bytes = self.bytes.as_ref().map_err(|why| {
            ConfigError::invalid(format!("{origin} cannot be read: {why}"))
                .hint("mend it, or move it away")
        })?;
        let layer = match bytes.as_deref() {
            None => None,
            Some(bytes) if self.is_json() => Some(mcp_json::read(origin.clone(), bytes)?),
            Some(bytes) => Some(Layer::of_file(origin.clone(), decode_text(bytes))?),
        };
        let layer = layer.filter(|layer| layer.value != json!({}));
        match (&layer, &self.layer) {
            // Editors empty a file, or move it away, in the middle of saving it.
            (None, Some(_)) => Err(ConfigError::invalid(format!("{origin}: it is empty or gone"))),
            // Half a JSON file does not parse, but half a TOML file may.
            (Some(it), _) if !self.is_json() => check(it).map(|()| layer),
            _ => Ok(layer),
        }
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let then = if self.layer.is_some() {
            "the last good config stays in use"
        } else {
            "the file is ignored"
        };
        self.trouble.as_ref().map(|trouble| format!("{trouble}; {then}"))
    }
}

fn read(path: &Path, metadata: io::Result<Metadata>) -> io::Result<Option<Vec<u8>>> {
    let size = match metadata {
        Ok(metadata) if !metadata.is_file() => {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(metadata) if metadata.len() > LARGEST_FILE => {
            return Err(io::Error::other("it is larger than 1 MiB"));
        }
        Ok(metadata) => metadata.len(),
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            return Ok(None);
        }
        Err(error) => return Err(error),
    };
    let mut bytes = Vec::with_capacity(size as usize + 1);
    File::open(path)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// Fails on a server that a file defines only in part, as a half-saved one does.
fn check(layer: &Layer) -> Result {
    let servers = Settings::deserialize(&layer.value).unwrap_or_default().mcp_servers;
    let Some((name, flaw)) = servers.iter().find_map(|(name, entry)| Some((name, entry.flaw()?)))
    else {
        return Ok(());
    };
    let place = layer.place_of(&["mcp_servers", name]);
    Err(ConfigError::invalid(format!("{place}: `mcp_servers.{name}`: {flaw}")).hint(TRANSPORT_HINT))
}
