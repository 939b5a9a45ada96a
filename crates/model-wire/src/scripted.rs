//! Provides a model for tests, which replies from a script and records its requests.

use std::{collections::VecDeque, fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use turn_core::{
    Capabilities, Delta, Item, Model, ModelError, ModelErrorKind, Part, Piece, Reply, Request,
    Secrets, ToolCall, ToolResult, ToolSpec, async_trait,
};

/// A model that answers each request with the next entry of a script, and remembers the requests.
///
/// Clones share the script and the requests. A request past the script's end is rejected.
///
/// ```
/// use model_wire::ScriptedModel;
/// use serde_json::json;
///
/// let model = ScriptedModel::new().call("add", json!({ "a": 1, "b": 2 })).say("It is 3.");
/// assert!(model.requests().is_empty());
/// ```
#[derive(Clone)]
pub struct ScriptedModel {
    name: Arc<str>,
    capabilities: Capabilities,
    secrets: Secrets,
    has_structured_output: bool,
    script: Arc<Mutex<Script>>,
}

impl ScriptedModel {
    /// Creates a model called `scripted`, with an empty script.
    pub fn new() -> Self {
        Self {
            name: "scripted".into(),
            capabilities: Capabilities::default(),
            secrets: Secrets::default(),
            has_structured_output: false,
            script: Arc::default(),
        }
    }

    /// Adds a reply that says `text`.
    pub fn say(self, text: impl Into<String>) -> Self {
        self.reply(Reply::text(text))
    }

    /// Adds a reply that calls one tool. The ids are `call_1`, `call_2` and so on.
    pub fn call(self, name: impl Into<String>, arguments: Value) -> Self {
        let id = {
            let mut script = self.script.lock();
            script.call_count += 1;
            format!("call_{}", script.call_count)
        };
        self.reply([Part::call(ToolCall::new(id, name, arguments))].into_iter().collect())
    }

    /// Adds `reply`. Its text and reasoning are streamed, one delta for each part.
    pub fn reply(self, reply: Reply) -> Self {
        self.then(|_| async { Ok(reply) })
    }

    /// Adds a failure.
    pub fn fail(self, error: ModelError) -> Self {
        self.then(|_| async { Err(error) })
    }

    /// Adds a stream that breaks after `text`.
    pub fn cut(self, text: impl Into<String>) -> Self {
        let error = ModelError::new(ModelErrorKind::BrokenStream, "the scripted stream broke off");
        self.push(Entry::Unfinished(text.into(), Some(error)))
    }

    /// Adds a reply that reaches the limit on output tokens after `text`.
    pub fn truncate(self, text: impl Into<String>) -> Self {
        let error = ModelError::new(ModelErrorKind::Truncated, "the scripted reply was too long");
        self.push(Entry::Unfinished(text.into(), Some(error)))
    }

    /// Adds a stream that stays silent after `text`, until the turn is cancelled.
    pub fn stall(self, text: impl Into<String>) -> Self {
        self.push(Entry::Unfinished(text.into(), None))
    }

    /// Adds an answer that is computed when its request arrives. A test can use this to change the
    /// world while the model is thinking.
    pub fn then<F>(self, answer: impl FnOnce(ScriptedRequest) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Reply, ModelError>> + Send + 'static,
    {
        self.push(Entry::Answer(Box::new(|request| answer(request).boxed())))
    }

    /// Sets what [`Model::name`] returns.
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into().into(), ..self }
    }

    /// Sets what [`Model::capabilities`] returns.
    pub fn with_capabilities(self, capabilities: Capabilities) -> Self {
        Self { capabilities, ..self }
    }

    /// Sets what [`Model::secrets`] returns. The script's own replies are not masked.
    pub fn with_secrets(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }

    /// Makes the model accept a typed answer's schema directly, instead of as the tool
    /// `final_answer`.
    pub fn with_structured_output(self) -> Self {
        Self { has_structured_output: true, ..self }
    }

    /// Returns every request so far, oldest first, including those that failed.
    pub fn requests(&self) -> Vec<ScriptedRequest> {
        self.script.lock().requests.clone()
    }

    fn push(self, entry: Entry) -> Self {
        self.script.lock().entries.push_back(entry);
        self
    }

    fn next_entry(&self, request: ScriptedRequest) -> Result<Entry, ModelError> {
        let mut script = self.script.lock();
        script.requests.push(request);
        let number = script.requests.len();
        match script.entries.pop_front() {
            Some(entry) => Ok(entry),
            None => Err(rejected(format!("the script has no answer left for request {number}"))),
        }
    }
}

