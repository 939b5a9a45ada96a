//! The `turnstep` command, which adds only flags and rendering to the libraries.

mod args;
mod commands;
mod config;
mod error;
mod session;
mod ui;

use std::process::ExitCode;

use crate::{args::Args, error::Result};

fn main() -> ExitCode {
    match run(Args::from_command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error.print();
            error.exit_code()
        }
    }
}

fn run(args: Args) -> Result {
    // One thread is faster here, because handing work to another takes longer than a Step does.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(commands::run(args));
    // A normal shutdown would wait for the thread that may still be reading the keyboard.
    runtime.shutdown_background();
    outcome
}
