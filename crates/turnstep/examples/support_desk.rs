//! A support desk behind a web front: a customer sends a photo, a hook caps the refund, a clerk
//! approves it after the server has restarted, the model fails over, and a typed verdict comes out.
//!
//! Nothing of a ticket stays in memory between two requests. The example serves on loopback and plays
//! both people against it. Give it a folder to keep the journal, as for the test's recording.
#![allow(clippy::print_stdout)]

use std::{error::Error, net::SocketAddr, path::PathBuf, sync::Arc};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::post,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use turnstep::{
    CallContext, CheckedCall, Continuation, Decision, Hook, Model, ModelError, ModelErrorKind,
    OpenApproval, Prompt, Ruling, Session, SessionBuilder, Tool, Turn, TurnError, TurnHandle,
    Typed, async_trait, journal::FileJournal, testing::ScriptedModel, tools::Approval,
};

const MOST_DOLLARS: u64 = 100;

struct Ticket(u32);

#[derive(Deserialize, JsonSchema)]
struct Refund {
    dollars: u64,
}

async fn refund(Refund { dollars }: Refund, context: CallContext) -> Result<String, &'static str> {
    let Ticket(ticket) = context.turn().data().ok_or("There is no ticket.")?;
    println!("  (the bank pays ${dollars} for ticket {ticket})");
    Ok(format!("Refunded ${dollars}."))
}

struct Cap;

