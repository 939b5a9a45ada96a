use std::io::{self, Read};

use turnstep::capture::decode_text;

use crate::{
    agent::Agent,
    args::{GlobalFlags, SessionFlags},
    error::{Error, Result},
    sessions,
    ui::{self, Console, Line, Mode, Signals},
};

/// Far more than any model takes.
const LARGEST_PROMPT: u64 = 16 * 1024 * 1024;

pub(super) async fn run(
    global: &GlobalFlags,
    flags: &SessionFlags,
    prompt: String,
    json: bool,
) -> Result {
    let (loader, loaded, model) = super::load_with_model(global)?;
    let stored = sessions::choose(&loaded.dirs, flags.resume.as_deref())?;
    let prompt = if prompt == "-" { read_stdin()? } else { prompt };
    if prompt.trim().is_empty() {
        return Err(Error::usage("the prompt is empty")
            .hint("say what to do: turnstep run \"Fix the tests\""));
    }

    let signals = Signals::listen()?;
    let agent = Agent::start(loader, loaded).await?;
    let outcome = async {
        let mode = if json { Mode::Json } else { Mode::Answer };
        let mut console = Console::new(mode, signals, &agent);
        let session = agent.recorded_session(model, &stored, flags, &console).await?;
        if json {
            ui::print_json(&Line::Session { id: session.id().to_owned() })?;
        }
        console.follow(session.prompt(prompt)).await
    };
    let outcome = outcome.await;
    agent.shutdown().await;
    outcome
}

fn read_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(LARGEST_PROMPT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_PROMPT {
        return Err(Error::usage("the prompt is larger than 16 MiB")
            .hint("save it to a file, and name that"));
    }
    Ok(decode_text(&bytes))
}
