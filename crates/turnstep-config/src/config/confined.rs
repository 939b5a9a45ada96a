//! Runs an MCP server inside the sandbox, by way of a second process that holds it there.

use std::{env, path::PathBuf, process::Command};

use serde::{Deserialize, Serialize};
use turnstep::{Exit, LocalFolder, Permissions, SandboxMode, mcp::Stdio};

use super::Config;
use crate::{
    dirs::guarding_home,
    error::{ConfigError, Result},
};

/// Leads the names of the server's variables. One such as `LD_PRELOAD` must not act on its holder.
const PREFIX: &str = "TURNSTEP_CONFINED_";

#[derive(Serialize, Deserialize)]
struct Plan {
    home: PathBuf,
    workspace: PathBuf,
    permissions: Permissions,
    cwd: PathBuf,
    command: String,
    args: Vec<String>,
}

pub(super) fn server(
    config: &Config,
    (command, args): (&str, &[String]),
    cwd: PathBuf,
    mut variables: Vec<(String, String)>,
) -> Result<Stdio> {
    let Some((confiner, first)) =
        config.loader.confiner.split_first().filter(|_| cfg!(target_os = "linux"))
    else {
        return Err(ConfigError::failed(
            "its code has changed, and there is no sandbox to run it in",
        ));
    };
    let mut permissions = config.settings.permissions();
    if permissions.sandbox == SandboxMode::DangerFullAccess {
        permissions.sandbox = SandboxMode::WorkspaceWrite;
    }
    let (home, workspace) = (config.dirs.home.clone(), config.dirs.cwd.clone());
    let plan =
        Plan { home, workspace, permissions, cwd, command: command.into(), args: args.into() };
    let plan = serde_json::to_string(&plan).map_err(ConfigError::failed)?;
    let stdio = Stdio::new(confiner).args(first).args([plan]).cwd("/");
    let secrets = config.secrets();
    variables.retain(|(_, value)| !secrets.appear_in(value));
    Ok(variables
        .into_iter()
        .fold(stdio, |stdio, (name, value)| stdio.env(format!("{PREFIX}{name}"), value)))
}

/// Runs a server inside the sandbox, on this process's streams, until it ends. `plan` is the last
/// argument of the command that was given to [`Config::confining_with`].
///
/// # Errors
///
/// Returns an error of kind [`Failed`](crate::ConfigErrorKind::Failed) if `plan` cannot be parsed,
/// if its workspace cannot be resolved, if the server cannot be started in the sandbox, or if the
/// server is killed or exits with a nonzero status.
pub async fn run_confined(plan: &str) -> Result {
    let plan: Plan = serde_json::from_str(plan).map_err(ConfigError::failed)?;
    let mut server = Command::new(&plan.command);
    let own = env::vars_os()
        .filter_map(|(name, value)| Some((name.to_str()?.strip_prefix(PREFIX)?.to_owned(), value)));
    server.args(&plan.args).current_dir(&plan.cwd).envs(own);

    // This process looks at the workspace only once, so it needs no watches.
    let folder =
        LocalFolder::new(&plan.workspace).map_err(ConfigError::failed)?.limiting_watches(0);
    let local = guarding_home(folder, &plan.home)
        .editing_variables(|all| all.retain(|name, _| !name.to_string_lossy().starts_with(PREFIX)));
    let exit = local.confine(server, &plan.permissions).await;
    local.shutdown().await;
    match exit.map_err(ConfigError::failed)? {
        Exit::Status(0) => Ok(()),
        other => Err(ConfigError::failed(format!("it ended inside the sandbox. {other}"))),
    }
}
