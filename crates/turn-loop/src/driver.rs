//! The task that owns a session's changing state, and does what its handles ask.

use std::{pin::pin, sync::Arc};

use futures::future::{Either, select};
use step_capture::{Capturer, Step};
use tokio::sync::{mpsc::UnboundedReceiver, oneshot};
use tracing::{Instrument, info_span};
use turn_core::{Item, Model, Turn, TurnBuilder, Usage};

use crate::{
    Answer, Event, TurnError,
    builder::Settings,
    conversation::Conversation,
    handle::Wires,
    journal::{Record, now},
    prompt::Edit,
    replay::Player,
    run::Run,
};

pub(crate) enum Command {
    Turn { edits: Vec<Edit>, wires: Wires },
    Compact { wires: Wires },
    SetModel(Arc<dyn Model>),
    Preview { input: Option<String>, reply: oneshot::Sender<Result<Step, TurnError>> },
    History(oneshot::Sender<Vec<Item>>),
}

pub(crate) struct Driver {
    pub(crate) settings: Settings,
    pub(crate) capturer: Capturer,
    pub(crate) conversation: Conversation,
    pub(crate) player: Option<Player>,
}

enum Job {
    Answer,
    Compact,
}

impl Driver {
    pub(crate) async fn serve(mut self, mut commands: UnboundedReceiver<Command>) {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Turn { edits, wires } => self.turn(Job::Answer, edits, wires).await,
                Command::Compact { wires } => self.turn(Job::Compact, Vec::new(), wires).await,
                Command::SetModel(model) => self.settings.model = model,
                Command::Preview { input, reply } => Box::pin(self.preview(input, reply)).await,
                Command::History(reply) => {
                    drop(reply.send(self.conversation.transcript.items().to_vec()))
                }
            }
        }
    }

    async fn turn(&mut self, job: Job, edits: Vec<Edit>, mut wires: Wires) {
        let turn = edits.into_iter().fold(self.next_turn(), |turn, edit| edit(turn));
        let turn = turn.cancellation(wires.control.cancellation.clone()).build();
        (self.conversation.turns, self.conversation.inputs_of_turn) = (turn.id(), 0);
        self.conversation
            .journal
            .write(|| Record::Turn { model: turn.model().to_owned(), at: now() });
        wires.events.send(|| Event::TurnStarted { turn: turn.id() });

        let span = info_span!(
            "invoke_agent",
            gen_ai.operation.name = "invoke_agent",
            gen_ai.conversation.id = self.settings.id,
            gen_ai.request.model = turn.model(),
        );
        let mut outcome = match &mut self.player {
            Some(player) => player.play(&turn, &self.settings, &mut self.conversation, &wires),
            None => self.run(job, turn, &mut wires).instrument(span).await,
        };

        let mut error = outcome.as_ref().err().map(TurnError::in_full);
        error.iter_mut().for_each(|error| wires.events.secrets.redact(error));
        self.conversation.journal.write(|| Record::TurnEnded { error, at: now() });
        if let (Ok(_), Err(error)) = (&outcome, self.conversation.journal.sync().await) {
            outcome = Err(error.into());
        }
        wires.events.send(|| Event::ending(&outcome));
        let _ = wires.outcome.send(outcome);
    }

    async fn run(&mut self, job: Job, turn: Turn, wires: &mut Wires) -> Result<Answer, TurnError> {
        let steps = self.capturer.steps(&self.settings.model.secrets().and(&turn.secrets()));
        let steps = steps.with_left_over(self.conversation.pending.len());
        wires.events.secrets = steps.secrets().clone();
        wires.control.inbox.open(self.conversation.journal.clone(), steps.secrets().clone());
        let mut run = Run {
            turn,
            model: self.settings.model.clone(),
            settings: &self.settings,
            conversation: &mut self.conversation,
            steps,
            inbox: &wires.control.inbox,
            events: &wires.events,
            usage: Usage::default(),
        };
        let outcome = match job {
            Job::Answer => run.until_answered().await,
            Job::Compact if !run.conversation.can_compact() => Ok(Answer::default()),
            Job::Compact => {
                run.compact().await.map(|()| Answer { text: String::new(), usage: run.usage })
            }
        };
        run.conversation.pending.extend(wires.control.inbox.close());
        outcome
    }

    async fn preview(
        &mut self,
        input: Option<String>,
        mut reply: oneshot::Sender<Result<Step, TurnError>>,
    ) {
        let (turn, mut capturer) = (self.next_turn().build(), self.capturer.fork());
        let input: Vec<_> = self.conversation.pending.iter().cloned().chain(input).collect();
        let steps = capturer.steps(&self.settings.model.secrets());
        let mut steps = steps.with_left_over(self.conversation.pending.len());
        let step = match select(pin!(steps.capture(&turn, &input)), pin!(reply.closed())).await {
            Either::Left((step, _)) => step,
            Either::Right(_) => return,
        };
        let _ = reply.send(step.map_err(TurnError::from));
    }

    fn next_turn(&self) -> TurnBuilder {
        let Settings { model, turn, .. } = &self.settings;
        turn.clone().id(self.conversation.turns + 1).model(model.name(), model.capabilities())
    }
}
