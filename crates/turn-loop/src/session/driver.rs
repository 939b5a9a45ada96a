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
use turn_core::{Bytes, Item, Model, Turn, TurnBuilder};

use super::{handle::TurnChannels, prompt::Edit};
use crate::{
    Event, TurnError,
    journal::JournalError,
    live::LiveState,
    record::{Record, now},
    replay::Player,
    run::{Recorder, Run, Settings},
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
        last_request: Option<Bytes>,
        player: Option<Player>,
    ) -> Self {
        let capturer = capturer(sources, &state.get());
        let recorder = Recorder::new(&settings, &state.get(), last_request);
        Self { settings, turn, state: state.into(), capturer, recorder, player }
    }

    pub(super) fn id(&self) -> String {
        self.state.get().id.clone()
    }

    pub(super) async fn serve(mut self, mut commands: UnboundedReceiver<Command>) {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Turn(job, channels) => self.turn(job, channels).await,
                Command::SetModel(model) => {
                    self.settings.model = model;
                    self.recorder.change_model(&self.settings, &self.state.get());
                }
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
        let turn = turn.cancellation(channels.control.cancellation.clone()).build();
        let model = turn.model().to_owned();
        self.state.commit(Record::Turn { model, at: now() }, Some(&channels.events));

        let span = info_span!(
            "invoke_agent",
            gen_ai.operation.name = "invoke_agent",
            gen_ai.conversation.id = self.id(),
            gen_ai.request.model = turn.model(),
        );
        let outcome = self.run(job, turn.clone(), &mut channels).instrument(span).await;
        channels.control.inbox.close();

        let mut error = outcome.as_ref().err().map(TurnError::in_full);
        error.iter_mut().for_each(|error| channels.events.secrets.redact(error));
        self.state.commit(Record::TurnEnded { error, at: now() }, None);
        let outcome = outcome.and(self.sync(&turn).await).map(|()| self.state.get().answer());
        channels.events.send(|| Event::ending(&outcome));
        let _ = channels.outcome.send(outcome);
    }

    async fn run(
        &mut self,
        job: Job,
        turn: Turn,
        channels: &mut TurnChannels,
    ) -> Result<(), TurnError> {
        let Self { settings, state, recorder, .. } = self;
        let tools = self.capturer.sources().own_tools(&turn);
        let steps = self.capturer.steps(&settings.model.secrets().and(&turn.secrets()));
        let steps = steps.with_left_over(state.get().pending.len());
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
        let mut run = Run { turn, settings, state, steps, recorder, events };
        match job {
            Job::Answer(_) => run.until_answered(inbox).await,
            Job::Compact if state.get().can_compact() => run.compact().await,
            Job::Compact => Ok(()),
        }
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
        let (turn, mut capturer) = (self.next_turn().build(), self.capturer.fork());
        let left_over = self.state.get().pending.clone();
        let mut steps =
            capturer.steps(&self.settings.model.secrets()).with_left_over(left_over.len());
        let input: Vec<_> = left_over.into_iter().chain(input).collect();
        let step = match select(pin!(steps.capture(&turn, &input)), pin!(reply.closed())).await {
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
