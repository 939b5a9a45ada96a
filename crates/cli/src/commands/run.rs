use crate::{
    agent::Plan,
    args::{GlobalFlags, SessionFlags},
    error::{Error, Result},
    ui::{self, Line, Mode},
};

pub(super) async fn run(
    global: &GlobalFlags,
    flags: &SessionFlags,
    prompt: String,
    json: bool,
) -> Result {
    let plan = Plan::new(global, flags)?;
    let prompt = ui::prompt_with_stdin(prompt).await?;
    if prompt.trim().is_empty() {
        return Err(Error::usage("the prompt is empty")
            .hint("say what to do: turnstep run \"Fix the tests\""));
    }

    let mode = if json { Mode::Json } else { Mode::Answer };
    let running = plan.run(mode, async |session, console| {
        if json {
            ui::print_json(&Line::Session { id: session.id().to_owned() })?;
        }
        console.follow(session.prompt(prompt)).await
    });
    running.await
}
