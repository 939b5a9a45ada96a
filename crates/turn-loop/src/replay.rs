//! Plays a recorded session for the embedder's present code.
//!
//! The records are applied as they are. Only what the embedder controls is compared with them, so
//! a change to our encoders or our wording fails no recorded test.

use std::collections::VecDeque;

use serde_json::json;
use tool_router::{Router, Tool};
use turn_core::{Head, Item, Part, Request, ToolSpec, Turn};

use crate::{
    Event, TurnError,
    event::Events,
    journal::{Rebuilder, Record, text_diff},
    live::LiveState,
    run::Settings,
    setup::{self, Setup},
    state::State,
};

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
        let state: State = up_to_next_turn(&mut records).collect();
        let texts = [&state.history.items[..], history].map(|items| format!("{:#}", json!(items)));
        let first_diff = diff("history", &texts[0], &texts[1]);
        (Self { records, requests: Rebuilder::default(), first_diff }, state)
    }

    /// Plays the next recorded turn. `input` stands for its first inputs, and later steers are played.
    pub(crate) fn play(
        &mut self,
        (turn, tools): (&Turn, &[Tool]),
        input: Vec<String>,
        settings: &Settings,
        state: &LiveState,
        events: &Events,
    ) -> Result<(), TurnError> {
        let Some(Record::Turn { model, .. }) = self.records.pop_front() else {
            return Err(TurnError::NotRecorded("it has no more turns".to_owned()));
        };
        let records: Vec<_> = up_to_next_turn(&mut self.records).collect();
        let said = records
            .iter()
            .filter_map(|it| if let Record::Input { text } = it { Some(&**text) } else { None });
        let mut input = (said.take(input.len()).collect::<Vec<_>>().join("\n"), input.join("\n"));
        events.secrets.redact(&mut input.1);
        let mut found = std::mem::take(&mut self.first_diff)
            + &diff("model", &model, turn.model())
            + &diff("input", &input.0, &input.1);

        let present = setup::of(&settings.system, &*settings.model, tools, &events.secrets);
        let mut step = state.get().steps + 1;
        let mut outcome = Err(TurnError::NotRecorded("the turn never ended".to_owned()));
        // Each Step builds on the one before, so all are applied even after a difference.
        for record in records {
            let shown = found.is_empty().then_some(events);
            let is_a_step = match &record {
                Record::TurnEnded { error, .. } => {
                    outcome = error.clone().map(TurnError::NotRecorded).map_or(Ok(()), Err);
                    continue;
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
                    true => {
                        diff_without_setup(&state, &self.requests.to_vec(), settings, turn, tools)
                    }
                };
            }
        }
        if found.is_empty() { outcome } else { Err(TurnError::Diverged { step, diff: found }) }
    }
}

fn up_to_next_turn(records: &mut VecDeque<Record>) -> impl Iterator<Item = Record> {
    std::iter::from_fn(|| records.pop_front_if(|it| !matches!(it, Record::Turn { .. })))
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
    settings: &Settings,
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

    let (system, quoted) = (&settings.system, json!(settings.system).to_string());
    let holds_it = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(&quoted);
    let head = Request::encode(&*settings.model, Head { system, ..Head::default() }, &[]);
    if !system.trim().is_empty() && holds_it(&head.to_vec()) && !holds_it(request) {
        found += &diff(setup::SYSTEM, "(another, which the recorded request shows)", system);
    }
    found
}

fn diff_of_setups(recorded: &Setup, present: &Setup) -> String {
    let before = |key: &str| recorded.get(key).map_or("", String::as_str);
    let changes = setup::changes(recorded, present).into_iter();
    changes.map(|(key, now)| diff(&key, before(&key), &now.unwrap_or_default())).collect()
}

fn diff(part: &str, recorded: &str, present: &str) -> String {
    if recorded == present {
        String::new()
    } else {
        format!("{part}:\n{}", text_diff(recorded, present))
    }
}
