//! What the model should know of a Step, in a form that can be compared with another's.

mod diff;
mod parts;
mod render;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use turn_core::{Secrets, ToolSpec};

pub use self::diff::{Change, ChangeKind, WorldDiff};
pub(crate) use self::parts::{Parts, state_of};

/// What the model should know of one Step. Clones are cheap.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct World {
    sections: Arc<[Section]>,
    tools: Arc<[ToolSpec]>,
}

impl World {
    /// A world from its parts, such as a journal has kept. The tools are sorted by name.
    pub fn new(sections: Arc<[Section]>, tools: Arc<[ToolSpec]>) -> Self {
        Self { sections, tools }
    }

    /// Its sections, in the order that they are stated in.
    pub fn sections(&self) -> &Arc<[Section]> {
        &self.sections
    }

    /// The tools on offer. A request carries them itself, so only changes to them are stated.
    pub fn tools(&self) -> &Arc<[ToolSpec]> {
        &self.tools
    }

    /// The section of this kind and name.
    pub fn section(&self, kind: &str, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind && section.name == name)
    }

    /// The tool of this name.
    pub fn tool(&self, name: &str) -> Option<&ToolSpec> {
        self.tools.get(self.tools.binary_search_by(|tool| (*tool.name).cmp(name)).ok()?)
    }
}

/// One fact about the world. Its kind and name together identify it. `Display` gives its block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    /// One of `environment`, `permissions`, `server`, `instructions`, `skill`, `skill_body`,
    /// `deferred_tools` and, for an embedder's own, `note`.
    pub kind: String,
    /// A name, or a file's path. May be empty.
    pub name: String,
    /// What holds.
    pub text: Arc<str>,
}

impl Section {
    /// A section from its three parts.
    pub fn new(kind: &str, name: impl Into<String>, text: impl Into<Arc<str>>) -> Self {
        Self { kind: kind.to_owned(), name: name.into(), text: text.into() }
    }

    pub(crate) fn mask(&mut self, secrets: &Secrets) {
        secrets.redact(&mut self.name);
        if secrets.appear_in(&self.text) {
            let mut text = self.text.to_string();
            secrets.redact(&mut text);
            self.text = text.into();
        }
    }
}
