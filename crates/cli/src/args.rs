use std::{num::NonZeroUsize, path::PathBuf};

use clap::{
    Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum,
    error::{ContextKind, ContextValue, ErrorKind},
};

const EVERYWHERE: &str = "Everywhere";
const OVERRIDES: &str = "overrides";

/// An agent in which what the model saw and what gets executed never drift apart.
///
/// With no command, it holds a conversation in the terminal.
#[derive(Parser)]
#[command(name = "turnstep", version)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) session: SessionFlags,
    #[command(flatten)]
    pub(crate) global: GlobalFlags,
}

impl Args {
    /// Reads the command line. It ends the process if that is wrong, or only asks for help.
    pub(crate) fn read() -> Self {
        let matches = Self::grammar().try_get_matches().unwrap_or_else(|it| with_tip(it).exit());
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let levels = std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1));
        let overrides = levels.filter_map(|level| level.get_many::<String>(OVERRIDES));
        args.global.overrides = overrides.flatten().cloned().collect();
        args
    }

    pub(crate) fn grammar() -> clap::Command {
        with_overrides(Self::command())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = EVERYWHERE)]
pub(crate) struct GlobalFlags {
    /// Work in this directory
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub(crate) directory: Option<PathBuf>,
    /// Use this model
    #[arg(long, short, global = true)]
    pub(crate) model: Option<String>,
    /// Use this provider: a built-in one, such as anthropic, gemini or ollama, or your own
    #[arg(long, global = true)]
    pub(crate) provider: Option<String>,
    /// Each `-c`, in order.
    #[arg(skip)]
    pub(crate) overrides: Vec<String>,
}

#[derive(clap::Args, Default, PartialEq)]
pub(crate) struct SessionFlags {
    /// Go on with a session; `last` is this directory's newest
    #[arg(long, value_name = "ID")]
    pub(crate) resume: Option<String>,
    /// Give up on a turn after this many steps [default: 1000]
    #[arg(long, value_name = "N")]
    pub(crate) max_steps: Option<NonZeroUsize>,
    /// Give up on a turn once it has cost this many US dollars
    #[arg(long, value_name = "USD", value_parser = dollars, allow_negative_numbers = true)]
    pub(crate) max_cost: Option<f64>,
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct TurnFlags {
    /// Print one event a line
    #[arg(long)]
    pub(crate) json: bool,
    /// When a call needs approval, stop with exit code 3; `continue` goes on
    #[arg(long)]
    pub(crate) pause: bool,
}

#[derive(clap::Args)]
pub(crate) struct RunFlags {
    /// What to do; piped text is added to it, and `-` reads it all from stdin
    pub(crate) prompt: String,
    /// Attach an image or a PDF; may be repeated
    #[arg(short = 'i', long = "image", value_name = "FILE")]
    pub(crate) attachments: Vec<PathBuf>,
    /// Print one JSON value that fits this JSON Schema, or fail
    #[arg(long, value_name = "FILE")]
    pub(crate) output_schema: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) turn: TurnFlags,
}

