//! `turnstep run` and `turnstep continue`: runs a new turn, or the rest of one that stopped.

use std::{fs::File, io::Read, path::Path};

use serde_json::Value;
use turnstep::{Continuation, Prompt, Session, TurnHandle, Typed};
use turnstep_text::parse_json;

use crate::{
    args::{ContinueFlags, GlobalFlags, RunFlags, SessionFlags, TurnFlags},
    error::{Error, Result},
    session::{OpenSession, PreparedSession},
    ui::{self, JsonLine, Mode},
};

/// How much of an attachment or a schema is read. The libraries accept less than this, so a file that
/// is too large gets their error, which states the real limit.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub(super) async fn run(global: &GlobalFlags, session: &SessionFlags, flags: RunFlags) -> Result {
    let prepared = PreparedSession::new(global, session)?;
    let schema = flags.output_schema.as_deref().map(read_schema).transpose()?;
    // The files are read first, so that a wrong path is reported without waiting for stdin.
    let mut attachments = Vec::new();
    for path in &flags.attachments {
        let name = path.file_name().unwrap_or_default().display().to_string();
        attachments.push((name, read_file(path)?));
    }
    let (typed, piped) = ui::prompt_with_stdin(flags.prompt).await?;
    if typed.trim().is_empty() && piped.trim().is_empty() {
        return Err(Error::usage("the prompt is empty")
            .hint("say what to do: turnstep run \"Fix the tests\""));
    }

    let mut prompt = Prompt::new(typed).quote(&piped);
    for (name, bytes) in attachments {
        prompt = prompt.attach(name, bytes);
    }
    match schema {
        Some(schema) => {
            let start = |session: &Session| session.prompt(prompt.answer(schema));
            run_turn(prepared, flags.turn, Mode::TypedAnswer, start).await
        }
        None => {
            run_turn(prepared, flags.turn, Mode::Answer, |session| session.prompt(prompt)).await
        }
    }
}

pub(super) async fn continue_turn(global: &GlobalFlags, flags: ContinueFlags) -> Result {
    let session = SessionFlags { resume: Some(flags.id), ..SessionFlags::default() };
    let (prepared, settings) = PreparedSession::for_open_turn(global, &session)?;
    let mut continuation = Continuation::new();
    for id in &flags.approve {
        continuation = continuation.approve(id);
    }
    for id in &flags.approve_for_script {
        continuation = continuation.approve_for_script(id);
    }
    for id in &flags.deny {
        continuation = continuation.deny(id, flags.reason.as_deref().unwrap_or_default());
    }
    let mode = if settings.answer_schema.is_some() { Mode::TypedAnswer } else { Mode::Answer };
    run_turn(prepared, flags.turn, mode, |session| session.continue_turn(continuation)).await
}

/// Shows the turn that `start` begins. `--json` overrides `mode`.
async fn run_turn<T: 'static>(
    prepared: PreparedSession<'_>,
    TurnFlags { json, pause }: TurnFlags,
    mode: Mode,
    start: impl FnOnce(&Session) -> TurnHandle<T>,
) -> Result {
    let mode = if json { Mode::Json } else { mode };
    let work = async |OpenSession { session, console, .. }: &mut OpenSession<'_>| {
        if json {
            ui::print_json(&JsonLine::Session { id: session.id().to_owned() })?;
        }
        console.follow(start(session)).await.map_err(|error| error.with_session_id(session.id()))
    };
    prepared.pausing(pause).run(mode, work).await
}

fn read_schema(path: &Path) -> Result<Typed<Value>> {
    let invalid = |reason: String| Error::usage(format!("{}: {reason}", path.display()));
    let schema = parse_json(&read_file(path)?).map_err(|error| invalid(error.to_string()))?;
    Typed::from_schema(schema).map_err(|error| invalid(error.to_string()))
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| Error::usage(format!("{} cannot be read: {error}", path.display())))?;
    Ok(bytes)
}
