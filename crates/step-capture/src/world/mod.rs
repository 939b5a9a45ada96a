//! Describes a Step for the model, in a form that can be compared with another Step's description.

mod diff;
mod inputs;
mod render;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use turn_core::{Secrets, ToolSpec};

pub(crate) use self::inputs::{WorldInputs, describe_server_state};
pub use self::{
    diff::{Change, ChangeKind, WorldDiff},
    render::escape_world_tags,
};

/// The description of one Step for the model. Clones are cheap.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct World {
    sections: Arc<[Section]>,
    tools: Arc<[ToolSpec]>,
}

impl World {
    /// Creates a world from its sections and tools, for example as a journal stored them. `tools`
    /// must be sorted by name.
    pub fn new(sections: Arc<[Section]>, tools: Arc<[ToolSpec]>) -> Self {
        Self { sections, tools }
    }

    /// Returns the sections, in the order that the model receives them.
    pub fn sections(&self) -> &Arc<[Section]> {
        &self.sections
    }

    /// Returns the offered tools. A request already contains their definitions, so a diff mentions
    /// only changes to them.
    pub fn tools(&self) -> &Arc<[ToolSpec]> {
        &self.tools
    }

    /// Returns the section with this kind and name.
    pub fn section(&self, kind: &str, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind && section.name == name)
    }

    /// Returns the offered tool with this name.
    pub fn tool(&self, name: &str) -> Option<&ToolSpec> {
        let index = self.tools.binary_search_by(|tool| (*tool.name).cmp(name)).ok()?;
        self.tools.get(index)
    }
}

/// One fact about the world, identified by its kind and name together. `Display` formats it as the
/// `<world>` block that the model reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Section {
    /// The kind of section: `environment`, `permissions`, `server`, `instructions`, `skill`,
    /// `skill_body`, `deferred_tools`, `script_tool`, `job`, or `note` for an embedder's own section.
    pub kind: String,
    /// The name or the path of what the section describes. It may be empty.
    pub name: String,
    /// The section's content.
    pub text: Arc<str>,
}

impl Section {
    /// Creates a section from its kind, name and text.
    pub fn new(kind: &str, name: impl Into<String>, text: impl Into<Arc<str>>) -> Self {
        Self { kind: kind.to_owned(), name: name.into(), text: text.into() }
    }

    /// Masks `secrets` in the section's name and text.
    pub(crate) fn mask(&mut self, secrets: &Secrets) {
        secrets.redact(&mut self.name);
        if secrets.appear_in(&self.text) {
            let mut text = self.text.to_string();
            secrets.redact(&mut text);
            self.text = text.into();
        }
    }
}
