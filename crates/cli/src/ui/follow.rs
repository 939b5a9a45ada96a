//! Follows a turn to its end: shows its events, and passes on what the user does meanwhile.

use std::{
    io::{self, IsTerminal},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};
use turnstep::{Event, McpRuntime, SessionBuilder, TurnControl, TurnHandle};
use turnstep_config::{Agent, Config};

use super::{
    DIM, Signals, batch::Batch, keyboard::Keyboard, mask_from_now_on, progress::Progress, screen,
    status, warn,
};
use crate::error::{Error, Result};

/// JSON lines that follow each other within this time are written together, as a fast stream would
/// otherwise cost a write for each token.
const BATCH: Duration = Duration::from_millis(5);

/// After Ctrl-C, output that has not been taken within this time is given up on.
const STUCK: Duration = Duration::from_millis(500);

/// After SIGTERM or SIGHUP, a reply or a call that is under way has this long to finish.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// One turn, shown to a person.
    Answer,
    /// The same, but only its typed answer goes to stdout.
    Value,
    /// One turn, as one event a line.
    Json,
    /// Many turns, which typed lines steer.
    Conversation,
}

pub(crate) struct Console {
    pub(crate) agent: Agent,
    pub(crate) signals: Signals,
    /// The last config whose secrets were masked.
    masked: Option<Arc<Config>>,
    keyboard: Keyboard,
    /// There is none when the output is JSON.
    progress: Option<Progress>,
}

impl Console {
    /// Starts the agent, whose servers can then ask here.
    pub(crate) async fn start(mode: Mode, config: Config) -> Result<Self> {
        let (keyboard, mut signals) =
            (Keyboard::new(mode == Mode::Conversation), Signals::listen()?);
        let mcp =
            keyboard.user.iter().fold(McpRuntime::builder(), |it, user| it.elicitor(user.clone()));
        let agent = signals.unless_interrupted(Agent::start_on(config, mcp)).await??;
        Ok(Self {
            agent: agent.on_notice(|notice| warn(notice)),
            signals,
            masked: None,
            keyboard,
            progress: (mode != Mode::Json).then(|| Progress::new(mode != Mode::Value)),
        })
    }

    /// The next input of a conversation, or `None` at the end of input.
    pub(crate) async fn next_line(&mut self) -> Result<Option<String>> {
        while !self.signals.must_exit {
            match self.signals.unless_interrupted(self.keyboard.line()).await {
                Err(_) if io::stdin().is_terminal() => {}
                line => return line?,
            }
        }
        Err(Error::interrupted())
    }

    /// Has the session ask here, if there is a terminal to ask in.
    pub(crate) fn attach(&self, builder: SessionBuilder) -> SessionBuilder {
        self.keyboard.user.iter().cloned().fold(builder, SessionBuilder::approver)
    }

    pub(crate) fn show_notices(&mut self) -> io::Result<()> {
        Batch::new(self.notices(), self.progress.is_none())?.show(self.progress.as_mut())
    }

    /// The config's new warnings. A reload may have brought new secrets too.
    fn notices(&mut self) -> Vec<Event> {
        let (warnings, config) = (self.agent.take_warnings(), self.agent.config_now());
        if !self.masked.as_ref().is_some_and(|it| Arc::ptr_eq(it, &config)) {
            mask_from_now_on(&self.masked.insert(config).secrets());
        }
        warnings.into_iter().map(|message| Event::Warning { message }).collect()
    }

    pub(crate) async fn follow<T: 'static>(&mut self, mut turn: TurnHandle<T>) -> Result {
        let control = turn.control();
        let followed = self.until_it_ends(&mut turn, &control).await;
        if followed.is_err() {
            // After a hangup there is no terminal to write to, and the turn must still stay open.
            if self.signals.must_exit { control.suspend_now() } else { control.cancel() }
        }
        let outcome = turn.await;
        followed?;
        Ok(outcome.map(drop)?)
    }

    async fn until_it_ends<T>(
        &mut self,
        turn: &mut TurnHandle<T>,
        control: &TurnControl,
    ) -> Result {
        let (mut rest, mut is_resting) = (pin!(sleep(BATCH)), false);
        loop {
            tokio::select! {
                biased;
                () = self.signals.next() => {
                    self.stop(control);
                    self.show_the_stop();
                }
                () = &mut rest, if is_resting => is_resting = false,
                // A server is ready before the events of the Step that waited for it.
                () = Progress::servers(self.progress.as_mut(), self.agent.mcp()) => {}
                event = turn.next_event(), if !is_resting => {
                    let Some(event) = event else { return Ok(()) };
                    self.show_all(event, turn, control).await?;
                    is_resting = self.progress.is_none();
                    rest.as_mut().reset(Instant::now() + BATCH);
                }
                served = self.keyboard.serve(control), if self.keyboard.user.is_some() => served?,
            }
        }
    }

    /// Stops the turn after a signal. Ctrl-C ends it, and a request to exit leaves it open.
    fn stop(&self, control: &TurnControl) {
        if !self.signals.must_exit {
            return control.cancel();
        }
        control.suspend();
        let control = control.clone();
        tokio::spawn(async move {
            sleep(GRACE).await;
            control.suspend_now();
        });
    }

    fn show_the_stop(&mut self) {
        self.keyboard.drop_typed_ahead();
        // Outside a conversation, the terminal has echoed `^C` on the open line.
        if !screen::end_line() && self.keyboard.user.is_some() && !self.keyboard.steers {
            status(DIM, "");
        }
    }

    /// Events that are ready together go out together. What may have to wait goes out on another
    /// thread, since a pager or a stopped terminal can hold it up for ever.
    async fn show_all<T>(
        &mut self,
        first: Event,
        turn: &mut TurnHandle<T>,
        control: &TurnControl,
    ) -> Result {
        let mut events = self.notices();
        events.extend(std::iter::successors(Some(first), |_| turn.next_event().now_or_never()?));
        let Some(batch) = Batch::new(events, self.progress.is_none())?.show_at_once()? else {
            return Ok(());
        };
        let mut progress = self.progress.take();
        let mut showing = spawn_blocking(move || batch.show(progress.as_mut()).map(|()| progress));
        if let Ok(shown) = self.signals.unless_interrupted(&mut showing).await {
            self.progress = shown.map_err(io::Error::from)??;
            return Ok(());
        }
        self.stop(control);
        let shown = timeout(STUCK, showing).await.map_err(|_| Error::stuck())?;
        self.progress = shown.map_err(io::Error::from)??;
        self.show_the_stop();
        Ok(())
    }
}
