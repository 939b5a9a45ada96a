//! Decides which of a server's tools need the user's approval.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Selects the tools that need the user's approval, based on the server's own annotations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ApprovalMode {
    /// A tool needs approval if it is marked destructive. Any other tool needs it too, unless it is
    /// marked read-only, or both non-destructive and closed-world.
    #[default]
    Auto,
    /// Every tool needs approval.
    Prompt,
    /// Every tool needs approval unless it is marked read-only.
    Writes,
    /// No tool needs approval.
    Approve,
}

/// A server's default approval mode, and the overrides for individual tools.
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
