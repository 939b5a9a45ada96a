//! A server's question goes to the session that called it, or to nobody.

use std::{sync::Arc, time::Duration};

use mcp_runtime::{Answer, Binding, Elicitor, McpRuntime, Question, testing::TestServer};
use serde_json::{Map, Value, json};
use tokio::{sync::Barrier, time::sleep};
use turn_core::{CallContext, CallScope, Turn, async_trait};

use crate::support::*;

/// A user who answers with the name in the Turn's data, long after the call's timeout.
struct SlowUser;

#[async_trait]
impl Elicitor for SlowUser {
    async fn answer(&self, question: Question, context: &CallContext) -> Answer {
        assert_eq!((&*question.server, &*question.message), ("bank", "Who?"));
        sleep(Duration::from_secs(3600)).await;
        let name = *context.turn().data::<&str>().unwrap();
        Answer::Accept(Map::from_iter([("name".to_owned(), name.into())]))
    }
}

fn form() -> Value {
    json!({ "message": "Who?", "requestedSchema": { "type": "object", "properties": {
        "name": { "type": "string" }, "age": { "type": "integer", "default": 30 } } } })
}

fn asking(modern: bool) -> TestServer {
    let bank = bank(modern);
    bank.on_call("balance", move |call| async move {
        match (modern, call.state.as_deref()) {
            (false, _) => call.ask(form()).await.to_string().into(),
            (true, Some("asked")) => call.answers["who"].to_string().into(),
            (true, _) => json!({ "resultType": "input_required", "requestState": "asked",
                "inputRequests": { "who": { "method": "elicitation/create", "params": form() } } }),
        }
    });
    bank
}

async fn with_user(bank: &TestServer) -> Binding {
    let builder = McpRuntime::builder().server("bank", bank.config()).elicitor(SlowUser);
    builder.start().await.bind().await.unwrap()
}

async fn answer_of(binding: &Binding, user: &'static str) -> Value {
    let scope = CallScope::new(Turn::builder().data(user).build());
    let output = call_in(&scope, binding, "mcp__bank__balance", json!({})).await;
    serde_json::from_str(&output.to_text()).unwrap_or_else(|_| panic!("{output:?}"))
}

#[tokio::test(start_paused = true)]
async fn the_answer_gets_its_defaults_and_the_timeout_waits_for_it() {
    for modern in ERAS {
        let answer = answer_of(&with_user(&asking(modern)).await, "first").await;
        assert_eq!(
            answer,
            json!({ "action": "accept", "content": { "name": "first", "age": 30 } })
        );
    }
}

#[tokio::test(start_paused = true)]
async fn with_nobody_to_ask_it_is_declined() {
    for modern in ERAS {
        let binding = start(asking(modern).config()).await.bind().await.unwrap();
        assert_eq!(answer_of(&binding, "first").await, json!({ "action": "decline" }));
    }
}

#[tokio::test(start_paused = true)]
async fn two_sessions_each_get_their_own_question() {
    let binding = with_user(&asking(true)).await;
    let (first, second) = tokio::join!(answer_of(&binding, "first"), answer_of(&binding, "second"));
    assert_eq!([&first["content"]["name"], &second["content"]["name"]], ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_question_that_could_be_for_either_of_two_sessions_is_declined() {
    let (bank, both) = (bank(false), Arc::new(Barrier::new(2)));
    bank.on_call("balance", move |call| {
        let both = both.clone();
        async move {
            both.wait().await;
            let answer = call.ask(form()).await.to_string();
            both.wait().await;
            answer
        }
    });
    let binding = with_user(&bank).await;
    let (first, second) = tokio::join!(answer_of(&binding, "first"), answer_of(&binding, "second"));
    assert_eq!([&first["action"], &second["action"]], ["decline", "decline"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_cannot_ask_for_ever() {
    let bank = bank(true);
    bank.on_call("balance", |_| async {
        json!({ "resultType": "input_required", "requestState": "x" })
    });
    let binding = with_user(&bank).await;
    assert_error(&call(&binding, "balance").await, "kept asking");
}
