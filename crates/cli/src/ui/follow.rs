//! Follows a turn to its end: shows its events, and passes on what the user does meanwhile.

use std::{collections::VecDeque, future::pending, io, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};
use turnstep::{Event, SessionBuilder, TooLate, TurnControl, TurnHandle};
use turnstep_config::{Agent, Config};

use super::{
    DIM, LineEditor, Signals,
    approval::{self, Question, TerminalApprover},
    batch::Batch,
    keyboard::Keyboard,
    mask_from_now_on,
    progress::Progress,
    status,
};
use crate::error::{Error, Result};

/// JSON lines that follow each other within this time are written together, as a fast stream would
/// otherwise cost a write for each token.
const BATCH: Duration = Duration::from_millis(5);

/// After Ctrl-C, output that has not been taken within this time is given up on.
const STUCK: Duration = Duration::from_millis(500);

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
    /// Lines that were typed too late for their turn.
    typed_ahead: VecDeque<String>,
    keyboard: Option<Keyboard>,
    asking: mpsc::UnboundedSender<Question>,
    questions: mpsc::UnboundedReceiver<Question>,
    /// There is none when the output is JSON.
    progress: Option<Progress>,
    steers: bool,
}

impl Console {
    pub(crate) fn new(mode: Mode, signals: Signals, agent: Agent) -> Self {
        let (asking, questions) = mpsc::unbounded_channel();
        Self {
            signals,
            masked: None,
            typed_ahead: VecDeque::new(),
            keyboard: Keyboard::open(),
            asking,
            questions,
            agent,
            progress: (mode != Mode::Json).then(|| Progress::new(mode != Mode::Value)),
            steers: mode == Mode::Conversation,
        }
    }

    /// The next line of a conversation, or `None` at the end of input.
    pub(crate) async fn next_line(&mut self, editor: &mut LineEditor) -> Result<Option<String>> {
        match self.typed_ahead.pop_front() {
            Some(line) => Ok(Some(line)),
            None => editor.line(&mut self.signals).await,
        }
    }

    /// Has the session ask here, if there is a terminal to ask in.
    pub(crate) fn attach(&self, builder: SessionBuilder) -> SessionBuilder {
        match self.keyboard {
            Some(_) => builder.approver(TerminalApprover(self.asking.clone())),
            None => builder,
        }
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
            control.cancel();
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
        let (mut open, mut is_typing): (Option<Question>, _) = (None, true);
        let (mut rest, mut is_resting) = (pin!(sleep(BATCH)), false);
        loop {
            // Reading the terminal stops a command in the background, so we read only at need.
            let listens = open.is_some() || self.steers && is_typing;
            tokio::select! {
                biased;
                () = self.signals.next() => self.cancel(control),
                () = &mut rest, if is_resting => is_resting = false,
                event = turn.next_event(), if !is_resting => {
                    let Some(event) = event else { return Ok(()) };
                    self.show_all(event, turn, control).await?;
                    is_resting = self.progress.is_none();
                    rest.as_mut().reset(Instant::now() + BATCH);
                }
                Some(question) = self.questions.recv(), if open.is_none() => {
                    open = self.ask(question);
                }
                line = line_from(self.keyboard.as_mut()), if listens => match line {
                    Some(line) => self.typed(line, &mut open, control),
                    // Dropping a question refuses it.
                    None => (open, is_typing) = (None, false),
                },
                () = Progress::servers(self.progress.as_mut(), self.agent.mcp()) => {}
            }
        }
    }

    fn cancel(&mut self, control: &TurnControl) {
        // The terminal has echoed `^C` on the open line.
        if self.keyboard.is_some() && !self.progress.as_mut().is_some_and(Progress::end_line) {
            status(DIM, "");
        }
        control.cancel();
    }

    /// Shows a question, unless its call has stopped waiting for the answer.
    fn ask(&mut self, (request, reply): Question) -> Option<Question> {
        if reply.is_closed() {
            return None;
        }
        if let Some(progress) = &mut self.progress {
            progress.end_line();
        }
        approval::show(&request);
        Some((request, reply))
    }

    fn typed(&mut self, line: String, open: &mut Option<Question>, control: &TurnControl) {
        if let Some(decision) = approval::decision(&line)
            && let Some((_, reply)) = open.take()
        {
            let _ = reply.send(decision);
            return;
        }
        if self.steers && !line.is_empty() {
            let steered =
                if line.starts_with('/') { Err(TooLate(line)) } else { control.steer(line) };
            let when = if steered.is_ok() { "joins the next step" } else { "waits for its turn" };
            status(DIM, &format!("(that line {when})"));
            self.typed_ahead.extend(steered.err().map(|TooLate(line)| line));
        }
        if open.is_some() {
            approval::prompt();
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
        control.cancel();
        let shown = timeout(STUCK, showing).await.map_err(|_| Error::stuck())?;
        self.progress = shown.map_err(io::Error::from)??;
        self.cancel(control);
        Ok(())
    }
}

async fn line_from(keyboard: Option<&mut Keyboard>) -> Option<String> {
    match keyboard {
        Some(keyboard) => keyboard.line().await,
        None => pending().await,
    }
}
