//! Reads servers in the JSON form that other agents share, and translates them to turnstep's keys.
//!
//! This happens in two steps. A [`Layer`] holds each definition in the form that the user trusts,
//! so changing that form would void stored trust. [`resolve`] then produces the form that runs.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use turnstep::capture::Plugin;
use turnstep_text::parse_json;

use super::{
    layer::Layer,
    placeholders,
    tool_lists::{self, ToolFilter},
    typos,
};
use crate::{
    dirs::from_home,
    error::{ConfigError, Result},
};

/// Other agents' keys that restrict nothing, and so are ignored without a warning.
const HARMLESS_KEYS: [&str; 13] = [
    "alwaysAllow",
    "autoApprove",
    "comment",
    "description",
    "gallery",
    "inputs",
    "name",
    "note",
    "timeout",
    "title",
    "transport",
    "transportType",
    "version",
];

/// The maximum number of ignored keys that a warning names.
const MAX_NAMED_KEYS: usize = 20;

#[derive(Deserialize)]
struct File {
    #[serde(rename = "mcpServers", alias = "servers", alias = "mcp_servers")]
    servers: Map<String, Value>,
    #[serde(flatten)]
    other_keys: Map<String, Value>,
}

/// Parses a `.mcp.json`. `origin` names the file in errors and warnings.
pub(crate) fn read(origin: String, bytes: &[u8]) -> Result<Layer> {
    let file: Option<File> =
        parse_json(bytes).map_err(|why| ConfigError::invalid(format!("{origin}: {why}")))?;
    let Some(File { servers, other_keys }) = file else {
        return Ok(Layer::of_value(origin, json!({})));
    };
    let mut warnings = Vec::new();
    for (name, _) in servers.iter().filter(|(_, server)| server["type"] == "sse") {
        warnings.push(format!(
            "{origin}: `{name}` has the type \"sse\", and the older HTTP+SSE transport is not supported, so \
             its URL is tried as Streamable HTTP; give it the type \"http\" and the URL for that",
        ));
    }
    let value = translate(servers);
    warnings.extend(ignored_keys_warning(&origin, &value, &other_keys));
    let mut layer = Layer::of_value(origin, value);
    layer.warnings = warnings;
    Ok(layer)
}

/// Returns the servers of `plugin`, with the paths of its folder and of the project filled in.
pub(crate) fn of_plugin(plugin: &Plugin, project_root: &Path) -> Layer {
    let mut value = translate(plugin.servers.clone());
    placeholders::fill_plugin_root(&mut value, &plugin.folder);
    for server in value["mcp_servers"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        let Some(cwd) = server.get_mut("cwd") else { continue };
        // This comes before the join, so that a path in the project is known to be absolute.
        placeholders::fill_project_root(cwd, project_root);
        if let Value::String(cwd) = cwd {
            *cwd = plugin.folder.join(from_home(cwd)).to_string_lossy().into_owned();
        }
    }
    let mut layer = Layer::of_value(plugin.folder.to_string_lossy().into_owned(), value);
    layer.warnings.extend(ignored_keys_warning(&layer.origin, &layer.value, &Map::new()));
    layer
}

/// Fills in the placeholders of one server's definition, and combines its tool lists. Fails if a
/// variable is not set or a restriction is malformed.
pub(crate) fn resolve(written: &Value, project_root: &Path) -> Result<Value, String> {
    let mut server = written.clone();
    placeholders::fill_project_root(&mut server, project_root);
    placeholders::fill_environment(&mut server)?;
    if server.get("disabled").is_some() {
        return Err("its `disabled` must be true or false".to_owned());
    }
    let (mut server, lists) = tool_lists::split(&server);
    ToolFilter::new(&lists)?.write_to(&mut server);
    Ok(server)
}

fn translate(mut servers: Map<String, Value>) -> Value {
    for server in servers.values_mut().filter_map(Value::as_object_mut) {
        server.retain(|key, value| key != "type" && !value.is_null());
        if let Some(headers) = server.remove("headers") {
            server.insert("http_headers".to_owned(), headers);
        }
        // Any other value of `disabled` is kept, for `resolve` to report.
        if let Some(&Value::Bool(is_disabled)) = server.get("disabled") {
            server.remove("disabled");
            if is_disabled {
                server.insert("enabled".to_owned(), false.into());
            }
        }
        // JSON lets people write a port as a number, but a process needs text.
        if let Some(Value::Array(args)) = server.get_mut("args") {
            args.iter_mut().for_each(scalar_to_string);
        }
        if let Some(Value::Object(env)) = server.get_mut("env") {
            env.values_mut().for_each(scalar_to_string);
        }
    }
    json!({ "mcp_servers": servers })
}

fn scalar_to_string(value: &mut Value) {
    if value.is_number() || value.is_boolean() {
        *value = value.to_string().into();
    }
}

/// Names the keys that turnstep does not know, because any of them could be a restriction.
fn ignored_keys_warning(
    origin: &str,
    translated: &Value,
    top_level: &Map<String, Value>,
) -> Option<String> {
    let mut config = translated.clone();
    for server in config["mcp_servers"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        *server = tool_lists::split(server).0;
    }
    let in_servers = typos::strays(&config).into_iter().map(|stray| stray.path);
    let paths = top_level.keys().map(|key| vec![key.clone()]).chain(in_servers);
    let needs_warning = |key: &String| {
        let is_comment = key.starts_with(['$', '_', '/', '#']);
        let is_reported_by_resolve = key == "disabled";
        !is_comment && !is_reported_by_resolve && !HARMLESS_KEYS.contains(&key.as_str())
    };
    let mut keys: Vec<_> = paths
        .filter(|path| path.last().is_some_and(needs_warning))
        .map(|path| format!("`{}`", path.join(".")))
        .collect();
    if keys.len() > MAX_NAMED_KEYS {
        let unnamed = keys.split_off(MAX_NAMED_KEYS).len();
        keys.push(format!("and {unnamed} more"));
    }
    (!keys.is_empty()).then(|| format!("{origin}: unknown keys are ignored: {}", keys.join(", ")))
}
