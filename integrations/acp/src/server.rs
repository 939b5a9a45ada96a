//! Takes the editor's messages in their order, and passes each on. Nothing here waits for a session.

use std::{collections::HashMap, path::Path, sync::Arc};

use agent_client_protocol::{
    self as acp, Agent, Client, ConnectTo,
    schema::ProtocolVersion,
    v1::{ConnectionTo, Responder, schema::*},
};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use turnstep_config::{Dirs, SessionFile};

use crate::{
    args::Flags,
    conversation::{Editor, Handle, Opening},
    error::{Error, Result},
    list,
};

/// Serves one editor until it leaves or `stop` ends, and then closes every session.
pub(crate) async fn serve(
    flags: Flags,
    transport: impl ConnectTo<Agent> + 'static,
    stop: impl Future<Output = ()>,
) -> acp::Result<()> {
    let (capabilities, sessions) = Default::default();
    let server = Arc::new(Mutex::new(Server { flags, capabilities, sessions }));
    let [requests, cancels, closes] = [(); 3].map(|()| server.clone());
    let serving = Agent
        .v1()
        .on_receive_request(
            async move |request: ClientRequest, responder: Responder, connection| {
                requests.lock().request(request, responder, connection)
            },
            acp::on_receive_request!(),
        )
        .on_receive_notification(
            async move |CancelNotification { session_id, .. }, _| {
                cancels.lock().sessions.get_mut(&session_id).into_iter().for_each(Handle::cancel);
                Ok(())
            },
            acp::on_receive_notification!(),
        )
        // The connection then flushes its output, which no session should wait for.
        .on_close(async move |_| {
            close_all(&closes).await;
            Ok(())
        })
        .connect_to(transport);
    let outcome = tokio::select! { outcome = serving => outcome, () = stop => Ok(()) };
    close_all(&server).await;
    outcome
}

async fn close_all(server: &Mutex<Server>) {
    let closing: Vec<_> = server.lock().sessions.values().map(Handle::close).collect();
    join_all(closing).await;
}

struct Server {
    flags: Flags,
    capabilities: ClientCapabilities,
    sessions: HashMap<SessionId, Handle>,
}

impl Server {
    fn request(
        &mut self,
        request: ClientRequest,
        responder: Responder,
        connection: ConnectionTo<Client>,
    ) -> acp::Result<()> {
        match request {
            ClientRequest::InitializeRequest(request) => {
                self.capabilities = request.client_capabilities;
                responder.cast().respond(introduction())
            }
            ClientRequest::NewSessionRequest(request) => {
                self.open(opening(&request.cwd, None, request.mcp_servers), responder, connection)
            }
            ClientRequest::ResumeSessionRequest(request) => {
                let opening = opening(&request.cwd, Some(request.session_id), request.mcp_servers);
                self.open(opening, responder, connection)
            }
            ClientRequest::LoadSessionRequest(request) => {
                let opening = opening(&request.cwd, Some(request.session_id), request.mcp_servers);
                let opening = opening.map(|it| Opening { shows_history: true, ..it });
                self.open(opening, responder, connection)
            }
            ClientRequest::PromptRequest(request) => match self.session(request.session_id) {
                Ok(handle) => handle.prompt(request.prompt, responder.cast()),
                Err(error) => responder.respond_with_error(error.into()),
            },
            ClientRequest::CloseSessionRequest(request) => {
                let closing = self.session(request.session_id).map(Handle::close);
                connection.spawn(answer(responder, async {
                    closing?.await;
                    Ok(json!({}))
                }))
            }
            ClientRequest::ListSessionsRequest(request) => {
                connection.spawn(answer(responder, async {
                    let dirs = dirs(request.cwd.as_deref().unwrap_or(Path::new("/")))?;
                    let listing = tokio::task::spawn_blocking(move || list::page(&dirs, &request));
                    Ok(json!(listing.await??))
                }))
            }
            _ => responder.respond_with_error(acp::Error::method_not_found()),
        }
    }

    fn open(
        &mut self,
        opening: Result<Opening>,
        responder: Responder,
        connection: ConnectionTo<Client>,
    ) -> acp::Result<()> {
        let opening = match opening {
            Ok(opening) => opening,
            Err(error) => return responder.respond_with_error(error.into()),
        };
        let id = SessionId::new(opening.file.id.clone());
        let editor = Editor::new(connection, id.clone(), &self.capabilities);
        self.sessions.retain(|_, handle| !handle.has_ended());
        let earlier = self.sessions.remove(&id);
        let handle = Handle::open(opening, self.flags.clone(), editor, earlier, responder);
        self.sessions.insert(id, handle);
        Ok(())
    }

    fn session(&self, id: SessionId) -> Result<&Handle> {
        self.sessions.get(&id).filter(|handle| handle.is_open()).ok_or(Error::NoSession(id))
    }
}

async fn answer(
    responder: Responder,
    work: impl Future<Output = Result<serde_json::Value>>,
) -> acp::Result<()> {
    responder.respond_with_result(work.await.map_err(Into::into))
}

fn introduction() -> InitializeResponse {
    let sessions = SessionCapabilities::new()
        .list(SessionListCapabilities::new())
        .resume(SessionResumeCapabilities::new())
        .close(SessionCloseCapabilities::new());
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true))
        .session_capabilities(sessions);
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(Implementation::new("turnstep", env!("CARGO_PKG_VERSION")))
}

fn opening(cwd: &Path, id: Option<SessionId>, servers: Vec<McpServer>) -> Result<Opening> {
    let dirs = dirs(cwd)?;
    let file = match id {
        None => SessionFile::new(&dirs),
        // `SessionFile::find` would take a part of an id, or any file's path.
        Some(id) => {
            let file = SessionFile::list(&dirs).into_iter().find(|file| *file.id == *id.0);
            file.ok_or(Error::NoSession(id))?
        }
    };
    Ok(Opening { dirs, cwd: cwd.to_owned(), file, servers, shows_history: false })
}

fn dirs(cwd: &Path) -> Result<Dirs> {
    if cwd.is_relative() {
        return Err(Error::BadRequest(format!("`{}` is not an absolute path", cwd.display())));
    }
    Ok(Dirs::new(Dirs::usual_home()?, cwd)?)
}
