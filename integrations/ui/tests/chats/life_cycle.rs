//! Requests that come twice or at a bad moment, idle chats, and a shutdown.

use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use tokio::{sync::oneshot, time::sleep};
use turnstep::{
    Item, ModelError, ModelErrorKind, Part, Reply, SharedBudget, Tool, ToolCall, Usage,
    journal::FileJournal, testing::ScriptedModel, tools::Approval,
};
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
    let call = Part::call(ToolCall::new("here", "locate", json!({})));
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
    assert!(outline(stream).await.ends_with("the answer was interrupted; reconnect to continue"));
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
    server.chats = server
        .chats
        .for_request(move |it| it.model(large.clone()), move |it| it.model(same.clone()));
    server.post(say("m1", "Pay.")).await;
    assert!(server.post(answer("call_1", approval("call_1"))).await.contains("Large."));
}

#[tokio::test]
async fn a_message_over_the_budget_can_be_sent_again_later() {
    let (budget, build) = (SharedBudget::tokens(10), agent(&ScriptedModel::new().say("Hello.")));
    budget.set_spent(Usage { input_tokens: 10, ..Default::default() });
    let shared = budget.clone();
    let server = Server::new(move || build().shared_budget(shared.clone()));
    assert!(server.post(say("m1", "Hi")).await.ends_with("the limit on spending has been reached"));
    assert_eq!(server.messages().await[0]["metadata"]["status"], "handed_back");

    budget.set_spent(Usage::default());
    assert!(server.post(regenerate(say("m1", "Hi"))).await.contains("Hello."));
    assert_eq!(server.messages().await.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_tab_that_has_missed_a_turn_can_neither_remove_it_nor_write_past_it() {
    let model = ScriptedModel::new().say("One.").say("Two.").say("Two again.");
    let server = Server::new(agent(&model));
    let after = |reply, id| {
        let messages = [message(reply, "assistant", text("")), message(id, "user", text("Hi"))];
        json!({ "id": "c", "messages": messages })
    };
    // A page may show a greeting of its own.
    server.post(after("greeting", "m1")).await;
    server.post(after("1.1", "m2")).await;
    for stale in [after("1.1", "m3"), regenerate(say("m1", "Hi")), regenerate(after("1.1", "m3"))] {
        assert_eq!(server.post(stale).await, "409 the chat has changed; load it again");
    }

    // This tab has missed an edit of the last message.
    server.post(edit("m2", "Changed")).await;
    let mut of_the_old_reply = regenerate(say("m2", "Changed"));
    of_the_old_reply["messageId"] = "2.1".into();
    for stale in [regenerate(say("m2", "Hi")), of_the_old_reply] {
        assert_eq!(server.post(stale).await, "409 the chat has changed; load it again");
    }
    assert_eq!(server.messages().await[2]["parts"][0]["text"], "Changed");
}

#[tokio::test]
async fn an_edit_that_is_stopped_at_once_says_so_and_can_be_tried_again() {
    let model = ScriptedModel::new().say("One.").say("Two.").stall("").say("New.");
    let server = Server::new(agent(&model));
    for id in ["m1", "m2"] {
        server.post(json!({ "id": "c", "message": message(id, "user", text("Hi")) })).await;
    }
    let before = server.messages().await;
    let stream = server.submit(&edit("m1", "Changed")).await;
    while model.requests().len() < 3 {
        tokio::task::yield_now().await;
    }
    server.chats.stop(TENANT, "c").await.unwrap();
    assert!(
        outline(stream).await.ends_with("error stopped before any answer, so nothing was replaced")
    );
    assert_eq!(server.messages().await, before);

    server.post(regenerate(say("m1", "Changed"))).await;
    let after = server.messages().await;
    assert_eq!((&after[0]["parts"][0]["text"], after.get(2)), (&json!("Changed"), None));
}

#[tokio::test]
async fn a_client_that_reconnects_is_not_asked_what_it_has_answered() {
    let calls = [("a", "wait"), ("b", "pay")].map(|(id, it)| ToolCall::new(id, it, json!({})));
    let build = agent(&ScriptedModel::new().reply(calls.map(Part::call).into_iter().collect()));
    let wait = Tool::typed("wait", "Waits.", |(): (), _| std::future::pending::<String>());
    let server = Server::new(move || build().tool(wait.clone().needs_approval(Approval::new())));
    server.post(say("m1", "Go.")).await;
    let mut both = answer("a", approval("a"));
    let second = answer("b", approval("b"))["messages"][0]["parts"][0].take();
    both["messages"][0]["parts"].as_array_mut().unwrap().push(second);
    server.submit(&both).await.unwrap();

    let replay = server.chats.reconnect(TENANT, "c").await;
    server.chats.stop(TENANT, "c").await.unwrap();
    let replay = outline(replay).await;
    assert!(replay.contains("tool-input-available b") && !replay.contains("approval"), "{replay}");
}

#[tokio::test]
async fn a_turn_that_was_interrupted_can_be_stopped_and_a_closed_chat_can_be_deleted() {
    let (model, was_asked, release) =
        slow(Reply::from_iter([Part::call(ToolCall::new("a", "unknown", json!({})))]));
    let server = Server::new(agent(&model.stall("Hm")));
    server.submit(&say("m1", "Hi")).await.unwrap();
    was_asked.await.unwrap();
    let releasing = async {
        tokio::task::yield_now().await;
        release.send(()).unwrap();
    };
    tokio::join!(server.chats.close(TENANT, "c"), releasing).0.unwrap();
    assert_eq!(server.messages().await[1]["metadata"]["status"], "paused");
    server.chats.stop(TENANT, "c").await.unwrap();
    assert_eq!(server.messages().await[1]["metadata"]["status"], "cancelled");

    server.chats.close(TENANT, "c").await.unwrap();
    std::fs::remove_file(server.folder.path().join("tenant-acme/c.jsonl")).unwrap();
    assert_eq!(server.messages().await, json!([]));

    let in_a_stale_tab =
        [message("1.1", "assistant", text("")), message("m2", "user", text("So?"))];
    let stale = json!({ "id": "c", "messages": in_a_stale_tab });
    assert_eq!(server.post(stale).await, "409 the chat has changed; load it again");
}

#[tokio::test]
async fn an_approval_that_is_sent_twice_does_not_answer_the_call_behind_it() {
    let calls = [("a", "pay"), ("b", "locate")].map(|(id, it)| ToolCall::new(id, it, json!({})));
    let model = ScriptedModel::new().reply(calls.map(Part::call).into_iter().collect());
    let server = Server::new(agent(&model.say("Done.")));
    server.post(say("m1", "Go.")).await;
    let mut reply = server.messages().await[1].take();
    reply["parts"][1]["state"] = "approval-responded".into();
    reply["parts"][1]["approval"]["approved"] = true.into();
    assert_eq!(reply["parts"][2]["state"], "output-error");

    server.post(request(reply.clone())).await;
    assert!(server.post(request(reply)).await.starts_with("409 nothing in this request"));
    let result = json!({ "state": "output-available", "output": "Oslo" });
    assert!(server.post(answer("b", result)).await.contains("Done."));
}

#[tokio::test]
async fn a_failed_edit_does_not_let_a_stale_tab_remove_later_turns() {
    for edited_text in ["Changed", "Hi"] {
        let error = ModelError::new(ModelErrorKind::Unauthorized, "no key");
        let server = Server::new(agent(&ScriptedModel::new().say("One.").say("Two.").fail(error)));
        for id in ["m1", "m2"] {
            server.post(say(id, "Hi")).await;
        }
        server.post(edit("m1", edited_text)).await;
        for stale in ["Hi", "An older text"].map(|text| regenerate(say("m1", text))) {
            assert_eq!(server.post(stale).await, "409 the chat has changed; load it again");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_repeated_after_an_outage_starts_its_step() {
    let error = ModelError::new(ModelErrorKind::Unauthorized, "no key");
    let model = ScriptedModel::new().call("pay", json!({})).fail(error).say("Done.");
    let server = Server::new(agent(&model));
    server.post(say("m1", "Pay.")).await;
    server.post(answer("call_1", approval("call_1"))).await;
    let stream = outline(server.chats.reconnect(TENANT, "c").await).await;
    assert!(stream.contains("start-step\ntext-start\ntext-delta Done."), "{stream}");
}

#[tokio::test]
async fn an_empty_page_says_whether_there_are_earlier_messages() {
    let server = Server::new(agent(&ScriptedModel::new().say("Hello.")));
    server.post(say("m1", "Hi")).await;
    for (before, has_more) in [(None, true), (Some("1.1"), true), (Some("m1"), false)] {
        let page = text_of(server.chats.messages(TENANT, "c", before, 0).await.unwrap()).await;
        assert!(page.contains(&format!(r#""hasMore":{has_more}"#)), "{page}");
    }
}

#[tokio::test]
async fn a_quote_that_the_server_adds_is_not_shown_and_is_sent_once() {
    let model = ScriptedModel::new().say("One.").say("Two.");
    let mut server = Server::new(agent(&model));
    server.chats = server.chats.for_request(|prompt| prompt.quote(" Notes."), |it| it);
    server.post(say("m1", "Hi")).await;
    assert!(server.post(regenerate(say("m1", "Hi"))).await.contains("Two."));
    assert_eq!(model.requests()[1].items, [Item::User("Hi Notes.".into())]);
    assert!(!server.messages().await.to_string().contains("Notes."));
}

#[tokio::test]
async fn a_turn_whose_model_is_gone_says_how_to_go_on() {
    let old = Server::new(agent(&ScriptedModel::new().with_name("old").call("pay", json!({}))));
    old.post(say("m1", "Pay.")).await;
    old.chats.shutdown().await;

    let model = ScriptedModel::new().with_name("new").say("Again.");
    let server = Server::start(AiSdk::V7, old.folder, agent(&model));
    assert_eq!(
        server.post(answer("call_1", approval("call_1"))).await,
        "409 this answer cannot be continued; regenerate it, or send a new message"
    );
    assert!(server.post(regenerate(say("m1", "Pay."))).await.contains("Again."));
}

#[tokio::test]
async fn an_approved_call_is_not_repeated_after_the_tenants_budget_ran_out() {
    let (budget, payments) = (SharedBudget::tokens(10_000), Payments::default());
    let build = payments.agent(&ScriptedModel::new().call("pay", json!({})).say("Done."));
    let shared = budget.clone();
    let server = Server::new(move || build().shared_budget(shared.clone()));
    server.post(say("m1", "Pay.")).await;
    budget.set_spent(Usage { input_tokens: 10_000, ..Default::default() });
    let stopped = server.post(answer("call_1", approval("call_1"))).await;
    assert!(stopped.ends_with("the limit on spending has been reached"), "{stopped}");
    assert_eq!(server.messages().await[1]["metadata"]["status"], "paused");

    budget.set_spent(Usage::default());
    assert!(outline(server.chats.reconnect(TENANT, "c").await).await.contains("Done."));
    assert_eq!(payments.0.lock().len(), 1);
}

#[tokio::test]
async fn a_reply_can_be_regenerated_by_a_client_that_has_not_loaded_its_prompt() {
    let server = Server::new(agent(&ScriptedModel::new().say("One.").say("Again.")));
    server.post(say("m1", "Hi")).await;
    let request = regenerate(json!({ "id": "c", "messages": [], "messageId": "1.1" }));
    assert!(server.post(request.clone()).await.contains("Again."));
    assert_eq!(server.post(request).await, "409 the chat has changed; load it again");
}
