//! The task that runs a session, and does what its handles ask, one thing after another.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use futures::future::{Either, select};
use step_capture::{Capturer, Sources, Step};
use tokio::{
    sync::{mpsc::UnboundedReceiver, oneshot},
    time::sleep,
};
use tracing::{Instrument, info_span};
use turn_core::{Item, Model, Turn, TurnBuilder};

use super::{handle::TurnChannels, prompt::Edit};
use crate::{
    Event, TurnError,
    journal::{JournalError, LastRequests},
    live::LiveState,
    record::{Record, now},
    replay::Player,
    run::{Recorder, Run, Settings, in_time},
    setup,
    state::State,
};

/// How long a cancelled turn waits for its journal. A slower store finishes in the background.
const GRACE: Duration = Duration::from_millis(250);
const LATE: &str = "the turn has its answer, but was cancelled while that was still being stored";

pub(super) enum Command {
    Turn(Job, TurnChannels),
    SetModel(Arc<dyn Model>),
    Preview { input: Option<String>, reply: oneshot::Sender<Result<Step, TurnError>> },
    History(oneshot::Sender<Vec<Item>>),
}

pub(super) enum Job {
    Answer(Vec<Edit>),
    Compact,
}

pub(super) struct Driver {
    settings: Settings,
    turn: TurnBuilder,
    state: Arc<LiveState>,
    capturer: Capturer,
    recorder: Recorder,
    player: Option<Player>,
}

impl Driver {
    pub(super) fn new(
        settings: Settings,
        turn: TurnBuilder,
        sources: Sources,
        state: LiveState,
        requests: Option<LastRequests>,
        player: Option<Player>,
    ) -> Self {
        let capturer = capturer(sources, &state.get());
        let recorder = Recorder::new(&settings, &state.get(), requests);
        Self { settings, turn, state: state.into(), capturer, recorder, player }
    }

    pub(super) fn id(&self) -> String {
        self.state.get().id.clone()
    }