#[async_trait]
impl Hook for Cap {
    async fn before_call(&self, call: &CheckedCall, _: &Turn) -> Ruling<Value> {
        if call.name == "refund" && call.arguments["dollars"].as_u64() > Some(MOST_DOLLARS) {
            Ruling::Replace(json!({ "dollars": MOST_DOLLARS }))
        } else {
            Ruling::Allow
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Verdict {
    /// What was really paid back.
    refunded_dollars: u64,
    /// A sentence for the customer.
    reply: String,
}

fn verdict() -> Typed<Verdict> {
    Typed::new().check(|it: &Verdict| match it.refunded_dollars {
        0..=MOST_DOLLARS => Ok(()),
        _ => Err("No refund is that large. Say what the tool paid."),
    })
}

/// A real desk would have two `HttpModel`s, such as one of OpenAI's and one of Anthropic's.
#[derive(Clone)]
struct Desk {
    models: [Arc<dyn Model>; 2],
    journals: PathBuf,
}

impl Desk {
    fn agent(&self, ticket: u32) -> SessionBuilder {
        let [first, second] = self.models.clone();
        let refund = Tool::typed("refund", "Pays money back.", refund);
        Session::builder(first)
            .fallback(second)
            .system("You settle complaints about damaged goods.")
            .tool(refund.needs_approval(Approval::new()))
            .hook(Cap)
            .approver(Decision::Pause)
            .data(Ticket(ticket))
            .id(format!("ticket-{ticket}"))
    }

    /// Opens the ticket's session, takes one turn as far as it goes, and lets go of the session.
    async fn work(
        &self,
        ticket: u32,
        turn: impl FnOnce(&Session) -> TurnHandle<Verdict>,
    ) -> Result<Status, Box<dyn Error + Send + Sync>> {
        let journal = FileJournal::open(self.journals.join(format!("ticket-{ticket}.jsonl")))?;
        let session = self.agent(ticket).journal(journal).build().await?;
        let outcome = turn(&session).await;
        session.close().await?;
        match outcome {
            Ok(answer) => Ok(Status::Settled(answer.value)),
            Err(TurnError::Paused(open)) => Ok(Status::WaitsFor(open)),
            Err(error) => Err(error.into()),
        }
    }

    /// A real desk would let only its clerks reach the second route.
    fn routes(self) -> Router {
        let routes = Router::new().route("/tickets/{ticket}", post(complain));
        routes.route("/tickets/{ticket}/approve/{call}", post(approve)).with_state(self)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    WaitsFor(Vec<OpenApproval>),
    Settled(Verdict),
}

#[derive(Deserialize)]
struct Complaint {
    text: String,
}

type Response = Result<Json<Status>, (StatusCode, String)>;

async fn complain(
    State(desk): State<Desk>,
    Path(ticket): Path<u32>,
    Query(Complaint { text }): Query<Complaint>,
    photo: Bytes,
) -> Response {
    let prompt = Prompt::new(text).attach("photo", photo).answer(verdict());
    desk.work(ticket, |session| session.prompt(prompt)).await.map(Json).map_err(conflict)
}

async fn approve(State(desk): State<Desk>, Path((ticket, call)): Path<(u32, String)>) -> Response {
    let yes = Continuation::new().approve(call).answer(verdict());
    desk.work(ticket, |session| session.continue_turn(yes)).await.map(Json).map_err(conflict)
}

fn conflict(error: impl ToString) -> (StatusCode, String) {
    (StatusCode::CONFLICT, error.to_string())
}

// The rest plays the models, the customer and the clerk.

/// One grey pixel.
const PHOTO: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0:~\x9bU\0\0\0\n\
    IDATx\x9cc`\0\0\0\x02\0\x01H\xaf\xa4q\0\0\0\0IEND\xaeB`\x82";

fn desk(journals: PathBuf) -> Desk {
    let first = ScriptedModel::new().with_name("first").call("refund", json!({ "dollars": 250 }));
    let first = first.fail(ModelError::new(ModelErrorKind::QuotaSpent, "the credit is spent"));
    let answer =
        json!({ "refunded_dollars": 100, "reply": "We are sorry, and have refunded $100." });
    let second = ScriptedModel::new().with_name("second").with_structured_output();
    Desk { models: [Arc::new(first), Arc::new(second.say(answer.to_string()))], journals }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let desk = desk(std::env::args_os().nth(1).map_or(scratch.path().into(), PathBuf::from));
    for (who, path, body) in [
        ("The customer complains", "/tickets/7?text=The+vase+came+broken.", PHOTO),
        ("After a restart, the clerk approves", "/tickets/7/approve/call_1", &[]),
        ("The clerk clicks once more", "/tickets/7/approve/call_1", &[]),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let server = tokio::spawn(axum::serve(listener, desk.clone().routes()).into_future());
        println!("{who}:");
        println!("  {}", post_to(address, path, body).await?);
        server.abort();
    }
    Ok(())
}

async fn post_to(address: SocketAddr, path: &str, body: &[u8]) -> std::io::Result<String> {
    let (mut client, mut response) = (TcpStream::connect(address).await?, String::new());
    let head = format!("POST {path} HTTP/1.0\r\ncontent-length: {}\r\n\r\n", body.len());
    client.write_all(&[head.as_bytes(), body].concat()).await?;
    client.read_to_string(&mut response).await?;
    Ok(response.rsplit("\r\n").next().unwrap_or_default().to_owned())
}

#[tokio::test]
async fn a_recorded_ticket_is_capped_approved_and_settled() -> Result<(), Box<dyn Error>> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/ticket-7.jsonl");
    let recording = turnstep::journal::Recording::open(path)?;
    assert_eq!(recording.timeline()[0].steps[2].fallback.as_deref(), Some("second"));
    let session = desk(PathBuf::new()).agent(7).replay(recording).build().await?;

    let prompt = Prompt::new("The vase came broken.").attach("photo", PHOTO).answer(verdict());
    let Err(TurnError::Paused(open)) = session.prompt(prompt).await else { panic!("no pause") };
    assert_eq!((&*open[0].name, &*open[0].arguments), ("refund", r#"{"dollars":100}"#));

    let yes = Continuation::new().approve(&open[0].id).answer(verdict());
    assert_eq!(session.continue_turn(yes).await?.value.refunded_dollars, 100);
    Ok(())
}
