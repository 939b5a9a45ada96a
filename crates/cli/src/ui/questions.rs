//! Turns approval requests and MCP servers' forms into questions for the keyboard to ask.

use std::sync::Arc;

use tokio::sync::{
    Mutex,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    oneshot,
};
use turnstep::{
    ApprovalRequest, Approver, CallContext, Decision, async_trait,
    mcp::{self, Answer, Elicitor},
};

use super::{
    BAD, PLAIN, WARN, one_line,
    style::{StyledLine, diff_style},
};

const MAX_TITLE_CHARS: usize = 200;
const MAX_REASON_CHARS: usize = 40_000;
const MAX_FIELD_CHARS: usize = 1_000;

/// A request for one line from the user. Dropping it unanswered refuses the call or cancels the form.
pub(super) struct Question {
    /// The text to show above the prompt.
    pub(super) lines: Vec<StyledLine>,
    pub(super) prompt: &'static str,
    /// The valid answers. If this is empty, any line is valid.
    pub(super) choices: Vec<&'static str>,
    pub(super) reply: oneshot::Sender<String>,
}

impl Question {
    /// Returns the answer that `line` stands for, or `None` if it is not a valid one.
    pub(super) fn parse_answer(&self, line: &str) -> Option<String> {
        if self.choices.is_empty() {
            return Some(line.to_owned());
        }
        let choice = self.choices.iter().find(|choice| choice.eq_ignore_ascii_case(line))?;
        Some(choice.to_string())
    }

    pub(super) fn answer(self, answer: String) {
        let _ = self.reply.send(answer);
    }

    /// Returns whether the call that asked has stopped waiting for the answer.
    pub(super) fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

/// Asks the user at the terminal, on behalf of a session or an MCP server.
#[derive(Clone)]
pub(super) struct Prompter {
    /// A form holds the lock until it is complete, so that no other question comes between its fields.
    keyboard: Arc<Mutex<UnboundedSender<Question>>>,
}

impl Prompter {
    /// Returns a prompter, and the receiver on which its questions arrive.
    pub(super) fn new() -> (Self, UnboundedReceiver<Question>) {
        let (sender, receiver) = unbounded_channel();
        (Self { keyboard: Arc::new(Mutex::new(sender)) }, receiver)
    }
}

#[async_trait]
impl Approver for Prompter {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        let title = format!("approval: {}", request.tool);
        let mut lines = request_lines(&title, &request.detail, &request.reason);
        let mut choices = Vec::new();
        for (decision, description) in request.choices() {
            let [letter, word] = answers_for(decision);
            lines.push((PLAIN, format!("  [{letter}] {description}")));
            choices.extend([letter, word]);
        }
        let Some(answer) = ask(&*self.keyboard.lock().await, lines, "Allow? ", choices).await
        else {
            return Decision::Refuse;
        };
        let mut decisions = request.choices().into_iter().map(|(decision, _)| decision);
        let chosen = decisions.find(|&decision| answers_for(decision).contains(&answer.as_str()));
        chosen.unwrap_or(Decision::Refuse)
    }
}

#[async_trait]
impl Elicitor for Prompter {
    async fn answer(&self, form: mcp::Question, _: &CallContext) -> Answer {
        let keyboard = self.keyboard.lock().await;
        let fields = form.fields();
        let lines = request_lines(&format!("server {} asks", form.server), &form.message, "");
        let prompt = if fields.is_empty() { "Agree? [y/n] " } else { "Answer it? [y/n] " };
        match ask(&keyboard, lines, prompt, vec!["y", "yes", "n", "no"]).await.as_deref() {
            Some("y" | "yes") => {}
            Some(_) => return Answer::Decline,
            None => return Answer::Cancel,
        }

        let mut values = serde_json::Map::new();
        for field in fields {
            let mut line = (PLAIN, format!("  | {}", one_line(&field.label, MAX_FIELD_CHARS)));
            loop {
                let Some(text) = ask(&keyboard, vec![line], ": ", Vec::new()).await else {
                    return Answer::Cancel;
                };
                let value = match text.as_str() {
                    "" if field.is_needed => Err("this field is required".to_owned()),
                    "" => break,
                    text => field.read(text),
                };
                match value {
                    Ok(value) => {
                        values.insert(field.name, value);
                        break;
                    }
                    Err(reason) => line = (BAD, one_line(&reason, MAX_FIELD_CHARS)),
                }
            }
        }
        Answer::Accept(values)
    }
}

/// Returns the lines that present a request. The detail is shown in full, with a bar before each line
/// so that none of it can be mistaken for turnstep's own words.
pub(super) fn request_lines(title: &str, detail: &str, reason: &str) -> Vec<StyledLine> {
    let mut lines = vec![(WARN.bold(), one_line(title, MAX_TITLE_CHARS))];
    let is_diff = detail.starts_with("--- ");
    for line in detail.trim_end_matches('\n').split('\n') {
        let style = if is_diff { diff_style(line) } else { PLAIN };
        lines.push((style, format!("  | {line}")));
    }
    if !reason.is_empty() {
        lines.push((PLAIN, one_line(reason, MAX_REASON_CHARS)));
    }
    lines
}

/// Asks one question. Returns `None` if the user closes it without an answer.
async fn ask(
    keyboard: &UnboundedSender<Question>,
    lines: Vec<StyledLine>,
    prompt: &'static str,
    choices: Vec<&'static str>,
) -> Option<String> {
    let (reply, answer) = oneshot::channel();
    keyboard.send(Question { lines, prompt, choices, reply }).ok()?;
    answer.await.ok()
}

/// Returns the letter and the word that choose `decision`.
fn answers_for(decision: Decision) -> [&'static str; 2] {
    match decision {
        Decision::AllowOnce => ["y", "yes"],
        Decision::AllowForScript => ["r", "rest"],
        Decision::AllowForTurn => ["a", "always"],
        Decision::AllowForSession => ["s", "session"],
        _ => ["n", "no"],
    }
}
