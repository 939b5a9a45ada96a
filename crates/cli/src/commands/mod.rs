//! Runs the command that the arguments name.

mod conversation;
mod demo;
mod inspect;
mod mcp;
mod rerun;
mod run;
mod sessions;
mod show;
mod step;
mod trust;
mod undo;

use std::io::{self, Write};

use turnstep::journal::Recording;
use turnstep_config::{Config, Dirs, SessionFile};

use crate::{
    args::{Args, Command, McpCommand, SchemaKind, SessionFlags},
    config,
    error::{Error, Result},
    ui,
};

pub(crate) async fn run(Args { command, session: outer_flags, global }: Args) -> Result {
    let Some(command) = command else { return conversation::run(&global, &outer_flags).await };
    let dirs = || config::dirs(&global);
    let config = || config::load_with_plugins(&global);
    match command {
        Command::Run { run, session } => {
            // These flags are accepted both before and after `run`.
            let session = SessionFlags {
                resume: session.resume.or(outer_flags.resume),
                max_steps: session.max_steps.or(outer_flags.max_steps),
                max_cost: session.max_cost.or(outer_flags.max_cost),
            };
            run::run(&global, &session, run).await
        }
        Command::Rerun(mut flags)
            if outer_flags.resume.is_none() && outer_flags.max_steps.is_none() =>
        {
            flags.max_cost = flags.max_cost.or(outer_flags.max_cost);
            rerun::run(&global, flags).await
        }
        Command::Rerun(_) => Err(Error::usage("`rerun` takes no `--resume` or `--max-steps`")),
        _ if outer_flags != SessionFlags::default() => {
            Err(Error::usage("this command takes no `--resume`, `--max-steps` or `--max-cost`")
                .hint("they go with `run`, or with no command"))
        }
        Command::Continue(flags) => run::continue_turn(&global, flags).await,
        Command::Fork { id, turns } => {
            let dirs = dirs()?;
            let fork = SessionFile::find(&dirs, &id)?.fork(&dirs, turns).await?;
            Ok(ui::print(ui::PLAIN, fork.id)?)
        }
        Command::Changes { id } => undo::run(&dirs()?, &id, undo::Action::Show).await,
        Command::Undo { id } => undo::run(&dirs()?, &id, undo::Action::Undo).await,
        Command::Redo { id } => undo::run(&dirs()?, &id, undo::Action::Redo).await,
        Command::Demo { html } => demo::run(html).await,
        Command::DemoServer { socket } => demo::serve(&socket).await,
        Command::Confine { plan } => Ok(turnstep_config::run_confined(&plan).await?),
        Command::Step { prompt, format } => step::run(&global, prompt.as_deref(), format).await,
        Command::Sessions(format) => sessions::run(&dirs()?, format),
        Command::Show { id, html: true, .. } => show::page(&dirs()?, &id),
        Command::Show { id, request: Some(step), .. } => show::request(&dirs()?, &id, step),
        Command::Show { id, full, format, .. } => show::run(&dirs()?, &id, full, format),
        Command::Diff { id, a, b, format } => inspect::diff(&dirs()?, &id, a, b, format),
        Command::Replay { id, format } => inspect::replay(&dirs()?, &id, format),
        Command::Mcp(McpCommand::List(format)) => mcp::list(config().await?, format).await,
        Command::Mcp(McpCommand::Login { name }) => mcp::login(&config().await?, &name).await,
        Command::Mcp(McpCommand::Logout { name }) => mcp::logout(&config().await?, &name).await,
        Command::Trust { yes } => trust::run(&config().await?, yes),
        Command::Schema { kind } => {
            let schema = match kind {
                SchemaKind::Config => Config::schema(),
                SchemaKind::Events => schemars::schema_for!(ui::JsonLine).into(),
            };
            Ok(writeln!(io::stdout(), "{schema:#}")?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::clap_command(), "turnstep", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

/// Reads the journal of the session that `id` names. That needs no model, server or config.
fn open_recording(dirs: &Dirs, id: &str) -> Result<Recording> {
    Ok(Recording::open(SessionFile::find(dirs, id)?.path)?)
}
