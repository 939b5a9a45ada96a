//! What the embedder controls of a request, in a form that no release of ours rewords.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tool_router::Tool;
use turn_core::{Secrets, ToolSpec};

use crate::terms::Terms;

/// The text of each part, under `system`, `settings`, `instructions`, `only_tools` or `tool NAME`.
pub(crate) type Setup = BTreeMap<String, String>;

pub(crate) const SYSTEM: &str = "system";
pub(crate) const SETTINGS: &str = "settings";

pub(crate) fn of(system: &str, terms: &Terms, tools: &[Tool], secrets: &Secrets) -> Setup {
    let mut settings = terms.models.first().map(|it| it.settings.clone()).unwrap_or_default();
    settings.extend(terms.effort.iter().map(|it| ("effort".to_owned(), json!(it))));
    settings.extend(terms.answer_schema.iter().map(|it| ("answer_schema".to_owned(), it.clone())));
    let tools = tools.iter().map(|tool| entry(tool.name(), tool.spec(), tool.is_builtin()));
    let mut setup: Setup = tools.collect();
    let others = [
        (SYSTEM, Some(system.to_owned())),
        (SETTINGS, Some(sorted(settings.into()))),
        ("instructions", terms.instructions.clone()),
        ("only_tools", terms.only_tools.as_ref().map(|names| sorted(json!(names)))),
    ];
    setup.extend(others.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?))));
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

fn sorted(mut json: Value) -> String {
    json.sort_all_objects();
    format!("{json:#}")
}
