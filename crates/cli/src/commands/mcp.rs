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

#[derive(Default, Serialize)]
struct Row {
    name: String,
    state: String,
    protocol: Option<String>,
    tools: Vec<String>,
    last_error: Option<String>,
    warnings: Vec<String>,
}

pub(super) async fn list(config: Config, format: Format) -> Result {
    config.warnings().iter().for_each(ui::warn);
    let servers = config.servers().0;
    for server in servers.values() {
        ui::mask_from_now_on(&server.secrets());
    }
    let mut signals = Signals::listen()?;
    let runtime = McpRuntime::builder().servers(servers).start().await;
    let outcome = signals.unless_interrupted(started(&runtime)).await;
    let servers = runtime.servers();
    runtime.shutdown().await;
    outcome.and_then(|()| show(&servers, &config, format))
}

/// The conversation's `/mcp`.
pub(super) async fn obey(agent: &Agent, words: &str) -> Result {
    match words.split_once(' ') {
        Some(("restart", name)) if agent.mcp().restart(name.trim()).await => {
            started(agent.mcp()).await
        }
        Some(("restart", name)) => {
            return Err(
                Error::usage(format!("no MCP server `{name}` is running")).hint("/mcp lists them")
            );
        }
        None if words.is_empty() => {}
        _ => return Err(Error::usage("write it as /mcp, or as /mcp restart NAME")),
    }
    show(&agent.mcp().servers(), &agent.config_now(), Format { json: false })
}

async fn started(runtime: &McpRuntime) {
    runtime.wait_until(|all| all.iter().all(|it| it.state() != ServerState::Starting)).await;
    // Some servers add tools right after they start. A failure shows in the states.
    let _ = runtime.bind().await;
}

fn show(servers: &[Arc<Server>], config: &Config, format: Format) -> Result {
    let mut rows: Vec<_> = servers.iter().map(|server| Row::of(server)).collect();
    rows.extend(config.servers().1.into_iter().map(|(name, why)| {
        let (state, last_error) = match why {
            LeftOut::Untrusted => ("not trusted", None),
            LeftOut::Broken(error) => ("failed", Some(error.message)),
            LeftOut::Disabled => ("disabled", None),
        };
        Row { name, state: state.into(), last_error, ..Row::default() }
    }));
    rows.sort_by(|a, b| a.name.cmp(&b.name));

    if format.json {
        return Ok(ui::print_json(&rows)?);
    }
    if rows.is_empty() {
        ui::status(
            DIM,
            &format!(
                "no servers; add [mcp_servers.NAME] to {}",
                config.dirs().config_file().display()
            ),
        );
    }
    rows.iter().try_for_each(Row::show)
}

impl Row {
    fn of(server: &Server) -> Self {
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
        let protocol = self.protocol.as_ref().map(|it| format!(", MCP {it}")).unwrap_or_default();
        print(BOLD, format!("{}: {}{protocol}", self.name, self.state))?;
        if self.protocol.is_some() {
            print(PLAIN, format!("  tools ({}): {}", self.tools.len(), self.tools.join(", ")))?;
        }
        for trouble in self.last_error.iter().chain(&self.warnings) {
            print(WARN, format!("  {}", trouble.replace('\n', "\n    ")))?;
        }
        if self.state == ServerState::NeedsLogin.to_string() {
            print(PLAIN, format!("  run: turnstep mcp login {}", self.name))?;
        }
        Ok(())
    }
}

pub(super) async fn login(config: &Config, name: &str) -> Result {
    let failed =
        |error| Error::of(&error).hint("check the server's `url`, or use `bearer_token_env_var`");
    let login = Login::start(&http(config, name)?).await.map_err(failed)?;
    ui::status(PLAIN, &format!("To log in to `{name}`, open this in a browser:"));
    print(PLAIN, login.url())?;
    login.finish().await.map_err(|error| Error::of(&error).hint("run the command again"))?;
    ui::status(PLAIN, "Logged in.");
    Ok(())
}

pub(super) async fn logout(config: &Config, name: &str) -> Result {
    let was_in = http(config, name)?.logout().await.map_err(|error| Error::of(&error))?;
    ui::status(PLAIN, if was_in { "Logged out." } else { "There was no login to forget." });
    Ok(())
}

fn http(config: &Config, name: &str) -> Result<Http> {
    let Some(server) = config.server_named(name) else {
        if config.servers().1.contains(&(name.to_owned(), LeftOut::Untrusted)) {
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
