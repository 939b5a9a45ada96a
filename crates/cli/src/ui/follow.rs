//! Follows a turn to its end: shows its events, and passes on what the user does meanwhile.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::{Mutex, mpsc},
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};
use turnstep::{Event, McpRuntime, SessionBuilder, TooLate, TurnControl, TurnHandle};
use turnstep_config::{Agent, Config};

use super::{
    DIM, Signals,
    batch::Batch,
    editor::{self, Editor, Typed},
    has_a_user, mask_from_now_on,
    progress::Progress,
    questions::{Ask, User},
    status, warn,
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
    editor: Editor,
    /// There is one if a terminal can be asked in.
    user: Option<User>,
    questions: mpsc::UnboundedReceiver<Ask>,
    /// The question that the editor is open for, and one that waits until it is free.
    asked: Option<Ask>,
    next_question: Option<Ask>,
    /// There is none when the output is JSON.
    progress: Option<Progress>,
    steers: bool,
}

impl Console {
    /// Starts the agent, whose servers can then ask here.
    pub(crate) async fn start(mode: Mode, config: Config) -> Result<Self> {
        let ((asking, questions), mut signals) = (mpsc::unbounded_channel(), Signals::listen()?);
        let user = has_a_user().then(|| User(Arc::new(Mutex::new(asking))));
        let mcp = user.iter().cloned().fold(McpRuntime::builder(), |it, user| it.elicitor(user));
        let agent = signals.unless_interrupted(Agent::start_on(config, mcp)).await??;
        Ok(Self {
            agent: agent.on_notice(|notice| warn(notice)),
            signals,
            masked: None,
            typed_ahead: VecDeque::new(),
            editor: Editor::default(),
            steers: mode == Mode::Conversation && user.is_some(),
            user,
            questions,
            asked: None,
            next_question: None,
            progress: (mode != Mode::Json).then(|| Progress::new(mode != Mode::Value)),
        })
    }

    /// The next input of a conversation. It is empty for Ctrl-C, and `None` at the end of input.
    pub(crate) async fn next_line(&mut self) -> Result<Option<String>> {
        if let Some(line) = self.typed_ahead.pop_front() {
            return Ok(Some(line));
        } else if !self.editor.is_open() {
            self.editor.open(None);
        }
        let typed = loop {
            tokio::select! {
                typed = self.editor.typed() => break typed?,
                () = self.signals.next() => {}
            }
            if self.signals.must_exit || !io::stdin().is_terminal() {
                return Err(Error::interrupted());
            }
        };
        Ok(match (typed, self.asked.take()) {
            (Typed::Line(line), None) => Some(line),
            (Typed::End, None) => None,
            // An answer that comes after its turn is no prompt.
            _ => Some(String::new()),
        })
    }

    /// Has the session ask here, if there is a terminal to ask in.
    pub(crate) fn attach(&self, builder: SessionBuilder) -> SessionBuilder {
        self.user.iter().cloned().fold(builder, SessionBuilder::approver)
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
        let mut listens = self.steers;
        self.catch_keys();
        let (mut rest, mut is_resting) = (pin!(sleep(BATCH)), false);
        loop {
            self.ask_if_free();
            let is_open = self.editor.is_open();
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
                typed = self.editor.typed() => {
                    let typed = typed?;
                    listens &= self.asked.is_some() || !matches!(typed, Typed::End);
                    self.take(typed, control);
                }
                // Keys that came before a question are no answer to it.
                Ok(()) = editor::key(), if listens && !is_open => self.open_editor(None),
                Some(question) = self.questions.recv(), if self.next_question.is_none() => {
                    if is_open && self.asked.is_none() {
                        status(DIM, "(a question waits for the end of this line)");
                    }
                    self.next_question = Some(question);
                }
                () = Progress::servers(self.progress.as_mut(), self.agent.mcp()) => {}
            }
        }
    }

    fn cancel(&mut self, control: &TurnControl) {
        // Outside a conversation, the terminal has echoed `^C` on the open line.
        let has_echoed = self.user.is_some() && !self.steers;
        if !self.progress.as_mut().is_some_and(Progress::end_line) && has_echoed {
            status(DIM, "");
        }
        control.cancel();
    }

    /// A command in the background is stopped if it touches the terminal, so `run` does so only to ask.
    fn catch_keys(&mut self) {
        if self.steers {
            self.editor.catch_keys();
        }
    }

    fn open_editor(&mut self, question: Option<Ask>) {
        self.progress.iter_mut().for_each(|progress| _ = progress.end_line());
        question.iter().flat_map(|it| &it.lines).for_each(|(style, line)| status(*style, line));
        self.editor.open(question.as_ref().map(|it| it.prompt.as_str()));
        self.asked = question;
    }

    /// Puts the next question, unless its call has stopped waiting for the answer.
    fn ask_if_free(&mut self) {
        let question = self.next_question.take_if(|_| !self.editor.is_open());
        if let Some(question) = question.filter(|it| !it.reply.is_closed()) {
            self.open_editor(Some(question));
        }
    }

    fn take(&mut self, typed: Typed, control: &TurnControl) {
        self.catch_keys();
        match (typed, self.asked.take()) {
            (Typed::Interrupt, _question) => control.cancel(),
            (Typed::End, _) => {}
            (Typed::Line(line), None) => self.steer(line, control),
            (Typed::Line(line), Some(ask)) if ask.words.is_empty() => _ = ask.reply.send(line),
            (Typed::Line(line), Some(ask)) if ask.words.contains(&&*line.to_lowercase()) => {
                let _ = ask.reply.send(line.to_lowercase());
            }
            (Typed::Line(line), Some(ask)) => {
                self.steer(line, control);
                self.open_editor(Some(Ask { lines: Vec::new(), ..ask }));
            }
        }
    }

    fn steer(&mut self, line: String, control: &TurnControl) {
        if self.steers && !line.is_empty() {
            let steered =
                if line.starts_with('/') { Err(TooLate(line)) } else { control.steer(line) };
            let when = if steered.is_ok() { "joins the next step" } else { "waits for its turn" };
            status(DIM, &format!("(that line {when})"));
            self.typed_ahead.extend(steered.err().map(|TooLate(line)| line));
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
