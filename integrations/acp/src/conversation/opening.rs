//! From the editor's request to a session that runs, and back to nothing.

use std::path::PathBuf;

use agent_client_protocol::v1::{
    Responder,
    schema::{AvailableCommandsUpdate, McpServer, SessionUpdate},
};
use serde_json::{Map, Value, json};
use tokio::{sync::mpsc::unbounded_channel, task::spawn_blocking};
use turnstep::{McpRuntime, Model, journal::Recording};
use turnstep_config::{Agent, Config, Dirs, SessionFile, as_coding_agent};

use super::{Conversation, Editor, aside::Asides, input};
use crate::{args::Flags, error::Result};

/// A session that the editor has asked for, whether it is new or recorded.
pub(crate) struct Opening {
    pub(crate) dirs: Dirs,
    pub(crate) cwd: PathBuf,
    pub(crate) file: SessionFile,
    pub(crate) servers: Vec<McpServer>,
    pub(crate) shows_history: bool,
}

impl Opening {
    /// If this fails, nothing is left running.
    pub(super) async fn open(&self, flags: &Flags, editor: Editor) -> Result<Conversation> {
        let (sender, asides) = unbounded_channel();
        let to_user = Asides(sender);
        let config = self.config(flags, &to_user).await?;
        let model = config.model().map_err(|mut error| {
            // A setting that was left out may be why.
            error.message.extend(config.warnings().iter().map(|it| format!("\nwarning: {it}")));
            error
        })?;
        let capabilities = model.capabilities();

        let mcp = McpRuntime::builder();
        let mcp = if editor.takes_forms { mcp.elicitor(to_user.clone()) } else { mcp };
        let notices = to_user.clone();
        let agent = Agent::start_on(config, mcp).await?.on_notice(move |it| notices.warn(it));
        let building = async {
            let builder = as_coding_agent(agent.session(model)?).approver(to_user.clone());
            let builder = flags.max_steps.iter().fold(builder, |it, most| it.max_steps(most.get()));
            let journal = self.file.open().await?;
            if let Some(path) = journal.set_aside() {
                let path = path.display();
                to_user
                    .warn(&format!("the last turn's end was damaged, and is set aside in {path}"));
            }
            let path = self.shows_history.then(|| self.file.path.clone());
            let history = spawn_blocking(|| path.map(Recording::open).transpose()).await??;
            Ok((builder.id(&self.file.id).journal(journal).build().await?, history))
        };
        let (session, history) = match building.await {
            Ok(built) => built,
            Err(error) => {
                agent.shutdown().await;
                return Err(error);
            }
        };
        let cwd = self.cwd.clone();
        let it = Conversation { agent, session, model: capabilities, editor, cwd, asides };
        it.editor.send(history.iter().flat_map(|history| it.transcript().of_history(history)));
        Ok(it)
    }

    async fn config(&self, flags: &Flags, to_user: &Asides) -> Result<Config> {
        let (dirs, overrides) = (self.dirs.clone(), flags.overrides()?);
        let servers =
            self.servers.iter().filter_map(|it| entry(it).map_err(|why| to_user.warn(&why)).ok());
        let servers = servers.collect();
        let loading = || Config::load(dirs, overrides)?.with_servers("the editor", servers);
        Ok(spawn_blocking(loading).await??.confining_with(["/proc/self/exe", "confine"]))
    }
}

/// One of the editor's servers, as `[mcp_servers]` would have it.
fn entry(server: &McpServer) -> Result<(String, Value), String> {
    let pair = |name: &str, value: &str| (name.to_owned(), Value::from(value));
    match server {
        McpServer::Stdio(it) => {
            let env: Map<_, _> = it.env.iter().map(|it| pair(&it.name, &it.value)).collect();
            let command = it.command.to_string_lossy();
            Ok((it.name.clone(), json!({ "command": command, "args": it.args, "env": env })))
        }
        McpServer::Http(it) => {
            let headers: Map<_, _> =
                it.headers.iter().map(|it| pair(&it.name, &it.value)).collect();
            Ok((it.name.clone(), json!({ "url": it.url, "http_headers": headers })))
        }
        other => Err(format!(
            "the editor's MCP server {} is left out: only stdio and Streamable HTTP are supported",
            json!(other)["name"]
        )),
    }
}

impl Conversation {
    /// The answer goes first, since an editor drops updates to a session that it does not know yet.
    pub(super) fn welcome(&self, responder: Responder) {
        let is_new = responder.method() == "session/new";
        let answer = if is_new { json!({ "sessionId": self.editor.session }) } else { json!({}) };
        let _ = responder.respond(answer);
        let commands = AvailableCommandsUpdate::new(input::commands());
        self.editor.send([SessionUpdate::AvailableCommandsUpdate(commands)]);
    }

    pub(super) async fn close(self, file: &SessionFile) {
        // A journal that cannot be written has failed its turn already.
        let _ = self.session.close().await;
        // Editors open a session whenever their panel opens.
        file.discard_if_unused();
        self.agent.shutdown().await;
    }
}
