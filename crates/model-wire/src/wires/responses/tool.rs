//! Encodes a tool's definition for OpenAI's Responses.

use serde::Serialize;
use serde_json::{Value, json};
use turn_core::ToolSpec;

use crate::request::{Target, key_order::Ordered};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Tool<'a> {
    /// A tool that takes JSON arguments.
    Function { name: &'a str, description: &'a str, parameters: Ordered<'a>, strict: bool },
    /// A free-form tool. Without a format, it takes any text.
    Custom {
        name: &'a str,
        description: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        format: Option<Grammar<'a>>,
    },
}

impl<'a> Tool<'a> {
    /// Returns the free-form definition if both the tool and the model support it.
    pub(super) fn new(target: &Target, spec: &'a ToolSpec) -> Self {
        let ToolSpec { name, description, schema, free_form, .. } = spec;
        match free_form {
            Some(free_form) if target.profile.free_form_tools => {
                let grammar = free_form.grammar.as_deref();
                let format = grammar.map(|definition| Grammar { syntax: "lark", definition });
                let description = free_form.description.as_ref().unwrap_or(description);
                Self::Custom { name, description, format }
            }
            // Strict mode is the default, and would make every optional argument required.
            _ => Self::Function { name, description, parameters: Ordered(schema), strict: false },
        }
    }

    /// Returns the entry that names this tool in a `tool_choice`.
    pub(super) fn reference(&self) -> Value {
        match self {
            Self::Function { name, .. } => json!({ "type": "function", "name": name }),
            Self::Custom { name, .. } => json!({ "type": "custom", "name": name }),
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "grammar")]
pub(super) struct Grammar<'a> {
    syntax: &'static str,
    definition: &'a str,
}
