use crate::{
    agent::Agent,
    args::{GlobalFlags, SessionFlags},
    error::{Error, Result},
    sessions,
    ui::{self, Console, Line, Mode, Signals},
};

pub(super) async fn run(
    global: &GlobalFlags,
    flags: &SessionFlags,
    prompt: String,
    json: bool,
) -> Result {
    let (loader, loaded, model) = super::load_with_model(global)?;
    let stored = sessions::choose(&loaded.dirs, flags.resume.as_deref())?;
    let prompt = ui::prompt_with_stdin(prompt).await?;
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
