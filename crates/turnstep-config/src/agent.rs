//! Puts the libraries together as the config says.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use turnstep::{
    Environment, LocalFolder, McpRuntime, Model, Session, SessionBuilder,
    capture::Sources,
    exec::{self, Local, Remote},
    mcp::McpRuntimeBuilder,
    script,
};

use crate::{
    Config, LeftOut, Review,
    error::{ConfigError, Result},
    reload::Reloader,
    settings::{BuiltinTool, CodeMode, RemoteSandbox, ToolSearch},
    trust::Workspace,
};

/// The servers and environments that a [`Config`] describes, while they run. Clones share them.
///
/// The servers follow the config's files before every Step. The rest holds as it was at the start.
#[derive(Clone)]
pub struct Agent {
    config: Arc<Config>,
    mcp: McpRuntime,
    reloader: Reloader,
    local: Local,
    remotes: Vec<Remote>,
}

impl Agent {
    /// Starts the servers and environments in the background.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](crate::ConfigErrorKind::Invalid) if a server or a
    /// remote environment is defined incompletely or inconsistently, or if a required server's
    /// secret is missing from the environment. Returns an error of kind
    /// [`Failed`](crate::ConfigErrorKind::Failed) if the working directory cannot be resolved, or
    /// if a required server's code has changed and there is no sandbox to run it in.
    ///
    /// A server that fails after it is launched causes no error here, because servers start in the
    /// background.
    pub async fn start(config: Config) -> Result<Self> {
        Self::start_on(config, McpRuntime::builder()).await
    }

    /// The same, on a runtime with settings of yours, such as who answers the servers' questions.
    ///
    /// # Errors
    ///
    /// Returns the same errors as [`start`](Self::start).
    pub async fn start_on(config: Config, mcp: McpRuntimeBuilder) -> Result<Self> {
        for (name, why) in config.servers().1 {
            if let (LeftOut::Broken(error), Some(entry)) =
                (why, config.settings.mcp_servers.get(&name))
                && (entry.required || entry.flaw().is_some())
            {
                return Err(error);
            }
        }
        let local = config.dirs.local()?;
        let local = config.secret_variables().into_iter().fold(local, Local::withholding);
        let policy = config.settings.shell_environment_policy.clone();
        let local =
            local.with_secrets(config.secrets()).editing_variables(move |all| policy.apply(all));
        // What format 1 holds stays valid if this fails.
        let config = Arc::new(config);
        if config.definitions.iter().any(|it| it.is_of_format_1) {
            let config = config.clone();
            let _ = tokio::task::spawn_blocking(move || Review::migrate(&config)).await;
        }

        let (reloader, servers) = Reloader::new(config.clone(), local.clone());
        let remotes = remotes(&config, &reloader)?;
        let mcp = mcp.servers(servers).reload_from(reloader.clone());
        let mcp = mcp.optional_grace(grace(&config)).start().await;
        let remotes = join_all(remotes.into_iter().map(|remote| remote.start())).await;
        Ok(Self { config, mcp, reloader, local, remotes })
    }

    /// A session with the configured fallbacks, tools, environments and permissions. Add your system
    /// prompt, approver and journal. From now on, what changes in the project may be the agent's
    /// doing.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Failed`](crate::ConfigErrorKind::Failed) if the home cannot
    /// record that a session may now write to the project. Returns the errors of
    /// [`Config::fallbacks`] if a fallback model cannot be built.
    pub fn session(&self, model: impl Model) -> Result<SessionBuilder> {
        Workspace::new(&self.config.dirs, &self.config.settings)
            .enter()
            .map_err(ConfigError::failed)?;
        Ok(self
            .config
            .fallbacks()?
            .into_iter()
            .fold(self.builder(model)?, SessionBuilder::fallback))
    }

    /// The same, only to [`preview`](Session::preview) Steps with. It needs no key, and takes no Step.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](crate::ConfigErrorKind::Invalid) if the configured
    /// provider is unknown, has no `base_url` or has an invalid setting, or if the model's name is
    /// blank.
    pub fn preview_session(&self) -> Result<SessionBuilder> {
        Ok(self.builder(self.config.stand_in()?)?.max_steps(0))
    }

    /// The config that it started with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The config that the latest Step's servers came from, with the plugins that it found.
    pub fn config_now(&self) -> Arc<Config> {
        self.reloader.config()
    }

    /// The warnings about the config whose cause has appeared since this was last called.
    pub fn take_warnings(&self) -> Vec<String> {
        self.reloader.take_warnings()
    }

    /// Calls `listener` as [`Local::on_notice`] does.
    #[must_use]
    pub fn on_notice(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { local: self.local.on_notice(listener), ..self }
    }

    /// Keeps a variable from its commands, as [`Local::withholding`] does.
    #[must_use]
    pub fn withholding(self, variable: impl Into<String>) -> Self {
        Self { local: self.local.withholding(variable.into()), ..self }
    }

