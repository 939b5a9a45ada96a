//! One turn from its first record to its last. It begins, is run or replayed, and then ends or pauses.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::future::{Either, FutureExt, select};
use tokio::time::sleep;
use tracing::Instrument;
use turn_core::{Attachment, Reply, Secrets, Usage};

use super::{
    Answer,
    driver::{Driver, capturer_for},
    handle::TurnChannels,
    order::Order,
};
use crate::{
    Event, OpenApproval, TurnError,
    agent::Agent,
    event::Events,
    journal::JournalError,
    mask,
    record::{Record, ReplyEnding, now},
    replay::Present,
    runner::{RunContext, Runner, within_time_limit},
    state::{Outcome, Phase},
    trace,
};

/// How long a cancelled turn waits for its journal. A slower store finishes in the background.
const STORE_GRACE: Duration = Duration::from_millis(250);
const NOT_STORED: &str =
    "the turn has its answer, but was cancelled while that was still being stored";

const EARLIER_INPUT: &str = "an earlier turn stopped before the model had replied to its input, so that input is sent with this prompt";

/// A turn that is ready to start.
struct Prepared {
    agent: Agent,
    /// The `Turn` or `Continued` record.
    opening: Record,
    attachments: Vec<Attachment>,
}

impl Driver {
    /// Does the whole of one order, and sends its last event.
    pub(super) async fn turn(
        &mut self,
        order: Order,
        mut channels: TurnChannels,
    ) -> Result<Answer, TurnError> {
        let prepared = self.prepare(order, &mut channels.events).await;
        let TurnChannels { events, control, caller, .. } = &channels;
        let agent = prepared.as_ref().map_or(&self.agent, |prepared| &prepared.agent);
        let tool_name = self.parent.as_ref().map(|parent| &*parent.tool_name);
        let span = trace::turn(caller, &self.id(), tool_name, &*agent.model);

        let (outcome, handed_back, usage, added_usage) = match prepared {
            Ok(prepared) => {
                let outcome = self.run(prepared, &channels).instrument(span.clone()).await;
                let outcome = self.sync(outcome, &channels).await;
                let turn = &self.live.state().turn;
                trace::record_usage(&span, turn.usage_since_continued);
                (outcome, turn.handed_back.clone(), turn.usage, turn.usage_since_continued)
            }
            Err(error) => {
                let input = control.inbox.close();
                let input = input.iter().map(|text| mask::text(text, &events.secrets)).collect();
                (Err(error), input, Usage::default(), Usage::default())
            }
        };
        if let Err(error) = &outcome {
            trace::turn_failed(&span, error);
        }
        let _ = control.handed_back.set(handed_back);
        let _ = control.usage.set(usage);
        let _ = control.added_usage.set(added_usage);
        events.send(|| Event::ending(&outcome, usage));
        outcome
    }

    /// Checks the order, and adds the turn's secrets to what its `events` mask.
    async fn prepare(
        &mut self,
        mut order: Order,
        events: &mut Events,
    ) -> Result<Prepared, TurnError> {
        let agent = order.agent(&self.agent, &self.live.state());
        let secrets = agent.as_ref().unwrap_or(&self.agent).secrets().and(&events.secrets);
        events.secrets = self.capturer.steps(&secrets).secrets().clone();
        let (mut agent, attachments) = (agent?, order.attachments().await?);

        let state = self.live.state();
        let opening = order.opening(&agent, &state, &events.secrets)?;
        // A replay needs none of the models and environments that the turn began with.
        if let (Order::Continue { budget, .. }, Some(recorded), None) =
            (&order, &state.turn.settings, &self.player)
        {
            agent = (agent.continuing(recorded, state.turn.model_index, &events.secrets))
                .map_err(TurnError::CannotContinue)?;
            agent.settings.budget = agent.settings.budget.within(*budget);
        }
        Ok(Prepared { agent, opening, attachments })
    }

    /// Runs or replays the turn, up to its last record.
    async fn run(&mut self, prepared: Prepared, channels: &TurnChannels) -> Result<(), TurnError> {
        let TurnChannels { events, control, started, .. } = channels;
        let setup = self.describe_setup(&prepared, &events.secrets);
        let Prepared { agent, opening, attachments } = prepared;
        if let Some(player) = &mut self.player {
            started.send_replace(Arc::downgrade(&self.live));
            let input = control.inbox.close();
            let present = Present { opening: &opening, input, attachments: &attachments, setup };
            return player.play(&present, &self.live, events);
        }

        let is_a_prompt = matches!(opening, Record::Turn { settings: Some(_), .. });
        self.begin(opening, events);
        control.inbox.open(&self.live, events, attachments);
        if is_a_prompt && self.live.state().has_input_from_an_earlier_turn() {
            events.send(|| Event::Warning { message: EARLIER_INPUT.to_owned() });
        }
        started.send_replace(Arc::downgrade(&self.live));
        self.requests.begin_turn(&self.live.state(), setup);
        let outcome = self.run_live(agent, channels).await;
        control.inbox.close();
        self.end(&outcome, events);
        outcome
    }

