//! A conversation, a line at a time.

use std::io::{self, IsTerminal};

use turnstep::Session;

use crate::{
    agent::Agent,
    args::{GlobalFlags, SessionFlags},
    error::{Error, Result},
    sessions,
    ui::{self, Console, LineEditor, Mode, Signals},
};

const HELP: &str = "\
/step [INPUT]  show what the model would see now
/compact       replace the history with a summary
/model NAME    use another model from the next turn on
/quit          leave; so does Ctrl-D
A line typed during a turn steers it. Ctrl-C cancels the turn and keeps the session.";

pub(super) async fn run(global: &GlobalFlags, flags: &SessionFlags) -> Result {
    let (loader, loaded, model) = super::load_with_model(global)?;
    let stored = sessions::choose(&loaded.dirs, flags.resume.as_deref())?;
    let signals = Signals::listen()?;
    let agent = Agent::start(loader, loaded).await?;
    let outcome = async {
        let mut console = Console::new(Mode::Conversation, signals, &agent);
        let session = agent.recorded_session(model, &stored, flags, &console).await?;
        converse(&agent, &session, &mut console).await
    };
    let outcome = outcome.await;
    if flags.resume.is_none() {
        stored.discard_if_unused();
    }
    agent.shutdown().await;
    outcome
}

async fn converse(agent: &Agent, session: &Session, console: &mut Console) -> Result {
    console.show_notices()?;
    ui::status(ui::DIM, &format!("session {}; /help lists the commands", session.id()));

    let mut editor = LineEditor::new()?;
    while let Some(line) = console.next_line(&mut editor).await? {
        if matches!(line.as_str(), "/quit" | "/exit") {
            break;
        }
        match obey(&line, agent, session, console).await {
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

async fn obey(line: &str, agent: &Agent, session: &Session, console: &mut Console) -> Result {
    let (word, rest) = line.split_once(' ').map_or((line, ""), |(word, it)| (word, it.trim()));
    match word {
        "" => {}
        "/help" => ui::status(ui::PLAIN, HELP),
        "/compact" => console.follow(session.compact()).await?,
        "/step" => tokio::select! {
            step = session.preview(Some(rest).filter(|it| !it.is_empty())) => {
                console.show_notices()?;
                super::step::show(&step?, &agent.config_now())?;
            }
            () = console.signals.next() => return Err(Error::interrupted()),
        },
        "/model" if rest.is_empty() => {
            return Err(Error::usage("no model is named").hint("write it as /model NAME"));
        }
        "/model" => {
            session.set_model(agent.loaded.model_named(rest)?);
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
