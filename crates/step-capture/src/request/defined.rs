//! Tracks which tools a conversation has defined when tool changes are appended to it.

use std::{collections::HashSet, sync::Arc};

use turn_core::{ToolChanges, ToolSpec};

/// The tools that a conversation has defined, in its head and in the changes appended since.
pub(super) struct DefinedTools {
    /// The tools in the request's head.
    pub(super) initial: Arc<[ToolSpec]>,
    /// The tools after the last appended change.
    pub(super) current: Arc<[ToolSpec]>,
    /// The name of every tool that has ever been defined.
    all_names: HashSet<Arc<str>>,
}

impl DefinedTools {
    pub(super) fn new(tools: &Arc<[ToolSpec]>) -> Self {
        let all_names = tools.iter().map(|tool| tool.name.clone()).collect();
        Self { initial: tools.clone(), current: tools.clone(), all_names }
    }

    /// Makes `tools` the current tools. If they differ from the previous ones, calls `write` with
    /// the changes.
    pub(super) fn change_to(
        &mut self,
        tools: &Arc<[ToolSpec]>,
        write: impl FnOnce(&ToolChanges<'_>),
    ) {
        let changes = ToolChanges::between(&self.current, tools);
        if !changes.is_empty() {
            write(&changes);
            self.all_names.extend(changes.defined.iter().map(|tool| tool.name.clone()));
        }
        self.current = tools.clone();
    }

    /// Returns whether the conversation has ever defined a tool that is not in `tools`.
    pub(super) fn has_tools_not_in(&self, tools: &[ToolSpec]) -> bool {
        tools.iter().filter(|tool| self.all_names.contains(&tool.name)).count()
            < self.all_names.len()
    }
}
