//! Makes each Step's request, and its record as what differs from the Step before.

use std::sync::Arc;

use serde_json::Value;
use step_capture::{ChangeKind, RequestEncoder, Step, StepRequest, World};
use tool_router::Contracts;
use turn_core::{Bytes, FileSeen, FilesSeen, Head, Item, Model, Request, Secrets};

use crate::{
    journal::{Differ, Frame, LastRequests},
    plan::Plan,
    record::{Record, StepRecord, changes, now},
    setup::Setup,
    state::{Block, History, Input, State},
};

/// It changes no state. What it keeps only spares work, and a new one can be made from any state.
pub(crate) struct Recorder {
    model: Arc<dyn Model>,
    encoder: RequestEncoder,
    /// The revision of the history that the encoder holds, and whether it may append tool changes.
    encoding: Option<(u64, bool)>,
    /// How many of that history's items it holds, and their images.
    encoded: usize,
    images: Vec<Arc<str>>,
    /// The last head and the last that got a reply, or requests that start with them.
    head: Bytes,
    answered_head: Bytes,
    /// There is none without a journal.
    differ: Option<Differ>,
    /// The state's world, but sharing its parts with the last Step's, so that comparing is free.
    world: World,
    /// The same for its contracts.
    contracts: Arc<Contracts>,
    /// The last Step's request, until it has a reply. It may be an earlier process's.
    unanswered: Option<Request>,
    /// What this turn's first Step is to record.
    setup: Option<Setup>,
    warnings: Arc<[String]>,
}

impl Recorder {
    /// There are no `requests` if there is no journal.
    pub(crate) fn new(plan: &Plan, state: &State, mut requests: Option<LastRequests>) -> Self {
        let head = requests.as_ref().map(|it| it.answered.clone()).unwrap_or_default();
        let frame = Frame { head: state.history.head_bytes, tail: state.cache.tail_bytes() };
        Self {
            encoder: RequestEncoder::new(plan.model.clone(), &plan.system, Some(&state.cache_key)),
            model: plan.model.clone(),
            encoding: None,
            encoded: 0,
            images: Vec::new(),
            answered_head: head.clone(),
            head,
            contracts: Arc::default(),
            unanswered: requests.as_mut().and_then(|it| it.unanswered.take()),
            differ: requests.map(|it| Differ::after(it.sent, frame)),
            world: state.told.world(),
            setup: None,
            warnings: Arc::default(),
        }
    }

    pub(super) fn use_model(
        &mut self,
        model: &Arc<dyn Model>,
        plan: &Plan,
        answer_schema: Option<&Value>,
        state: &State,
    ) {
        if !Arc::ptr_eq(model, &self.model) {
            self.encoder = RequestEncoder::new(model.clone(), &plan.system, Some(&state.cache_key));
            (self.model, self.encoding) = (model.clone(), None);
        }
        self.encoder.ask_for(plan.effort.as_deref(), answer_schema);
    }

    /// The request to send again.
    pub(super) fn unanswered(&mut self) -> Request {
        let request = self.unanswered.clone().unwrap_or_default();
        self.head = request.chunks().first().cloned().unwrap_or_default();
        request
    }

    pub(super) fn note_reply(&mut self) {
        self.unanswered = None;
    }

    /// The state may have taken back the news of the last Steps.
    pub(crate) fn forget_world(&mut self, state: &State) {
        self.world = state.told.world();
    }

    pub(crate) fn begin_turn(&mut self, setup: impl FnOnce() -> Setup) {
        self.setup = self.differ.is_some().then(setup);
    }

