//! Codex's keys that restrict or route. Ignoring one would leave a pasted config less safe than its
//! owner thinks, so each is put into our own keys, or refused by name.

use serde_json::{Value, json};

/// A key that cannot be honoured.
pub(super) struct Refused {
    pub(super) path: Vec<String>,
    pub(super) why: &'static str,
}

/// From the strictest on, each mode with the name of Codex's profile for it.
const MODES: [(&str, &str); 3] = [
    ("read-only", ":read-only"),
    ("workspace-write", ":workspace"),
    ("danger-full-access", ":danger-full-access"),
];

/// Each key, with `*` for any name; what makes it count; and why it cannot.
type Rule = (&'static str, fn(&Value) -> bool, &'static str);

const REFUSED: [Rule; 7] = [
    ("hooks.*", Value::is_array, "hooks are not run, so none could stop a call"),
    ("forced_login_method", |it| it != "api", "only API keys are used"),
    ("features.network_proxy", is_on, "the network is either open or closed"),
    ("mcp_servers.*.environment_id", is_elsewhere, "servers run only on this machine"),
    ("mcp_servers.*.experimental_environment", is_elsewhere, "servers run only on this machine"),
    ("mcp_servers.*.env_vars", has_a_remote_source, "variables come only from this machine"),
    (
        "default_permissions",
        |_| true,
        "only :read-only, :workspace and :danger-full-access are known",
    ),
];

/// Rewrites one layer of the config in our own keys.
pub(super) fn translate(config: &mut Value) -> Result<(), Refused> {
    select_profile(config)?;
    if let Some(named) =
        MODES.iter().position(|(_, profile)| config["default_permissions"] == *profile)
    {
        let own = MODES.iter().position(|(mode, _)| config["sandbox_mode"] == *mode);
        config["sandbox_mode"] = MODES[named.min(own.unwrap_or(named))].0.into();
        take(config, "default_permissions");
    }
    if let Some(url) = take(config, "openai_base_url").filter(|url| url != "") {
        let mut own = json!({ "model_providers": { "openai": { "base_url": url } } });
        merge(&mut own, config, usize::MAX);
        *config = own;
    }
    if config["approval_policy"]["granular"]["sandbox_approval"] == false {
        config["approval_policy"] = "never".into();
    }
    if config["features"]["shell_tool"] == false {
        let tools = config["builtin_tools"].as_array().cloned();
        let mut tools = tools.unwrap_or_else(|| vec!["read_file".into(), "edit".into()]);
        tools.retain(|tool| tool != "shell");
        config["builtin_tools"] = tools.into();
        take(&mut config["features"], "shell_tool");
        if config["features"] == json!({}) {
            take(config, "features");
        }
    }
    let refused = REFUSED.iter().find_map(|(pattern, counts, why)| {
        let pattern: Vec<&str> = pattern.split('.').collect();
        Some(Refused { path: find(config, &pattern, *counts)?, why })
    });
    refused.map_or(Ok(()), Err)
}

fn select_profile(config: &mut Value) -> Result<(), Refused> {
    let profiles = take(config, "profiles").unwrap_or_default();
    let Some(name) = take(config, "profile") else { return Ok(()) };
    let profile = name.as_str().and_then(|name| profiles.get(name)).filter(|it| it.is_object());
    let why = "there is no table of that name under [profiles] in the same file";
    let profile = profile.ok_or(Refused { path: vec!["profile".to_owned()], why })?;
    merge(config, profile, usize::MAX);
    Ok(())
}

fn take(table: &mut Value, key: &str) -> Option<Value> {
    table.as_object_mut()?.remove(key)
}

fn find(value: &Value, pattern: &[&str], counts: fn(&Value) -> bool) -> Option<Vec<String>> {
    let Some((first, rest)) = pattern.split_first() else { return counts(value).then(Vec::new) };
    // What is switched off restricts nothing.
    let table = value.as_object().filter(|_| value["enabled"] != false)?;
    let mut entries = table.iter().filter(|(key, _)| *first == "*" || key == first);
    entries.find_map(|(key, inner)| Some([vec![key.clone()], find(inner, rest, counts)?].concat()))
}

fn is_on(value: &Value) -> bool {
    value == true || value["enabled"] == true
}

fn is_elsewhere(value: &Value) -> bool {
    value != "local"
}

fn has_a_remote_source(variables: &Value) -> bool {
    variables.as_array().into_iter().flatten().any(|it| it.get("source").is_some_and(is_elsewhere))
}

/// Tables are merged down to `depth` levels, and replaced below that.
pub(crate) fn merge(base: &mut Value, over: &Value, depth: usize) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) if depth > 0 => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value, depth - 1);
            }
        }
        (base, over) => *base = over.clone(),
    }
}
