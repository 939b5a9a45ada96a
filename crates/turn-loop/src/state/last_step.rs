//! The last Step, summed up from the records of all Steps so far.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use step_capture::{Memory, Section, World};
use tool_router::Contracts;
use turn_core::ToolSpec;

use crate::record::{StepRecord, WorldChanges, apply_changes};

/// The size of the tail on each of our own wires, unless a Step records another.
const USUAL_TAIL_BYTES: usize = "]}".len();

/// A request for a summary changes only the `number`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct LastStep {
    /// The Step's number in the session, counted from 1.
    pub(crate) number: u64,
    pub(crate) world: Arc<SentWorld>,
    pub(crate) contracts: Arc<Contracts>,
    /// The texts that a recorded test compares.
    pub(crate) setup: BTreeMap<String, String>,
    pub(crate) memory: Arc<Memory>,
    /// Whether a secret has ever been masked in what the model was shown.
    pub(crate) shows_a_mask: bool,
    /// Whether the request appended changes to the tools.
    pub(super) appends_tools: bool,
    /// Whether the model has replied to the request.
    pub(crate) has_reply: bool,
    /// When the Step was recorded.
    pub(super) at: Option<u64>,
    tail_bytes: Option<usize>,
}

/// The sections and tools that the model has been sent.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SentWorld {
    /// The sections, by kind and name.
    sections: BTreeMap<(String, String), Section>,
    /// The tools, sorted by name.
    tools: Arc<[ToolSpec]>,
    /// Whether the history still describes this world. If not, the next Step states all of it.
    pub(crate) is_in_history: bool,
}

impl LastStep {
    pub(crate) fn captured_at(&self) -> Option<SystemTime> {
        // The record's time is rounded down, and the Step has reported what changed in that millisecond.
        UNIX_EPOCH.checked_add(Duration::from_millis(self.at?.saturating_add(1)))
    }

    /// The size of the request's part after the history.
    pub(crate) fn tail_bytes(&self) -> usize {
        self.tail_bytes.unwrap_or(USUAL_TAIL_BYTES)
    }

    pub(super) fn apply(&mut self, step: &StepRecord) {
        self.has_reply = false;
        if step.continues_reply {
            return;
        }
        self.change_world(&step.world);
        if !step.contracts.is_empty() {
            apply_changes(Arc::make_mut(&mut self.contracts), &step.contracts);
        }
        apply_changes(&mut self.setup, &step.setup);
        if let Some(memory) = &step.memory {
            self.memory = memory.clone();
        }
        self.shows_a_mask |= step.shows_a_mask;
        self.appends_tools = step.appends_tools;
        self.at = Some(step.at);
        self.tail_bytes = step.tail_bytes.or(self.tail_bytes);
    }

    /// Notes that the history now describes the world with these changes.
    pub(super) fn change_world(&mut self, changes: &WorldChanges) {
        if !changes.is_empty() || !self.world.is_in_history {
            Arc::make_mut(&mut self.world).apply(changes);
        }
    }

    /// Makes the next Step state the whole world again.
    pub(super) fn forget_world(&mut self) {
        Arc::make_mut(&mut self.world).is_in_history = false;
    }
}

impl SentWorld {
    pub(crate) fn to_world(&self) -> World {
        World::new(self.sections.values().cloned().collect(), self.tools())
    }

    pub(crate) fn tools(&self) -> Arc<[ToolSpec]> {
        self.tools.clone()
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections.values()
    }

    fn apply(&mut self, changes: &WorldChanges) {
        for key in &changes.removed_sections {
            self.sections.remove(key);
        }
        for section in &changes.sections {
            self.sections.insert((section.kind.clone(), section.name.clone()), section.clone());
        }
        if changes.changes_the_tools() {
            let mut tools: BTreeMap<_, _> = self.tools.iter().map(|it| (&*it.name, it)).collect();
            for name in &changes.removed_tools {
                tools.remove(name.as_str());
            }
            tools.extend(changes.tools.iter().map(|tool| (&*tool.name, tool)));
            self.tools = tools.into_values().cloned().collect();
        }
        self.is_in_history = true;
    }
}
