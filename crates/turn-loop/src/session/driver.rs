//! The task that runs a session, and does what its handles ask, one thing after another.

use std::{pin::pin, sync::Arc};

use futures::future::{Either, select};
use step_capture::{Capturer, Sources, Step, World};
use tokio::sync::{mpsc::UnboundedReceiver, oneshot};
use turn_core::{Item, Model, Usage};

use super::{
    begin::Job,
    handle::{Outcome, TurnChannels},
};
use crate::{
    OpenApproval, TurnError,
    journal::{JournalError, LastRequests},
    live::LiveState,
    plan::Plan,
    record::{Record, now},
    replay::Player,
    run::{Link, Recorder},
    state::State,
};

/// A Step, and the world as the model was last told it.
pub(super) type Previewed = Result<(Step, World), TurnError>;

pub(super) enum Command {
    Turn(Job, Box<TurnChannels>, Outcome),
    SetModel(Arc<dyn Model>),
    Preview { input: Option<String>, reply: oneshot::Sender<Previewed> },
    History(oneshot::Sender<Vec<Item>>),
    Approvals(oneshot::Sender<Vec<OpenApproval>>),
    Close(oneshot::Sender<Result<(), JournalError>>),
}

pub(super) struct Driver {
    pub(super) plan: Plan,
    pub(super) state: Arc<LiveState>,
    pub(super) capturer: Capturer,
    pub(super) recorder: Recorder,
    /// What the last turn spent that its provider gave no count of.
    pub(super) estimated: Usage,
    pub(super) player: Option<Player>,
    /// The turn that the session runs in, and its name, if it is a tool.
    pub(super) parent: Option<(Arc<Link>, Arc<str>)>,
}

impl Driver {
    pub(super) fn new(
        plan: Plan,
        sources: Sources,
        state: LiveState,
        requests: LastRequests,
    ) -> Self {
        let capturer = capturer(sources, &state.get());
        let recorder = Recorder::new(&plan, &state.get(), state.is_recorded().then_some(requests));
        Self {
            plan,
            state: state.into(),
            capturer,
            recorder,
            estimated: Usage::default(),
            player: None,
            parent: None,
        }
    }

    pub(super) fn id(&self) -> String {
        self.state.get().id.clone()
    }

    pub(super) async fn serve(mut self, mut commands: UnboundedReceiver<Command>) {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Turn(job, channels, tell) => {
                    _ = tell.send(self.turn(job, *channels).await)
                }
                Command::SetModel(model) => self.plan.model = model,
                Command::Preview { input, reply } => Box::pin(self.preview(input, reply)).await,
                Command::History(reply) => _ = reply.send(self.state.get().history.items.clone()),
                Command::Approvals(reply) => _ = reply.send(self.state.get().approvals()),
                Command::Close(reply) => {
                    let _ = reply.send(self.state.close().await);
                    break;
                }
            }
        }
    }

    async fn preview(&mut self, input: Option<String>, mut reply: oneshot::Sender<Previewed>) {
        let (model, mut capturer) = (&self.plan.model, self.capturer.fork());
        let turn = self.plan.turn.clone().id(self.state.get().turns + 1);
        let turn = turn.approver(self.plan.approver.clone()).build();
        let left_over: Vec<_> = self.state.get().pending.iter().map(|it| it.text.clone()).collect();
        let mut steps = capturer.steps(&self.plan.secrets()).with_left_over(left_over.len());
        let input: Vec<_> = left_over.into_iter().chain(input).collect();
        let (input_tokens, is_live) = (self.state.get().input_tokens(), self.player.is_none());
        let capturing = async {
            // A server that is not running is no reason to show nothing.
            let served =
                if is_live { model.for_turn(input_tokens).await.ok().flatten() } else { None };
            let model = served.as_ref().unwrap_or(model);
            steps.capture(&turn.on_model(model.name(), model.capabilities()), &input).await
        };
        let step = match select(pin!(capturing), pin!(reply.closed())).await {
            Either::Left((step, _)) => step,
            Either::Right(_) => return,
        };
        let _ = reply
            .send(step.map(|step| (step, self.state.get().told.world())).map_err(TurnError::from));
    }
}

/// The record that a new session starts with.
pub(super) fn first_record(id: String, plan: &Plan, history: Vec<Item>) -> Record {
    let cwd = plan.freeze().cwd().map(|it| it.to_string_lossy().into_owned());
    Record::Session { id, cwd, at: now(), history, fork: None }
}

/// A capturer that goes on from the state's last Step.
pub(super) fn capturer(sources: Sources, state: &State) -> Capturer {
    let capturer = match state.told.captured_at() {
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
