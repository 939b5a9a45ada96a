use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{Head, ToolSpec};

/// Encodes a request in which changes to the tools are part of the conversation, so that what came
/// before them stays in the provider's cache. Its items are encoded as in any other request.
///
/// A change comes right before the reply that first saw it, or else in the tail.
pub trait ToolAppender: Send + Sync {
    /// Appends the head, with the tools that the conversation began with.
    fn head(&self, head: Head<'_>, out: &mut Vec<u8>);

    /// Appends changes, of which there is at least one, between an item and a reply.
    fn changes(&self, changes: &ToolChanges<'_>, out: &mut Vec<u8>);

    /// Appends the changes since the last reply, if any, and the tail. `callable` is given if the
    /// model should call fewer tools than the request has ever defined.
    fn tail(&self, changes: &ToolChanges<'_>, callable: Option<&[ToolSpec]>, out: &mut Vec<u8>);
}

/// How one set of tools differs from another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolChanges<'a> {
    /// The tools that are new, or replace one of the same name.
    pub defined: Vec<&'a ToolSpec>,
    /// The names of those that are gone.
    pub removed: Vec<&'a Arc<str>>,
}

impl<'a> ToolChanges<'a> {
    /// What turns `before` into `after`.
    pub fn between(before: &'a [ToolSpec], after: &'a [ToolSpec]) -> Self {
        if std::ptr::eq(before, after) {
            return Self::default();
        }
        let old: HashMap<_, _> = before.iter().map(|tool| (&tool.name, tool)).collect();
        let kept: HashSet<_> = after.iter().map(|tool| &tool.name).collect();
        Self {
            defined: after.iter().filter(|tool| old.get(&tool.name) != Some(tool)).collect(),
            removed: before.iter().map(|it| &it.name).filter(|it| !kept.contains(it)).collect(),
        }
    }

    /// Whether the two sets are the same.
    pub fn is_empty(&self) -> bool {
        self.defined.is_empty() && self.removed.is_empty()
    }
}
