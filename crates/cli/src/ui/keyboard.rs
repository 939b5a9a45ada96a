//! Decides whom each typed line is for: a question, the running turn or the next.

use std::{collections::VecDeque, sync::Arc};

use tokio::sync::{Mutex, mpsc};
use turnstep::{TooLate, TurnControl};

use super::{
    DIM, brief,
    editor::{self, Editor, Typed},
    has_a_user,
    questions::{Ask, User},
    status,
};
use crate::error::Result;

pub(super) struct Keyboard {
    /// There is one if a terminal can be asked in.
    pub(super) user: Option<User>,
    /// Whether a line can be typed during a turn, and not only an answer.
    pub(super) steers: bool,
    editor: Editor,
    /// Lines that were typed too late for their turn.
    typed_ahead: VecDeque<String>,
    questions: mpsc::UnboundedReceiver<Ask>,
    /// The question that the editor is open for, and one that waits until it is free.
    asked: Option<Ask>,
    waiting: Option<Ask>,
    has_ended: bool,
}

impl Keyboard {
    pub(super) fn new(is_a_conversation: bool) -> Self {
        let (asking, questions) = mpsc::unbounded_channel();
        let user = has_a_user().then(|| User(Arc::new(Mutex::new(asking))));
        let steers = is_a_conversation && user.is_some();
        let (editor, (typed_ahead, asked, waiting, has_ended)) =
            (Editor::new(steers), Default::default());
        Self { user, steers, editor, typed_ahead, questions, asked, waiting, has_ended }
    }

    /// The next input of a conversation. It is empty for Ctrl-C, and `None` at the end of input.
    /// Dropping the future loses nothing.
    pub(super) async fn line(&mut self) -> Result<Option<String>> {
        if let Some(line) = self.typed_ahead.pop_front() {
            return Ok(Some(line));
        } else if !self.editor.is_open() {
            self.open(None);
        }
        let typed = self.editor.typed().await?;
        self.has_ended = false;
        Ok(match (typed, self.asked.take()) {
            (Typed::Line(line), Some(ask)) if ask.answer(&line).is_some() => {
                status(DIM, "(that question has ended with its turn)");
                Some(String::new())
            }
            (Typed::Line(line), _) => Some(line),
            (Typed::End, None) => None,
            (Typed::End | Typed::Interrupt, _) => Some(String::new()),
        })
    }

    /// Waits for the next thing that concerns the keyboard during a turn, and deals with it.
    /// Dropping the future loses nothing.
    pub(super) async fn serve(&mut self, turn: &TurnControl) -> Result {
        let is_open = self.editor.is_open();
        tokio::select! {
            biased;
            typed = self.editor.typed() => self.take(typed?, turn),
            // Keys that came before a question are no answer to it.
            Ok(()) = editor::key(), if self.steers && !is_open && !self.has_ended => self.open(None),
            Some(question) = self.questions.recv(), if self.waiting.is_none() => {
                if is_open {
                    status(DIM, "(a question waits for the end of this line)");
                }
                self.waiting = Some(question);
            }
        }
        let question = self.waiting.take_if(|_| !self.editor.is_open());
        // Its call may have stopped waiting for the answer.
        if let Some(question) = question.filter(|it| !it.reply.is_closed()) {
            editor::discard_keys();
            self.open(Some(question));
        }
        Ok(())
    }

    /// Forgets what has been typed to follow a turn that is being stopped.
    pub(super) fn drop_typed_ahead(&mut self) {
        for line in self.typed_ahead.drain(..) {
            status(DIM, &format!("({} is dropped)", brief(&line, 100)));
        }
    }

    fn open(&mut self, question: Option<Ask>) {
        question.iter().flat_map(|it| &it.lines).for_each(|(style, line)| status(*style, line));
        self.editor.open(question.as_ref().map(|it| it.prompt));
        self.asked = question;
    }

    fn take(&mut self, typed: Typed, turn: &TurnControl) {
        match (typed, self.asked.take()) {
            (Typed::Interrupt, _question) => {
                turn.cancel();
                self.drop_typed_ahead();
            }
            (Typed::End, question) => self.has_ended |= question.is_none(),
            (Typed::Line(line), None) => self.steer(line, turn),
            (Typed::Line(line), Some(ask)) => match ask.answer(&line) {
                Some(answer) => _ = ask.reply.send(answer),
                None if line
                    .split([' ', ',', '.'])
                    .next()
                    .is_some_and(|it| it.eq_ignore_ascii_case("no")) =>
                {
                    self.steer(line, turn);
                    let _ = ask.reply.send("no".to_owned());
                }
                None => {
                    // So few letters are a slip of the finger.
                    if line.len() > 3 {
                        self.steer(line, turn);
                    }
                    self.open(Some(Ask {
                        lines: vec![(DIM, "(the question is still open)".into())],
                        ..ask
                    }));
                }
            },
        }
    }

    fn steer(&mut self, line: String, turn: &TurnControl) {
        if self.steers && !line.is_empty() {
            let steered =
                if command_in(&line).is_some() { Err(TooLate(line)) } else { turn.steer(line) };
            let when = if steered.is_ok() { "joins the next step" } else { "waits for its turn" };
            status(DIM, &format!("(that line {when})"));
            self.typed_ahead.extend(steered.err().map(|TooLate(line)| line));
        }
    }
}

/// The name of a `/command`, and the rest of its line. A path is no command.
pub(crate) fn command_in(line: &str) -> Option<(&str, &str)> {
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    word.strip_prefix('/').filter(|it| it.chars().all(char::is_alphabetic)).zip(Some(rest.trim()))
}
