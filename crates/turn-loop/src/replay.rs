//! Plays a recorded session for the embedder's present code.
//!
//! The records are applied unchanged. Only what the embedder controls is compared with them, so a
//! change to our encoders or to our wording never fails a recorded test.

use std::collections::{BTreeMap, VecDeque};

use serde_json::json;
use turn_core::{Attachment, Item};

use crate::{
    TurnError,
    event::Events,
    journal::{Rebuilder, text_diff},
    live::LiveState,
    mask,
    record::{Record, changes},
    state::{Outcome, Phase, State},
};

/// What the embedder's present code starts or continues a turn with.
pub(crate) struct Present<'a> {
    /// The `Turn` or `Continued` record that a live turn would commit first.
    pub(crate) opening: &'a Record,
    /// This is compared with the first recorded inputs. Later steers are only played.
    pub(crate) input: Vec<String>,
    pub(crate) attachments: &'a [Attachment],
    /// See [`TurnSettings::describe`](crate::settings::TurnSettings::describe).
    pub(crate) setup: BTreeMap<String, String>,
}

pub(crate) struct Player {
    /// The records that have not been played yet.
    records: VecDeque<Record>,
    requests: Rebuilder,
    /// How the history that the embedder starts from differs from the recorded one.
    history_diff: String,
}

impl Player {
    /// Returns the player, and the state that the recorded session began in.
    pub(crate) fn new(mut records: VecDeque<Record>, history: &[Item]) -> (Self, State) {
        // A fork cannot continue the turns that it copied, but their recorded pauses are played too.
        if let Some(Record::Session { fork: Some(fork), .. }) = records.front_mut() {
            fork.turns = 0;
        }
        let state: State = take_until_opening(&mut records).collect();
        let history_diff = json_diff("history", &state.history.items(), &history);
        (Self { records, requests: Rebuilder::default(), history_diff }, state)
    }

    /// Plays the next recorded turn, or the rest of one, up to its end or its next pause.
    pub(crate) fn play(
        &mut self,
        present: &Present<'_>,
        live: &LiveState,
        events: &Events,
    ) -> Result<(), TurnError> {
        let opening_diff = self.compare_opening(present.opening)?;
        let mut records = Vec::from_iter(self.records.pop_front());
        records.extend(take_until_opening(&mut self.records));
        let mut diff = std::mem::take(&mut self.history_diff)
            + &opening_diff
            + &input_diff(&records, present, events);

        let mut step = live.state().last_step.number + 1;
        let (mut pause, unread) = (None, Events::unread());
        // Each Step builds on the one before, so all records are applied even after a difference.
        for (index, record) in records.into_iter().enumerate() {
            let events = if index == 0 || diff.is_empty() { events } else { &unread };
            if let Record::Reply { reply, .. } = &record
                && live.state().turn.phase == Phase::AwaitingReply
            {
                events.stream(reply);
            }
            live.commit(record.clone(), events);
            let state = live.state();
            self.requests.follow(&record, &state)?;
            match &record {
                Record::Step(recorded) if recorded.summary.is_none() && diff.is_empty() => {
                    step = recorded.number;
                    diff = setup_diff(&state.last_step.setup, &present.setup);
                }
                Record::Paused { .. } => pause = Some(TurnError::Paused(state.approvals())),
                _ => {}
            }
        }
        if !diff.is_empty() {
            return Err(TurnError::Diverged { step, diff });
        }
        match &live.state().turn.phase {
            Phase::Ended(Outcome::Answer(_)) => Ok(()),
            Phase::Ended(Outcome::Cancelled) => {
                Err(not_recorded(&TurnError::Cancelled.to_string()))
            }
            Phase::Ended(Outcome::Failed(error)) => Err(not_recorded(error)),
            _ => Err(pause.unwrap_or_else(|| not_recorded("the turn never ended"))),
        }
    }

    fn compare_opening(&self, present: &Record) -> Result<String, TurnError> {
        match (self.records.front(), present) {
            (
                Some(Record::Turn { model: recorded, rewind: recorded_rewind, .. }),
                Record::Turn { model, rewind, .. },
            ) => {
                let before = recorded_rewind.as_ref().map(|rewind| rewind.turn);
                let now = rewind.as_ref().map(|rewind| rewind.turn);
                Ok(diff("model", recorded, model) + &json_diff("replaced turn", &before, &now))
            }
            (
                Some(Record::Continued { decisions: recorded, .. }),
                Record::Continued { decisions, .. },
            ) => Ok(json_diff("decisions", recorded, decisions)),
            (Some(Record::Turn { .. }), _) => Err(not_recorded("it goes on with a prompt here")),
            (Some(_), _) => Err(not_recorded("it continues the turn here")),
            (None, _) => Err(not_recorded("it has no more turns")),
        }
    }
}

fn not_recorded(reason: &str) -> TurnError {
    TurnError::NotRecorded(reason.to_owned())
}

/// Takes the records before the next one that begins or continues a turn.
fn take_until_opening(records: &mut VecDeque<Record>) -> impl Iterator<Item = Record> {
    std::iter::from_fn(|| {
        records.pop_front_if(|next| !matches!(next, Record::Turn { .. } | Record::Continued { .. }))
    })
}

/// A file is compared by its name and type, because another release may scale an image differently.
fn input_diff(records: &[Record], present: &Present<'_>, events: &Events) -> String {
    let names = |files: &[Attachment]| -> String {
        files
            .iter()
            .map(|file| format!("attached: {} ({})\n", file.name, file.media_type))
            .collect()
    };
    let recorded = records.iter().filter_map(|record| match record {
        Record::Input { text, attachments, .. } => Some(names(attachments) + text),
        _ => None,
    });
    let recorded = recorded.take(present.input.len()).collect::<Vec<_>>().join("\n");
    let present = names(present.attachments) + &present.input.join("\n");
    diff("input", &recorded, &mask::text(&present, &events.secrets))
}

/// A recording that has no setup has nothing to compare.
fn setup_diff(recorded: &BTreeMap<String, String>, present: &BTreeMap<String, String>) -> String {
    if recorded.is_empty() {
        return String::new();
    }
    let diffs = changes(recorded, present).into_iter().map(|(name, text)| {
        diff(&name, recorded.get(&name).map_or("", String::as_str), &text.unwrap_or_default())
    });
    diffs.collect()
}

fn json_diff<T: serde::Serialize>(name: &str, recorded: &T, present: &T) -> String {
    diff(name, &format!("{:#}", json!(recorded)), &format!("{:#}", json!(present)))
}

fn diff(name: &str, recorded: &str, present: &str) -> String {
    if recorded == present {
        return String::new();
    }
    format!("{name}:\n{}", text_diff(recorded, present))
}
