//! The `turnstep-fleet` command: flags, and a worker whose sessions come from the home's config.

mod follow;
mod worker;

use std::{
    error::Error,
    io::{self, Write},
    num::NonZeroUsize,
    process::ExitCode,
};

use clap::{Args, Parser, Subcommand};
use turnstep_config::ConfigError;
use turnstep_fleet::{Decisions, Fleet, FleetError, postgres::StoreError};
use turnstep_text::{error_chain, escape_controls};

use self::follow::{follow, send};

type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Runs turnstep's sessions on many machines. It finds PostgreSQL by TURNSTEP_POSTGRES_URL, and
/// Temporal by its own variables, such as TEMPORAL_ADDRESS.
#[derive(Parser)]
#[command(name = "turnstep-fleet", version)]
struct Flags {
    #[command(subcommand)]
    command: Command,
    /// The workers to give a new session to, or to be one of
    #[arg(long, global = true, value_name = "NAME", default_value = "turnstep")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    queue: String,
}

#[derive(Subcommand)]
enum Command {
    /// Serve sessions, with the home's config and this working directory
    Worker {
        /// How many turns may run here at once
        #[arg(long, value_name = "N", default_value = "100")]
        turns: NonZeroUsize,
        /// Set a key of the config, as `turnstep -c` does
        #[arg(short = 'c', long = "config", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
    /// Run one turn. A call that needs approval pauses it, with exit code 3
    Run {
        prompt: String,
        /// The session; a new id starts one
        #[arg(long, value_name = "ID")]
        session: Option<String>,
        #[command(flatten)]
        flags: RequestFlags,
    },
    /// Go on with a paused turn
    Continue {
        id: String,
        /// Let this call run
        #[arg(long, value_name = "CALL")]
        approve: Vec<String>,
        /// Let this call of a script run, and do not ask the same again in that script
        #[arg(long, value_name = "CALL")]
        approve_for_script: Vec<String>,
        /// Refuse this call
        #[arg(long, value_name = "CALL")]
        deny: Vec<String>,
        /// What the model is told of each refusal
        #[arg(long, value_name = "TEXT", requires = "deny")]
        reason: Option<String>,
        #[command(flatten)]
        flags: RequestFlags,
    },
    /// Add input to the turn that is running or paused
    Steer {
        id: String,
        input: String,
        #[command(flatten)]
        flags: RequestFlags,
    },
    /// End the turn that is running or paused
    Cancel {
        id: String,
        #[command(flatten)]
        flags: RequestFlags,
    },
    /// Print a session's events as JSON, and wait for more
    Follow {
        id: String,
        /// Start after the event with this cursor
        #[arg(long, value_name = "CURSOR", default_value = "0")]
        after: u64,
    },
    /// Print a session as a journal file, for `turnstep show` and `turnstep replay`
    Export { id: String },
    /// List the sessions' ids
    Sessions,
    /// Delete a session
    Delete { id: String },
    #[command(hide = true)]
    Confine { plan: String },
}

#[derive(Args)]
struct RequestFlags {
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    /// Name the request, so that it is served once however often it is sent
    #[arg(long)]
    key: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    run(Flags::parse()).await.unwrap_or_else(|error| report(&*error))
}

async fn run(Flags { command, queue }: Flags) -> Outcome {
    let fleet = async || Fleet::from_env().await.map(|fleet| fleet.queue(&queue));
    let store = Fleet::store_from_env;
    match command {
        Command::Worker { turns, overrides } => {
            worker::run(fleet().await?, &queue, turns, &overrides).await?
        }
        Command::Run { prompt, session, flags } => {
            let id = session.or(flags.key.clone()).unwrap_or_else(random_id);
            let session = fleet().await?.session(id);
            return send(&session, session.prompt(words(prompt)?), flags, false).await;
        }
        Command::Continue { id, approve, approve_for_script, deny, reason, flags } => {
            let (session, reason) = (fleet().await?.session(id), reason.unwrap_or_default());
            let decisions = approve.iter().fold(Decisions::new(), Decisions::approve);
            let decisions =
                approve_for_script.iter().fold(decisions, Decisions::approve_for_script);
            let decisions = deny.iter().fold(decisions, |it, id| it.deny(id, &reason));
            return send(&session, session.continue_turn(decisions), flags, false).await;
        }
        Command::Steer { id, input, flags } => {
            let session = fleet().await?.session(id);
            return send(&session, session.steer(words(input)?), flags, false).await;
        }
        Command::Cancel { id, flags } => {
            let session = fleet().await?.session(id);
            return send(&session, session.cancel(), flags, true).await;
        }
        Command::Follow { id, after } => follow(fleet().await?.session(id).follow(after)).await?,
        Command::Export { id } => store().await?.recording(&id).await?.export(io::stdout())?,
        Command::Sessions => {
            let (store, mut after) = (store().await?, String::new());
            while let page @ [.., last] = &store.list(&after, 1_000).await?[..] {
                page.iter()
                    .try_for_each(|it| writeln!(io::stdout(), "{}", escape_controls(&it.id)))?;
                after.clone_from(&last.id);
            }
        }
        Command::Delete { id } if store().await?.delete(&id).await? => {}
        Command::Delete { id } => Err(StoreError::NoSuchSession(id))?,
        Command::Confine { plan } => turnstep_config::run_confined(&plan).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn random_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn words(text: String) -> Result<String, FleetError> {
    let is_empty = text.trim().is_empty();
    (!is_empty).then_some(text).ok_or_else(|| FleetError::OverLimit("the prompt is empty".into()))
}

/// The exit codes are the CLI's.
fn report(error: &(dyn Error + 'static)) -> ExitCode {
    let (fleet, config) = (error.downcast_ref::<FleetError>(), error.downcast_ref::<ConfigError>());
    let store = match fleet {
        Some(FleetError::Store(error)) => Some(error),
        _ => error.downcast_ref::<StoreError>(),
    };
    if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    tell("error", &error_chain(error));
    let hint = fleet.and_then(FleetError::hint).or(store.and_then(StoreError::hint));
    hint.or(config.and_then(|it| it.hint.as_deref())).into_iter().for_each(|it| tell("hint", it));
    let is_usage = config.is_some()
        || matches!(
            fleet,
            Some(FleetError::NoDatabase | FleetError::KeyReused(_) | FleetError::OverLimit(_))
        )
        || matches!(
            store,
            Some(StoreError::BadUrl(_) | StoreError::BadId | StoreError::NoSuchSession(_))
        );
    ExitCode::from(if is_usage { 2 } else { 1 })
}

/// A line on stderr. If that is gone, there is nobody to tell.
fn tell(label: &str, text: &str) {
    let _ = writeln!(io::stderr(), "{label}: {}", escape_controls(text));
}
