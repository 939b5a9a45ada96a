//! The `turnstep` command: flags and rendering.

mod agent;
mod args;
mod commands;
mod error;
mod ui;

use std::process::ExitCode;

fn main() -> ExitCode {
    let args = args::Args::read();
    // A Step takes less time than a hop between threads would add to it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(error::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(commands::run(args));
        // A thread may still be waiting for the keyboard.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(error::Error::report, |()| ExitCode::SUCCESS)
}
