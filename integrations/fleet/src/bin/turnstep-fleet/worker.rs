//! The worker, with sessions as the CLI would build them here.

use std::{env, error::Error, io, num::NonZeroUsize};

use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};
use turnstep::{CancellationToken, Model, SessionBuilder};
use turnstep_config::{Agent, Config, ConfigError, Dirs, Override, as_coding_agent};
use turnstep_fleet::{Assignment, Fleet, Worker};

use crate::tell;

pub(crate) async fn run(
    fleet: Fleet,
    queue: &str,
    turns: NonZeroUsize,
    overrides: &[String],
) -> Result<(), Box<dyn Error>> {
    let overrides: Result<Vec<_>, _> =
        overrides.iter().map(|it| Override::parse("-c", it)).collect();
    let config = Config::load(Dirs::new(Dirs::usual_home()?, ".")?, overrides?)?;
    config.warnings().iter().for_each(|it| tell("warning", it));
    let (model, _) = (config.model()?, config.fallbacks()?);
    let [mut terminations, mut interrupts] =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let ours = ["turnstep_fleet", "turnstep_postgres"].map(|it| (it, Level::INFO));
    let log = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(false);
    tracing_subscriber::registry()
        .with(log)
        .with(Targets::new().with_targets(ours).with_target("temporalio_client", Level::WARN))
        .init();

    let agent = Agent::start(config.confining_with(["/proc/self/exe", "confine"])).await?;
    // Whoever can reach the engines can approve a call, so no command is told where they are.
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let names = names.filter(|it| it == "TURNSTEP_POSTGRES_URL" || it.starts_with("TEMPORAL_"));
    let agent = names.fold(agent.on_notice(|it| tell("warning", it)), Agent::withholding);
    let cwd = agent.config().dirs().cwd.display();
    tell("starting", &format!("queue {queue}, model {}, in {cwd}", model.name()));

    let (for_sessions, stop) = (agent.clone(), CancellationToken::new());
    let worker = Worker::new(fleet, move |it| std::future::ready(session(&for_sessions, it)));
    let mut signalled =
        async || tokio::select! { _ = terminations.recv() => (), _ = interrupts.recv() => () };
    let signalled_twice = async {
        signalled().await;
        tell("stopping", "running calls end first; signal again to leave at once");
        stop.cancel();
        signalled().await;
    };
    tokio::select! {
        served = worker.turns_at_once(turns.get()).run(stop.cancelled()) => {
            agent.shutdown().await;
            Ok(served?)
        }
        // As after a kill, no result of a call that is cut short may be recorded as its own.
        () = signalled_twice => std::process::exit(130),
    }
}

/// A turn that goes on may have begun on models that the config no longer names.
fn session(
    agent: &Agent,
    Assignment { terms, .. }: Assignment,
) -> Result<SessionBuilder, ConfigError> {
    agent.take_warnings().iter().for_each(|it| tell("warning", it));
    let recorded = terms.iter().flat_map(|terms| agent.config().models_of(&terms.models));
    let builder = as_coding_agent(agent.session(agent.config().model()?)?);
    Ok(recorded.flatten().fold(builder, SessionBuilder::fallback))
}
