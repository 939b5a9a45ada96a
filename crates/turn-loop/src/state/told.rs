use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use step_capture::{Memory, Section, World};
use turn_core::{FileView, ToolSpec};

use crate::{record::StepRecord, setup::Setup};

/// What the Steps so far have told the model, summed up from their records.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Told {
    sections: BTreeMap<(String, String), Section>,
    pub(crate) tools: BTreeMap<Arc<str>, ToolSpec>,
    /// Whether the history still states the world. After a compaction it does not.
    pub(crate) knows_the_world: bool,
    pub(crate) setup: Setup,
    pub(crate) own_tools: Vec<String>,
    pub(crate) memory: Arc<Memory>,
    /// What the model knows of each file, by its environment and path.
    pub(crate) files: BTreeMap<(String, PathBuf), FileView>,
    pub(crate) has_shown_a_mask: bool,
    /// When the last Step was captured.
    pub(crate) at: Option<u64>,
}

impl Told {
    pub(super) fn add(&mut self, step: &StepRecord) {
        step.removed_sections.iter().for_each(|key| _ = self.sections.remove(key));
        step.removed_tools.iter().for_each(|name| _ = self.tools.remove(name.as_str()));
        let sections = step.sections.iter().cloned();
        self.sections.extend(sections.map(|it| ((it.kind.clone(), it.name.clone()), it)));
        self.tools.extend(step.tools.iter().map(|tool| (tool.name.clone(), tool.clone())));
        for (key, text) in step.setup.clone() {
            match text {
                Some(text) => self.setup.insert(key, text),
                None => self.setup.remove(&key),
            };
        }
        step.own_tools.iter().for_each(|names| self.own_tools.clone_from(names));
        step.memory.iter().for_each(|memory| self.memory = memory.clone());
        let files = step.files_seen.iter().cloned();
        self.files.extend(files.map(|file| ((file.environment, file.path), file.view)));
        self.has_shown_a_mask |= step.shows_a_mask;
        (self.knows_the_world, self.at) = (true, Some(step.at));
    }

    /// A compaction takes the world and every file's text out of the history.
    pub(super) fn forget(&mut self) {
        self.knows_the_world = false;
        self.files.values_mut().for_each(FileView::forget_text);
    }

    /// The last Step's sections and tools.
    pub(crate) fn world(&self) -> World {
        World::new(
            self.sections.values().cloned().collect(),
            self.tools.values().cloned().collect(),
        )
    }
}
