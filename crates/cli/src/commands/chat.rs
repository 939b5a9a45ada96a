//! A conversation, a line at a time.

use std::io::{self, IsTerminal};

use turnstep::Session;

use crate::{
    agent::Plan,
    args::{GlobalFlags, SessionFlags},
    error::{Error, Result},
    ui::{self, Console, LineEditor, Mode},
};

const HELP: &str = "\
/step [INPUT]  show what the model would see now
/compact       replace the history with a summary
/model NAME    use another model from the next turn on
/quit          leave; so does Ctrl-D
A line typed during a turn steers it. Ctrl-C cancels the turn and keeps the session.";

pub(super) async fn run(global: &GlobalFlags, flags: &SessionFlags) -> Result {
    Plan::new(global, flags)?.run(Mode::Conversation, false, converse).await
}

async fn converse(session: &Session, console: &mut Console) -> Result {
    console.show_notices()?;
    ui::status(ui::DIM, &format!("session {}; /help lists the commands", session.id()));

    let mut editor = LineEditor::new()?;
    while let Some(line) = console.next_line(&mut editor).await? {
        if matches!(line.as_str(), "/quit" | "/exit") {
            break;
        }
        match obey(&line, session, console).await {
            // With no terminal, nobody is there to see the error and put it right.
            Err(error)
                if error.is_fatal() || console.signals.must_exit || !io::stdin().is_terminal() =>
            {
                return Err(error);
            }
            Err(error) => error.print(),
            Ok(()) => {}
        }
    }
    Ok(())
}

async fn obey(line: &str, session: &Session, console: &mut Console) -> Result {
    let (word, rest) = line.split_once(' ').map_or((line, ""), |(word, it)| (word, it.trim()));
    match word {
        "" => {}
        "/help" => ui::status(ui::PLAIN, HELP),
        "/compact" => console.follow(session.compact()).await?,
        "/step" => {
            let preview = session.preview(Some(rest).filter(|it| !it.is_empty()));
            let step = console.signals.unless_interrupted(preview).await?;
            console.show_notices()?;
            super::step::show(&step?, &console.agent.config_now())?;
        }
        "/model" if rest.is_empty() => {
            return Err(Error::usage("no model is named").hint("write it as /model NAME"));
        }
        "/model" => {
            session.set_model(console.agent.config().model_named(rest)?);
            ui::status(ui::DIM, &format!("the next turn uses {rest}"));
        }
        // A path is no command.
        _ if word.strip_prefix('/').is_some_and(|name| name.chars().all(char::is_alphabetic))
            && rest.is_empty() =>
        {
            return Err(
                Error::usage(format!("there is no command {word}")).hint("/help lists them")
            );
        }
        _ => console.follow(session.prompt(line)).await?,
    }
    Ok(())
}
