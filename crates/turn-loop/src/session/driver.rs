//! The task that runs a session. It handles the commands of the session's handles, one at a time.

use std::{pin::pin, sync::Arc};

use futures::future::{Either, select};
use step_capture::{Capturer, Sources, Step, World};
use tokio::sync::{mpsc::UnboundedReceiver, oneshot};
use turn_core::{Item, Model};

use super::{Answer, handle::TurnChannels, order::Order};
use crate::{
    OpenApproval, TurnError,
    agent::Agent,
    journal::{JournalError, LastRequests},
    live::LiveState,
    record::{Record, now},
    replay::Player,
    runner::{RequestBuilder, RunContext, prepare_capture},
    state::State,
};

pub(super) enum Command {
    Turn {
        order: Order,
        channels: Box<TurnChannels>,
        reply: oneshot::Sender<Result<Answer, TurnError>>,
        /// Whether one of the session's own tools or hooks asked for the turn.
        is_from_inside: bool,
    },
    SetModel(Arc<dyn Model>),
    Preview {
        input: Option<String>,
        reply: oneshot::Sender<Result<Preview, TurnError>>,
    },
    Approvals(oneshot::Sender<Vec<OpenApproval>>),
    Close(oneshot::Sender<Result<(), JournalError>>),
}

pub(super) struct Preview {
    pub(super) step: Step,
    /// The world as the model was last sent it.
    pub(super) sent_world: World,
}

pub(super) struct Driver {
    pub(super) agent: Agent,
    pub(super) live: Arc<LiveState>,
    pub(super) capturer: Capturer,
    pub(super) requests: RequestBuilder,
    /// Set if the session replays a recording.
    pub(super) player: Option<Player>,
    /// Set if the session runs as a tool.
    pub(super) parent: Option<Parent>,
}

/// The turn that a session runs inside.
pub(super) struct Parent {
    pub(super) context: Arc<RunContext>,
    /// The name that the turn's model knows this session by.
    pub(super) tool_name: Arc<str>,
}

impl Driver {
    pub(super) fn new(
        agent: Agent,
        sources: Sources,
        live: LiveState,
        requests: LastRequests,
    ) -> Self {
        let capturer = capturer_for(sources, &live.state());
        let requests =
            RequestBuilder::new(&agent, &live.state(), live.is_recorded().then_some(requests));
        Self { agent, live: live.into(), capturer, requests, player: None, parent: None }
    }

    pub(super) fn id(&self) -> String {
        self.live.state().id.clone()
    }

    pub(super) async fn serve(mut self, mut commands: UnboundedReceiver<Command>) {
        // A reply cannot be sent if its handle has been dropped, and then nobody needs it.
        while let Some(command) = commands.recv().await {
            match command {
                // Its caller has been given `InsideTurn`, so the turn must have no effect.
                Command::Turn { reply, is_from_inside: true, .. } if reply.is_closed() => {}
                Command::Turn { order, channels, reply, .. } => {
                    let _ = reply.send(self.turn(order, *channels).await);
                }
                Command::SetModel(model) => self.agent.model = model,
                Command::Preview { input, mut reply } => {
                    let preview =
                        match select(Box::pin(self.preview(input)), pin!(reply.closed())).await {
                            Either::Left((preview, _)) => preview,
                            Either::Right(_) => continue,
                        };
                    let _ = reply.send(preview);
                }
                Command::Approvals(reply) => {
                    let _ = reply.send(self.live.state().approvals());
                }
                Command::Close(reply) => {
                    commands.close();
                    let _ = reply.send(self.live.close().await);
                    break;
                }
            }
        }
    }

    async fn preview(&mut self, input: Option<String>) -> Result<Preview, TurnError> {
        let mut capturer = self.capturer.fork();
        let mut steps = capturer.steps(&self.agent.secrets());
        let (number, input_tokens, sent_world) = {
            let state = self.live.state();
            (state.turn.number + 1, state.input_tokens(), state.last_step.world.to_world())
        };
        let mut model = self.agent.model.clone();
        // If the model's server is not running, there is still something to show.
        if self.player.is_none()
            && let Ok(Some(served)) = model.for_turn(input_tokens).await
        {
            model = served;
        }
        prepare_capture(&mut steps, &self.live.state(), &*model);
        let turn = (self.agent.turn_builder())
            .session(self.id())
            .id(number)
            .model(model.name(), model.capabilities())
            .approver(self.agent.approver.clone())
            .build();
        Ok(Preview { step: steps.capture(&turn, input.as_slice()).await?, sent_world })
    }
}

/// Returns the record that a new session starts with.
pub(super) fn first_record(id: String, agent: &Agent, history: Vec<Item>) -> Record {
    let cwd = agent.turn_builder().build().cwd().map(|cwd| cwd.to_string_lossy().into_owned());
    Record::Session { id, cwd, at: now(), history, fork: None }
}

/// Returns a capturer that carries on from the state's last Step.
pub(super) fn capturer_for(sources: Sources, state: &State) -> Capturer {
    let sources = sources.with_any_tool(tool_router::read_result());
    let capturer = match state.last_step.captured_at() {
        Some(time) => Capturer::resume(sources, state.last_step.memory.clone(), time)
            .with_last_contracts(state.last_step.contracts.clone()),
        None => Capturer::new(sources),
    };
    if state.may_show_a_mask() {
        capturer.secrets().note_masked();
    }
    capturer
}
