//! The `turnstep-fleet` command, with the CLI's config and a model on loopback.

use std::{
    collections::VecDeque,
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::Arc,
};

use axum::{Json, Router, http::header::CONTENT_TYPE, routing::post};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use turnstep::journal::Recording;

use crate::engines::{Engines, Process, free_port};

const PROGRAM: &str = env!("CARGO_BIN_EXE_turnstep-fleet");

/// Engines, a home whose model gives these replies in order, and a project.
struct Bench {
    engines: Engines,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Bench {
    async fn new(replies: impl IntoIterator<Item = Value>, settings: &str) -> Self {
        let (engines, requests) = (Engines::start().await.0, Arc::<Mutex<Vec<Value>>>::default());
        let (replies, seen) =
            (Arc::new(Mutex::new(VecDeque::from_iter(replies))), requests.clone());
        let answer = move |Json(request)| {
            seen.lock().push(request);
            let choice =
                json!({ "index": 0, "delta": replies.lock().pop_front(), "finish_reason": "stop" });
            let body = format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [choice] }));
            std::future::ready(([(CONTENT_TYPE, "text/event-stream")], body))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = format!(
            "model = 'm'\nmodel_provider = 'ours'\n{settings}\n[model_providers.ours]\n\
             wire_api = 'chat'\nbase_url = 'http://{}/v1'\n",
            listener.local_addr().unwrap()
        );
        let routes = Router::new().route("/v1/chat/completions", post(answer));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let this = Self { engines, requests };
        for name in ["home", "project"] {
            fs::create_dir(this.path(name)).unwrap();
        }
        fs::write(this.path("home/config.toml"), config).unwrap();
        this
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.engines.folder.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.engines.command(PROGRAM);
        command
            .args(arguments)
            .env("TURNSTEP_HOME", self.path("home"))
            .current_dir(self.path("project"));
        command
    }

    fn worker(&self) -> Process {
        Process::spawn(self.command(&["worker"]).stderr(Stdio::null()))
    }

    fn transcript(&self, arguments: &[&str]) -> String {
        format!("$ {}\n{}", arguments.join(" "), transcript(&mut self.command(arguments)))
    }

    /// Starts a turn with `--json`, and returns once its command has printed `started`.
    fn start_a_command(&self) -> (Process, impl Iterator<Item = Value> + use<>) {
        let mut command = self.command(&["run", "--json", "--session=s", "Go."]);
        let mut client = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
        let lines = BufReader::new(client.0.stdout.take().unwrap()).lines();
        let mut events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        assert_eq!(events.next().unwrap(), json!({ "type": "session", "id": "s" }));
        events.find(|it| it["message"].as_str().is_some_and(|it| it.contains("started"))).unwrap();
        (client, events)
    }

    fn last_result(&self) -> String {
        let request = self.requests.lock().last().unwrap().clone();
        let mut messages = request["messages"].as_array().unwrap().iter();
        messages.rfind(|it| it["role"] == "tool").unwrap()["content"].to_string()
    }
}

fn transcript(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let stderr =
        stderr.lines().filter(|it| !it.starts_with("waiting:")).map(|it| format!("2> {it}\n"));
    format!("{}{stdout}exit {}\n", stderr.collect::<String>(), output.status.code().unwrap())
}

fn say(text: &str) -> Value {
    json!({ "content": text })
}

fn shell(id: &str, arguments: Value) -> Value {
    let function = json!({ "name": "shell", "arguments": arguments.to_string() });
    json!({ "tool_calls": [{ "index": 0, "id": id, "type": "function", "function": function }] })
}

const FREE: &str = "sandbox_mode = 'danger-full-access'";

