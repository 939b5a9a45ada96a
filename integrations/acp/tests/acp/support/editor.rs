//! The client's side, in plain JSON, so that the tests share no types with what they test.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
    time::timeout,
};

use super::{Bench, PATIENCE, PROGRAM, in_time};

pub(crate) struct Editor {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
    root: PathBuf,
    model_address: String,
    last_id: u64,
    /// What has been read since the last transcript.
    log: Vec<Value>,
    /// The session that prompts go to.
    pub(crate) session: String,
}

pub(crate) fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

impl Editor {
    pub(crate) async fn start(bench: &Bench, flags: &[&str], capabilities: Value) -> Self {
        let mut command = bench.command(PROGRAM);
        let mut child =
            command.args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        let (last_id, log, session) = Default::default();
        let (root, model_address) = (bench.path(""), bench.model.address.clone());
        let mut editor = Self { child, stdout, root, model_address, last_id, log, session };
        let hello = json!({ "protocolVersion": 1, "clientCapabilities": capabilities });
        editor.request("initialize", hello).await;
        editor.log.clear();
        editor
    }

    pub(crate) async fn open(&mut self, servers: Value) {
        self.open_in("project", servers).await;
    }

    pub(crate) async fn open_in(&mut self, folder: &str, servers: Value) {
        let params = json!({ "cwd": self.root.join(folder), "mcpServers": servers });
        let answer = self.request("session/new", params).await;
        self.session = answer["result"]["sessionId"].as_str().expect("a session").to_owned();
        self.until("available_commands_update").await;
        self.log.clear();
    }

    /// `method` is `session/load` or `session/resume`.
    pub(crate) async fn reopen(&mut self, method: &str, id: &str) -> Value {
        self.session = id.to_owned();
        let params = json!({ "sessionId": id, "cwd": self.root.join("project"), "mcpServers": [] });
        self.request(method, params).await
    }

    /// Gives the reason why the turn stopped.
    pub(crate) async fn prompt(&mut self, words: &str) -> Value {
        let id = self.begin(words).await;
        self.stop_reason(id).await
    }

    pub(crate) async fn prompt_with(&mut self, blocks: Value) -> Value {
        self.request("session/prompt", json!({ "sessionId": self.session, "prompt": blocks })).await
    }

    pub(crate) async fn begin(&mut self, words: &str) -> u64 {
        self.send("session/prompt", json!({ "sessionId": self.session, "prompt": [text(words)] }))
            .await
    }

    pub(crate) async fn stop_reason(&mut self, id: u64) -> Value {
        self.answer_to(id).await["result"]["stopReason"].clone()
    }

    pub(crate) async fn cancel(&mut self) {
        self.write(json!({ "method": "session/cancel", "params": { "sessionId": self.session } }))
            .await;
    }

    pub(crate) async fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        self.answer_to(id).await
    }

    pub(crate) async fn reply(&mut self, question: &Value, result: Value) {
        self.write(json!({ "id": question["id"], "result": result })).await;
    }

    pub(crate) async fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write_line(message.to_string().as_bytes()).await;
    }

    pub(crate) async fn write_line(&mut self, line: &[u8]) {
        let stdin = self.child.stdin.as_mut().unwrap();
        in_time(stdin.write_all(&[line, b"\n"].concat())).await.unwrap();
    }

    /// Reads on to the first message that holds `part`.
    pub(crate) async fn until(&mut self, part: &str) -> Value {
        self.read_to(|message| message.to_string().contains(part)).await
    }

    /// Closes stdin, or sends a signal, and waits for the process to end.
    pub(crate) async fn leave(mut self, signal: Option<Signal>) -> ExitStatus {
        // Waiting for a child closes its stdin, unless that has been taken.
        let stdin = self.child.stdin.take().filter(|_| signal.is_some());
        let pid = Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap();
        if let Some(signal) = signal {
            kill_process(pid, signal).unwrap();
        }
        let status = in_time(self.child.wait()).await.unwrap();
        drop(stdin);
        status
    }

    /// One line for each message since the last transcript, without its envelope.
    pub(crate) fn transcript(&mut self) -> String {
        let line = |mut message: Value| {
            message.sort_all_objects();
            let fields = message["params"].get_mut("update").and_then(Value::as_object_mut);
            if let Some(fields) = fields {
                let kind = fields.shift_remove("sessionUpdate").unwrap();
                return format!("{} {}\n", kind.as_str().unwrap(), json!(fields));
            }
            let part = ["result", "error", "params"].into_iter().find(|it| !message[it].is_null());
            format!("{} {}\n", message["method"].as_str().or(part).unwrap(), message[part.unwrap()])
        };
        let text: String = self.log.drain(..).map(line).collect();
        let text = text.replace(self.root.to_str().unwrap(), "[ROOT]/");
        let text = text.replace(&self.model_address, "[MODEL]");
        if self.session.is_empty() { text } else { text.replace(&self.session, "[ID]") }
    }

    async fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.write(json!({ "id": self.last_id, "method": method, "params": params })).await;
        self.last_id
    }

    async fn answer_to(&mut self, id: u64) -> Value {
        let is_it = |message: &Value| message["id"] == id && message["method"].is_null();
        match self.log.iter().find(|message| is_it(message)) {
            Some(answer) => answer.clone(),
            None => self.read_to(is_it).await,
        }
    }

    /// Every line of stdout must be a message.
    async fn read_to(&mut self, is_it: impl Fn(&Value) -> bool) -> Value {
        loop {
            let Ok(Ok(Some(line))) = timeout(PATIENCE, self.stdout.next_line()).await else {
                panic!("nothing more came after:\n{}", self.transcript());
            };
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message["jsonrpc"], "2.0");
            self.log.push(message.clone());
            if is_it(&message) {
                return message;
            }
        }
    }
}
