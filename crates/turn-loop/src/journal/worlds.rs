use std::{collections::BTreeMap, sync::Arc};

use step_capture::{Section, World};
use turn_core::ToolSpec;

use super::StepRecord;

/// The world of each Step in turn, summed up from the records.
#[derive(Default)]
pub(crate) struct Worlds {
    sections: BTreeMap<(String, String), Section>,
    pub(crate) tools: BTreeMap<Arc<str>, ToolSpec>,
    pub(crate) own_tools: Vec<String>,
}

impl Worlds {
    pub(crate) fn apply(&mut self, step: &StepRecord) {
        for key in &step.removed_sections {
            self.sections.remove(key);
        }
        for name in &step.removed_tools {
            self.tools.remove(name.as_str());
        }
        self.sections.extend(
            step.sections.iter().map(|it| ((it.kind.clone(), it.name.clone()), it.clone())),
        );
        self.tools.extend(step.tools.iter().map(|tool| (tool.name.clone(), tool.clone())));
        if let Some(own_tools) = &step.own_tools {
            self.own_tools.clone_from(own_tools);
        }
    }

    pub(crate) fn current(&self) -> World {
        World::new(
            self.sections.values().cloned().collect(),
            self.tools.values().cloned().collect(),
        )
    }
}