    pub(super) async fn serve(mut self, mut commands: UnboundedReceiver<Command>) {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Turn(job, channels) => self.turn(job, channels).await,
                Command::SetModel(model) => self.settings.model = model,
                Command::Preview { input, reply } => Box::pin(self.preview(input, reply)).await,
                Command::History(reply) => _ = reply.send(self.state.get().history.items.clone()),
            }
        }
    }

    async fn turn(&mut self, mut job: Job, mut channels: TurnChannels) {
        let mut turn = self.next_turn();
        if let Job::Answer(edits) = &mut job {
            turn = edits.drain(..).fold(turn, |turn, edit| edit(turn));
        }
        let builder = turn.cancellation(channels.control.cancellation.child_token());
        let turn = builder.clone().build();
        let model = turn.model().to_owned();
        self.state.commit(Record::Turn { model, at: now() }, Some(&channels.events));

        let span = info_span!(
            "invoke_agent",
            gen_ai.operation.name = "invoke_agent",
            gen_ai.conversation.id = self.id(),
            gen_ai.request.model = turn.model(),
        );
        let outcome = self.run(job, turn.clone(), builder, &mut channels).instrument(span);
        let outcome = in_time(&turn, outcome).await;
        channels.control.inbox.close();
        if let Err(error) = &outcome {
            self.hand_back(error, &channels);
        }

        let mut error = outcome.as_ref().err().map(TurnError::in_full);
        error.iter_mut().for_each(|error| channels.events.secrets.redact(error));
        self.state.commit(Record::TurnEnded { error, at: now() }, None);
        let outcome = outcome.and(self.sync(&turn).await).map(|()| self.state.get().answer());
        let usage = *channels.control.usage.get_or_init(|| self.state.get().usage());
        channels.events.send(|| Event::ending(&outcome, usage));
        let _ = channels.outcome.send(outcome);
    }

    async fn run(
        &mut self,
        job: Job,
        turn: Turn,
        builder: TurnBuilder,
        channels: &mut TurnChannels,
    ) -> Result<(), TurnError> {
        let Self { settings, state, recorder, .. } = self;
        let tools = self.capturer.sources().own_tools(&turn);
        let steps = self.capturer.steps(&settings.model.secrets().and(&turn.secrets()));
        let steps = steps.with_left_over(state.get().left_over);
        channels.events.secrets = steps.secrets().clone();
        let (inbox, events) = (&channels.control.inbox, &channels.events);
        if let Some(player) = &mut self.player {
            channels.begun.send_replace(Arc::downgrade(state));
            return player.play((&turn, &tools), inbox.close(), settings, state, events);
        }
        inbox.open(state, steps.secrets());
        channels.begun.send_replace(Arc::downgrade(state));
        recorder
            .begin_turn(|| setup::of(&settings.system, &*settings.model, &tools, steps.secrets()));
        let (model, (recovery, meter)) = (settings.model.clone(), Default::default());
        let mut run =
            Run { turn, model, settings, state, steps, recorder, events, recovery, meter };
        Box::pin(run.meet_the_model(builder)).await?;
        match job {
            Job::Answer(_) => run.until_answered(inbox).await,
            Job::Compact if state.get().can_compact() => run.compact().await,
            Job::Compact => Ok(()),
        }
    }

    /// A replay has played its own record of this.
    fn hand_back(&mut self, error: &TurnError, channels: &TurnChannels) {
        if self.player.is_none() {
            let was_refused = error.is_a_refusal();
            if was_refused && self.state.get().on_trial.has_a_compaction() {
                let message = "the compaction did not help, so the history is as it was".to_owned();
                channels.events.send(|| Event::Warning { message });
            }
            self.state.commit(Record::HandedBack { was_refused }, Some(&channels.events));
            self.recorder.forget_world(&self.state.get());
        }
        let input = self.state.get().turn.as_ref().map(|turn| turn.handed_back.clone());
        let _ = channels.control.handed_back.set(input.unwrap_or_default());
    }

    async fn sync(&self, turn: &Turn) -> Result<(), TurnError> {
        let grace = async {
            turn.cancellation().cancelled().await;
            sleep(GRACE).await;
        };
        match select(pin!(self.state.synced()), pin!(grace)).await {
            Either::Left((synced, _)) => Ok(synced?),
            Either::Right(_) => Err(JournalError::store(LATE).into()),
        }
    }

    async fn preview(
        &mut self,
        input: Option<String>,
        mut reply: oneshot::Sender<Result<Step, TurnError>>,
    ) {
        let (turn, mut capturer) = (self.next_turn(), self.capturer.fork());
        let (model, left_over) = (&self.settings.model, self.state.get().pending.clone());
        let mut steps = capturer.steps(&model.secrets()).with_left_over(left_over.len());
        let input: Vec<_> = left_over.into_iter().chain(input).collect();
        let (input_tokens, is_live) = (self.state.get().input_tokens(), self.player.is_none());
        let capturing = async {
            // A server that is not running is no reason to show nothing.
            let served =
                if is_live { model.for_turn(input_tokens).await.ok().flatten() } else { None };
            let turn =
                served.iter().fold(turn, |turn, it| turn.model(it.name(), it.capabilities()));
            steps.capture(&turn.build(), &input).await
        };
        let step = match select(pin!(capturing), pin!(reply.closed())).await {
            Either::Left((step, _)) => step,
            Either::Right(_) => return,
        };
        let _ = reply.send(step.map_err(TurnError::from));
    }

    fn next_turn(&self) -> TurnBuilder {
        let (number, model) = (self.state.get().turns + 1, &self.settings.model);
        self.turn.clone().id(number).model(model.name(), model.capabilities())
    }
}

/// A capturer that goes on from the state's last Step.
fn capturer(sources: Sources, state: &State) -> Capturer {
    // The record's time is rounded down, and what changed within its millisecond has been told.
    let time = |at: u64| UNIX_EPOCH.checked_add(Duration::from_millis(at.saturating_add(1)));
    let capturer = match state.told.at.and_then(time) {
        Some(time) => Capturer::resume(sources, state.told.memory.clone(), time),
        None => Capturer::new(sources),
    };
    if state.may_show_a_mask() {
        capturer.secrets().note_masked();
    }
    for ((environment, path), view) in &state.told.files {
        capturer.files_seen().note_written(environment, path, view.clone());
    }
    capturer.files_seen().take_news();
    capturer
}
