//! A Chat Completions server that follows a script.

use std::{collections::VecDeque, convert::Infallible, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub(crate) enum Reply {
    /// These deltas, and then this reason to finish.
    Whole(Vec<Value>, &'static str),
    /// These words, and then the stream ends.
    Cut(&'static str),
    /// These words, and then nothing.
    Hang(&'static str),
    Fail(StatusCode, String),
}

pub(crate) fn say(words: &str) -> Reply {
    Reply::Whole(vec![json!({ "content": words })], "stop")
}

/// Every call has the same id, as with some providers.
pub(crate) fn call(name: &str, arguments: Value) -> Reply {
    let function = json!({ "name": name, "arguments": arguments.to_string() });
    let call = json!({ "index": 0, "id": "call", "type": "function", "function": function });
    Reply::Whole(vec![json!({ "tool_calls": [call] })], "tool_calls")
}

pub(crate) struct Model {
    pub(crate) address: String,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Model {
    pub(super) async fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies = Arc::new(Mutex::new(VecDeque::from_iter(replies)));
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let seen = requests.clone();
        let answer = async move |Json(request)| {
            seen.lock().push(request);
            let none = || Reply::Fail(StatusCode::BAD_REQUEST, "the script has ended".into());
            replies.lock().pop_front().unwrap_or_else(none)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let routes = Router::new().route("/v1/chat/completions", post(answer));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { address, requests }
    }

    pub(crate) fn requests(&self) -> Vec<Value> {
        self.requests.lock().clone()
    }

    pub(crate) fn last_request(&self) -> String {
        self.requests().last().unwrap().to_string()
    }

    /// The content of the last request's last message in this role.
    pub(crate) fn last(&self, role: &str) -> Value {
        let request = self.requests().pop().unwrap();
        let mut messages = request["messages"].as_array().unwrap().iter();
        messages.rfind(|it| it["role"] == role).unwrap()["content"].clone()
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let usage = json!({ "prompt_tokens": 900, "completion_tokens": 100 });
        let event =
            |choice: Value| format!("data: {}\n\n", json!({ "choices": [choice], "usage": usage }));
        let words = |words| event(json!({ "delta": { "content": words } }));
        let body = match self {
            Self::Whole(deltas, reason) => {
                let deltas: String =
                    deltas.iter().map(|it| event(json!({ "delta": it }))).collect();
                let end = event(json!({ "delta": {}, "finish_reason": reason }));
                format!("{deltas}{end}data: [DONE]\n\n").into()
            }
            Self::Cut(text) => words(text).into(),
            Self::Hang(text) => {
                let start = stream::iter([Ok::<_, Infallible>(words(text))]);
                Body::from_stream(start.chain(stream::pending()))
            }
            Self::Fail(status, message) => {
                return (status, Json(json!({ "error": { "message": message } }))).into_response();
            }
        };
        ([(CONTENT_TYPE, "text/event-stream")], body).into_response()
    }
}
