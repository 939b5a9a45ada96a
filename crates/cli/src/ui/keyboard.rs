//! Routes each typed line to an open question, the running turn or the next turn.

use std::collections::VecDeque;

use tokio::sync::mpsc::UnboundedReceiver;
use turnstep::{Jobs, TooLate, TurnControl};

use super::{
    DIM,
    editor::{self, Editor, Input},
    history::InputHistory,
    jobs, one_line,
    questions::Question,
    status,
};
use crate::error::Result;

/// A wrong answer of up to this many bytes is treated as a typo. A longer one steers the turn.
const MAX_TYPO_BYTES: usize = 3;

pub(super) struct Keyboard {
    editor: Editor,
    /// Whether the user can type a line during a turn, and not only answer questions.
    can_steer: bool,
    /// Lines that were typed during a turn, and are handled after it.
    queued_lines: VecDeque<String>,
    questions: UnboundedReceiver<Question>,
    /// The question whose answer the editor is reading.
    open_question: Option<Question>,
    /// A question that is asked as soon as the editor closes.
    next_question: Option<Question>,
    /// Whether the input ended during this turn. A closed stdin is always readable, so the editor
    /// would otherwise reopen in a loop.
    is_at_eof: bool,
    jobs: Jobs,
}

impl Keyboard {
    pub(super) fn new(
        questions: UnboundedReceiver<Question>,
        can_steer: bool,
        history: Option<InputHistory>,
        jobs: Jobs,
    ) -> Self {
        Self {
            editor: Editor::new(can_steer, history),
            can_steer,
            queued_lines: VecDeque::new(),
            questions,
            open_question: None,
            next_question: None,
            is_at_eof: false,
            jobs,
        }
    }

    pub(super) fn can_steer(&self) -> bool {
        self.can_steer
    }

    /// Returns the next input between turns. It is empty after Ctrl-C, and `None` at the end of the
    /// input. This is cancel safe.
    pub(super) async fn next_line(&mut self) -> Result<Option<String>> {
        if let Some(line) = self.queued_lines.pop_front() {
            return Ok(Some(line));
        }
        if !self.editor.is_open() {
            self.editor.open()?;
        }
        let input = self.editor.input().await?;
        self.is_at_eof = false;
        Ok(match (input, self.open_question.take()) {
            (Input::Line(line), Some(question)) if question.parse_answer(&line).is_some() => {
                status(DIM, "(that question has ended with its turn)");
                Some(String::new())
            }
            (Input::Line(line), _) => Some(line),
            (Input::Eof, None) => None,
            (Input::Eof | Input::Interrupt, _) => Some(String::new()),
        })
    }

    /// Waits for a key, a finished line or a question during a turn, and handles it. This is cancel
    /// safe.
    pub(super) async fn handle_next(&mut self, turn: &TurnControl) -> Result {
        let is_open = self.editor.is_open();
        let opens_on_key = self.can_steer && !is_open && !self.is_at_eof;
        tokio::select! {
            biased;
            input = self.editor.input() => self.handle_input(input?, turn)?,
            // This comes first, so that keys which were pressed before a question do not answer it.
            Ok(()) = editor::wait_for_key(), if opens_on_key => self.editor.open()?,
            Some(question) = self.questions.recv(), if self.next_question.is_none() => {
                if is_open {
                    status(DIM, "(a question waits for the end of this line)");
                }
                self.next_question = Some(question);
            }
        }
        if !self.editor.is_open()
            && let Some(question) = self.next_question.take()
            && !question.is_abandoned()
        {
            editor::discard_keys();
            self.ask(question)?;
        }
        Ok(())
    }

    /// Discards the lines that were queued behind a turn which is being stopped.
    pub(super) fn discard_queued_lines(&mut self) {
        for line in self.queued_lines.drain(..) {
            status(DIM, &format!("({} is dropped)", one_line(&line, 100)));
        }
    }

    fn ask(&mut self, question: Question) -> Result {
        for (style, line) in &question.lines {
            status(*style, line);
        }
        self.editor.open_for_answer(question.prompt)?;
        self.open_question = Some(question);
        Ok(())
    }

    fn handle_input(&mut self, input: Input, turn: &TurnControl) -> Result {
        match (input, self.open_question.take()) {
            (Input::Line(line), Some(question)) => self.handle_answer(line, question, turn)?,
            (Input::Line(line), None) => self.steer(line, turn),
            (Input::Interrupt, question) => {
                // The turn is cancelled first, so that it does not continue after the refusal.
                turn.cancel();
                drop(question);
                self.discard_queued_lines();
            }
            (Input::Eof, Some(question)) => drop(question),
            (Input::Eof, None) => self.is_at_eof = true,
        }
        Ok(())
    }

    fn handle_answer(&mut self, line: String, question: Question, turn: &TurnControl) -> Result {
        if let Some(answer) = question.parse_answer(&line) {
            question.answer(answer);
        } else if starts_with_no(&line) {
            self.steer(line, turn);
            question.answer("no".to_owned());
        } else {
            if line.len() > MAX_TYPO_BYTES {
                self.steer(line, turn);
            }
            let lines = vec![(DIM, "(the question is still open)".to_owned())];
            self.ask(Question { lines, ..question })?;
        }
        Ok(())
    }

    /// Sends `line` to the running turn. It is queued if it is a command, or if the turn is ending.
    fn steer(&mut self, line: String, turn: &TurnControl) {
        if !self.can_steer || line.is_empty() {
            return;
        }
        match parse_slash_command(&line) {
            // This does not wait, because the turn may be waiting for the very job that is to be stopped.
            Some(("jobs", arguments)) => {
                if let Err(error) = jobs::slash_command(&self.jobs, arguments) {
                    error.print();
                }
            }
            Some(_) => self.queue(line),
            None => match turn.steer(line) {
                Ok(()) => status(DIM, "(that line joins the next step)"),
                Err(TooLate(line)) => self.queue(line),
            },
        }
    }

    fn queue(&mut self, line: String) {
        status(DIM, "(that line waits for the turn to end)");
        self.queued_lines.push_back(line);
    }
}

/// Splits `/name arguments` into its two parts. Returns `None` for any other line, including one that
/// starts with a path such as `/src/main.rs`.
pub(crate) fn parse_slash_command(line: &str) -> Option<(&str, &str)> {
    let (first_word, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let name = first_word.strip_prefix('/')?;
    name.chars().all(char::is_alphabetic).then_some((name, arguments.trim()))
}

fn starts_with_no(line: &str) -> bool {
    let first_word = line.split([' ', ',', '.']).next().unwrap_or_default();
    first_word.eq_ignore_ascii_case("no")
}