    /// Returns the local environment, which can [undo](Local::undo) a turn.
    pub fn local(&self) -> &Local {
        &self.local
    }

    /// The servers.
    pub fn mcp(&self) -> &McpRuntime {
        &self.mcp
    }

    /// Ends every process that was started.
    pub async fn shutdown(&self) {
        let remotes = join_all(self.remotes.iter().map(Remote::shutdown));
        futures::join!(self.mcp.shutdown(), self.local.shutdown(), remotes);
        // A server inside the sandbox leaves its sweep to us.
        self.local.recover().await;
    }

    fn builder(&self, model: impl Model) -> Result<SessionBuilder> {
        let (config, reloader) = (&*self.config, self.reloader.clone());
        // The home is hidden from the project's environment, so its AGENTS.md needs another.
        let machine = LocalFolder::new("/").map_err(ConfigError::failed)?;
        let builder = Session::builder(model).environment(self.local.clone());
        let builder = self.remotes.iter().cloned().fold(builder, SessionBuilder::environment);
        Ok(builder.permissions(config.settings.permissions()).retries(config.retries()).sources(
            |sources| {
                self.builtin_tools(sources)
                    .mcp(self.mcp.clone())
                    .on_plugins(move |plugins| reloader.set_plugins(plugins))
                    .global_instructions(machine, &config.dirs.home)
                    .project_docs(config.project_docs())
                    .tool_search(config.settings.tool_search == ToolSearch::Auto)
                    .optional_grace(grace(config))
                    .secrets(&config.secrets())
            },
        ))
    }

    fn builtin_tools(&self, mut sources: Sources) -> Sources {
        let remotes = self.remotes.iter().map(Environment::name);
        let names: Vec<_> = [self.local.name()].into_iter().chain(remotes).collect();
        let offers =
            |tool| self.config.settings.builtin_tools.as_ref().is_none_or(|it| it.contains(&tool));
        if offers(BuiltinTool::Shell) {
            sources = sources.tool(exec::shell(&names));
        }
        if offers(BuiltinTool::ReadFile) {
            sources = sources.tool(exec::read_file(&names));
        }
        if offers(BuiltinTool::Edit) {
            sources = sources
                .tool_if(|turn| turn.capabilities().prefers_patches, exec::apply_patch(&names))
                .tool_if(|turn| !turn.capabilities().prefers_patches, exec::edit_file(&names));
        }
        match self.config.settings.code_mode {
            CodeMode::Auto => {
                sources.tool_if(|turn| turn.capabilities().writes_scripts, script::exec())
            }
            CodeMode::On => sources.tool(script::exec()),
            CodeMode::Off => sources,
        }
    }
}

fn grace(config: &Config) -> Duration {
    Duration::from_millis(config.settings.mcp_optional_startup_grace_ms.unwrap_or(1_000))
}

fn remotes(config: &Arc<Config>, reloader: &Reloader) -> Result<Vec<exec::RemoteBuilder>> {
    let enabled =
        config.settings.environments.iter().filter(|(_, entry)| entry.enabled != Some(false));
    let remotes = enabled.map(|(name, entry)| {
        let example = "as in [environments.box] with command = [\"ssh\", \"box\", \"sh\"] and \
                       cwd = \"/srv/app\"";
        let flaw = |flaw| Err(config.error_at(&["environments", name], flaw).hint(example));
        let cwd = match entry.cwd.as_ref().filter(|cwd| cwd.is_absolute()) {
            _ if name == "local" || name.is_empty() => return flaw("that name is taken"),
            _ if entry.command.is_empty() => return flaw("it needs a `command`"),
            None => return flaw("it needs a `cwd`, as an absolute path"),
            Some(cwd) => cwd,
        };
        let key = format!("environments.{name}");
        let mut variables = config.programs.get(&key).into_iter().flat_map(|it| &it.variables);
        let path = variables.find(|(name, _)| *name == "PATH").map(|it| it.1.clone());
        let (first, reloader) = (config.clone(), reloader.clone());
        let remote = Remote::builder(name, &entry.command, cwd)
            .start_in(&config.dirs.cwd)
            .before_start(move || reloader.still_allows(&key, &first))
            .external_sandbox(entry.sandbox == Some(RemoteSandbox::External))
            .required(entry.required)
            .with_secrets(config.secrets());
        let remote =
            config.secret_variables().into_iter().fold(remote, exec::RemoteBuilder::withholding);
        let remote = path.into_iter().fold(remote, exec::RemoteBuilder::path);
        let timeout = entry.startup_timeout_sec.map(Duration::from_secs_f64);
        Ok(timeout.into_iter().fold(remote, exec::RemoteBuilder::startup_timeout))
    });
    remotes.collect()
}
