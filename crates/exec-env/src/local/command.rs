//! Runs one local command, and reports its output and its end to a listener.

use std::{pin::pin, process::Command};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use turn_core::{Access, Exit, MachineError, ProcessEvent, ProcessListener, ShellCommand};

use super::{
    Local,
    request::{OwnedAccess, OwnedCommand},
    start::{self, Report},
    supervise::{Exited, Supervised, launch},
};
use crate::{
    credentials::variables::missing_from,
    process::{Controls, Input, Streams},
    sandbox::{Hints, Sandbox},
};

const BUFFER_BYTES: usize = 64 * 1024;
/// How much output is still read once a command has ended. No pipe or terminal holds more, but a
/// background process may keep writing for ever.
const MAX_PENDING_BYTES: usize = 1 << 20;

const NO_NETWORK: &str = "It has no network, so only your other commands can reach its ports.";

pub(super) async fn start(
    local: &Local,
    command: ShellCommand<'_>,
    access: Access<'_>,
    listener: ProcessListener,
) -> Result<Controls, MachineError> {
    let variables = local.sandbox.variables.for_command();
    let withheld_variables = missing_from(&variables);
    let owned_command = OwnedCommand::new(command);
    let owned_access = OwnedAccess::new(access);
    let start = move |sandbox: &Sandbox| {
        start::command(sandbox, owned_command.get(), &variables, owned_access.get())
    };
    let (supervised, report) = launch(local, start).await?;
    let Supervised { stop, stop_on_drop, detached, exited } = supervised;
    let Report { streams, hints, notes, is_privileged } = report;

    let (mut controls, input) = Controls::new(stop.clone());
    controls.detached = detached;
    controls.is_privileged = is_privileged;
    controls.note = hints.as_ref().is_some_and(|hints| !hints.has_network()).then_some(NO_NETWORK);
    let notes = Notes {
        sandbox: local.sandbox.clone(),
        can_ask: access.can_ask,
        from_start: notes,
        hints,
        withheld_variables,
        named_variable: None,
    };
    local.tasks.tracker.spawn(async move {
        tokio::select! {
            () = report_events(&streams, exited, &stop, notes, listener) => {}
            () = type_input(&streams, input) => {}
        }
    });
    stop_on_drop.disarm();
    Ok(controls)
}

/// Runs a program to its end in a sandbox of its own.
pub(super) async fn confine(
    local: &Local,
    program: Command,
    access: Access<'_>,
) -> Result<Exit, MachineError> {
    let access = OwnedAccess::new(access);
    let start = move |sandbox: &Sandbox| Ok((start::program(sandbox, program, access.get())?, ()));
    let (supervised, ()) = launch(local, start).await?;
    supervised.exited.await.map(|exited| Exit::Status(exited.status)).map_err(|_| killed())
}

async fn report_events(
    streams: &Streams,
    exited: oneshot::Receiver<Exited>,
    stop: &CancellationToken,
    mut notes: Notes,
    mut listener: ProcessListener,
) {
    let on_output = |bytes: &[u8]| {
        notes.read(bytes);
        listener(ProcessEvent::Output(bytes));
    };
    let (exit, background) = match read_until(streams, exited, on_output).await {
        Ok(Exited { status, background }) => (Ok(Exit::Status(status)), background),
        Err(_) if stop.is_cancelled() => (Ok(Exit::Stopped), None),
        Err(_) => (Err(killed()), None),
    };
    for note in notes.finish(exit != Ok(Exit::Status(0))) {
        listener(ProcessEvent::Note(note));
    }
    listener(ProcessEvent::Exited { exit, has_background: background.is_some() });

    if let Some(background) = background {
        let on_output = |bytes: &[u8]| listener(ProcessEvent::Output(bytes));
        let exit = read_until(streams, background, on_output).await;
        listener(ProcessEvent::BackgroundEnded(exit.unwrap_or(Exit::Unknown)));
    }
    // Without a reaper, a process that has left the group is not tracked. A closed pipe would kill it.
    let mut buffer = [0; 4096];
    stop.run_until_cancelled(async { while streams.read(&mut buffer).await.is_some() {} }).await;
}

/// Passes on the output until `end` is ready, and then whatever had been written by that time.
async fn read_until<T>(
    streams: &Streams,
    end: impl Future<Output = T>,
    mut on_output: impl FnMut(&[u8]),
) -> T {
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut end = pin!(end);
    let outcome = loop {
        tokio::select! {
            outcome = &mut end => break outcome,
            Some(bytes) = streams.read(&mut buffer) => on_output(bytes),
        }
        // Reading a stream that is always ready would otherwise starve the runtime's other tasks.
        tokio::task::yield_now().await;
    };
    let mut pending_bytes = 0;
    while pending_bytes < MAX_PENDING_BYTES
        && let Some(bytes) = streams.try_read(&mut buffer)
    {
        pending_bytes += bytes.len();
        on_output(bytes);
    }
    outcome
}

/// Types the input into the command's terminal. This never returns.
async fn type_input(streams: &Streams, mut input: Input) {
    while let Some(bytes) = input.recv().await
        && streams.write_all(&bytes).await.is_ok()
    {}
    std::future::pending().await
}

/// Collects what the model should know to understand a command's outcome.
struct Notes {
    sandbox: Sandbox,
    can_ask: bool,
    from_start: Vec<String>,
    /// This is `None` outside the sandbox.
    hints: Option<Hints>,
    withheld_variables: Vec<String>,
    /// The first of those variables that the output has named.
    named_variable: Option<String>,
}

impl Notes {
    fn read(&mut self, output: &[u8]) {
        if self.named_variable.is_none() {
            let mut names = self.withheld_variables.iter();
            self.named_variable = names.find(|name| has_word(output, name)).cloned();
        }
        if let Some(hints) = &mut self.hints {
            hints.read(output);
        }
    }

    fn finish(self, has_failed: bool) -> Vec<String> {
        let Self { sandbox, can_ask, from_start: mut notes, hints, named_variable, .. } = self;
        if let Some(hints) = hints {
            notes.extend(hints.finish(has_failed, sandbox.namespaces.network_files(), can_ask));
        }
        if let Some(name) = named_variable.filter(|_| has_failed) {
            notes.push(format!(
                "Commands are not given ${name}. The user can set it in `shell_environment_policy`."
            ));
        }
        notes.extend(sandbox.guard.take_news(can_ask));
        notes
    }
}

fn has_word(text: &[u8], word: &str) -> bool {
    let is_in_word =
        |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    memchr::memmem::find_iter(text, word)
        .any(|start| !is_in_word(text[..start].last()) && !is_in_word(text.get(start + word.len())))
}

fn killed() -> MachineError {
    MachineError::Unknown("the command was killed before it ended".to_owned())
}
