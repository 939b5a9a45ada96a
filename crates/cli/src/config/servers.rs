//! From `[mcp_servers]` to the runtime's definitions.

use std::time::Duration;

use serde::Deserialize;
use turnstep::{
    ServerConfig,
    mcp::{Http, Servers, Stdio, TokenStore},
};

use super::{Config, Layer, Loaded, ServerEntry, model::variable, settings::PassedVariable};
use crate::{
    confined,
    error::{Error, Result},
};

const TRANSPORT_HINT: &str = "give `command` for a server on stdio, or `url` for one on HTTP";

/// A server that cannot be started as it is configured.
pub(crate) struct Problem {
    pub(crate) name: String,
    pub(crate) error: Error,
    pub(crate) is_fatal: bool,
}

impl Problem {
    pub(crate) fn warning(&self) -> String {
        format!("the MCP server `{}` is left out: {}", self.name, self.error)
    }
}

impl Loaded {
    pub(crate) fn servers(&self) -> (Servers, Vec<Problem>) {
        let (mut servers, mut problems) = (Servers::new(), Vec::new());
        for (name, entry) in
            self.config.mcp_servers.iter().filter(|(_, it)| it.enabled != Some(false))
        {
            match self.server(name, entry) {
                Ok(server) => drop(servers.insert(name.clone(), server)),
                Err(error) => {
                    let is_fatal = entry.required || entry.flaw().is_some();
                    problems.push(Problem { name: name.clone(), error, is_fatal });
                }
            }
        }
        (servers, problems)
    }

    /// The names of the servers that have `enabled = false`.
    pub(crate) fn disabled_servers(&self) -> impl Iterator<Item = &str> {
        let disabled = self.config.mcp_servers.iter().filter(|(_, it)| it.enabled == Some(false));
        disabled.map(|(name, _)| name.as_str())
    }

    pub(crate) fn server(&self, name: &str, entry: &ServerEntry) -> Result<ServerConfig> {
        let mut server: ServerConfig = match (&entry.command, &entry.url) {
            (Some(command), None) => self.stdio(name, command, entry)?.into(),
            (None, Some(url)) => self.http(name, url, entry)?.into(),
            _ => {
                let flaw = entry.flaw().unwrap_or("it needs a `command` or a `url`");
                return Err(self.error_at(&["mcp_servers", name], flaw).hint(TRANSPORT_HINT));
            }
        };
        let in_millis = entry.startup_timeout_ms.map(|millis| Duration::from_millis(millis.get()));
        if let Some(timeout) = entry.startup_timeout_sec.map(Duration::from_secs_f64).or(in_millis)
        {
            server = server.startup_timeout(timeout);
        }
        if let Some(seconds) = entry.tool_timeout_sec {
            server = server.tool_timeout(Duration::from_secs_f64(seconds));
        }
        if let Some(tools) = &entry.enabled_tools {
            server = server.enabled_tools(tools);
        }
        for (tool, settings) in &entry.tools {
            server = settings
                .approval_mode
                .into_iter()
                .fold(server, |it, mode| it.tool_approval(tool, mode));
        }
        Ok(server
            .disabled_tools(&entry.disabled_tools)
            .required(entry.required)
            .parallel_calls(entry.supports_parallel_tool_calls)
            .approval(entry.default_tools_approval_mode.unwrap_or_default()))
    }

    fn stdio(&self, name: &str, command: &str, entry: &ServerEntry) -> Result<Stdio> {
        let cwd =
            entry.cwd.as_ref().map_or_else(|| self.dirs.cwd.clone(), |cwd| self.dirs.cwd.join(cwd));
        let names = entry.env_vars.iter().map(PassedVariable::name);
        let passed = names.filter_map(|name| Some((name.to_owned(), variable(name)?)));
        let mut variables: Vec<_> = passed.chain(entry.env.clone()).collect();
        let program =
            self.programs.get(&format!("mcp_servers.{name}")).cloned().unwrap_or_default();
        if program.changed.is_some() {
            return confined::server(self, (command, &entry.args), cwd, variables);
        }
        variables
            .extend(program.variables.into_iter().map(|(name, value)| (name.to_owned(), value)));
        let stdio = Stdio::new(command).args(&entry.args).cwd(cwd);
        Ok(variables.into_iter().fold(stdio, |stdio, (name, value)| stdio.env(name, value)))
    }

    fn http(&self, name: &str, url: &str, entry: &ServerEntry) -> Result<Http> {
        let store = TokenStore::new(self.dirs.home.join("tokens"));
        let mut http = Http::new(url).token_store(store).scopes(&entry.scopes);
        let passed = entry
            .env_http_headers
            .iter()
            .filter_map(|(header, it)| Some((header.clone(), variable(it)?)));
        for (header, value) in entry.http_headers.clone().into_iter().chain(passed) {
            http = http.header(header, value);
        }
        if let Some(holder) = &entry.bearer_token_env_var {
            http = http.bearer_token(
                self.secret_in(holder, &["mcp_servers", name, "bearer_token_env_var"])?,
            );
        }
        if let Some(id) = &entry.oauth_client_id {
            http = http.oauth_client(id, None);
        }
        Ok(entry.oauth_callback_port.into_iter().fold(http, Http::callback_port))
    }
}

impl ServerEntry {
    pub(crate) fn flaw(&self) -> Option<&'static str> {
        match (&self.command, &self.url) {
            (None, None) if self.enabled != Some(false) => Some("it needs a `command` or a `url`"),
            (Some(_), Some(_)) => Some("it has both a `command` and a `url`"),
            _ => None,
        }
    }
}

/// Fails on a server that a file defines only in part, as a half-saved one does.
pub(super) fn check(layer: &Layer) -> Result {
    let servers = Config::deserialize(&layer.value).unwrap_or_default().mcp_servers;
    let Some((name, flaw)) = servers.iter().find_map(|(name, entry)| Some((name, entry.flaw()?)))
    else {
        return Ok(());
    };
    let place = layer.place_of(&["mcp_servers", name]);
    Err(Error::usage(format!("{place}: `mcp_servers.{name}`: {flaw}")).hint(TRANSPORT_HINT))
}
