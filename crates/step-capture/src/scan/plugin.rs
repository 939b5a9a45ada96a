//! Reads a plugin's manifest, which names its skills and MCP servers.

use std::{
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Map, Value};
use turn_core::EnvironmentError;
use turnstep_text::parse_json;

use super::{
    discovery::MAX_FILE_BYTES,
    prober::{Prober, complete_file},
};
use crate::text::{clip, one_line};

/// The subfolders of a plugin that may hold its `plugin.json`, in order of preference.
const MANIFEST_FOLDERS: [&str; 3] = [".codex-plugin", ".claude-plugin", ".cursor-plugin"];
/// The maximum size of a plugin's name.
const MAX_NAME_BYTES: usize = 64;
/// The maximum size of the reason in a warning.
const MAX_REASON_BYTES: usize = 300;

/// A folder that bundles skills and MCP servers, and describes them in a `plugin.json`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plugin {
    /// The name from the manifest, or else the name of the plugin's folder.
    pub name: String,
    /// The plugin's folder.
    pub folder: PathBuf,
    /// The plugin's MCP server definitions, unchanged and keyed by name. A capture never starts
    /// these servers.
    pub servers: Map<String, Value>,
    /// The folders to search for the plugin's skills.
    pub(super) skill_folders: Vec<PathBuf>,
}

/// The fields that are read from a `plugin.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    name: Option<String>,
    /// The path of a skill folder, or an array of such paths.
    #[serde(default)]
    skills: Value,
    /// The server definitions, or the path of a file that holds them. The default is `.mcp.json`.
    #[serde(default)]
    mcp_servers: Value,
}

impl Plugin {
    /// Reads the plugin in `folder`, which has the given `subfolders`. Returns `None` if the folder
    /// has no usable manifest.
    pub(super) async fn read(
        prober: &Prober<'_>,
        folder: &Path,
        subfolders: &[OsString],
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, EnvironmentError> {
        let manifest_folder = MANIFEST_FOLDERS
            .iter()
            .find(|candidate| subfolders.iter().any(|name| name == *candidate));
        let path = folder.join(manifest_folder.unwrap_or(&"")).join("plugin.json");
        let Some(manifest) = read_json::<Manifest>(prober, &path, folder, warnings).await? else {
            return Ok(None);
        };

        let servers = match manifest.mcp_servers {
            Value::Object(inline) => Some(inline),
            other => match join_within(folder, other.as_str().unwrap_or(".mcp.json")) {
                Some(file) => read_json(prober, &file, folder, warnings).await?,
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
        let folder_name = || folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = manifest.name.filter(|name| !name.trim().is_empty()).unwrap_or_else(folder_name);
        Ok(Some(Self {
            name: clip(&one_line(&name), MAX_NAME_BYTES),
            folder: folder.to_owned(),
            servers,
            skill_folders: skill_folders
                .filter_map(|relative| join_within(folder, relative))
                .collect(),
        }))
    }
}

/// Reads a JSON file that must be inside `folder`. Returns `None` if the file is missing or
/// unusable, and adds a warning if it is unusable.
async fn read_json<T: serde::de::DeserializeOwned>(
    prober: &Prober<'_>,
    path: &Path,
    folder: &Path,
    warnings: &mut Vec<String>,
) -> Result<Option<T>, EnvironmentError> {
    let finding = prober.read(path.to_owned(), MAX_FILE_BYTES, Some(folder)).await?;
    let parse = |bytes| parse_json(bytes).map_err(|error| error.to_string());
    let parsed = complete_file(&finding).and_then(|bytes| bytes.map(parse).transpose());
    Ok(parsed.unwrap_or_else(|reason| {
        warnings.push(format!(
            "{} is left out: {}",
            path.display(),
            clip(&reason, MAX_REASON_BYTES)
        ));
        None
    }))
}

/// Joins `relative` to `folder`. Returns `None` for a path that is absolute or contains `..`,
/// because a manifest may refer only to files in its own folder.
fn join_within(folder: &Path, relative: &str) -> Option<PathBuf> {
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
