use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Which of a server's tools need the user's approval, going by the server's own annotations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ApprovalMode {
    /// Any marked destructive; and the rest, unless marked read-only or both non-destructive and
    /// closed-world.
    #[default]
    Auto,
    /// All.
    Prompt,
    /// All but those marked read-only.
    Writes,
    /// None.
    Approve,
}

/// A server's mode, and those of the tools that have their own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Approvals {
    pub(super) default: ApprovalMode,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tools: BTreeMap<String, ApprovalMode>,
}

/// A tool's annotations, with the protocol's defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Hints {
    pub(crate) read_only: bool,
    pub(crate) destructive: Option<bool>,
    pub(crate) open_world: bool,
}

impl Approvals {
    pub(crate) fn requires_approval(&self, tool: &str, hints: Hints) -> bool {
        match self.tools.get(tool).unwrap_or(&self.default) {
            ApprovalMode::Prompt => true,
            ApprovalMode::Approve => false,
            ApprovalMode::Writes => !hints.read_only,
            ApprovalMode::Auto => match hints.destructive {
                Some(true) => true,
                Some(false) => !hints.read_only && hints.open_world,
                None => !hints.read_only,
            },
        }
    }
}