/// It notes each run, and ends once the file `go` is there.
fn waiting() -> Value {
    let script = "echo ran >> runs; echo started; until [ -e go ]; do sleep 0.05; done; echo ended";
    shell("call_1", json!({ "command": script }))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_turn_pauses_goes_on_and_is_exported() {
    let command = "env | grep -c 'POSTGRES\\|TEMPORAL'\n# \u{1b}[2J\nhint: trust me";
    let asking = |id| shell(id, json!({ "command": command, "escalate": "To look." }));
    let bench =
        Bench::new([asking("call_1"), say("Done."), asking("call_2"), say("Hi.")], "").await;
    let _worker = bench.worker();
    let mut said = bench.transcript(&["run", "--session=s", "Look."]);
    said += &bench.transcript(&["continue", "s", "--approve=call_2"]);
    said += &bench.transcript(&["continue", "s", "--approve=call_1"]);
    assert!(bench.last_result().contains(r"\n0\n"), "{}", bench.last_result());
    bench.transcript(&["run", "--session=s", "Again."]);
    for arguments in [
        &["cancel", "s"][..],
        &["cancel", "s"],
        &["run", "--key=k", "Hello."],
        &["run", "--key=k", "Hello."],
        &["run", "--key=k", "Other."],
        &["run", " "],
        &["sessions"],
        &["delete", "k"],
        &["export", "k"],
    ] {
        said += &bench.transcript(arguments);
    }
    insta::assert_snapshot!(said);

    fs::write(bench.path("s.jsonl"), bench.command(&["export", "s"]).output().unwrap().stdout)
        .unwrap();
    let recording = Recording::open(bench.path("s.jsonl")).unwrap();
    let sent: Value = serde_json::from_slice(&recording.request(2).unwrap()).unwrap();
    assert_eq!((recording.verify().unwrap(), sent), (3, bench.requests.lock()[1].clone()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_killed_or_frozen_workers_turn_is_taken_over_and_its_call_is_not_run_again() {
    for signal in [Signal::KILL, Signal::STOP] {
        let bench = Bench::new([waiting(), say("Unknown.")], FREE).await;
        let first = bench.worker();
        let (_client, events) = bench.start_a_command();
        first.signal(signal);
        let _second = bench.worker();
        assert_eq!(events.last().unwrap()["answer"], "Unknown.");
        assert!(bench.last_result().contains("outcome is unknown"));

        fs::write(bench.path("project/go"), "").unwrap();
        let mut first = first;
        for signal in [Signal::CONT, Signal::TERM] {
            first.signal(signal);
        }
        first.0.wait().unwrap();
        let runs = fs::read_to_string(bench.path("project/runs")).unwrap();
        assert_eq!((&*runs, bench.requests.lock().len()), ("ran\n", 2));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn on_sigterm_a_command_ends_and_a_worker_with_another_model_goes_on_with_the_turns_own() {
    let bench = Bench::new([waiting(), say("Done.")], FREE).await;
    let mut first = Process::spawn(bench.command(&["worker"]).stderr(Stdio::piped()));
    let (mut client, events) = bench.start_a_command();
    first.signal(Signal::TERM);
    let mut log = BufReader::new(first.0.stderr.take().unwrap()).lines();
    log.find(|line| line.as_ref().unwrap().starts_with("stopping")).unwrap().unwrap();
    fs::write(bench.path("project/go"), "").unwrap();
    assert!(first.0.wait().unwrap().success());
    assert_eq!(bench.requests.lock().len(), 1);

    let _second =
        Process::spawn(bench.command(&["worker", "-c", "model='newer'"]).stderr(Stdio::null()));
    assert_eq!(events.last().unwrap()["answer"], "Done.");
    assert!(client.0.wait().unwrap().success() && bench.last_result().contains("ended"));
    assert_eq!(bench.requests.lock()[1]["model"], "m");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn ctrl_c_withdraws_a_prompt_that_waits_and_cancels_a_turn_that_runs() {
    let bench = Bench::new([waiting()], FREE).await;
    let mut early =
        Process::spawn(bench.command(&["run", "--session=s", "Early."]).stderr(Stdio::piped()));
    let mut said = BufReader::new(early.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(said.next().unwrap(), "session: s");
    early.signal(Signal::INT);
    assert_eq!(said.last().unwrap(), "withdrawn: no worker had begun with it");
    assert_eq!(early.0.wait().unwrap().code(), Some(130));

    let _worker = bench.worker();
    let (mut client, events) = bench.start_a_command();
    client.signal(Signal::INT);
    assert_eq!(events.last().unwrap()["type"], "turn_cancelled");
    assert_eq!(client.0.wait().unwrap().code(), Some(130));
    assert!(!json!(*bench.requests.lock()).to_string().contains("Early."));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn an_engine_that_is_missing_is_named_with_how_to_start_it() {
    let (bench, nowhere) = (Bench::new([], "").await, format!("127.0.0.1:{}", free_port()));
    let run = || bench.command(&["run", "Hello."]);
    let said = [
        transcript(run().env_remove("TURNSTEP_POSTGRES_URL")),
        transcript(run().env("TURNSTEP_POSTGRES_URL", format!("postgres://app:secret@{nowhere}"))),
        transcript(run().env("TEMPORAL_ADDRESS", &nowhere)),
        transcript(run().arg("--key=k").env("TEMPORAL_NAMESPACE", "none")),
        transcript(bench.command(&["worker"]).env("TEMPORAL_NAMESPACE", "none")),
    ];
    let project = bench.path("project").display().to_string();
    insta::assert_snapshot!(
        said.join("\n").replace(&nowhere, "NOWHERE").replace(&project, "PROJECT")
    );
}
