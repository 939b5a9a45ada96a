//! Lets through what is harmless or trusted in a project's layers, and warns of the rest.

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use turnstep::capture::Plugin;

use super::{format_1, store::ProjectTrust};
use crate::{
    Dirs,
    dirs::from_home,
    settings::{
        Layer, Settings, mcp_json,
        tool_lists::{self, ToolFilter, ToolLists},
    },
};

/// Tables whose entries are trusted one by one.
const TABLES: [&str; 3] = ["mcp_servers", "model_providers", "environments"];

/// One thing that a project defines, which does nothing until it is trusted exactly as it is.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Definition {
    /// The file or the plugin that defines it.
    pub origin: String,
    /// Such as `mcp_servers.files` or `sandbox_mode`.
    pub key: String,
    /// As it is written, with any `${VAR}` in place.
    pub value: Value,
    /// With those filled in.
    pub(crate) expanded: Value,
    pub(crate) digest: String,
    pub(crate) is_trusted: bool,
    /// Whether its trust is stored as format 1 has it.
    pub(crate) is_of_format_1: bool,
    /// Whether it is a server of the root's files. Those mean the same in every folder of the project.
    pub(crate) is_of_the_root: bool,
}

impl Definition {
    /// What trust is stored under.
    pub(crate) fn id(&self) -> String {
        format!("{}: {}", self.origin, self.key)
    }

    /// Returns the lists that limit its tools, or `None` if it is not a server.
    pub(crate) fn tool_lists(&self) -> Option<ToolLists> {
        self.key.starts_with("mcp_servers.").then(|| tool_lists::split(&self.value).1)
    }

    /// The server's name, if this is a server that waits for trust.
    pub(crate) fn untrusted_server(&self) -> Option<&str> {
        self.key.strip_prefix("mcp_servers.").filter(|_| !self.is_trusted)
    }
}

pub(crate) struct Admitted {
    /// The trusted servers of plugins. Any other server of the same name wins over these.
    pub(crate) plugins: Vec<Layer>,
    /// The project's layers, with only what is harmless or trusted.
    pub(crate) project: Vec<Layer>,
    pub(crate) definitions: Vec<Definition>,
}

pub(crate) fn admit(
    dirs: &Dirs,
    project: &[&Layer],
    plugins: &[Plugin],
    trusted: &ProjectTrust,
    warnings: &mut Vec<String>,
) -> Admitted {
    let mut gate = Gate { dirs, trusted, definitions: Vec::new(), warnings };
    let plugins = plugins.iter().map(|plugin| {
        let layer = mcp_json::of_plugin(plugin, dirs.project_root());
        gate.warnings.extend_from_slice(&layer.warnings);
        gate.pass(&layer, true)
    });
    let plugins = plugins.collect();
    let project = project.iter().map(|it| gate.pass(it, it.origin.ends_with(".json"))).collect();
    Admitted { plugins, project, definitions: gate.definitions }
}

struct Gate<'a> {
    dirs: &'a Dirs,
    trusted: &'a ProjectTrust,
    definitions: Vec<Definition>,
    warnings: &'a mut Vec<String>,
}

