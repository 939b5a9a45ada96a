//! Plays a recorded session for the embedder's present code.
//!
//! The records are applied as they are. Only what the embedder controls is compared with them, so
//! a change to our encoders or our wording fails no recorded test.

use std::collections::VecDeque;

use serde_json::json;
use tool_router::{Router, Tool};
use turn_core::{Attachment, Head, Item, Part, Request, ToolSpec, Turn};

use crate::{
    Event, TurnError,
    event::Events,
    journal::{Rebuilder, Record, text_diff},
    live::LiveState,
    mask,
    plan::Plan,
    record::{Decisions, changes},
    setup::{self, Setup},
    state::State,
};

/// What the embedder starts a turn with, or goes on with one.
pub(crate) struct Given<'a> {
    /// There are none for a new turn.
    pub(crate) decisions: Option<&'a Decisions>,
    /// It stands for the first inputs, and later steers are played.
    pub(crate) input: Vec<String>,
    pub(crate) attachments: &'a [Attachment],
    pub(crate) setup: Setup,
    pub(crate) tools: &'a [Tool],
}

pub(crate) struct Player {
    records: VecDeque<Record>,
    requests: Rebuilder,
    /// How the history that the embedder starts from differs from the recorded one.
    first_diff: String,
}

impl Player {
    /// Gives the state that the recorded session began in, too.
    pub(crate) fn new(records: Vec<Record>, history: &[Item]) -> (Self, State) {
        let mut records = VecDeque::from(records);
        // What the original went on to do with its turns is played too.
        if let Some(Record::Session { fork: Some(fork), .. }) = records.front_mut() {
            fork.turns = 0;
        }
        let state: State = up_to_next_turn(&mut records).collect();
        let texts = [&state.history.items[..], history].map(|items| format!("{:#}", json!(items)));
        let first_diff = diff("history", &texts[0], &texts[1]);
        (Self { records, requests: Rebuilder::default(), first_diff }, state)
    }

    /// Plays the next recorded turn, or the rest of one, as far as its end or its next pause.
    pub(crate) fn play(
        &mut self,
        plan: &Plan,
        given: Given<'_>,
        state: &LiveState,
        events: &Events,
    ) -> Result<(), TurnError> {
        let (turn, tools) = (&plan.freeze(), given.tools);
        let mut found = match (self.records.front(), given.decisions) {
            (Some(Record::Turn { model, .. }), None) => diff("model", model, turn.model()),
            (Some(Record::Continued { decisions, .. }), Some(present)) => diff(
                "decisions",
                &format!("{:#}", json!(decisions)),
                &format!("{:#}", json!(present)),
            ),
            (next, _) => {
                let why = match next {
                    Some(Record::Turn { .. }) => "it goes on with a prompt here",
                    Some(_) => "it continues the turn here",
                    None => "it has no more turns",
                };
                return Err(TurnError::NotRecorded(why.to_owned()));
            }
        };
        let records =
            self.records.pop_front().into_iter().chain(up_to_next_turn(&mut self.records));
        let records: Vec<_> = records.collect();
        found = std::mem::take(&mut self.first_diff)
            + &found
            + &diff_of_input(&records, &given, events);

        let present = given.setup;
        let mut step = state.get().steps + 1;
        let mut outcome = Err(TurnError::NotRecorded("the turn never ended".to_owned()));
        // Each Step builds on the one before, so all are applied even after a difference.
        for (place, record) in records.into_iter().enumerate() {
            let shown = (place == 0 || found.is_empty()).then_some(events);
            let is_a_step = match &record {
                Record::TurnEnded { error, .. } => {
                    outcome = error.clone().map(TurnError::NotRecorded).map_or(Ok(()), Err);
                    false
                }
                Record::Paused { .. } => {
                    outcome = Err(TurnError::Paused(state.get().approvals()));
                    false
                }
                Record::Reply { reply, .. }
                    if state.get().step.as_ref().is_some_and(|it| !it.is_summary) =>
                {
                    shown.into_iter().for_each(|events| stream(&reply.parts, events));
                    false
                }
                Record::Step(step) => !step.is_summary,
                _ => false,
            };
            state.commit(record.clone(), shown);
            let state = state.get();
            self.requests.follow(&record, &state)?;
            if is_a_step && found.is_empty() {
                step = state.steps;
                found = match state.told.setup.is_empty() {
                    false => diff_of_setups(&state.told.setup, &present),
                    true => diff_without_setup(&state, &self.requests.to_vec(), plan, turn, tools),
                };
            }
        }
        if found.is_empty() { outcome } else { Err(TurnError::Diverged { step, diff: found }) }
    }
}

