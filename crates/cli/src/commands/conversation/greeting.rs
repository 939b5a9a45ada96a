//! The lines that a conversation starts with: the session, its settings and where it left off.

use anstyle::Style;
use turnstep::{Item, SandboxMode};
use turnstep_config::Agent;

use crate::{
    error::Result,
    session::OpenSession,
    ui::{self, ACCENT, BOLD, DIM, PLAIN, WARN, one_line, status},
};

/// How many lines of the last prompt, and of its answer, the recap shows.
const MAX_RECAP_LINES: usize = 20;

pub(super) fn show_id(open: &OpenSession<'_>) {
    status(DIM, &format!("session {}; /help lists the commands", open.session.id()));
}

/// Shows the model, the directory and the sandbox, if the conversation is in a terminal.
pub(super) fn show_settings(open: &OpenSession<'_>) {
    if !ui::is_interactive() {
        return;
    }
    let agent = &open.console.agent;
    let (style, sandbox) = describe_sandbox(agent);
    status(DIM, &format!("model      {}", open.model_name()));
    status(DIM, &format!("directory  {}", agent.config().dirs().cwd.display()));
    status(style, &format!("sandbox    {sandbox}"));
}

/// Shows the last exchange and what has changed since, if the session has a history and the
/// conversation is in a terminal.
pub(super) async fn show_recap(open: &mut OpenSession<'_>) -> Result {
    let OpenSession { session, console, .. } = open;
    if !ui::is_interactive() {
        return Ok(());
    }
    let history = session.history().await?;
    let Some(last_input) = history.iter().rposition(|item| matches!(item, Item::User(_))) else {
        return Ok(());
    };
    show_exchange(&history[last_input..]);

    for call in session.approvals().await? {
        let name = one_line(&call.name, 100);
        let advice = format!("`turnstep continue {}` asks for it", session.id());
        status(WARN, &format!("{name} waits for approval: {advice}, and a new prompt skips it"));
    }
    let changes = console.signals.unless_interrupted(session.news()).await??;
    if changes.is_empty() {
        status(ACCENT, "since then: nothing has changed");
    } else {
        status(ACCENT, &format!("since then: {}", ui::format_changes(&changes)));
    }
    Ok(())
}

fn describe_sandbox(agent: &Agent) -> (Style, String) {
    let permissions = agent.config().permissions();
    let mode = permissions.sandbox.as_str();
    if permissions.sandbox == SandboxMode::DangerFullAccess {
        return (WARN, format!("none ({mode})"));
    }
    if let Err(reason) = agent.local().enforcement() {
        return (WARN, format!("{mode}, but commands need approval: {reason}"));
    }
    let has_network =
        permissions.sandbox == SandboxMode::WorkspaceWrite && permissions.network_access;
    (DIM, format!("{mode}, {}", if has_network { "with network" } else { "no network" }))
}

/// Shows the user's input and the answers in `items`, and leaves out the calls.
fn show_exchange(items: &[Item]) {
    let mut ends_with_answer = false;
    for item in items {
        match item {
            Item::World(_) => {}
            Item::User(text) => show_excerpt(BOLD, &format!("you: {text}")),
            Item::Reply(reply) if reply.calls().next().is_none() => {
                show_excerpt(PLAIN, &reply.to_text());
                ends_with_answer = true;
            }
            _ => ends_with_answer = false,
        }
    }
    if !ends_with_answer {
        status(DIM, "(there was no answer; `turnstep show` lists what was done)");
    }
}

fn show_excerpt(style: Style, text: &str) {
    for line in ui::excerpt(text, MAX_RECAP_LINES) {
        status(style, &line);
    }
}
