//! Writes a session's records, if it has a journal.

use std::{collections::VecDeque, sync::Arc};

use step_capture::{ChangeKind, Memory, Step, World, WorldDiff};
use turn_core::{Item, Request};

use super::{Journal, JournalError, Record, StepRecord, now, patch::Differ};
use crate::TurnError;

#[derive(Default)]
pub(crate) struct Recorder {
    journal: Option<Box<dyn Journal>>,
    /// Records that could not be written yet. They go first, so the journal never has a gap.
    backlog: VecDeque<Record>,
    failure: Option<JournalError>,
    pub(super) differ: Differ,
    pub(super) world: World,
    pub(super) own_tools: Vec<String>,
    pub(super) memory: Arc<Memory>,
}

impl Recorder {
    pub(crate) fn new(journal: Option<Box<dyn Journal>>) -> Self {
        Self { journal, ..Self::default() }
    }

    /// A failure is kept for [`check`](Self::check), which comes before every side effect.
    pub(crate) fn write(&mut self, record: impl FnOnce() -> Record) {
        let Some(journal) = &mut self.journal else { return };
        self.backlog.push_back(record());
        self.failure = None;
        while let Some(record) = self.backlog.front() {
            if let Err(error) = journal.append(record) {
                self.failure = Some(error);
                return;
            }
            self.backlog.pop_front();
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub(crate) fn check(&mut self) -> Result<(), TurnError> {
        self.failure.take().map_or(Ok(()), |error| Err(error.into()))
    }

    pub(crate) async fn sync(&mut self) -> Result<(), TurnError> {
        if let Some(journal) = &mut self.journal {
            journal.sync().await?;
        }
        self.check()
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
        if self.journal.is_none() {
            return;
        }
        let changes = news.changes().to_vec();
        let mut record =
            StepRecord { items, changes, forgot_reasoning, ..self.record_of(number, request) };
        self.note_world(step.world(), &mut record);
        if self.own_tools != step.own_tools() {
            self.own_tools = step.own_tools().to_vec();
            record.own_tools = Some(self.own_tools.clone());
        }
        if self.memory != *step.memory() {
            self.memory = step.memory().clone();
            record.memory = Some(self.memory.clone());
        }
        self.write(|| Record::Step(Box::new(record)));
    }

    pub(crate) fn write_summary_step(&mut self, number: u64, request: &Request) {
        if self.journal.is_some() {
            let record = StepRecord { is_summary: true, ..self.record_of(number, request) };
            self.write(|| Record::Step(Box::new(record)));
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
