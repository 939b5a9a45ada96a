//! The settings of one turn, in the form that its first record stores.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tool_router::Tool;
use turn_core::{Budget, Permissions, Secrets};

use crate::record::is_default;

/// The key under which [`TurnSettings::describe`] puts the system prompt.
pub(crate) const SYSTEM_PROMPT_KEY: &str = "system";
/// The key under which it puts the model's settings.
pub(crate) const MODEL_SETTINGS_KEY: &str = "settings";

/// The settings that a turn began with, which still hold if another process continues it.
///
/// They contain no address and no key, and any secret in them is masked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TurnSettings {
    /// The turn's model, followed by those that it can fall back to.
    pub models: Vec<ModelSettings>,
    /// The name and the working directory of each environment.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub environments: Vec<(String, String)>,
    /// The permission baseline.
    pub permissions: Permissions,
    /// How much the turn may spend.
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Budget,
    /// How many Steps the turn may take.
    pub max_steps: usize,
    /// How hard the model should think, if the prompt set that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// The instructions for this turn alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The names of the only tools that the turn may offer, if it is limited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_tools: Option<BTreeSet<String>>,
    /// Whether the input is [the operator's](crate::Prompt::operator_input).
    #[serde(alias = "is_the_operators", skip_serializing_if = "is_default")]
    pub has_operator_input: bool,
    /// The JSON Schema that the answer must fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer_schema: Option<Value>,
    /// Whether the embedder's own code also checks the answer.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_the_answer: bool,
    /// Whether the prompt passed [data](crate::Prompt::data) to the tools.
    #[serde(skip_serializing_if = "is_default")]
    pub has_data: bool,
}

/// One model of a turn.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ModelSettings {
    /// The model's [name](turn_core::Model::name).
    pub name: String,
    /// The model's [provider](turn_core::Model::provider).
    #[serde(skip_serializing_if = "String::is_empty")]
    pub provider: String,
    /// The model's [settings](turn_core::Model::settings).
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub settings: Map<String, Value>,
}

impl TurnSettings {
    /// Writes out everything in a request that the embedder controls, as texts by name. A recorded test
    /// compares these with a journal's, so their form must not change between releases.
    pub(crate) fn describe(
        &self,
        system_prompt: &str,
        own_tools: &[Tool],
        secrets: &Secrets,
    ) -> BTreeMap<String, String> {
        let mut model = self.models.first().map(|model| model.settings.clone()).unwrap_or_default();
        if let Some(effort) = &self.effort {
            model.insert("effort".to_owned(), json!(effort));
        }
        if let Some(schema) = &self.answer_schema {
            model.insert("answer_schema".to_owned(), schema.clone());
        }

        let mut texts = BTreeMap::from([
            (SYSTEM_PROMPT_KEY.to_owned(), system_prompt.to_owned()),
            (MODEL_SETTINGS_KEY.to_owned(), sorted_json(model.into())),
        ]);
        if let Some(instructions) = &self.instructions {
            texts.insert("instructions".to_owned(), instructions.clone());
        }
        if let Some(names) = &self.only_tools {
            texts.insert("only_tools".to_owned(), sorted_json(json!(names)));
        }
        let is_offered =
            |tool: &&Tool| self.only_tools.as_ref().is_none_or(|names| names.contains(tool.name()));
        for tool in own_tools.iter().filter(is_offered) {
            texts.insert(format!("tool {}", tool.name()), describe_tool(tool));
        }
        for text in texts.values_mut() {
            secrets.redact(text);
        }
        texts
    }
}

/// A built-in tool is only named, because a later release may reword it.
fn describe_tool(tool: &Tool) -> String {
    if tool.is_builtin() {
        return "built in".to_owned();
    }
    let spec = tool.spec();
    format!("{}\n{}", spec.description, sorted_json(Value::clone(&spec.schema)))
}

fn sorted_json(mut json: Value) -> String {
    json.sort_all_objects();
    format!("{json:#}")
}
