//! One message a line, of a limited length. Nothing else in the program writes to stdout.

use std::{
    io::{self, BufRead, Read, Write},
    thread,
};

use agent_client_protocol::{Agent, ConnectTo, Lines};
use futures::{sink, stream};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::error::Error;

const MAX_LINE_MIB: usize = 64;
const MAX_LINE: usize = MAX_LINE_MIB << 20;

pub(crate) fn lines() -> io::Result<impl ConnectTo<Agent>> {
    let (sender, mut received) = mpsc::channel(1);
    thread::Builder::new().spawn(move || {
        while let Some(line) = read().transpose() {
            if sender.blocking_send(line).is_err() {
                break;
            }
        }
    })?;
    let outgoing = sink::unfold((), async |(), line: String| {
        spawn_blocking(move || write(&line)).await.map_err(io::Error::other)?
    });
    Ok(Lines::new(outgoing, stream::poll_fn(move |context| received.poll_recv(context))))
}

/// The next line that is neither blank nor too long, or `None` at the end.
fn read() -> io::Result<Option<String>> {
    let mut stdin = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if stdin.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        let line = String::from_utf8_lossy(&line);
        if line.len() > MAX_LINE && !line.ends_with('\n') {
            stdin.skip_until(b'\n')?;
            write(&refusal_of(&line).to_string())?;
        } else if !line.trim().is_empty() {
            return Ok(Some(line.trim_end().to_owned()));
        }
    }
}

fn write(line: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{line}")
}

/// The editor would wait for ever for an answer without its id, which usually precedes the params.
fn refusal_of(start: &str) -> Value {
    let head = start.split_once("\"params\"").map(|(head, _)| format!("{head}\"params\":0}}"));
    let head: Value = head.and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default();
    let error = Error::BadRequest(format!("a message may have at most {MAX_LINE_MIB} MiB"));
    json!({ "jsonrpc": "2.0", "id": head["id"], "error": agent_client_protocol::Error::from(error) })
}
