//! Follows a turn to its end: shows its events, and passes the user's keys and signals to it.

use std::{
    io::{self, IsTerminal},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    task::spawn_blocking,
    time::{Instant, MissedTickBehavior, interval_at, sleep, timeout},
};
use turnstep::{Event, Jobs, Machine, McpRuntime, SessionBuilder, TurnControl, TurnHandle};
use turnstep_config::{Agent, Config};

use super::{
    DIM, Signals, batch::Batch, history::InputHistory, is_interactive, keyboard::Keyboard,
    mask_secrets, progress::Progress, questions::Prompter, screen, spinner::FRAME_TIME, status,
    warn,
};
use crate::error::{Error, Result};

/// JSON lines that arrive within this time are written together. A fast stream would otherwise cost
/// one write for each token.
const JSON_BATCH_TIME: Duration = Duration::from_millis(5);

/// How long blocked output may still take after a signal, before the process exits without it.
const BLOCKED_OUTPUT_TIMEOUT: Duration = Duration::from_millis(500);

/// How long a running reply or call may still take after SIGTERM or SIGHUP.
const SUSPEND_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// One turn is shown to a person.
    Answer,
    /// One turn is shown to a person, and stdout gets only its typed answer.
    TypedAnswer,
    /// One turn is printed as JSON, with one event on each line.
    Json,
    /// Many turns are shown to a person, who can steer them.
    Conversation,
}

/// A running agent, connected to stdin, stdout, stderr and the process's signals.
pub(crate) struct Console {
    pub(crate) agent: Agent,
    pub(crate) signals: Signals,
    /// The jobs of the session, which a fork takes over.
    pub(crate) jobs: Jobs,
    /// The last config whose secrets were masked.
    masked_config: Option<Arc<Config>>,
    /// This is `None` if there is no terminal to ask questions in.
    prompter: Option<Prompter>,
    keyboard: Keyboard,
    /// This is `None` if the output is JSON.
    progress: Option<Progress>,
}

impl Console {
    /// Starts the agent and its MCP servers.
    pub(crate) async fn start(mode: Mode, config: Config) -> Result<Self> {
        let mut signals = Signals::listen()?;
        let (prompter, questions) = Prompter::new();
        let prompter = is_interactive().then_some(prompter);
        let mut mcp = McpRuntime::builder();
        if let Some(prompter) = &prompter {
            mcp = mcp.elicitor(prompter.clone());
        }
        let agent = signals.unless_interrupted(Agent::start_on(config, mcp)).await??;
        let agent = agent.on_notice(|notice| warn(notice));

        let can_steer = mode == Mode::Conversation && is_interactive();
        let history = can_steer.then(|| {
            InputHistory::new(agent.config().dirs().input_history_file(), agent.local().secrets())
        });
        let jobs = Jobs::default();
        Ok(Self {
            agent,
            signals,
            masked_config: None,
            prompter,
            keyboard: Keyboard::new(questions, can_steer, history, jobs.clone()),
            progress: (mode != Mode::Json)
                .then(|| Progress::new(mode != Mode::TypedAnswer, jobs.clone())),
            jobs,
        })
    }

    /// Returns the next input of a conversation, or `None` at the end of the input.
    pub(crate) async fn next_line(&mut self) -> Result<Option<String>> {
        while !self.signals.must_exit() {
            match self.signals.unless_interrupted(self.keyboard.next_line()).await {
                Ok(line) => return line,
                // At a terminal's prompt, SIGINT does not end the conversation.
                Err(_) if io::stdin().is_terminal() => {}
                Err(interrupted) => return Err(interrupted),
            }
        }
        Err(Error::interrupted())
    }

    /// Makes the session ask for approvals in the terminal, if there is one.
    pub(crate) fn add_approver(&self, builder: SessionBuilder) -> SessionBuilder {
        match &self.prompter {
            Some(prompter) => builder.approver(prompter.clone()),
            None => builder,
        }
    }

    /// Shows the warnings about the config that have not been shown yet.
    pub(crate) fn show_config_warnings(&mut self) -> io::Result<()> {
        Batch::new(self.poll_config(), self.is_json())?.write(self.progress.as_mut())
    }

