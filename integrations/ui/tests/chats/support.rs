//! A server with a scripted model, and a short form of its streams for snapshots.

use std::{future::ready, sync::Arc};

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use turnstep::{Session, SessionBuilder, Tool, ToolSpec, testing::ScriptedModel, tools::Approval};
use turnstep_ui::{AiSdk, ChatError, Chats, FolderStore, Response};

pub(crate) const TENANT: &str = "acme";

pub(crate) struct Server {
    pub(crate) chats: Chats,
    pub(crate) folder: Arc<TempDir>,
}

impl Server {
    pub(crate) fn new(agent: impl Fn() -> SessionBuilder + Send + Sync + 'static) -> Self {
        Self::start(AiSdk::V7, Arc::new(TempDir::new().unwrap()), agent)
    }

    pub(crate) fn start(
        client: AiSdk,
        folder: Arc<TempDir>,
        agent: impl Fn() -> SessionBuilder + Send + Sync + 'static,
    ) -> Self {
        let chats =
            Chats::new(client, FolderStore::new(folder.path()), move |_| ready(Ok(agent())));
        Self { chats, folder }
    }

    pub(crate) async fn submit(&self, body: &Value) -> Result<Response, ChatError> {
        // Errors give a column, and the order of keys depends on the features of `serde_json`.
        let mut body = body.clone();
        body.sort_all_objects();
        self.chats.submit(TENANT, body.to_string().as_bytes()).await
    }

    /// Posts `body`, and returns the outline of the stream, or the status and the text of the error.
    pub(crate) async fn post(&self, body: Value) -> String {
        outline(self.submit(&body).await).await
    }

    pub(crate) async fn messages(&self) -> Value {
        let page = text_of(self.chats.messages(TENANT, "c", None, 100).await.unwrap()).await;
        serde_json::from_str::<Value>(&page).unwrap()["messages"].take()
    }
}

/// The arguments of each payment that has run.
#[derive(Clone, Default)]
pub(crate) struct Payments(pub(crate) Arc<Mutex<Vec<String>>>);

impl Payments {
    /// Returns a function that builds an agent with `pay`, which needs approval, and `locate`, which
    /// runs in the browser.
    pub(crate) fn agent(&self, model: &ScriptedModel) -> impl Fn() -> SessionBuilder + use<> {
        let (payments, model) = (self.clone(), model.clone());
        move || {
            let payments = payments.clone();
            let spec = ToolSpec::new("pay", "Pays.", json!({ "type": "object" }));
            let pay = Tool::dynamic(spec, move |arguments, _| {
                payments.0.lock().push(Value::from(arguments).to_string());
                async { "Paid." }
            });
            Session::builder(model.clone())
                .tool(pay.needs_approval(Approval::new()))
                .tool(Tool::external::<()>("locate", "Finds the user."))
        }
    }
}

pub(crate) fn agent(model: &ScriptedModel) -> impl Fn() -> SessionBuilder + use<> {
    Payments::default().agent(model)
}

pub(crate) fn message(id: &str, role: &str, parts: Value) -> Value {
    json!({ "id": id, "role": role, "parts": parts })
}

pub(crate) fn text(text: &str) -> Value {
    json!([{ "type": "text", "text": text }])
}

pub(crate) fn request(message: Value) -> Value {
    json!({ "id": "c", "messages": [message] })
}

pub(crate) fn say(id: &str, words: &str) -> Value {
    request(message(id, "user", text(words)))
}

/// Returns a request whose last message has one part for the call `id`, with these `fields`.
pub(crate) fn answer(id: &str, mut fields: Value) -> Value {
    fields["type"] = "tool-any".into();
    fields["toolCallId"] = id.into();
    request(message("1.1", "assistant", json!([fields])))
}

pub(crate) fn approval(id: &str) -> Value {
    json!({ "state": "approval-responded", "approval": { "id": id, "approved": true } })
}

pub(crate) async fn text_of(response: Response) -> String {
    String::from_utf8(response.into_body().map(Vec::from).concat().await).unwrap()
}

/// Returns a line for each chunk of a stream, with its type and the fields that a user would see.
pub(crate) async fn outline(response: Result<Response, ChatError>) -> String {
    let response = response.unwrap_or_else(ChatError::into_response);
    if response.status() != 200 {
        return format!("{} {}", response.status().as_u16(), text_of(response).await);
    }
    let stream = text_of(response).await;
    let events = stream.strip_suffix("data: [DONE]\n\n").unwrap().split("\n\n");
    let lines = events.filter_map(|event| event.strip_prefix("data: ")).map(|json| {
        let chunk: Value = serde_json::from_str(json).unwrap();
        let shown = [
            "/type",
            "/toolCallId",
            "/delta",
            "/output",
            "/data",
            "/errorText",
            "/providerMetadata",
            "/messageMetadata/status",
        ];
        let fields = shown.into_iter().filter_map(|pointer| chunk.pointer(pointer));
        let as_text = |field: &Value| field.as_str().map_or(field.to_string(), str::to_owned);
        Vec::from_iter(fields.map(as_text)).join(" ").trim_end().to_owned()
    });
    Vec::from_iter(lines).join("\n")
}

pub(crate) fn regenerate(mut request: Value) -> Value {
    request["trigger"] = "regenerate-message".into();
    request
}

pub(crate) fn edit(id: &str, words: &str) -> Value {
    let mut request = say(id, words);
    request["messageId"] = id.into();
    request
}
