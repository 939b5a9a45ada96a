//! Changes to the set of tools, and how a request can append them to the conversation.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{Head, Item, ToolSpec};

/// Encodes requests in which changes to the tools are appended to the conversation.
///
/// The earlier part of the request then stays the same, so it remains in the provider's cache.
/// If a gateway rejects this form, the request is encoded by the [model](crate::Model::encode) instead.
///
/// A change is placed directly before the first reply that was made with it. If there is no such
/// reply yet, the change goes in the tail.
pub trait ToolAppender: Send + Sync {
    /// Appends the head to `out`. The head lists the tools that the conversation began with.
    fn head(&self, head: Head<'_>, out: &mut Vec<u8>);

    /// Appends an [exchange](crate::Piece::Exchange) to `out`. If `before_changes` is `true`, changes
    /// come directly after it, so its last message may be left open for them to complete.
    fn exchange(&self, items: &[Item], first: bool, before_changes: bool, out: &mut Vec<u8>);

    /// Appends `changes` to `out`, between two exchanges. `changes` is never empty.
    fn changes(&self, changes: &ToolChanges<'_>, out: &mut Vec<u8>);

    /// Appends the changes since the last reply, which may be empty, and then the tail.
    ///
    /// `callable` lists the tools that the model may call. It is `Some` only if the request has
    /// also defined other tools at some point.
    fn tail(&self, changes: &ToolChanges<'_>, callable: Option<&[ToolSpec]>, out: &mut Vec<u8>);
}

/// How one set of tools differs from another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolChanges<'a> {
    /// The tools that are new, or replace one of the same name.
    pub defined: Vec<&'a ToolSpec>,
    /// The names of the tools that were removed.
    pub removed: Vec<&'a Arc<str>>,
}

impl<'a> ToolChanges<'a> {
    /// Returns the changes that turn `before` into `after`.
    pub fn between(before: &'a [ToolSpec], after: &'a [ToolSpec]) -> Self {
        if std::ptr::eq(before, after) {
            return Self::default();
        }
        let before_by_name: HashMap<_, _> = before.iter().map(|tool| (&tool.name, tool)).collect();
        let after_names: HashSet<_> = after.iter().map(|tool| &tool.name).collect();
        Self {
            defined: after
                .iter()
                .filter(|tool| before_by_name.get(&tool.name) != Some(tool))
                .collect(),
            removed: before
                .iter()
                .map(|tool| &tool.name)
                .filter(|name| !after_names.contains(name))
                .collect(),
        }
    }

    /// Returns whether the two sets of tools are the same.
    pub fn is_empty(&self) -> bool {
        self.defined.is_empty() && self.removed.is_empty()
    }
}
