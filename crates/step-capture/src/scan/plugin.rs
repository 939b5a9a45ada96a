use std::{
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Map, Value};
use turn_core::EnvironmentError;

use super::{
    discovery::LARGEST_FILE,
    prober::{Prober, whole},
};
use crate::{
    parse_json,
    text::{clip, one_line},
};

const MANIFEST_FOLDERS: [&str; 3] = [".codex-plugin", ".claude-plugin", ".cursor-plugin"];

/// A folder that bundles skills and MCP servers under a `plugin.json`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plugin {
    /// Its name, or its folder's.
    pub name: String,
    /// Its folder.
    pub folder: PathBuf,
    /// Its servers as it defines them, by name. Capture starts none of them.
    pub servers: Map<String, Value>,
    pub(super) skill_folders: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    name: Option<String>,
    #[serde(default)]
    skills: Value,
    #[serde(default)]
    mcp_servers: Value,
}

impl Plugin {
    /// The plugin in `folder`, which holds the folders `inside`, if it is one.
    pub(super) async fn read(
        prober: &Prober<'_>,
        folder: &Path,
        inside: &[OsString],
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, EnvironmentError> {
        let holder = MANIFEST_FOLDERS.iter().find(|it| inside.iter().any(|name| name == *it));
        let path = folder.join(holder.unwrap_or(&"")).join("plugin.json");
        let Some(manifest) = json::<Manifest>(prober, &path, folder, warnings).await? else {
            return Ok(None);
        };

        let servers = match manifest.mcp_servers {
            Value::Object(inline) => Some(inline),
            other => match inside_of(folder, other.as_str().unwrap_or(".mcp.json")) {
                Some(file) => json(prober, &file, folder, warnings).await?,
                None => None,
            },
        };
        let mut servers = servers.unwrap_or_default();
        if let Some(Value::Object(wrapped)) = servers.remove("mcpServers") {
            servers = wrapped;
        }
        let listed = manifest
            .skills
            .as_array()
            .map_or(std::slice::from_ref(&manifest.skills), Vec::as_slice);
        let skill_folders = listed.iter().filter_map(Value::as_str).chain(["skills"]);
        let own_name = || folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = manifest.name.filter(|name| !name.trim().is_empty()).unwrap_or_else(own_name);
        Ok(Some(Self {
            name: clip(&one_line(&name), 64),
            folder: folder.to_owned(),
            servers,
            skill_folders: skill_folders.filter_map(|it| inside_of(folder, it)).collect(),
        }))
    }
}

async fn json<T: serde::de::DeserializeOwned>(
    prober: &Prober<'_>,
    path: &Path,
    folder: &Path,
    warnings: &mut Vec<String>,
) -> Result<Option<T>, EnvironmentError> {
    let finding = prober.read(path.to_owned(), LARGEST_FILE, Some(folder)).await?;
    let parsed = whole(&finding).and_then(|bytes| bytes.map(parse_json).transpose());
    Ok(parsed.unwrap_or_else(|why| {
        warnings.push(format!("{} is left out: {}", path.display(), clip(&why, 300)));
        None
    }))
}

/// A manifest may name only what lies in its own folder.
fn inside_of(folder: &Path, relative: &str) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for part in Path::new(relative).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            _ => return None,
        }
    }
    Some(path)
}
