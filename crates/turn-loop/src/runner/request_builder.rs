//! Builds each Step's request, and its record as the difference from the Step before.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use step_capture::{RequestEncoder, Step, StepRequest, World};
use tool_router::Contracts;
use turn_core::{Bytes, Head, Item, Model, Request, ToolSpec};

use crate::{
    agent::Agent,
    journal::{Differ, Frame, LastRequests},
    record::{StepRecord, SummaryRequest, WorldChanges, changes, now},
    state::{History, Input, State, world_block},
};

/// Its fields only save work, so a new one can be made from the journal at any time.
pub(crate) struct RequestBuilder {
    model: Arc<dyn Model>,
    encoder: RequestEncoder,
    encoded: Option<Encoded>,
    /// The head of the last request, or a request that starts with it.
    head: Bytes,
    /// The same for the last request that was answered.
    answered_head: Bytes,
    /// The last request, until the model has replied. An earlier process may have sent it.
    unanswered: Option<Request>,
    /// There is none without a journal.
    differ: Option<Differ>,
    /// The state's world, sharing its parts with the last Step's so that comparing them is free.
    world: World,
    /// The same for the state's contracts.
    contracts: Arc<Contracts>,
    /// The texts that a recorded test compares, until a Step of this turn has recorded them.
    setup: Option<BTreeMap<String, String>>,
    /// The last Step's warnings.
    warnings: Arc<[String]>,
}

/// How much of the history the encoder holds.
struct Encoded {
    revision: u64,
    may_append_tools: bool,
    items: usize,
    images: Vec<Arc<str>>,
}

impl RequestBuilder {
    /// Without a journal, there are no `requests` to continue from.
    pub(crate) fn new(agent: &Agent, state: &State, mut requests: Option<LastRequests>) -> Self {
        let head = requests.as_ref().map(|last| last.answered.clone()).unwrap_or_default();
        let frame = Frame { head: state.history.head_bytes(), tail: state.last_step.tail_bytes() };
        Self {
            model: agent.model.clone(),
            encoder: new_encoder(&agent.model, agent, state),
            encoded: None,
            answered_head: head.clone(),
            head,
            unanswered: requests.as_mut().and_then(|last| last.unanswered.take()),
            differ: requests.map(|last| Differ::after(last.sent, frame)),
            world: World::default(),
            contracts: Arc::default(),
            setup: None,
            warnings: Arc::default(),
        }
    }

    pub(crate) fn begin_turn(&mut self, state: &State, setup: BTreeMap<String, String>) {
        // The previous turn may have rolled back the news of its last Steps.
        self.world = state.last_step.world.to_world();
        self.setup = Some(setup);
    }

    pub(super) fn use_model(&mut self, model: &Arc<dyn Model>, agent: &Agent, state: &State) {
        if !Arc::ptr_eq(model, &self.model) {
            self.model = model.clone();
            self.encoder = new_encoder(model, agent, state);
            self.encoded = None;
        }
    }

    pub(crate) fn set_turn_options(&mut self, agent: &Agent, answer_schema: Option<&Value>) {
        self.encoder.set_turn_options(agent.settings.effort.as_deref(), answer_schema);
    }

    /// Returns the last request, to send it again. It is empty once the model has replied.
    pub(super) fn unanswered(&self) -> Request {
        self.unanswered.clone().unwrap_or_default()
    }

    /// Returns the same for an ordinary Step, whose head the next Step is compared with.
    pub(super) fn unanswered_step(&mut self) -> Request {
        let request = self.unanswered();
        if let Some(head) = request.chunks().first() {
            self.head = head.clone();
        }
        request
    }

    pub(super) fn forget_unanswered(&mut self) {
        self.unanswered = None;
    }

    /// Builds the request that adds the world's news, the notice and `input` to the history.
    pub(super) fn step(
        &mut self,
        state: &State,
        step: &Step,
        input: &[Input],
    ) -> (StepRecord, StepRequest) {
        let diff = step.news(state.last_step.world.is_in_history.then_some(&self.world));
        let news = (!diff.is_empty()).then(|| diff.to_string());
        let notice = state.turn.notice.as_deref().map(|text| world_block("notice", text));
        let mut items: Vec<_> = news.iter().chain(&notice).cloned().map(Item::World).collect();
        for input in input {
            items.extend(input.files());
            items.push(Item::User(input.text.clone()));
        }

        let mut history = state.history.as_sent();
        self.encode(state, &history, &items);
        let is_marker_new = self.encoder.marker().is_some() && state.marker.is_none();
        let forgot_reasoning = (self.changes_the_head(state, step) || is_marker_new)
            && step.turn().capabilities().binds_reasoning
            && history.has_reasoning()
            && !state.is_history_frozen();
        if forgot_reasoning {
            history.to_mut().forget_reasoning();
            self.encode(state, &history, &items);
        }
        let request = step.request(&mut self.encoder);
        let frame = Frame { head: self.head.len(), tail: self.encoder.tail(step.tools()).len() };

        let last = &state.last_step;
        let mut record = StepRecord {
            forgot_reasoning,
            news,
            notice,
            input: input.iter().map(|input| input.text.clone()).collect(),
            changes: diff.changes().to_vec(),
            world: WorldChanges::between(&self.world, step.world()),
            setup: self.setup.take().map(|setup| changes(&last.setup, &setup)).unwrap_or_default(),
            memory: (last.memory != *step.memory()).then(|| step.memory().clone()),
            shows_a_mask: step.secrets().has_masked() && !last.shows_a_mask,
            head_bytes: (frame.head != state.history.head_bytes()).then_some(frame.head),
            tail_bytes: (frame.tail != last.tail_bytes()).then_some(frame.tail),
            appends_tools: self.encoder.appends_tools(),
            ..self.record_request(state, request.bytes(), frame)
        };
        self.world = step.world().clone();
        if !Arc::ptr_eq(&self.contracts, step.contracts()) {
            self.contracts = step.contracts().clone();
            record.contracts = changes(&last.contracts, &self.contracts);
        }
        (record, request)
    }

