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
use turnstep::{Event, OpenApproval, inert, inert_json};
use turnstep_fleet::{Events, FleetError, FleetSession, Followed, Sending, postgres::StoreError};

use crate::{Outcome, RequestFlags, random_id, tell};

const INTERRUPTED: u8 = 130;

/// Sends a request and shows its events. Ctrl-C cancels its turn, and a second leaves at once.
pub(crate) async fn send(
    session: &FleetSession,
    request: Sending,
    RequestFlags { json, key }: RequestFlags,
    is_a_cancel: bool,
) -> Outcome {
    let key = key.unwrap_or_else(random_id);
    let mut events = request.key(&key).await.inspect_err(|error| {
        if matches!(error, FleetError::Temporal(_) | FleetError::Store(StoreError::Unreachable(_)))
        {
            let id = session.id();
            tell(
                "warning",
                &format!("it may have arrived, so repeat it for the session {id} with --key {key}"),
            );
        }
    })?;
    let (mut interrupts, mut is_cancelled) = (signal(SignalKind::interrupt())?, is_a_cancel);
    match json {
        true => print_json(&json!({ "type": "session", "id": session.id() }))?,
        false => tell("session", session.id()),
    }
    let (mut a_while, mut has_begun) = (pin!(sleep(Duration::from_secs(5)).fuse()), false);
    loop {
        let followed = tokio::select! {
            followed = events.next() => followed?,
            () = &mut a_while, if !has_begun => {
                tell("waiting", "for an earlier turn, or for a `turnstep-fleet worker` on this queue");
                continue;
            }
            _ = interrupts.recv() => {
                if std::mem::replace(&mut is_cancelled, true) {
                    return Ok(INTERRUPTED.into());
                } else if !has_begun {
                    tell("warning", "the request has been sent, and will still be served");
                    return Ok(INTERRUPTED.into());
                }
                session.cancel().await?;
                continue;
            }
        };
        let Some(followed) = followed else { return Ok(ExitCode::FAILURE) };
        match show(followed, json, session.id())? {
            None => has_begun = true,
            Some(INTERRUPTED) if is_a_cancel => return Ok(ExitCode::SUCCESS),
            // The request was refused.
            Some(1) if !has_begun => return Ok(2.into()),
            Some(code) => return Ok(code.into()),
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
            input.iter().for_each(|it| tell("dropped with no reply", it))
        }
        Event::CallStarted { name, .. } if !json => tell("call", &name),
        Event::TurnCompleted { answer, .. } => {
            if !json && !answer.is_empty() {
                let shown =
                    if io::stdout().is_terminal() { inert(&answer) } else { (&answer).into() };
                writeln!(io::stdout(), "{}", shown.trim_end_matches('\n'))?;
            }
            return Ok(Some(0));
        }
        Event::TurnFailed { error, .. } => {
            tell("error", &error);
            return Ok(Some(1));
        }
        Event::TurnPaused { calls, .. } => {
            for OpenApproval { id, name, detail, reason, .. } in calls {
                // No line of a tool's text can pass for one of ours.
                let lines =
                    detail.lines().chain(reason.lines()).map(|line| format!("\n  | {line}"));
                tell("needs approval", &format!("{name}, call {id}{}", lines.collect::<String>()));
            }
            tell("hint", &format!("turnstep-fleet continue {id} --approve CALL, or --deny CALL"));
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
    writeln!(io::stdout(), "{}", inert_json(&serde_json::to_string(value)?))
}
