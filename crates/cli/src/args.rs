//! The command line: its commands, flags and help texts.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{
    Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum,
    error::{ContextKind, ContextValue, ErrorKind},
};

const GLOBAL_HEADING: &str = "Global options";
const OVERRIDES_ID: &str = "overrides";

/// An agent in which what the model saw and what gets executed never drift apart.
///
/// With no command, it starts a conversation in the terminal.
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
    /// Parses the command line. This exits the process if it is invalid, or if it only asks for help.
    pub(crate) fn from_command_line() -> Self {
        let matches = Self::clap_command()
            .try_get_matches()
            .unwrap_or_else(|error| add_run_tip(error).exit());
        let mut args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let mut level = Some(&matches);
        while let Some(matches) = level {
            let overrides = matches.get_many::<String>(OVERRIDES_ID).unwrap_or_default();
            args.global.overrides.extend(overrides.cloned());
            level = matches.subcommand().map(|(_, matches)| matches);
        }
        args
    }

    /// Returns the whole definition of the command line, including `-c`.
    pub(crate) fn clap_command() -> clap::Command {
        add_override_flag(Self::command())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = GLOBAL_HEADING)]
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
    /// The value of each `-c`, in order.
    #[arg(skip)]
    pub(crate) overrides: Vec<String>,
}

#[derive(clap::Args, Default, PartialEq)]
pub(crate) struct SessionFlags {
    /// Resume a session; `last` is the newest one in this directory
    #[arg(long, value_name = "ID")]
    pub(crate) resume: Option<String>,
    /// Give up on a turn after this many steps [default: 1000]
    #[arg(long, value_name = "N")]
    pub(crate) max_steps: Option<NonZeroUsize>,
    /// Give up on a turn once it has cost this many US dollars
    #[arg(long, value_name = "USD", value_parser = parse_dollars, allow_negative_numbers = true)]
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
    /// Print each event as a line of JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// When a call needs approval, pause the turn and exit with code 3
    #[arg(long)]
    pub(crate) pause: bool,
}

#[derive(clap::Args)]
pub(crate) struct RunFlags {
    /// The task; piped text is added to it, and `-` reads the whole prompt from stdin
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
    /// The session's id, a unique part of it, its file, or `last`
    pub(crate) id: String,
    /// Run this call; may be repeated
    #[arg(long, value_name = "CALL")]
    pub(crate) approve: Vec<String>,
    /// Run this call of a script, and do not ask the same again in that script; may be repeated
    #[arg(long, value_name = "CALL")]
    pub(crate) approve_for_script: Vec<String>,
    /// Refuse this call; may be repeated
    #[arg(long, value_name = "CALL")]
    pub(crate) deny: Vec<String>,
    /// Tell the model why the call was refused
    #[arg(long, value_name = "TEXT", requires = "deny")]
    pub(crate) reason: Option<String>,
    #[command(flatten)]
    pub(crate) turn: TurnFlags,
}

#[derive(clap::Args)]
pub(crate) struct RerunFlags {
    /// The session's id, a unique part of it, its file, or `last`
    pub(crate) id: String,
    /// Use the system prompt in this file, instead of the recorded one
    #[arg(long, value_name = "FILE")]
    pub(crate) system_prompt: Option<PathBuf>,
    /// Stop once the requests have cost this many US dollars
    #[arg(long, value_name = "USD", value_parser = parse_dollars, allow_negative_numbers = true)]
    pub(crate) max_cost: Option<f64>,
    /// Print each step, and then the totals, as a line of JSON
    #[arg(long)]
    pub(crate) json: bool,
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
    /// Continue a turn that was paused or killed
    Continue(ContinueFlags),
    /// Show what the last turn did to files, as a diff
    Changes {
        /// The session's id, a unique part of it, its file, or `last`
        id: String,
    },
    /// Revert what the last turn did to files; repeat to go further back
    Undo {
        /// The session's id, a unique part of it, its file, or `last`
        id: String,
    },
    /// Reapply the changes that the last undo reverted
    Redo {
        /// The session's id, a unique part of it, its file, or `last`
        id: String,
    },
    /// Copy a session, and print the new one's id
    Fork {
        /// The session's id, a unique part of it, its file, or `last`
        id: String,
        /// Copy only the first N turns
        #[arg(long, value_name = "N")]
        turns: Option<usize>,
    },
    /// Show what the model would see here, without calling it
    Step {
        /// The prompt to capture the step for
        prompt: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List the recorded sessions
    Sessions(Format),
    /// Show a session's turns and steps
    Show {
        /// The session's id, a unique part of it, its file, or `last`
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
        /// The session's id, a unique part of it, its file, or `last`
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
        /// The session's id, a unique part of it, its file, or `last`
        id: String,
        #[command(flatten)]
        format: Format,
    },
    /// Send a session's steps to the configured model, run no tool, and show where the replies differ
    Rerun(RerunFlags),
    /// List MCP servers, or log in to one
    #[command(subcommand)]
    Mcp(McpCommand),
    /// Review and trust the servers and settings that this project defines
    Trust {
        /// Trust them without asking
        #[arg(long)]
        yes: bool,
    },
    /// Print a JSON Schema
    Schema {
        /// The schema to print
        #[arg(value_name = "WHAT")]
        kind: SchemaKind,
    },
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Run the demo's MCP server
    #[command(hide = true)]
    DemoServer { socket: PathBuf },
    /// Run an MCP server inside the sandbox
    #[command(hide = true)]
    Confine { plan: String },
}

#[derive(Subcommand)]
pub(crate) enum McpCommand {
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
pub(crate) enum SchemaKind {
    /// config.toml
    Config,
    /// A line of `run --json`
    Events,
}

fn parse_dollars(text: &str) -> Result<f64, &'static str> {
    match text.trim_start_matches('$').parse() {
        Ok(dollars) if (1e-9..=1e9).contains(&dollars) => Ok(dollars),
        _ => Err("expected an amount above 0, such as 0.50"),
    }
}

/// Adds `-c` to `command` and to each of its subcommands. It cannot be a global flag, because clap
/// would then drop the values before a subcommand whenever there is one after it.
fn add_override_flag(command: clap::Command) -> clap::Command {
    let flag = Arg::new(OVERRIDES_ID)
        .short('c')
        .value_name("KEY=VALUE")
        .action(ArgAction::Append)
        .help("Override a key of the config, such as -c sandbox_mode=read-only")
        .help_heading(GLOBAL_HEADING);
    command.arg(flag).mut_subcommands(add_override_flag)
}

/// Suggests `turnstep run` for an unknown command that resembles no real one. Other agents accept a
/// prompt in that position, so people try it here too.
fn add_run_tip(mut error: clap::Error) -> clap::Error {
    let has_suggestion = error.get(ContextKind::SuggestedSubcommand).is_some();
    if error.kind() == ErrorKind::InvalidSubcommand && !has_suggestion {
        let tip = "to give the agent a task, use: turnstep run \"PROMPT\"";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}
