//! Runs an MCP server inside the sandbox, by way of a second turnstep that holds it there.

use std::{env, path::PathBuf, process::Command};

use serde::{Deserialize, Serialize};
use turnstep::{Exit, LocalFolder, Permissions, SandboxMode, mcp::Stdio};

use crate::{
    agent,
    config::Loaded,
    error::{Error, Result},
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

pub(crate) fn server(
    loaded: &Loaded,
    (command, args): (&str, &[String]),
    cwd: PathBuf,
    mut variables: Vec<(String, String)>,
) -> Result<Stdio> {
    if !cfg!(target_os = "linux") {
        return Err(Error::failed("its code has changed, and there is no sandbox to run it in"));
    }
    let mut permissions = loaded.config.permissions();
    if permissions.sandbox == SandboxMode::DangerFullAccess {
        permissions.sandbox = SandboxMode::WorkspaceWrite;
    }
    let (home, workspace) = (loaded.dirs.home.clone(), loaded.dirs.cwd.clone());
    let plan =
        Plan { home, workspace, permissions, cwd, command: command.into(), args: args.into() };
    let plan = serde_json::to_string(&plan).map_err(|error| Error::of(&error))?;
    // Our own file may lie in the workspace too, but this is the program that is running.
    let stdio = Stdio::new("/proc/self/exe").args(["confine", &plan]).cwd("/");
    let secrets = loaded.secrets();
    variables.retain(|(_, value)| !secrets.appear_in(value));
    Ok(variables
        .into_iter()
        .fold(stdio, |stdio, (name, value)| stdio.env(format!("{PREFIX}{name}"), value)))
}

pub(crate) async fn hold(plan: &str) -> Result {
    let plan: Plan = serde_json::from_str(plan).map_err(|error| Error::of(&error))?;
    let mut server = Command::new(&plan.command);
    let own = env::vars_os()
        .filter_map(|(name, value)| Some((name.to_str()?.strip_prefix(PREFIX)?.to_owned(), value)));
    server.args(&plan.args).current_dir(&plan.cwd).envs(own);

    let local = agent::local(LocalFolder::new(&plan.workspace)?, &plan.home)
        .editing_variables(|all| all.retain(|name, _| !name.to_string_lossy().starts_with(PREFIX)));
    let exit = local.confine(server, &plan.permissions).await;
    local.shutdown().await;
    match exit.map_err(|error| Error::of(&error))? {
        Exit::Status(0) => Ok(()),
        other => Err(Error::failed(format!("it ended inside the sandbox. {other}"))),
    }
}