#[async_trait]
impl Model for ScriptedModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn takes_answer_schema(&self, _: &Value) -> bool {
        self.has_structured_output
    }

    fn is_scripted(&self) -> bool {
        true
    }

    fn secrets(&self) -> Secrets {
        self.secrets.clone()
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        match piece {
            Piece::Head(head) => {
                write_json(out, r#"{"system":"#, head.system);
                if let Some(effort) = head.effort {
                    write_json(out, r#","effort":"#, effort);
                }
                if let Some(schema) = head.answer_schema {
                    write_json(out, r#","answer_schema":"#, schema);
                }
                write_json(out, r#","tools":"#, head.tools);
                out.extend(br#","items":["#);
            }
            Piece::Exchange { items, first } => {
                for (index, item) in items.iter().enumerate() {
                    write_json(out, if first && index == 0 { "" } else { "," }, item);
                }
            }
            Piece::Tail => out.extend(b"]}"),
        }
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let request = ScriptedRequest::parse(request.to_vec())?;
        let reply = match self.next_entry(request.clone())? {
            Entry::Answer(answer) => answer(request).await?,
            Entry::Unfinished(text, error) => {
                on_delta(Delta::Text(text));
                let Some(error) = error else { return std::future::pending().await };
                return Err(error);
            }
        };
        for part in &reply.parts {
            match part {
                Part::Text { text, .. } => on_delta(Delta::Text(text.clone())),
                Part::Reasoning { text, .. } => on_delta(Delta::Reasoning(text.clone())),
                Part::ProviderCall { call, .. } => on_delta(Delta::ProviderCall(call.clone())),
                _ => {}
            }
        }
        Ok(reply)
    }
}

impl Default for ScriptedModel {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedModel").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A request that a [`ScriptedModel`] received, parsed from its bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScriptedRequest {
    /// The system prompt.
    pub system: String,
    /// The turn's effort, if it set one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// The schema that the answer must match. This is `None` unless the model has structured
    /// output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_schema: Option<Value>,
    /// The tools that were offered to the model.
    pub tools: Vec<ToolSpec>,
    /// The conversation.
    pub items: Vec<Item>,
    /// The exact bytes. They are left out when this is serialized.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl ScriptedRequest {
    /// Returns the offered tool that is called `name`.
    pub fn tool(&self, name: &str) -> Option<&ToolSpec> {
        self.tools.iter().find(|tool| &*tool.name == name)
    }

    /// Returns the latest tool results in the conversation, or an empty slice if there are none.
    pub fn last_results(&self) -> &[ToolResult] {
        let results = self.items.iter().rev().find_map(|item| match item {
            Item::Results(results) => Some(results.as_slice()),
            _ => None,
        });
        results.unwrap_or_default()
    }

    /// Returns the text of every world update that the runtime sent, oldest first.
    pub fn world(&self) -> Vec<&str> {
        let texts = self.items.iter().filter_map(|item| match item {
            Item::World(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    fn parse(bytes: Vec<u8>) -> Result<Self, ModelError> {
        match serde_json::from_slice(&bytes) {
            Ok(request) => Ok(Self { bytes, ..request }),
            Err(error) => Err(rejected(format!("the scripted model got a bad request: {error}"))),
        }
    }
}

#[derive(Default)]
struct Script {
    entries: VecDeque<Entry>,
    requests: Vec<ScriptedRequest>,
    call_count: usize,
}

enum Entry {
    Answer(Box<dyn FnOnce(ScriptedRequest) -> Answer + Send>),
    /// Streams the text, and then fails with the error or never ends.
    Unfinished(String, Option<ModelError>),
}

type Answer = BoxFuture<'static, Result<Reply, ModelError>>;

fn write_json(out: &mut Vec<u8>, prefix: &str, value: &(impl Serialize + ?Sized)) {
    out.extend(prefix.as_bytes());
    serde_json::to_writer(out, value).expect("items and specs are plain data");
}

/// Returns the error for a mistake in the test, which no repair of the request could fix.
fn rejected(message: String) -> ModelError {
    let mut error = ModelError::new(ModelErrorKind::Rejected, message);
    error.may_be_about_content = false;
    error
}