#[derive(clap::Args)]
pub(crate) struct ContinueFlags {
    /// The session, a part of its id, its file, or `last`
    pub(crate) id: String,
    /// Run this call; may be repeated
    #[arg(long, value_name = "CALL")]
    pub(crate) approve: Vec<String>,
    /// Refuse this call; may be repeated
    #[arg(long, value_name = "CALL")]
    pub(crate) deny: Vec<String>,
    /// Tell the model why
    #[arg(long, value_name = "TEXT", requires = "deny")]
    pub(crate) reason: Option<String>,
    #[command(flatten)]
    pub(crate) turn: TurnFlags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show a whole turn, with no key and no network
    Demo {
        /// Print it as one self-contained page
        #[arg(long)]
        html: bool,
    },
    /// Run one turn, and print the answer
    Run {
        #[command(flatten)]
        run: RunFlags,
        #[command(flatten)]
        session: SessionFlags,
    },
    /// Go on with a turn that was paused or killed
    Continue(ContinueFlags),
    /// Show what the last turn did to files, as a diff
    Changes {
        /// The session, a part of its id, its file, or `last`
        id: String,
    },
    /// Revert what the last turn did to files; again, the turn before
    Undo {
        /// The session, a part of its id, its file, or `last`
        id: String,
    },
    /// Take back the last undo
    Redo {
        /// The session, a part of its id, its file, or `last`
        id: String,
    },
    /// Copy a session, and print the new one's id
    Fork {
        /// The session, a part of its id, its file, or `last`
        id: String,
        /// Copy only the first N turns
        #[arg(long, value_name = "N")]
        turns: Option<usize>,
    },
    /// Show what the model would see here; calls no model
    Step {
        /// The input to capture it for
        prompt: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List the recorded sessions
    Sessions(Format),
    /// Show a session's turns and steps
    Show {
        /// The session, a part of its id, its file, or `last`
        id: String,
        /// Print the exact bytes that were sent in this step
        #[arg(long, value_name = "N")]
        request: Option<u64>,
        /// Show whole inputs, replies, calls, results and diffs
        #[arg(long, conflicts_with = "request")]
        full: bool,
        /// Print one self-contained page
        #[arg(long, conflicts_with_all = ["json", "request", "full"])]
        html: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show what changed between two steps of a session
    Diff {
        /// The session, a part of its id, its file, or `last`
        id: String,
        /// The first step, counted from 1
        a: u64,
        /// The second step
        b: u64,
        #[command(flatten)]
        format: Format,
    },
    /// Rebuild every request of a session from its journal, and check it
    Replay {
        /// The session, a part of its id, its file, or `last`
        id: String,
        #[command(flatten)]
        format: Format,
    },
    /// List MCP servers, or log in to one
    #[command(subcommand)]
    Mcp(Mcp),
    /// Review and trust the servers and settings that this project defines
    Trust {
        /// Trust them without asking
        #[arg(long)]
        yes: bool,
    },
    /// Print a JSON Schema
    Schema {
        /// Of what
        #[arg(value_name = "WHAT")]
        of: Schema,
    },
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// The demo's MCP server
    #[command(hide = true)]
    DemoServer { socket: PathBuf },
    /// Holds an MCP server inside the sandbox
    #[command(hide = true)]
    Confine { plan: String },
}

#[derive(Subcommand)]
pub(crate) enum Mcp {
    /// Start each server, and show its state, protocol, tools and last error
    List(Format),
    /// Log in to an HTTP server with OAuth
    Login {
        /// The server's name in the config
        name: String,
    },
    /// Forget a server's tokens
    Logout {
        /// The server's name in the config
        name: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Schema {
    /// config.toml
    Config,
    /// A line of `run --json`
    Events,
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let dollars = text.trim_start_matches('$').parse().ok();
    dollars.filter(|it| (1e-9..=1e9).contains(it)).ok_or("expected an amount above 0, such as 0.50")
}

/// Each level gets its own `-c`. Of a global one, clap would drop those before the command as soon
/// as one came after it.
fn with_overrides(command: clap::Command) -> clap::Command {
    let overrides = Arg::new(OVERRIDES)
        .short('c')
        .value_name("KEY=VALUE")
        .action(ArgAction::Append)
        .help("Override a key of the config, such as -c sandbox_mode=read-only")
        .help_heading(EVERYWHERE);
    command.arg(overrides).mut_subcommands(with_overrides)
}

/// Other agents take a prompt with no command, so people try that here.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let is_far_off = error.get(ContextKind::SuggestedSubcommand).is_none();
    if error.kind() == ErrorKind::InvalidSubcommand && is_far_off {
        let tip = "to give the agent a task, use: turnstep run \"PROMPT\"";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}
