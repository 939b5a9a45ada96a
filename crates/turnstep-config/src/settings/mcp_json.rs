//! Servers in the JSON form that other agents share, put into our own keys.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use turnstep::capture::Plugin;
use turnstep_text::parse_json;

use super::layer::Layer;
use crate::{
    dirs::from_home,
    error::{ConfigError, Result},
};

const PLUGIN_ROOTS: [&str; 3] = ["${PLUGIN_ROOT}", "${CLAUDE_PLUGIN_ROOT}", "${CODEX_PLUGIN_ROOT}"];

#[derive(Deserialize)]
struct File {
    #[serde(rename = "mcpServers", alias = "servers", alias = "mcp_servers")]
    servers: Map<String, Value>,
}

pub(crate) fn read(origin: String, bytes: &[u8]) -> Result<Layer> {
    let file: Option<File> =
        parse_json(bytes).map_err(|why| ConfigError::invalid(format!("{origin}: {why}")))?;
    let servers = file.map(|file| file.servers);
    let mut layer = Layer::of_value(origin, servers.clone().map_or_else(|| json!({}), translated));
    let older = servers.iter().flatten().filter(|(_, server)| server["type"] == "sse");
    let warnings = older.map(|(name, _)| {
        format!(
            "{}: `{name}` has the type \"sse\", and the older HTTP+SSE transport is not supported, so \
             its URL is tried as Streamable HTTP; give it the type \"http\" and the URL for that",
            layer.origin
        )
    });
    layer.warnings = warnings.collect();
    Ok(layer)
}

pub(crate) fn of_plugin(plugin: &Plugin) -> Layer {
    let folder = plugin.folder.to_string_lossy();
    let mut value = translated(plugin.servers.clone());
    each_string(&mut value, &mut |text| {
        *text = PLUGIN_ROOTS.iter().fold(text.clone(), |text, name| text.replace(name, &folder));
    });
    for server in value["mcp_servers"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        if let Some(Value::String(cwd)) = server.get_mut("cwd") {
            *cwd = plugin.folder.join(from_home(cwd)).to_string_lossy().into_owned();
        }
    }
    Layer::of_value(folder.into_owned(), value)
}

fn translated(mut servers: Map<String, Value>) -> Value {
    for server in servers.values_mut().filter_map(Value::as_object_mut) {
        server.retain(|key, value| key != "type" && !value.is_null());
        // Other agents list names there, where our key of that name is a table.
        server.retain(|key, value| key != "tools" || value.is_object());
        if let Some(headers) = server.remove("headers") {
            server.insert("http_headers".to_owned(), headers);
        }
        if server.remove("disabled") == Some(Value::Bool(true)) {
            server.insert("enabled".to_owned(), false.into());
        }
        // JSON lets people write a port as a number, where a process needs text.
        for (_, value) in
            server.iter_mut().filter(|(key, _)| ["args", "env"].contains(&key.as_str()))
        {
            let plain = children(value).filter(|it| it.is_number() || it.is_boolean());
            plain.for_each(|it| *it = it.to_string().into());
        }
    }
    json!({ "mcp_servers": servers })
}

/// Fills in each `${VAR}` and `${VAR:-default}`.
pub(crate) fn expanded(value: &Value) -> Result<Value, String> {
    let (mut value, mut missing) = (value.clone(), None);
    each_string(&mut value, &mut |text| {
        let (mut done, mut rest) = (String::new(), text.as_str());
        while let Some((before, (inside, after))) =
            rest.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?)))
        {
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, it)| (name, Some(it)));
            let set = std::env::var(name.trim_start_matches("env:")).ok();
            match set.filter(|it| !it.is_empty() || default.is_none()).as_deref().or(default) {
                Some(filling) => done.extend([before, filling]),
                None => missing = Some(format!("the environment variable {name} is not set")),
            }
            rest = after;
        }
        *text = done + rest;
    });
    missing.map_or(Ok(value), Err)
}

fn each_string(value: &mut Value, edit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        other => children(other).for_each(|child| each_string(child, edit)),
    }
}

fn children(value: &mut Value) -> Box<dyn Iterator<Item = &mut Value> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter_mut()),
        Value::Object(fields) => Box::new(fields.values_mut()),
        _ => Box::new(std::iter::empty()),
    }
}
