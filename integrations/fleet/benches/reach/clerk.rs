//! The worker that the benchmark starts. Its model keeps no state, so any process can go on for it.
//!
//! A prompt is a turn's number and the tools to call, one a Step, as in `2 plain keyed guarded`.

use std::{fs::File, io::Write, time::Duration};

use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use turnstep::{
    Delta, Item, Model, ModelError, Part, Piece, Reply, Request, Session, Tool, ToolCall, ToolSpec,
    async_trait,
    testing::{ScriptedModel, ScriptedRequest},
    tools::Approval,
};
use turnstep_fleet::{Assignment, Fleet, Worker};

/// Each run of a tool adds a line to this: the session, the turn, the place, the tool and the key.
pub(crate) const EFFECTS: &str = "effects";

pub(crate) async fn serve() {
    let mut terminations = signal(SignalKind::terminate()).unwrap();
    let fleet = loop {
        match Fleet::from_env().await {
            Ok(fleet) => break fleet,
            Err(_) => sleep(Duration::from_millis(200)).await,
        }
    };
    let worker = Worker::new(fleet, async |Assignment { id, .. }| {
        let builder = Session::builder(Clerk(ScriptedModel::new()));
        let builder =
            ["plain", "keyed", "hang"].iter().fold(builder, |it, name| it.tool(tool(name, &id)));
        Ok::<_, std::convert::Infallible>(
            builder.tool(tool("guarded", &id).needs_approval(Approval::new())),
        )
    });
    worker.run(async { _ = terminations.recv().await }).await.unwrap();
}

fn tool(name: &'static str, session: &str) -> Tool {
    let session = session.to_owned();
    Tool::dynamic(ToolSpec::new(name, "Pays.", json!({})), move |arguments, context| {
        let line = format!(
            "{session} {} {} {name} {}\n",
            arguments["turn"],
            arguments["place"],
            context.key()
        );
        async move {
            a_moment().await;
            let mut effects = File::options().append(true).create(true).open(EFFECTS).unwrap();
            effects.write_all(line.as_bytes()).unwrap();
            if name == "hang" {
                std::future::pending().await
            } else {
                a_moment().await
            }
            "Done."
        }
    })
}

async fn a_moment() {
    let most = std::env::var("MOMENT_MS").map_or(0, |it| it.parse().unwrap());
    sleep(Duration::from_millis(fastrand::u64(..=most))).await;
}

struct Clerk(ScriptedModel);

#[async_trait]
impl Model for Clerk {
    fn name(&self) -> &str {
        "clerk"
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.0.encode(piece, out);
    }

    /// If the outcome of `keyed` is unknown, it calls that again. It repeats no other call.
    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let ScriptedRequest { items, .. } = serde_json::from_slice(&request.to_vec()).unwrap();
        let (mut words, mut place) = (Vec::new(), 1);
        for item in &items {
            match item {
                Item::User(text) if !text.starts_with("steer") => {
                    (words, place) = (text.split(' ').collect(), 1)
                }
                Item::Results(it) if words[place] != "keyed" || !it[0].output.is_error => {
                    place += 1
                }
                _ => {}
            }
        }
        let pieces = ["Turn ", words[0], " has done ", &(place - 1).to_string()].map(str::to_owned);
        for piece in pieces.clone() {
            on_delta(Delta::Text(piece));
            a_moment().await;
        }
        let arguments = json!({ "turn": words[0].parse::<u64>().unwrap(), "place": place });
        let call = words.get(place).map(|tool| Part::call(ToolCall::new("call", *tool, arguments)));
        Ok([Part::text(pieces.concat())].into_iter().chain(call).collect())
    }
}
