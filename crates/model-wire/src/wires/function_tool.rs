//! Encodes a tool's definition in the form that Chat Completions and Ollama share.

use serde::Serialize;
use turn_core::ToolSpec;

use crate::request::key_order::Ordered;

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct Tool<'a> {
    function: Function<'a>,
}

impl<'a> Tool<'a> {
    pub(super) fn new(ToolSpec { name, description, schema, .. }: &'a ToolSpec) -> Self {
        Self { function: Function { name, description, parameters: Ordered(schema) } }
    }
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: Ordered<'a>,
}
