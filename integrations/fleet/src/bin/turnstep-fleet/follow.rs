//! Events on their way to the terminal: the answer on stdout, and the rest on stderr.

use std::{
    error::Error,
    io::{self, IsTerminal, Write},
    pin::pin,
    process::ExitCode,
    time::Duration,
};

use futures::FutureExt;
use serde::Serialize;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use turnstep::{Event, OpenApproval};
use turnstep_fleet::{Events, FleetError, FleetSession, Followed, Sending, postgres::StoreError};
use turnstep_text::{escape_controls, escape_controls_in_json};

use crate::{Outcome, RequestFlags, random_id, tell};

const INTERRUPTED: u8 = 130;

/// Sends a request and shows its events.
pub(crate) async fn send(
    session: &FleetSession,
    request: Sending,
    RequestFlags { json, key }: RequestFlags,
    is_a_cancel: bool,
) -> Outcome {
    let key = key.unwrap_or_else(random_id);
    let outcome = show_all(session, request.key(&key), &key, json, is_a_cancel).await;
    if let Some(FleetError::Temporal(_) | FleetError::Store(StoreError::Unreachable(_))) =
        outcome.as_ref().err().and_then(|error| error.downcast_ref())
    {
        let (id, key) = (quoted(session.id()), quoted(&key));
        tell(
            "warning",
            &format!("it may still be served; repeat it for the session {id} with --key {key}"),
        );
    }
    outcome.map(ExitCode::from)
}

/// Gives the exit code. Ctrl-C withdraws the request or cancels its turn, and a second leaves at once.
async fn show_all(
    session: &FleetSession,
    request: Sending,
    key: &str,
    json: bool,
    is_a_cancel: bool,
) -> Result<u8, Box<dyn Error>> {
    let mut events = request.await?;
    let (mut interrupts, mut is_cancelled) = (signal(SignalKind::interrupt())?, is_a_cancel);
    if json {
        print_json(&json!({ "type": "session", "id": session.id() }))?;
    } else {
        tell("session", session.id());
    }
    let (mut a_while, mut has_begun) = (pin!(sleep(Duration::from_secs(5)).fuse()), false);
    loop {
        tokio::select! {
            followed = events.next() => match show(followed?.ok_or("it has no last event")?, json, session.id())? {
                None => has_begun = true,
                Some(INTERRUPTED) if is_a_cancel => return Ok(0),
                // The request was refused.
                Some(1) if !has_begun => return Ok(2),
                Some(code) => return Ok(code),
            },
            () = &mut a_while, if !has_begun => {
                let queue = session.queue().await?;
                tell("waiting", &format!("for an earlier turn, or for a worker on the queue {queue}"));
            }
            _ = interrupts.recv() => {
                if std::mem::replace(&mut is_cancelled, true) {
                    return Ok(INTERRUPTED);
                } else if session.withdraw(key).await? {
                    tell("withdrawn", "no worker had begun with it");
                    return Ok(INTERRUPTED);
                }
                session.cancel().await?;
            }
        }
    }
}

pub(crate) async fn follow(mut events: Events) -> Result<(), Box<dyn Error>> {
    while let Some(followed) = events.next().await? {
        print_json(&followed)?;
    }
    Ok(())
}

/// Gives the exit code, if it is the last.
fn show(followed: Followed, json: bool, id: &str) -> io::Result<Option<u8>> {
    if json {
        print_json(&followed)?;
    }
    match followed.event {
        Event::Warning { message } => tell("warning", &message),
        Event::Retrying { reason, .. } => tell("warning", &format!("{reason}; trying again")),
        Event::FellBack { model, reason } => {
            tell("warning", &format!("{reason}; going on with {model}"))
        }
        Event::HandedBack { input } => {
            let starts = input.iter().map(|it| it.chars().take(160).collect::<String>());
            starts.for_each(|start| tell("dropped with no reply", &start));
        }
        Event::CallStarted { name, .. } if !json => tell("call", &name),
        Event::TurnCompleted { answer, .. } => {
            if !json && !answer.is_empty() {
                let shown = if io::stdout().is_terminal() {
                    escape_controls(&answer)
                } else {
                    (&answer).into()
                };
                writeln!(io::stdout(), "{}", shown.trim_end_matches('\n'))?;
            }
            return Ok(Some(0));
        }
        Event::TurnFailed { error, .. } => {
            tell("error", &error);
            return Ok(Some(1));
        }
        Event::TurnPaused { calls, .. } => {
            for OpenApproval { id, name, detail, reason, .. } in &calls {
                // No line of a tool's text can pass for one of ours.
                let lines =
                    detail.lines().chain(reason.lines()).map(|line| format!("\n  | {line}"));
                tell("needs approval", &format!("{name}, call {id}{}", lines.collect::<String>()));
            }
            let (id, call) = (quoted(id), quoted(calls.first().map_or("CALL", |it| &it.id)));
            tell("hint", &format!("turnstep-fleet continue {id} --approve {call}, or --deny"));
            return Ok(Some(3));
        }
        Event::TurnCancelled { .. } => {
            tell("cancelled", id);
            return Ok(Some(INTERRUPTED));
        }
        _ => {}
    }
    Ok(None)
}

fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_controls_in_json(&serde_json::to_string(value)?))
}

/// As one word of a shell's command.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
