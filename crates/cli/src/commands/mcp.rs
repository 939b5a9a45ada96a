use serde::Serialize;
use turnstep::{
    McpRuntime,
    mcp::{Http, Login, Server, ServerState},
};

use crate::{
    args::Format,
    config::Loaded,
    error::{Error, Result},
    project::Definition,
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

pub(super) async fn list(loaded: Loaded, format: Format) -> Result {
    loaded.warnings.iter().for_each(ui::warn);
    let (servers, problems) = loaded.servers();
    servers.values().for_each(|server| ui::mask_from_now_on(&server.secrets()));
    let mut signals = Signals::listen()?;
    let runtime = McpRuntime::builder().servers(servers).start().await;
    let started = async {
        runtime.wait_until(|all| all.iter().all(|it| it.state() != ServerState::Starting)).await;
        // Some servers add tools right after they start. A failure shows in the states.
        let _ = runtime.bind().await;
    };
    let is_interrupted = tokio::select! { () = started => false, () = signals.next() => true };
    let mut rows: Vec<_> = runtime.servers().iter().map(|server| Row::of(server)).collect();
    runtime.shutdown().await;
    if is_interrupted {
        return Err(Error::interrupted());
    }

    let idle =
        |name: &str, state: &str| Row { name: name.into(), state: state.into(), ..Row::default() };
    rows.extend(loaded.disabled_servers().map(|name| idle(name, "disabled")));
    rows.extend(
        problems
            .iter()
            .map(|it| Row { last_error: Some(it.error.to_string()), ..idle(&it.name, "failed") }),
    );
    let untrusted = loaded.definitions.iter().filter_map(Definition::untrusted_server);
    rows.extend(untrusted.map(|name| idle(name, "not trusted")));
    rows.sort_by(|a, b| a.name.cmp(&b.name));

    if format.json {
        return Ok(ui::print_json(&rows)?);
    }
    if rows.is_empty() {
        ui::status(
            DIM,
            &format!("no servers; add [mcp_servers.NAME] to {}", loaded.dirs.config().display()),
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

pub(super) async fn login(loaded: &Loaded, name: &str) -> Result {
    let failed =
        |error| Error::of(&error).hint("check the server's `url`, or use `bearer_token_env_var`");
    let login = Login::start(&http(loaded, name)?).await.map_err(failed)?;
    ui::status(PLAIN, &format!("To log in to `{name}`, open this in a browser:"));
    print(PLAIN, login.url())?;
    login.finish().await.map_err(|error| Error::of(&error).hint("run the command again"))?;
    ui::status(PLAIN, "Logged in.");
    Ok(())
}

pub(super) async fn logout(loaded: &Loaded, name: &str) -> Result {
    let was_in = http(loaded, name)?.logout().await.map_err(|error| Error::of(&error))?;
    ui::status(PLAIN, if was_in { "Logged out." } else { "There was no login to forget." });
    Ok(())
}

fn http(loaded: &Loaded, name: &str) -> Result<Http> {
    let Some(entry) = loaded.config.mcp_servers.get(name) else {
        if loaded.definitions.iter().any(|it| it.untrusted_server() == Some(name)) {
            return Err(Error::usage(format!("the MCP server `{name}` is not trusted"))
                .hint("review it with `turnstep trust`"));
        }
        return Err(Error::usage(format!("there is no MCP server `{name}`"))
            .hint("`turnstep mcp list` lists them"));
    };
    let http = loaded.server(name, entry)?.as_http().cloned();
    http.ok_or_else(|| {
        Error::usage(format!("`{name}` runs on stdio, where there is no login"))
            .hint("give it its token through `env_vars`")
    })
}