fn up_to_next_turn(records: &mut VecDeque<Record>) -> impl Iterator<Item = Record> {
    std::iter::from_fn(|| {
        records.pop_front_if(|it| !matches!(it, Record::Turn { .. } | Record::Continued { .. }))
    })
}

/// A file goes by its name and type, since another release may scale an image to other bytes.
fn diff_of_input(records: &[Record], given: &Given<'_>, events: &Events) -> String {
    let names = |files: &[Attachment]| -> String {
        files.iter().map(|it| format!("attached: {} ({})\n", it.name, it.media_type)).collect()
    };
    let said = records.iter().filter_map(|record| match record {
        Record::Input { text, attachments } => Some(names(attachments) + text),
        _ => None,
    });
    let recorded = said.take(given.input.len()).collect::<Vec<_>>().join("\n");
    let present =
        mask::text(&(names(given.attachments) + &given.input.join("\n")), &events.secrets);
    diff("input", &recorded, &present)
}

fn stream(parts: &[Part], events: &Events) {
    for part in parts.iter().cloned() {
        match part {
            Part::Text { text, .. } => events.send(|| Event::Text { text }),
            Part::Reasoning { text, .. } => events.send(|| Event::Reasoning { text }),
            _ => {}
        }
    }
}

/// A recording with no setup has the tools as they were offered, and the names of the embedder's
/// own if they were at most 32. Its system prompt is only in the bytes of the `request`.
fn diff_without_setup(
    state: &State,
    request: &[u8],
    plan: &Plan,
    turn: &Turn,
    tools: &[Tool],
) -> String {
    let (offered, named) = (&state.told.world.tools, &state.told.own_tools);
    let own = |name: &str| tools.iter().find(|tool| tool.name() == name);
    let entry = |spec: &ToolSpec| {
        setup::entry(&spec.name, spec, own(&spec.name).is_some_and(Tool::is_builtin))
    };
    let recorded = offered
        .values()
        .filter(|it| own(&it.name).is_some() || named.iter().any(|name| **name == *it.name));
    let router = Router::new(tools.to_vec(), turn.capabilities());
    let may_be_deferred = named.is_empty() && tools.len() > 32;
    let present =
        router.specs().iter().filter(|it| !may_be_deferred || offered.contains_key(&it.name));
    let mut found = diff_of_setups(&recorded.map(entry).collect(), &present.map(entry).collect());

    let (system, quoted) = (&plan.system, json!(plan.system).to_string());
    let holds_it = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(&quoted);
    let head = Request::encode(&*plan.model, Head { system, ..Head::default() }, &[]);
    if !system.trim().is_empty() && holds_it(&head.to_vec()) && !holds_it(request) {
        found += &diff(setup::SYSTEM, "(another, which the recorded request shows)", system);
    }
    found
}

fn diff_of_setups(recorded: &Setup, present: &Setup) -> String {
    let before = |key: &str| recorded.get(key).map_or("", String::as_str);
    let changes = changes(recorded, present).into_iter();
    changes.map(|(key, now)| diff(&key, before(&key), &now.unwrap_or_default())).collect()
}

fn diff(part: &str, recorded: &str, present: &str) -> String {
    if recorded == present {
        String::new()
    } else {
        format!("{part}:\n{}", text_diff(recorded, present))
    }
}
