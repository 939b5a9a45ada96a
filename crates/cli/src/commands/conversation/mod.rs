//! The conversation, in which each line is a prompt or a slash command.

mod greeting;
mod slash;

use std::io::{self, IsTerminal};

use crate::{
    args::{GlobalFlags, SessionFlags},
    error::Result,
    session::{OpenSession, PreparedSession},
    ui::Mode,
};

pub(super) async fn run(global: &GlobalFlags, flags: &SessionFlags) -> Result {
    PreparedSession::new(global, flags)?.run(Mode::Conversation, converse).await
}

async fn converse(open: &mut OpenSession<'_>) -> Result {
    open.console.show_config_warnings()?;
    greeting::show_id(open);
    greeting::show_settings(open);
    let outcome = greeting::show_recap(open).await;
    recover(outcome, open)?;

    while let Some(line) = open.console.next_line().await? {
        if slash::is_quit(&line) {
            break;
        }
        let outcome = handle_line(&line, open).await;
        recover(outcome.map_err(|error| error.with_session_id(&open.file.id)), open)?;
    }
    Ok(())
}

async fn handle_line(line: &str, open: &mut OpenSession<'_>) -> Result {
    if line.is_empty() || slash::run(line, open).await? {
        return Ok(());
    }
    open.console.follow(open.session.prompt(line)).await
}

/// Prints an error that the conversation can continue after, and returns any other.
fn recover(outcome: Result, open: &OpenSession<'_>) -> Result {
    let Err(error) = outcome else { return Ok(()) };
    // If the input comes from a script, nobody is there to see the error and react to it.
    if error.is_fatal() || open.console.signals.must_exit() || !io::stdin().is_terminal() {
        return Err(error);
    }
    error.in_conversation().print();
    Ok(())
}
