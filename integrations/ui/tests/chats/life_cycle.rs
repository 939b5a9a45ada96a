//! Requests that come twice or at a bad moment, idle chats, and a shutdown.

use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use tokio::{sync::oneshot, time::sleep};
use turnstep::{Reply, SharedBudget, journal::FileJournal, testing::ScriptedModel};
use turnstep_ui::{AiSdk, ChatKey, FolderStore};

use crate::support::*;

/// Returns a model whose first `reply` waits for the sender, and a receiver for when it has been asked.
fn slow(reply: Reply) -> (ScriptedModel, oneshot::Receiver<()>, oneshot::Sender<()>) {
    let ((asked, was_asked), (release, released)) = (oneshot::channel(), oneshot::channel());
    let model = ScriptedModel::new().then(async move |_| {
        asked.send(()).unwrap();
        released.await.unwrap();
        Ok(reply)
    });
    (model, was_asked, release)
}

#[tokio::test]
async fn a_message_that_is_sent_twice_is_answered_once() {
    let (model, _was_asked, release) = slow(Reply::text("Hello."));
    let server = Server::new(agent(&model));
    drop(server.submit(&say("m1", "Hi")).await);
    let again = server.submit(&say("m1", "Hi")).await;
    assert!(server.post(say("m2", "Hi")).await.starts_with("409 the assistant is still"));
    release.send(()).unwrap();
    for stream in [outline(again).await, server.post(say("m1", "Hi")).await] {
        assert_eq!(stream.matches("text-delta Hello.").count(), 1, "{stream}");
    }
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_silent_stream_is_kept_alive() {
    let server = Server::new(agent(&ScriptedModel::new().stall("Hm")));
    let body = server.submit(&say("m1", "Hi")).await.unwrap().into_body();
    assert!(body.take(5).any(async |bytes| bytes == ":\n\n").await);
}

#[tokio::test(start_paused = true)]
async fn reading_creates_nothing_and_an_idle_chat_frees_its_journal() {
    let server = Server::new(agent(&ScriptedModel::new().say("One.").say("Two.")));
    assert_eq!(server.messages().await, json!([]));
    assert_eq!(server.chats.reconnect(TENANT, "c").await.unwrap().status(), 204);
    assert_eq!(server.folder.path().read_dir().unwrap().count(), 0);

    server.post(say("m1", "Hi")).await;
    let path = FolderStore::new(server.folder.path()).path(&ChatKey::new(TENANT, "c").unwrap());
    assert!(FileJournal::open(&path).is_err());
    sleep(Duration::from_secs(61)).await;
    drop(FileJournal::open(&path).unwrap());
    assert!(server.post(say("m2", "Hi")).await.contains("Two."));
}

#[tokio::test]
async fn a_shutdown_keeps_the_reply_under_way_and_the_next_process_goes_on() {
    let call = turnstep::Part::call(turnstep::ToolCall::new("here", "locate", json!({})));
    let (model, was_asked, release) = slow(Reply::from_iter([call]));
    let server = Server::new(agent(&model));
    let stream = server.submit(&say("m1", "Hi")).await;
    was_asked.await.unwrap();
    let releasing = async {
        // The chat's task takes the request to close before this one runs again.
        tokio::task::yield_now().await;
        release.send(()).unwrap();
    };
    tokio::join!(server.chats.shutdown(), releasing);
    assert!(outline(stream).await.ends_with("the server is restarting; reconnect to go on"));
    assert!(server.post(say("m2", "Hi")).await.starts_with("503"));

    let next = Server::start(AiSdk::V7, server.folder, agent(&model));
    let stream = text_of(next.chats.reconnect(TENANT, "c").await.unwrap()).await;
    // The call is handed to the browser once.
    assert_eq!(stream.matches(r#""providerExecuted":false"#).count(), 1, "{stream}");
    assert!(!stream.contains("error"), "{stream}");
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn a_prompts_own_model_is_given_again_when_its_turn_goes_on() {
    let large = ScriptedModel::new().with_name("large").call("pay", json!({})).say("Large.");
    let mut server = Server::new(agent(&ScriptedModel::new()));
    let same = large.clone();
    server.chats = server.chats.on_continue(move |_, it| it.model(same.clone()));
    let body = say("m1", "Pay.").to_string();
    outline(server.chats.submit_with(TENANT, body.as_bytes(), |it| it.model(large)).await).await;
    assert!(server.post(answer("call_1", approval("call_1"))).await.contains("Large."));
}

#[tokio::test]
async fn a_message_over_the_budget_can_be_sent_again_later() {
    let (budget, build) = (SharedBudget::tokens(10), agent(&ScriptedModel::new().say("Hello.")));
    budget.set_spent(turnstep::Usage { input_tokens: 10, ..Default::default() });
    let shared = budget.clone();
    let server = Server::new(move || build().shared_budget(shared.clone()));
    assert!(server.post(say("m1", "Hi")).await.ends_with("the limit on spending has been reached"));
    assert_eq!(server.messages().await[0]["metadata"]["status"], "handed_back");

    budget.set_spent(turnstep::Usage::default());
    let mut retry = say("m1", "Hi");
    retry["trigger"] = "regenerate-message".into();
    assert!(server.post(retry).await.contains("Hello."));
    assert_eq!(server.messages().await.as_array().unwrap().len(), 2);
}
