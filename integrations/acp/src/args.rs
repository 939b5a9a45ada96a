use std::num::NonZeroUsize;

use clap::{Parser, Subcommand};
use turnstep_config::Override;

/// Serves turnstep to an editor, by the Agent Client Protocol on stdin and stdout.
///
/// Name this program in the editor's settings. It shares config, trust and sessions with `turnstep`.
#[derive(Parser)]
#[command(version, disable_help_subcommand = true)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) flags: Flags,
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
}

// What holds for every session.
#[derive(Clone, clap::Args)]
pub(crate) struct Flags {
    /// Sets any key of the config, and may be repeated
    #[arg(short = 'c', value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Stops a turn that has no answer after N Steps [default: 1000]
    #[arg(long, value_name = "N")]
    pub(crate) max_steps: Option<NonZeroUsize>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Runs an MCP server inside the sandbox
    #[command(hide = true)]
    Confine { plan: String },
}

impl Flags {
    /// These are read for each session, since an editor shows that error, but hides our stderr.
    pub(crate) fn overrides(&self) -> crate::error::Result<Vec<Override>> {
        self.settings.iter().map(|it| Ok(Override::parse("-c", it)?)).collect()
    }
}
