//! A tool as Chat Completions and Ollama both take it.

use serde::Serialize;
use serde_json::Value;
use turn_core::ToolSpec;

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct Tool<'a> {
    function: Function<'a>,
}

impl<'a> Tool<'a> {
    pub(super) fn new(ToolSpec { name, description, schema, .. }: &'a ToolSpec) -> Self {
        Self { function: Function { name, description, parameters: schema } }
    }
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}