impl Gate<'_> {
    fn pass(&mut self, layer: &Layer, is_json: bool) -> Layer {
        let mut passed = layer.clone();
        passed.value = json!({});
        for (key, value) in layer.value.as_object().into_iter().flatten() {
            if TABLES.contains(&key.as_str()) {
                for (name, entry) in value.as_object().into_iter().flatten() {
                    if let Some(entry) = self.check(layer, &[key, name], entry, is_json) {
                        passed.value[key][name] = entry;
                    }
                }
            } else if Settings::has_key(key)
                && let Some(value) = self.check(layer, &[key], value, false)
            {
                passed.value[key] = value;
            }
        }
        passed
    }

    /// Gives the value to use, if it is harmless or trusted.
    fn check(
        &mut self,
        layer: &Layer,
        path: &[&str],
        written: &Value,
        is_json: bool,
    ) -> Option<Value> {
        // The tool lists of a server that is disabled have no effect.
        let without_lists = match path[0] {
            "mcp_servers" => tool_lists::split(written).0,
            _ => written.clone(),
        };
        if is_harmless(path[0], &without_lists) {
            return Some(without_lists);
        }
        let root = self.dirs.project_root();
        let value = if is_json { mcp_json::resolve(written, root) } else { Ok(written.clone()) };
        let is_of_the_root = path[0] == "mcp_servers"
            && Dirs::project_files(root).iter().any(|file| *file.to_string_lossy() == layer.origin);
        let admitted = value.and_then(|mut value| {
            check_shape(path, &value)?;
            if is_of_the_root && value["command"].is_string() && root != self.dirs.cwd {
                let cwd = root.join(from_home(value["cwd"].as_str().unwrap_or_default()));
                value["cwd"] = cwd.components().as_path().to_string_lossy().into();
            }
            self.check_trust((layer, path), written, &value, is_of_the_root).map(|()| value)
        });
        let left_out =
            |why| format!("{}: `{}` is left out: {why}", layer.place_of(path), path.join("."));
        admitted.map_err(|why| self.warnings.push(left_out(why))).ok()
    }

    fn check_trust(
        &mut self,
        (layer, path): (&Layer, &[&str]),
        written: &Value,
        expanded: &Value,
        is_of_the_root: bool,
    ) -> Result<(), String> {
        let mut written = written.clone();
        written.sort_all_objects();
        let mut definition = Definition {
            origin: layer.origin.clone(),
            key: path.join("."),
            value: written.clone(),
            expanded: expanded.clone(),
            digest: digest(&written),
            is_trusted: false,
            is_of_format_1: false,
            is_of_the_root,
        };
        let stored = self.trusted.digests_of(&definition, self.dirs);
        let versions = self.covering_versions(&definition);
        let verdict = if versions.iter().any(|version| stored.contains(&&digest(version))) {
            Ok(())
        } else if stored.is_empty() {
            Err("it is not trusted")
        } else if versions
            .iter()
            .any(|version| stored.contains(&&format_1::digest(version, expanded, self.dirs)))
        {
            definition.is_of_format_1 = true;
            Ok(())
        } else {
            Err("it has changed since you trusted it")
        };
        definition.is_trusted = verdict.is_ok();
        self.definitions.push(definition);
        verdict.map_err(|why| format!("{why}; review it with `turnstep trust`"))
    }

    /// Returns the versions of `definition` whose trust covers it: itself, and for a server, the same
    /// server with tool lists that allow at least as much. Hiding a tool thus needs no new trust.
    fn covering_versions(&self, definition: &Definition) -> Vec<Value> {
        let mut versions = vec![definition.value.clone()];
        let Some(lists) = definition.tool_lists() else { return versions };
        let Ok(filter) = ToolFilter::new(&lists) else { return versions };
        // Older trust files store no lists, and their digests leave out a list in `tools`.
        let mut without_tools = lists;
        without_tools.remove("tools");
        let stored = self.trusted.tool_lists_of(definition).cloned();
        for other_lists in stored.chain([without_tools, ToolLists::new()]) {
            if ToolFilter::new(&other_lists).is_ok_and(|other| filter.is_within(&other)) {
                let (mut version, _) = tool_lists::split(&definition.value);
                for (key, list) in other_lists {
                    version[key] = list;
                }
                version.sort_all_objects();
                versions.push(version);
            }
        }
        versions
    }
}

/// The keys of `value` must be sorted, so that the digest does not depend on whether `serde_json`
/// has the `preserve_order` feature.
fn digest(value: &Value) -> String {
    hex::encode(Sha256::digest(value.to_string()))
}

/// JSON is checked here, one server at a time, so that a bad one is left out alone.
fn check_shape(path: &[&str], value: &Value) -> Result<(), String> {
    let alone = path.iter().rfold(value.clone(), |inner, key| json!({ *key: inner }));
    let config = Settings::deserialize(alone).map_err(|error| error.to_string())?;
    config.mcp_servers.values().find_map(|it| it.flaw()).map_or(Ok(()), |flaw| Err(flaw.into()))
}

/// Whether a setting can neither start a program, nor send data elsewhere, nor allow more.
fn is_harmless(key: &str, value: &Value) -> bool {
    match key {
        "sandbox_mode" => value == "read-only",
        "approval_policy" => value == "never",
        "web_search" => value == "disabled",
        "mcp_servers" | "environments" => *value == json!({ "enabled": false }),
        // Even an empty entry would replace the user's, and with it the `base_url`.
        "model_provider" | "model_providers" | "model_fallbacks" => false,
        // A low price would lift a limit on the cost, and a profile can add keys to a request.
        "model_prices" | "model_family" | "model_profiles" => false,
        // A script can do nothing that the model's own calls cannot.
        "code_mode" => true,
        "model" | "tool_search" | "project_doc_max_bytes" | "mcp_optional_startup_grace_ms" => true,
        _ => key.starts_with("model_"),
    }
}