    /// Builds the request that ends with a paused reply, and offers the same tools as the one before.
    pub(super) fn continuing_step(&mut self, state: &State) -> StepRecord {
        let tools = state.last_step.world.tools();
        let request = self.request_for(state, &state.history, &tools);
        let (head, tail) = (self.encoder.head(&tools).len(), self.encoder.tail(&tools).len());
        let record = self.record_request(state, &request, Frame { head, tail });
        StepRecord { continues_reply: true, ..record }
    }

    /// Encodes a request that offers `tools` after `history`, and records nothing.
    pub(crate) fn request_for(
        &mut self,
        state: &State,
        history: &History,
        tools: &Arc<[ToolSpec]>,
    ) -> Request {
        self.encode(state, history, &[]);
        self.encoder.request_bytes(tools)
    }

    /// Builds the request for a summary. Unless it is a transcript, it starts exactly like the last
    /// request that was answered, tools included, so that it reads the cache.
    pub(super) fn summary_step(&mut self, state: &State, summary: SummaryRequest) -> StepRecord {
        let history = state.history_to_summarize(&summary);
        self.encoded = None;
        let (request, frame) = if summary.transcript_bytes.is_some() {
            (Request::encode(&*self.model, Head::default(), history.items()), Frame::default())
        } else {
            let tools = state.world_at_last_reply().tools();
            self.encode(state, &history, &[]);
            let frame = Frame { head: self.encoder.head(&tools).len(), tail: 0 };
            (self.encoder.request_without_calls(&tools), frame)
        };
        let record = StepRecord {
            summary: Some(summary),
            head_bytes: (frame.head > 0).then_some(frame.head),
            setup: self.setup.iter().flat_map(|it| changes(&state.last_step.setup, it)).collect(),
            ..self.record_request(state, &request, frame)
        };
        self.encoded = None;
        record
    }

    /// Returns the Step's warnings that the previous Step did not have.
    pub(super) fn new_warnings(&mut self, step: &Step) -> Vec<String> {
        let known = std::mem::replace(&mut self.warnings, step.warnings().clone());
        if Arc::ptr_eq(&known, &self.warnings) {
            return Vec::new();
        }
        self.warnings.iter().filter(|warning| !known.contains(warning)).cloned().collect()
    }

    /// Brings the encoder up to `history` followed by `new_items`.
    fn encode(&mut self, state: &State, history: &History, new_items: &[Item]) {
        let (revision, may_append_tools) = (history.revision(), state.may_append_tools());
        self.encoded
            .take_if(|it| it.revision != revision || it.may_append_tools != may_append_tools);
        let encoded = self.encoded.get_or_insert_with(|| {
            self.encoder.restart(may_append_tools);
            Encoded { revision, may_append_tools, items: 0, images: Vec::new() }
        });
        let offered = &history.offered_tools;
        for item in history.items()[encoded.items..].iter().chain(new_items) {
            if let Ok(found) = offered.binary_search_by_key(&encoded.items, |(index, _)| *index) {
                self.encoder.set_offered_tools(&offered[found].1);
            }
            self.encoder.push(item);
            encoded.images.extend(item.images().cloned());
            encoded.items += 1;
        }
    }

    /// Encodes the head for `step`, and returns whether the last reply saw a different one.
    fn changes_the_head(&mut self, state: &State, step: &Step) -> bool {
        let previous = std::mem::replace(&mut self.head, self.encoder.head(step.tools()));
        if state.last_step.has_reply {
            self.answered_head = previous;
        }
        self.answered_head.as_ptr() != self.head.as_ptr()
            && !self.answered_head.starts_with(&self.head)
    }

    /// Returns a record with the Step's number, its time and the bytes of its request.
    fn record_request(&mut self, state: &State, request: &Request, frame: Frame) -> StepRecord {
        self.unanswered = Some(request.clone());
        let images = self.encoded.as_ref().map_or(&[][..], |encoded| &encoded.images);
        let stored = self.differ.as_mut().map(|differ| differ.next(request, frame, images));
        StepRecord {
            number: state.last_step.number + 1,
            at: now(),
            marker: self.encoder.marker().filter(|_| state.marker.is_none()).cloned(),
            ..stored.unwrap_or_default()
        }
    }
}

/// Creates an encoder that uses the session's marker, or a new one if the session has none yet.
fn new_encoder(model: &Arc<dyn Model>, agent: &Agent, state: &State) -> RequestEncoder {
    let encoder = RequestEncoder::new(model.clone(), &agent.system, Some(&state.cache_key));
    match &state.marker {
        Some(marker) => encoder.with_marker(marker),
        None => encoder,
    }
}
