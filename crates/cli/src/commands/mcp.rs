//! `turnstep mcp` and `/mcp`: lists and restarts MCP servers, and logs in to them.

use std::sync::Arc;

use serde::Serialize;
use turnstep::{
    McpRuntime,
    mcp::{Http, Login, Server, ServerState},
};
use turnstep_config::{Agent, Config, LeftOut};

use crate::{
    args::Format,
    error::{Error, Result},
    ui::{self, BOLD, DIM, PLAIN, Signals, WARN, print},
};

/// One server in the list. This is also the JSON of `mcp list --json`.
#[derive(Default, Serialize)]
struct ServerRow {
    name: String,
    state: String,
    protocol: Option<String>,
    tools: Vec<String>,
    last_error: Option<String>,
    warnings: Vec<String>,
}

pub(super) async fn list(config: Config, format: Format) -> Result {
    config.warnings().iter().for_each(ui::warn);
    let (servers, _) = config.servers();
    for server in servers.values() {
        ui::mask_secrets(&server.secrets());
    }
    let mut signals = Signals::listen()?;
    let runtime = McpRuntime::builder().servers(servers).start().await;
    let outcome = signals.unless_interrupted(wait_until_started(&runtime)).await;
    let servers = runtime.servers();
    runtime.shutdown().await;
    outcome.and_then(|()| show(&servers, &config, format))
}

/// Runs `/mcp` or `/mcp restart NAME`.
pub(super) async fn slash_command(agent: &Agent, arguments: &str) -> Result {
    if let Some(name) = arguments.strip_prefix("restart ") {
        let name = name.trim();
        if !agent.mcp().restart(name).await {
            let error = Error::usage(format!("no MCP server `{name}` is running"));
            return Err(error.hint("/mcp lists them"));
        }
        wait_until_started(agent.mcp()).await;
    } else if !arguments.is_empty() {
        return Err(Error::usage("write it as /mcp, or as /mcp restart NAME"));
    }
    show(&agent.mcp().servers(), &agent.config_now(), Format { json: false })
}

async fn wait_until_started(runtime: &McpRuntime) {
    let has_started = |server: &Arc<Server>| server.state() != ServerState::Starting;
    runtime.wait_until(|servers| servers.iter().all(has_started)).await;
    // Binding picks up the tools that some servers add right after they start. Its error can be
    // ignored, because each server's state shows the failure.
    let _ = runtime.bind().await;
}

fn show(servers: &[Arc<Server>], config: &Config, format: Format) -> Result {
    let mut rows: Vec<_> = servers.iter().map(|server| ServerRow::new(server)).collect();
    let (_, left_out) = config.servers();
    for (name, reason) in left_out {
        let (state, last_error) = match reason {
            LeftOut::Untrusted => ("not trusted", None),
            LeftOut::Broken(error) => ("failed", Some(error.message)),
            LeftOut::Disabled => ("disabled", None),
        };
        rows.push(ServerRow { name, state: state.into(), last_error, ..ServerRow::default() });
    }
    rows.sort_by(|a, b| a.name.cmp(&b.name));

    if format.json {
        return Ok(ui::print_json(&rows)?);
    }
    if rows.is_empty() {
        let file = config.dirs().config_file();
        ui::status(DIM, &format!("no servers; add [mcp_servers.NAME] to {}", file.display()));
    }
    rows.iter().try_for_each(ServerRow::show)
}

impl ServerRow {
    fn new(server: &Server) -> Self {
        Self {
            name: server.name().to_owned(),
            state: server.state().to_string(),
            protocol: server.protocol().map(str::to_owned),
            tools: server.tool_names().map(str::to_owned).collect(),
            last_error: server.last_error().map(str::to_owned),
            warnings: server.warnings().to_vec(),
        }
    }

    fn show(&self) -> Result {
        let protocol =
            self.protocol.as_ref().map(|version| format!(", MCP {version}")).unwrap_or_default();
        print(BOLD, format!("{}: {}{protocol}", self.name, self.state))?;
        if self.protocol.is_some() {
            print(PLAIN, format!("  tools ({}): {}", self.tools.len(), self.tools.join(", ")))?;
        }
        for problem in self.last_error.iter().chain(&self.warnings) {
            print(WARN, format!("  {}", problem.replace('\n', "\n    ")))?;
        }
        if self.state == ServerState::NeedsLogin.to_string() {
            print(PLAIN, format!("  run: turnstep mcp login {}", self.name))?;
        }
        Ok(())
    }
}

pub(super) async fn login(config: &Config, name: &str) -> Result {
    let failed = |error| {
        Error::with_causes(&error).hint("check the server's `url`, or use `bearer_token_env_var`")
    };
    let login = Login::start(&http_server(config, name)?).await.map_err(failed)?;
    ui::status(PLAIN, &format!("To log in to `{name}`, open this in a browser:"));
    print(PLAIN, login.url())?;
    login
        .finish()
        .await
        .map_err(|error| Error::with_causes(&error).hint("run the command again"))?;
    ui::status(PLAIN, "Logged in.");
    Ok(())
}

pub(super) async fn logout(config: &Config, name: &str) -> Result {
    let was_logged_in =
        http_server(config, name)?.logout().await.map_err(|error| Error::with_causes(&error))?;
    ui::status(PLAIN, if was_logged_in { "Logged out." } else { "There was no login to forget." });
    Ok(())
}

/// Returns the settings of the HTTP server with this name.
fn http_server(config: &Config, name: &str) -> Result<Http> {
    let Some(server) = config.server_named(name) else {
        let (_, left_out) = config.servers();
        if left_out.contains(&(name.to_owned(), LeftOut::Untrusted)) {
            return Err(Error::usage(format!("the MCP server `{name}` is not trusted"))
                .hint("review it with `turnstep trust`"));
        }
        return Err(Error::usage(format!("there is no MCP server `{name}`"))
            .hint("`turnstep mcp list` lists them"));
    };
    let http = server?.as_http().cloned();
    http.ok_or_else(|| {
        Error::usage(format!("`{name}` runs on stdio, where there is no login"))
            .hint("give it its token through `env_vars`")
    })
}