    /// Shows `turn` until it ends, and returns its error if it has one.
    pub(crate) async fn follow<T: 'static>(&mut self, mut turn: TurnHandle<T>) -> Result {
        let control = turn.control();
        let shown = self.event_loop(&mut turn, &control).await;
        if shown.is_err() {
            if self.signals.must_exit() {
                // Writing fails after a hangup, and the turn must still stay open.
                control.suspend_now();
            } else {
                control.cancel();
            }
        }
        let outcome = turn.await;
        shown?;
        outcome?;
        Ok(())
    }

    async fn event_loop<T>(&mut self, turn: &mut TurnHandle<T>, control: &TurnControl) -> Result {
        let mut batch_timer = pin!(sleep(JSON_BATCH_TIME));
        let mut is_batching = false;
        let mut frames = interval_at(Instant::now() + FRAME_TIME, FRAME_TIME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let has_spinner = !self.is_json() && io::stderr().is_terminal();
        loop {
            tokio::select! {
                biased;
                () = self.signals.next() => {
                    self.stop_turn(control);
                    self.tidy_after_signal();
                }
                () = &mut batch_timer, if is_batching => is_batching = false,
                _ = frames.tick(), if has_spinner => {
                    if let Some(progress) = &self.progress {
                        progress.tick();
                    }
                }
                // This comes first, so that a server is shown as ready before the Step that waited for it.
                () = Progress::show_server_change(self.progress.as_mut(), self.agent.mcp()) => {}
                event = turn.next_event(), if !is_batching => {
                    let Some(event) = event else { return Ok(()) };
                    self.show_ready_events(event, turn, control).await?;
                    is_batching = self.is_json();
                    batch_timer.as_mut().reset(Instant::now() + JSON_BATCH_TIME);
                }
                handled = self.keyboard.handle_next(control), if self.prompter.is_some() => handled?,
            }
        }
    }

    /// Shows `first`, together with the events that have already arrived after it.
    async fn show_ready_events<T>(
        &mut self,
        first: Event,
        turn: &mut TurnHandle<T>,
        control: &TurnControl,
    ) -> Result {
        let mut events = self.poll_config();
        events.push(first);
        while let Some(Some(event)) = turn.next_event().now_or_never() {
            events.push(event);
        }
        let Some(batch) = Batch::new(events, self.is_json())?.write_without_blocking()? else {
            return Ok(());
        };

        // A pager or a stopped terminal can block a write forever, so another thread does the writing
        // while this one listens for signals.
        let mut progress = self.progress.take();
        let mut writing = spawn_blocking(move || batch.write(progress.as_mut()).map(|()| progress));
        if let Ok(written) = self.signals.unless_interrupted(&mut writing).await {
            self.progress = written.map_err(io::Error::from)??;
            return Ok(());
        }
        self.stop_turn(control);
        let written = timeout(BLOCKED_OUTPUT_TIMEOUT, writing).await;
        let written = written.map_err(|_| Error::output_blocked())?;
        self.progress = written.map_err(io::Error::from)??;
        self.tidy_after_signal();
        Ok(())
    }

    /// Masks the secrets that a reload of the config has added, and returns its new warnings.
    fn poll_config(&mut self) -> Vec<Event> {
        let warnings = self.agent.take_warnings();
        let config = self.agent.config_now();
        if !self.masked_config.as_ref().is_some_and(|masked| Arc::ptr_eq(masked, &config)) {
            mask_secrets(&config.secrets());
            self.masked_config = Some(config);
        }
        warnings.into_iter().map(|message| Event::Warning { message }).collect()
    }

    /// Stops the turn after a signal. Ctrl-C cancels it, and a request to exit suspends it.
    fn stop_turn(&self, control: &TurnControl) {
        if !self.signals.must_exit() {
            return control.cancel();
        }
        control.suspend();
        let control = control.clone();
        tokio::spawn(async move {
            sleep(SUSPEND_GRACE).await;
            control.suspend_now();
        });
    }

    /// Discards queued input, and moves the cursor to a fresh line.
    fn tidy_after_signal(&mut self) {
        self.keyboard.discard_queued_lines();
        let has_ended_a_line = screen::end_line();
        // Outside a conversation, the terminal has echoed `^C` without a newline.
        if !has_ended_a_line && self.prompter.is_some() && !self.keyboard.can_steer() {
            status(DIM, "");
        }
    }

    fn is_json(&self) -> bool {
        self.progress.is_none()
    }
}
