//! One turn: a new one, or the rest of one that stopped.

use std::{fs::File, io::Read, path::Path};

use serde_json::Value;
use turnstep::{Continuation, Prompt, Session, TurnHandle, Typed};
use turnstep_text::parse_json;

use crate::{
    agent::{Plan, Sitting},
    args::{ContinueFlags, GlobalFlags, RunFlags, SessionFlags, TurnFlags},
    error::{Error, Result},
    ui::{self, Line, Mode},
};

/// More than the libraries take of an attachment or a schema, so that they say what the limit is.
const MOST_READ: u64 = 64 << 20;

pub(super) async fn run(global: &GlobalFlags, session: &SessionFlags, flags: RunFlags) -> Result {
    let plan = Plan::new(global, session)?;
    let typed = flags.output_schema.as_deref().map(typed_by).transpose()?;
    let files: Vec<_> = flags.attachments.iter().map(|it| read(it)).collect::<Result<_>>()?;
    let text = ui::prompt_with_stdin(flags.prompt).await?;
    if text.trim().is_empty() {
        return Err(Error::usage("the prompt is empty")
            .hint("say what to do: turnstep run \"Fix the tests\""));
    }
    let names = flags.attachments.iter().map(|it| it.file_name().unwrap_or_default().display());
    let prompt = names
        .zip(files)
        .fold(Prompt::new(text), |it, (name, bytes)| it.attach(name.to_string(), bytes));
    match typed {
        Some(typed) => follow(plan, flags.turn, true, |it| it.prompt(prompt.answer(typed))).await,
        None => follow(plan, flags.turn, false, |it| it.prompt(prompt)).await,
    }
}

pub(super) async fn go_on(global: &GlobalFlags, flags: ContinueFlags) -> Result {
    let session = SessionFlags { resume: Some(flags.id), ..SessionFlags::default() };
    let (plan, settings) = Plan::continuing(global, &session)?;
    let reason = flags.reason.unwrap_or_default();
    let continuation = flags.approve.iter().fold(Continuation::new(), Continuation::approve);
    let continuation = flags.deny.iter().fold(continuation, |it, id| it.deny(id, &reason));
    follow(plan, flags.turn, settings.answer_schema.is_some(), |it| it.continue_turn(continuation))
        .await
}

async fn follow<T: 'static>(
    plan: Plan<'_>,
    TurnFlags { json, pause }: TurnFlags,
    is_typed: bool,
    start: impl FnOnce(&Session) -> TurnHandle<T>,
) -> Result {
    let mode = match json {
        true => Mode::Json,
        false if is_typed => Mode::Value,
        false => Mode::Answer,
    };
    let running = plan.run(mode, pause, async |Sitting { session, console, .. }| {
        if json {
            ui::print_json(&Line::Session { id: session.id().to_owned() })?;
        }
        console.follow(start(session)).await.map_err(|error| error.in_session(session.id()))
    });
    running.await
}

fn typed_by(path: &Path) -> Result<Typed<Value>> {
    let schema = parse_json(&read(path)?).map_err(|error| error.to_string());
    let typed = schema.and_then(|it| Typed::from_schema(it).map_err(|error| error.to_string()));
    typed.map_err(|why| Error::usage(format!("{}: {why}", path.display())))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_READ).read_to_end(&mut bytes));
    read.map(|_| bytes)
        .map_err(|why| Error::usage(format!("{} cannot be read: {why}", path.display())))
}
