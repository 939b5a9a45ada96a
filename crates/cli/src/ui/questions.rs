//! Puts approvals and servers' forms to the user, by way of the keyboard.

use std::sync::Arc;

use anstyle::Style;
use tokio::sync::{Mutex, mpsc, oneshot};
use turnstep::{
    ApprovalRequest, Approver, CallContext, Decision, async_trait,
    mcp::{Answer, Elicitor, Question},
};

use super::{BAD, PLAIN, WARN, brief, style_in_diff};

pub(super) type Lines = Vec<(Style, String)>;

/// One line to ask for. Dropping it refuses.
pub(super) struct Ask {
    pub(super) lines: Lines,
    pub(super) prompt: &'static str,
    /// The only answers, if not just any is one.
    pub(super) words: Vec<&'static str>,
    pub(super) reply: oneshot::Sender<String>,
}

impl Ask {
    /// The answer that a typed line gives, if it gives one.
    pub(super) fn answer(&self, line: &str) -> Option<String> {
        let word = self.words.iter().copied().find(|word| word.eq_ignore_ascii_case(line));
        word.or(self.words.is_empty().then_some(line)).map(str::to_owned)
    }
}

/// The lock keeps the parts of one form together.
#[derive(Clone)]
pub(super) struct User(pub(super) Arc<Mutex<mpsc::UnboundedSender<Ask>>>);

async fn ask(
    keyboard: &mpsc::UnboundedSender<Ask>,
    lines: Lines,
    prompt: &'static str,
    words: Vec<&'static str>,
) -> Option<String> {
    let (reply, answer) = oneshot::channel();
    keyboard.send(Ask { lines, prompt, words, reply }).ok()?;
    answer.await.ok()
}

fn words_for(decision: Decision) -> [&'static str; 2] {
    match decision {
        Decision::AllowOnce => ["y", "yes"],
        Decision::AllowForTurn => ["a", "always"],
        Decision::AllowForSession => ["s", "session"],
        _ => ["n", "no"],
    }
}

#[async_trait]
impl Approver for User {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        let title = format!("approval: {}", request.tool);
        let (mut lines, choices) =
            (describe(&title, &request.detail, &request.reason), request.choices());
        lines.extend(
            choices.iter().map(|(it, words)| (PLAIN, format!("  [{}] {words}", words_for(*it)[0]))),
        );
        let words = choices.iter().flat_map(|(it, _)| words_for(*it)).collect();
        let answer = ask(&*self.0.lock().await, lines, "Allow? ", words).await.unwrap_or_default();
        let mut decisions = choices.into_iter().map(|(decision, _)| decision);
        decisions.find(|it| words_for(*it).contains(&&*answer)).unwrap_or(Decision::Refuse)
    }
}

#[async_trait]
impl Elicitor for User {
    async fn answer(&self, question: Question, _: &CallContext) -> Answer {
        let (keyboard, fields) = (self.0.lock().await, question.fields());
        let lines = describe(&format!("server {} asks", question.server), &question.message, "");
        let prompt = if fields.is_empty() { "Agree? [y/n] " } else { "Answer it? [y/n] " };
        match ask(&keyboard, lines, prompt, vec!["y", "yes", "n", "no"]).await.as_deref() {
            Some("y" | "yes") => {}
            Some(_) => return Answer::Decline,
            None => return Answer::Cancel,
        }
        let mut values = serde_json::Map::new();
        for field in fields {
            let mut line = (PLAIN, format!("  | {}", brief(&field.label, 1_000)));
            loop {
                let Some(text) = ask(&keyboard, vec![line], ": ", Vec::new()).await else {
                    return Answer::Cancel;
                };
                match if text.is_empty() { Err("it is needed".into()) } else { field.read(&text) } {
                    Ok(value) => {
                        values.insert(field.name, value);
                        break;
                    }
                    Err(_) if text.is_empty() && !field.is_needed => break,
                    Err(why) => line = (BAD, brief(&why, 1_000)),
                }
            }
        }
        Answer::Accept(values)
    }
}

/// The whole detail is shown, and set off so that none of it can pass for our own words.
pub(super) fn describe(title: &str, detail: &str, reason: &str) -> Lines {
    let style = |line| if detail.starts_with("--- ") { style_in_diff(line) } else { PLAIN };
    let detail =
        detail.trim_end_matches('\n').split('\n').map(|it| (style(it), format!("  | {it}")));
    let reason = (!reason.is_empty()).then(|| (PLAIN, brief(reason, 40_000)));
    [(WARN.bold(), brief(title, 200))].into_iter().chain(detail).chain(reason).collect()
}
