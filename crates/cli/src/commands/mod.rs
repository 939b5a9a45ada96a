mod chat;
mod demo;
mod inspect;
mod mcp;
mod run;
mod step;
mod trust;

use std::io::{self, Write};

use turnstep::{
    HttpModel, Secrets, Turn,
    capture::{Capturer, Sources},
};

use crate::{
    agent,
    args::{Args, Command, GlobalFlags, Mcp, Schema, SessionFlags},
    config::{Config, Loaded, Loader},
    error::{Error, Result},
    home::Dirs,
    ui,
};

pub(crate) async fn run(Args { command, session: outer, global }: Args) -> Result {
    let Some(command) = command else { return chat::run(&global, &outer).await };
    let dirs = || Dirs::find(&global);
    match command {
        Command::Run { prompt, json, session } => {
            let (resume, max_steps) =
                (session.resume.or(outer.resume), session.max_steps.or(outer.max_steps));
            run::run(&global, &SessionFlags { resume, max_steps }, prompt, json).await
        }
        _ if outer.resume.is_some() || outer.max_steps.is_some() => {
            Err(Error::usage("this command takes neither `--resume` nor `--max-steps`")
                .hint("they go with `run`, or with no command"))
        }
        Command::Demo => demo::run().await,
        Command::DemoServer { socket } => demo::serve(&socket).await,
        Command::Confine { plan } => crate::confined::hold(&plan).await,
        Command::Step { prompt, format } => step::run(&global, prompt.as_deref(), format).await,
        Command::Sessions(format) => inspect::sessions(&dirs()?, format),
        Command::Show { id, request: Some(step), .. } => inspect::request(&dirs()?, &id, step),
        Command::Show { id, request: None, format } => inspect::show(&dirs()?, &id, format),
        Command::Diff { id, a, b, format } => inspect::diff(&dirs()?, &id, (a, b), format),
        Command::Replay { id, format } => inspect::replay(&dirs()?, &id, format),
        Command::Mcp(Mcp::List(format)) => {
            mcp::list(load_with_plugins(&global).await?, format).await
        }
        Command::Mcp(Mcp::Login { name }) => {
            mcp::login(&load_with_plugins(&global).await?, &name).await
        }
        Command::Mcp(Mcp::Logout { name }) => {
            mcp::logout(&load_with_plugins(&global).await?, &name).await
        }
        Command::Trust { yes } => trust::run(&load_with_plugins(&global).await?, yes),
        Command::Schema { of } => {
            let schema = match of {
                Schema::Config => schemars::schema_for!(Config),
                Schema::Events => schemars::schema_for!(ui::Line),
            };
            Ok(writeln!(io::stdout(), "{:#}", schema.as_value())?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::grammar(), "turnstep", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

/// The config and its model, for commands that call it.
fn load_with_model(flags: &GlobalFlags) -> Result<(Loader, Loaded, HttpModel)> {
    let loader = Loader::open(flags)?;
    let loaded = loader.load();
    // A setting that was left out may be why there is no model.
    let model = loaded.model().inspect_err(|_| loaded.warnings.iter().for_each(ui::warn))?;
    Ok((loader, loaded, model))
}

/// The config with the plugins' servers in it, for commands that capture no Step of their own.
async fn load_with_plugins(flags: &GlobalFlags) -> Result<Loaded> {
    let mut loader = Loader::open(flags)?;
    let loaded = loader.load();
    let turn = Turn::builder().environment(agent::folder(&loaded)?).build();
    let mut capturer =
        Capturer::new(Sources::default().project_docs(agent::project_docs(&loaded.config)));
    let step = capturer.steps(&Secrets::default()).capture(&turn, &[]).await;
    let step = step.map_err(|error| Error::of(&error))?;
    loader.plugins =
        step.environments().iter().flat_map(|place| place.plugins()).cloned().collect();
    let mut loaded = loader.load();
    // A broken plugin would otherwise look like one with no servers.
    loaded.warnings.extend_from_slice(step.warnings());
    Ok(loaded)
}
