mod chat;
mod demo;
mod inspect;
mod mcp;
mod run;
mod step;
mod trust;
mod undo;

use std::io::{self, Write};

use turnstep_config::{Config, SessionFile};

use crate::{
    agent,
    args::{Args, Command, Mcp, Schema, SessionFlags},
    error::{Error, Result},
    ui,
};

pub(crate) async fn run(Args { command, session: outer, global }: Args) -> Result {
    let Some(command) = command else { return chat::run(&global, &outer).await };
    let dirs = || agent::dirs(&global);
    let config = || agent::config_with_plugins(&global);
    match command {
        Command::Run { run, session } => {
            let session = SessionFlags {
                resume: session.resume.or(outer.resume),
                max_steps: session.max_steps.or(outer.max_steps),
                max_cost: session.max_cost.or(outer.max_cost),
            };
            run::run(&global, &session, run).await
        }
        _ if outer != SessionFlags::default() => {
            Err(Error::usage("this command takes no `--resume`, `--max-steps` or `--max-cost`")
                .hint("they go with `run`, or with no command"))
        }
        Command::Continue(flags) => run::go_on(&global, flags).await,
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
        Command::Sessions(format) => inspect::sessions(&dirs()?, format),
        Command::Show { id, html: true, .. } => inspect::page(&dirs()?, &id),
        Command::Show { id, request: Some(step), .. } => inspect::request(&dirs()?, &id, step),
        Command::Show { id, full, format, .. } => inspect::show(&dirs()?, &id, full, format),
        Command::Diff { id, a, b, format } => inspect::diff(&dirs()?, &id, (a, b), format),
        Command::Replay { id, format } => inspect::replay(&dirs()?, &id, format),
        Command::Mcp(Mcp::List(format)) => mcp::list(config().await?, format).await,
        Command::Mcp(Mcp::Login { name }) => mcp::login(&config().await?, &name).await,
        Command::Mcp(Mcp::Logout { name }) => mcp::logout(&config().await?, &name).await,
        Command::Trust { yes } => trust::run(&config().await?, yes),
        Command::Schema { of } => {
            let schema = match of {
                Schema::Config => Config::schema(),
                Schema::Events => schemars::schema_for!(ui::Line).into(),
            };
            Ok(writeln!(io::stdout(), "{schema:#}")?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::grammar(), "turnstep", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}