    /// Writes out what a recorded test compares, unless there is neither a journal nor a recording.
    fn describe_setup(&self, prepared: &Prepared, secrets: &Secrets) -> BTreeMap<String, String> {
        if !self.live.is_recorded() && self.player.is_none() {
            return BTreeMap::new();
        }
        let agent = &prepared.agent;
        let settings = match &prepared.opening {
            Record::Turn { settings, .. } => settings.clone(),
            _ => self.live.state().turn.settings.clone(),
        };
        let settings = settings.unwrap_or_else(|| agent.settings_to_record(secrets).into());
        let own_tools = self.capturer.sources().own_tools(&agent.turn_builder().build());
        settings.describe(&agent.system, &own_tools, secrets)
    }

    /// Commits the opening record. A new turn abandons whatever the previous one left open.
    fn begin(&self, opening: Record, events: &Events) {
        let mut abandoned = Vec::new();
        if let Record::Turn { .. } = opening {
            abandoned = self.live.state().approvals();
            self.keep_partial_text(events);
        }
        self.live.commit(opening, events);
        for OpenApproval { id, name, needs_result, .. } in abandoned {
            let awaited = if needs_result { "its result" } else { "approval" };
            let message =
                format!("`{name}` ({id}) waited for {awaited}, and a new turn has ended that");
            events.send(|| Event::Warning { message });
        }
    }

    async fn run_live(&mut self, agent: Agent, channels: &TurnChannels) -> Result<(), TurnError> {
        let mut signals = channels.control.signals.clone();
        let (elapsed, has_steps) = {
            let turn = &self.live.state().turn;
            if turn.only_compacts() {
                // Such a turn cannot be continued, so it is never suspended.
                signals.suspend = Default::default();
            }
            (Duration::from_millis(turn.elapsed_ms), turn.has_steps)
        };
        let context = Arc::new(RunContext {
            agent,
            live: self.live.clone(),
            events: channels.events.clone(),
            signals,
            parent: self.parent.as_ref().map(|parent| parent.context.clone()),
        });
        let mut steps = self.capturer.steps(&context.events.secrets);
        if has_steps {
            steps.continue_turn();
        }

        let mut runner = Runner::new(&context, steps, &mut self.requests);
        let turn = runner.turn().clone();
        let outcome =
            within_time_limit(&turn, elapsed, runner.run(&channels.control.inbox).boxed()).await;
        let grants = runner.turn().session_grants().clone();
        self.agent.edit_turn(|turn| turn.session_grants(grants));
        match outcome {
            Err(TurnError::Cancelled) if context.signals.is_suspended() => {
                Err(TurnError::Suspended)
            }
            outcome => outcome,
        }
    }

    /// Records how the turn has ended or paused.
    fn end(&mut self, outcome: &Result<(), TurnError>, events: &Events) {
        let Err(error) = outcome else {
            let ended = Record::TurnEnded { error: None, was_cancelled: false, at: now() };
            return self.live.commit(ended, events);
        };
        let warn = |message: &str| events.send(|| Event::Warning { message: message.to_owned() });
        if self.live.state().turn.stays_open_after(error) {
            self.live.commit(Record::Paused { unrecorded: None, at: now() }, events);
            // This process continues the turn just as another would, which knows only the journal.
            self.capturer = capturer_for(self.capturer.sources().clone(), &self.live.state());
            if error.is_external() {
                warn("the turn stays open, and can be continued again");
            }
            return;
        }

        self.keep_partial_text(events);
        let was_refused = error.is_a_refusal();
        if was_refused && self.live.state().has_provisional_compaction() {
            warn("the compaction did not help, so the history is as it was");
        }
        self.live.commit(Record::HandedBack { was_refused }, events);
        let ended = Record::TurnEnded {
            error: Some(error.with_causes()),
            was_cancelled: matches!(error, TurnError::Cancelled),
            at: now(),
        };
        self.live.commit(ended, events);
    }

    /// Adds the text of a reply that never finished to the history, which also keeps its input there.
    fn keep_partial_text(&self, events: &Events) {
        let text = self.live.state().turn.partial_text.clone();
        if !text.is_empty() {
            let (reply, ending) = (Reply::text(text), ReplyEnding::Interrupted);
            let (estimated, was_held) = (Usage::default(), false);
            self.live
                .commit(Record::Reply { reply, ending, estimated, was_held, at: now() }, events);
        }
    }

    /// Waits until the turn's records would survive a power cut, and returns its answer.
    async fn sync(
        &self,
        outcome: Result<(), TurnError>,
        channels: &TurnChannels,
    ) -> Result<Answer, TurnError> {
        let give_up = async {
            channels.control.signals.cancel.cancelled().await;
            sleep(STORE_GRACE).await;
        };
        let synced = match select(pin!(self.live.synced()), pin!(give_up)).await {
            Either::Left((synced, _)) => synced,
            Either::Right(_) => Err(JournalError::store(NOT_STORED)),
        };
        // Nobody may be given an answer, or be told to come back, unless the journal has the turn.
        if matches!(outcome, Ok(()) | Err(TurnError::Paused(_) | TurnError::Suspended)) {
            synced?;
        }
        outcome?;
        let turn = &self.live.state().turn;
        let text = match &turn.phase {
            Phase::Ended(Outcome::Answer(text)) => text.clone(),
            _ => String::new(),
        };
        Ok(Answer { text, value: (), usage: turn.usage })
    }
}
