//! Makes the record of each Step, as what differs from the Step before.

use std::sync::Arc;

use step_capture::{ChangeKind, Memory, Step, World, WorldDiff};
use turn_core::{FileSeen, FilesSeen, Item, Request};

use super::{Record, StepRecord, Writer, now, patch::Differ};

#[derive(Default)]
pub(crate) struct Recorder {
    writer: Writer,
    pub(super) differ: Differ,
    pub(super) world: World,
    pub(super) own_tools: Vec<String>,
    pub(super) memory: Arc<Memory>,
    has_shown_a_mask: bool,
}

impl Recorder {
    pub(crate) fn new(writer: Writer) -> Self {
        Self { writer, ..Self::default() }
    }

    pub(crate) fn write_step(
        &mut self,
        number: u64,
        step: &Step,
        news: &WorldDiff,
        items: Vec<Item>,
        forgot_reasoning: bool,
        request: &Request,
    ) {
        if !self.writer.has_journal() {
            return;
        }
        let changes = news.changes().to_vec();
        let mut record =
            StepRecord { items, changes, forgot_reasoning, ..self.record_of(number, request) };
        self.note_world(step.world(), &mut record);
        record.files_seen = files_seen(step);
        record.shows_a_mask =
            step.secrets().has_masked() && !std::mem::replace(&mut self.has_shown_a_mask, true);
        if self.own_tools != step.own_tools() {
            self.own_tools = step.own_tools().to_vec();
            record.own_tools = Some(self.own_tools.clone());
        }
        if self.memory != *step.memory() {
            self.memory = step.memory().clone();
            record.memory = Some(self.memory.clone());
        }
        self.writer.write(|| Record::Step(Box::new(record)));
    }

    pub(crate) fn write_summary_step(&mut self, number: u64, request: &Request) {
        if self.writer.has_journal() {
            let record = StepRecord { is_summary: true, ..self.record_of(number, request) };
            self.writer.write(|| Record::Step(Box::new(record)));
        }
    }

    fn record_of(&mut self, number: u64, request: &Request) -> StepRecord {
        let (request, sha256) = self.differ.next(request);
        StepRecord { number, at: now(), request, sha256, ..StepRecord::default() }
    }

    fn note_world(&mut self, world: &World, record: &mut StepRecord) {
        for change in world.since(Some(&self.world)).changes() {
            let (kind, name) = (&change.kind, &change.name);
            match (kind.as_str(), change.change) {
                ("tool", ChangeKind::Removed) => record.removed_tools.push(name.clone()),
                (_, ChangeKind::Removed) => {
                    record.removed_sections.push((kind.clone(), name.clone()))
                }
                ("tool", _) => record.tools.extend(world.tool(name).cloned()),
                _ => record.sections.extend(world.section(kind, name).cloned()),
            }
        }
        self.world = world.clone();
    }
}

/// A file whose path cannot be stored has to be read again after a resume.
fn files_seen(step: &Step) -> Vec<FileSeen> {
    let mut news = step.extensions().get().map(FilesSeen::take_news).unwrap_or_default();
    news.retain(|file| file.path.to_str().is_some_and(|path| !step.secrets().appear_in(path)));
    news
}
