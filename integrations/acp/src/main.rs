//! The `turnstep-acp` command: turnstep for editors, by the Agent Client Protocol on stdio.

mod args;
mod conversation;
mod error;
mod list;
mod server;
mod stdio;
mod transcript;

use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Args, Command};

fn main() -> ExitCode {
    let Err(error) = run(Args::parse()) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {}", turnstep_text::error_chain(&*error));
    ExitCode::FAILURE
}

fn run(Args { flags, command }: Args) -> Result<(), Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Some(Command::Confine { plan }) => turnstep_config::run_confined(&plan).await?,
            None => server::serve(flags, stdio::lines()?, signalled()?).await?,
        }
        Ok(())
    });
    // A thread may still be writing to an editor that has stopped reading.
    runtime.shutdown_background();
    outcome
}

/// Ends when the process is asked to. From now on, those signals no longer kill it.
fn signalled() -> io::Result<impl Future<Output = ()>> {
    let hangup = (!turnstep_config::ignores_hangups()).then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let mut signals = kinds.map(signal).collect::<io::Result<Vec<_>>>()?;
    Ok(async move {
        futures::future::select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await;
    })
}
