//! What the embedder controls of a request, in a form that no release of ours rewords.

use std::collections::BTreeMap;

use serde_json::Value;
use tool_router::Tool;
use turn_core::{Model, Secrets, ToolSpec};

/// The text of each part, under `system`, `settings` or `tool NAME`.
pub(crate) type Setup = BTreeMap<String, String>;

pub(crate) const SYSTEM: &str = "system";
pub(crate) const SETTINGS: &str = "settings";

pub(crate) fn of(system: &str, model: &dyn Model, tools: &[Tool], secrets: &Secrets) -> Setup {
    let settings = sorted(model.settings().into());
    let tools = tools.iter().map(|tool| entry(tool.name(), tool.spec(), tool.is_builtin()));
    let mut setup: Setup = tools.collect();
    setup.extend([(SYSTEM.to_owned(), system.to_owned()), (SETTINGS.to_owned(), settings)]);
    setup.values_mut().for_each(|text| secrets.redact(text));
    setup
}

pub(crate) fn entry(name: &str, spec: &ToolSpec, is_builtin: bool) -> (String, String) {
    let text = match is_builtin {
        true => "built in".to_owned(),
        false => format!("{}\n{}", spec.description, sorted(Value::clone(&spec.schema))),
    };
    (format!("tool {name}"), text)
}

/// The entries of `new` that are not in `old`, and `None` for those that are gone.
pub(crate) fn changes(old: &Setup, new: &Setup) -> BTreeMap<String, Option<String>> {
    let differing = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    differing.map(|key| (key.clone(), new.get(key).cloned())).collect()
}

fn sorted(mut json: Value) -> String {
    json.sort_all_objects();
    format!("{json:#}")
}
