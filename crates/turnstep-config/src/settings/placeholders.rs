//! Fills in `${NAME}` and `${NAME:-default}` in the server definitions of other agents' files.

use std::path::Path;

use serde_json::Value;

/// The names that other agents use for the project's root.
const PROJECT_ROOT: [&str; 3] = ["workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"];

/// The names that other agents use for a plugin's folder.
const PLUGIN_ROOT: [&str; 4] =
    ["PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT", "CODEX_PLUGIN_ROOT", "CURSOR_PLUGIN_ROOT"];

/// Fills in the placeholders for the project's root.
pub(crate) fn fill_project_root(value: &mut Value, root: &Path) {
    fill_known(value, &PROJECT_ROOT, &root.to_string_lossy());
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    fill_known(value, &["workspaceFolderBasename"], &name);
}

/// Fills in the placeholders for a plugin's folder.
pub(crate) fn fill_plugin_root(value: &mut Value, folder: &Path) {
    fill_known(value, &PLUGIN_ROOT, &folder.to_string_lossy());
}

/// Fills in every remaining placeholder from the environment. A default applies if the variable is
/// unset or empty. Fails if a variable without a default is not set.
pub(crate) fn fill_environment(value: &mut Value) -> Result<(), String> {
    let mut missing = None;
    for_each_string(value, &mut |text| {
        let mut filled = String::new();
        let mut rest = text.as_str();
        while let Some((before, inside)) = rest.split_once("${")
            && let Some((placeholder, after)) = inside.split_once('}')
        {
            let (name, default) = match placeholder.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (placeholder, None),
            };
            let variable = std::env::var(name.trim_start_matches("env:")).ok();
            let variable = variable.filter(|text| !text.is_empty() || default.is_none());
            match variable.as_deref().or(default) {
                Some(replacement) => filled.extend([before, replacement]),
                None => missing = Some(format!("the environment variable {name} is not set")),
            }
            rest = after;
        }
        *text = filled + rest;
    });
    missing.map_or(Ok(()), Err)
}

/// Replaces each placeholder that has one of `names`, whatever its default and the environment say.
/// That includes one in the default of another placeholder.
fn fill_known(value: &mut Value, names: &[&str], replacement: &str) {
    for_each_string(value, &mut |text| {
        let mut filled = String::new();
        let mut rest = text.as_str();
        while let Some((before, inside)) = rest.split_once("${") {
            let is_known = names.iter().any(|name| {
                let after_name = inside.strip_prefix(name).unwrap_or_default();
                after_name.starts_with('}') || after_name.starts_with(":-")
            });
            if is_known {
                let Some(after) = after_closing_brace(inside) else { break };
                filled.extend([before, replacement]);
                rest = after;
            } else {
                filled.extend([before, "${"]);
                rest = inside;
            }
        }
        *text = filled + rest;
    });
}

/// Returns the text after the `}` that ends a placeholder. `inside` starts after its `${`.
fn after_closing_brace(inside: &str) -> Option<&str> {
    let mut depth = 0_usize;
    for (index, brace) in inside.match_indices(['{', '}']) {
        match brace {
            "{" => depth += 1,
            _ if depth == 0 => return Some(&inside[index + 1..]),
            _ => depth -= 1,
        }
    }
    None
}

fn for_each_string(value: &mut Value, edit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_string(item, edit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| for_each_string(field, edit)),
        _ => {}
    }
}
