use std::{collections::HashSet, sync::Arc};

use turn_core::{ToolChanges, ToolSpec};

/// The tools that a conversation has defined, where changes to them are appended.
pub(super) struct Defined {
    /// Those in the head.
    pub(super) first: Arc<[ToolSpec]>,
    /// Those that hold after the last change.
    pub(super) last: Arc<[ToolSpec]>,
    /// Every name that was ever among them.
    names: HashSet<Arc<str>>,
}

impl Defined {
    pub(super) fn new(tools: &Arc<[ToolSpec]>) -> Self {
        let names = tools.iter().map(|tool| tool.name.clone()).collect();
        Self { first: tools.clone(), last: tools.clone(), names }
    }

    /// Gives `write` the changes that lead to `tools`, if there are any.
    pub(super) fn change_to(
        &mut self,
        tools: &Arc<[ToolSpec]>,
        write: impl FnOnce(&ToolChanges<'_>),
    ) {
        let changes = ToolChanges::between(&self.last, tools);
        if !changes.is_empty() {
            write(&changes);
            self.names.extend(changes.defined.iter().map(|tool| tool.name.clone()));
        }
        self.last = tools.clone();
    }

    /// Whether it has ever defined a tool that is not among these.
    pub(super) fn has_more_than(&self, tools: &[ToolSpec]) -> bool {
        tools.iter().filter(|tool| self.names.contains(&tool.name)).count() < self.names.len()
    }
}