    /// The request that adds what is new in the world and `input` to the history.
    pub(super) fn step(
        &mut self,
        state: &State,
        step: &Step,
        input: Vec<Input>,
    ) -> (Record, StepRequest) {
        let news = step.news(state.told.world.is_known.then_some(&self.world));
        let world = (!news.is_empty()).then(|| Item::World(news.to_string()));
        let notice = state.notice.as_deref().map(|text| Block::Notice.saying(text));
        let said =
            input.into_iter().flat_map(|it| it.files().into_iter().chain([Item::User(it.text)]));
        let mut items: Vec<_> = world.into_iter().chain(notice).chain(said).collect();

        self.encode(state, &state.history, &items);
        let forgot_reasoning = self.changes_the_head(state, step)
            && step.turn().capabilities().binds_reasoning
            && state.history.has_reasoning();
        if forgot_reasoning {
            let mut history = state.history.clone();
            history.forget_reasoning();
            self.encode(state, &history, &items);
        }
        let request = step.request(&mut self.encoder);
        let frame = Frame { head: self.head.len(), tail: self.encoder.tail(step.tools()).len() };

        // The input's own record has its files.
        items.retain(|item| !matches!(item, Item::Attachments(_)));
        let told = &state.told;
        let mut record = StepRecord {
            forgot_reasoning,
            items,
            changes: news.changes().to_vec(),
            setup: self.setup.take().map(|it| changes(&told.setup, &it)).unwrap_or_default(),
            memory: (told.memory != *step.memory()).then(|| step.memory().clone()),
            files_seen: storable(
                step.extensions().get().map(FilesSeen::take_news).unwrap_or_default(),
                step.secrets(),
            ),
            shows_a_mask: step.secrets().has_masked() && !told.has_shown_a_mask,
            head_bytes: (frame.head != state.history.head_bytes).then_some(frame.head),
            tail_bytes: (frame.tail != state.cache.tail_bytes()).then_some(frame.tail),
            appends_tools: self.encoder.appends_tools(),
            ..self.record_of(state, request.bytes(), frame)
        };
        self.note_world(step.world(), &mut record);
        if !Arc::ptr_eq(&self.contracts, step.contracts()) {
            self.contracts = step.contracts().clone();
            record.contracts = changes(&told.contracts, &self.contracts);
        }
        self.unanswered = Some(request.bytes().clone());
        (Record::Step(record.into()), request)
    }

    /// The request for a summary of `history`. One that goes on from a reply repeats the request for
    /// that reply, tools and all, so it reads the cache.
    pub(super) fn summary_step(&mut self, state: &State, history: &History) -> (Record, Request) {
        let (request, frame) = if history.last_reply().is_some() {
            let tools = state.told.answered_tools();
            self.encoding = None;
            self.encode(state, history, &[]);
            self.encoding = None;
            let frame = Frame { head: self.encoder.head(&tools).len(), tail: 0 };
            (self.encoder.request_for_words(&tools), frame)
        } else {
            (Request::encode(&*self.model, Head::default(), &history.items), Frame::default())
        };
        let record = StepRecord {
            is_summary: true,
            head_bytes: (frame.head > 0).then_some(frame.head),
            setup: self.setup.iter().flat_map(|it| changes(&state.told.setup, it)).collect(),
            ..self.record_of(state, &request, frame)
        };
        (Record::Step(record.into()), request)
    }

    /// Each warning is given once, when its cause appears.
    pub(super) fn new_warnings(&mut self, step: &Step) -> Vec<String> {
        let known = std::mem::replace(&mut self.warnings, step.warnings().clone());
        let is_new = |it: &&String| !Arc::ptr_eq(&known, &self.warnings) && !known.contains(it);
        self.warnings.iter().filter(is_new).cloned().collect()
    }

    /// Brings the encoder to the history as it will be once the Step's record is applied.
    fn encode(&mut self, state: &State, history: &History, new: &[Item]) {
        let encoding = (history.revision, state.may_append_tools());
        if self.encoding.replace(encoding) != Some(encoding) {
            self.encoder.restart(encoding.1);
            (self.encoded, self.images) = Default::default();
        }
        for item in history.items[self.encoded..].iter().chain(new) {
            if let Ok(found) =
                history.offers.binary_search_by_key(&self.encoded, |(place, _)| *place)
            {
                self.encoder.offer(&history.offers[found].1);
            }
            self.encoder.push(item);
            self.images.extend(item.images().cloned());
            self.encoded += 1;
        }
    }

    /// Takes the head for `step`, and says whether the last reply saw another.
    fn changes_the_head(&mut self, state: &State, step: &Step) -> bool {
        let last = std::mem::replace(&mut self.head, self.encoder.head(step.tools()));
        if state.cache.is_answered {
            self.answered_head = last;
        }
        self.answered_head.as_ptr() != self.head.as_ptr()
            && !self.answered_head.starts_with(&self.head)
    }

    fn record_of(&mut self, state: &State, request: &Request, frame: Frame) -> StepRecord {
        let stored = self.differ.as_mut().map(|differ| differ.next(request, frame, &self.images));
        StepRecord { number: state.steps + 1, at: now(), ..stored.unwrap_or_default() }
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
pub(crate) fn storable(mut files: Vec<FileSeen>, secrets: &Secrets) -> Vec<FileSeen> {
    files.retain(|file| file.path.to_str().is_some_and(|path| !secrets.appear_in(path)));
    files
}
