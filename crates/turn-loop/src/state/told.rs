use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use step_capture::{Memory, Section, World};
use tool_router::Contracts;
use turn_core::{FileSeen, FileView, ToolSpec};

use crate::{
    record::{StepRecord, apply_changes},
    setup::Setup,
};

/// What the Steps so far have told the model, summed up from their records.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Told {
    pub(crate) world: Stated,
    /// The world at the last reply, if it has changed since.
    answered: Option<Stated>,
    /// Those of the last Step's tools.
    pub(crate) contracts: Arc<Contracts>,
    pub(crate) setup: Setup,
    pub(crate) own_tools: Vec<String>,
    pub(crate) memory: Arc<Memory>,
    /// What the model knows of each file, by its environment and path.
    pub(crate) files: BTreeMap<(String, PathBuf), FileView>,
    pub(crate) has_shown_a_mask: bool,
    /// When the last Step was captured.
    at: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Stated {
    sections: BTreeMap<(String, String), Section>,
    pub(crate) tools: BTreeMap<Arc<str>, ToolSpec>,
    /// Whether the history still states it. After a compaction it does not.
    pub(crate) is_known: bool,
}

impl Told {
    pub(super) fn add(&mut self, step: &StepRecord) {
        let changes = [
            step.sections.len(),
            step.removed_sections.len(),
            step.tools.len(),
            step.removed_tools.len(),
        ];
        if changes != [0; 4] || !self.world.is_known {
            self.world_to_change().add(step);
        }
        apply_changes(&mut self.setup, &step.setup);
        if !step.contracts.is_empty() {
            apply_changes(Arc::make_mut(&mut self.contracts), &step.contracts);
        }
        step.own_tools.iter().for_each(|names| self.own_tools.clone_from(names));
        self.learn(&step.memory, &step.files_seen);
        self.has_shown_a_mask |= step.shows_a_mask;
        self.at = Some(step.at);
    }

    pub(super) fn learn(&mut self, memory: &Option<Arc<Memory>>, files: &[FileSeen]) {
        memory.iter().for_each(|memory| self.memory = memory.clone());
        let files = files.iter().cloned();
        self.files.extend(files.map(|file| ((file.environment, file.path), file.view)));
    }

    pub(crate) fn captured_at(&self) -> Option<SystemTime> {
        // The record's time is rounded down, and what changed within its millisecond has been told.
        UNIX_EPOCH.checked_add(Duration::from_millis(self.at?.saturating_add(1)))
    }

    /// The next Step states it whole.
    pub(super) fn forget_world(&mut self) {
        self.world_to_change().is_known = false;
    }

    /// The text of any file may have left the history.
    pub(super) fn forget_files(&mut self) {
        self.files.values_mut().for_each(FileView::forget_text);
    }

    /// Whether the world may differ from that at the last reply.
    pub(super) fn has_changed(&self) -> bool {
        self.answered.is_some()
    }

    /// The tools that the last reply was offered.
    pub(crate) fn answered_tools(&self) -> Arc<[ToolSpec]> {
        self.answered.as_ref().unwrap_or(&self.world).tools()
    }

    /// The model has replied to all that it was told.
    pub(super) fn confirm(&mut self) {
        self.answered = None;
    }

    /// A compaction can no longer be undone.
    pub(super) fn confirm_forgetting(&mut self) {
        self.answered.iter_mut().for_each(|world| world.is_known = false);
    }

    /// The news since the last reply has left the history.
    pub(super) fn take_back(&mut self) {
        self.answered.take().into_iter().for_each(|world| self.world = world);
    }

    /// The last Step's sections and tools.
    pub(crate) fn world(&self) -> World {
        World::new(self.world.sections.values().cloned().collect(), self.world.tools())
    }

    fn world_to_change(&mut self) -> &mut Stated {
        self.answered.get_or_insert_with(|| self.world.clone());
        &mut self.world
    }
}

impl Stated {
    pub(super) fn tools(&self) -> Arc<[ToolSpec]> {
        self.tools.values().cloned().collect()
    }

    fn add(&mut self, step: &StepRecord) {
        step.removed_sections.iter().for_each(|key| _ = self.sections.remove(key));
        step.removed_tools.iter().for_each(|name| _ = self.tools.remove(name.as_str()));
        let sections = step.sections.iter().cloned();
        self.sections.extend(sections.map(|it| ((it.kind.clone(), it.name.clone()), it)));
        self.tools.extend(step.tools.iter().map(|tool| (tool.name.clone(), tool.clone())));
        self.is_known = true;
    }
}
