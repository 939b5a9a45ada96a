//! What a Turn began with, as its record keeps that for another process.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use turn_core::{Budget, Permissions};

use crate::record::is_default;

/// What a continued Turn is held to. It has no address and no key, and its secrets are masked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Terms {
    /// Its model, and then those that it falls back to.
    pub models: Vec<ModelTerms>,
    /// The name and the directory of each environment.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub environments: Vec<(String, String)>,
    /// Its permission baseline.
    pub permissions: Permissions,
    /// How much it may spend.
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Budget,
    /// How many Steps it may take.
    pub max_steps: usize,
    /// Its own effort.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// Its own instructions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The tools that it is limited to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_tools: Option<BTreeSet<String>>,
    /// Whether its input is the operator's.
    #[serde(skip_serializing_if = "is_default")]
    pub is_the_operators: bool,
    /// What its answer must fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer_schema: Option<Value>,
    /// Whether the embedder's code checks that answer too.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_the_answer: bool,
    /// Whether its prompt handed its tools a value.
    #[serde(skip_serializing_if = "is_default")]
    pub has_data: bool,
}

/// One model of a Turn.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ModelTerms {
    /// Its [name](turn_core::Model::name).
    pub name: String,
    /// Its [provider](turn_core::Model::provider).
    #[serde(skip_serializing_if = "String::is_empty")]
    pub provider: String,
    /// Its [settings](turn_core::Model::settings).
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub settings: Map<String, Value>,
}
