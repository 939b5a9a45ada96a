//! Input that got no reply goes back to the caller, and is never acted on.

use std::future::pending;

use turnstep::{
    Event, Item, ModelError, ModelErrorKind, Reply, Session, TurnHandle,
    journal::{Journal, MemoryJournal},
    testing::{InMemory, ScriptedModel},
};

use crate::support::*;

fn wrong_key() -> ModelError {
    ModelError::new(ModelErrorKind::Unauthorized, "no")
}

/// What the turn hands back, which its event and its control must agree on.
async fn handed_back(turn: TurnHandle) -> Vec<String> {
    let control = turn.control();
    let (events, outcome) = follow(turn).await;
    let input = control.handed_back().to_vec();
    let is_announced = events.contains(&Event::HandedBack { input: input.clone() });
    assert_eq!((outcome.is_err(), is_announced), (true, !input.is_empty()));
    input
}

async fn until_step(turn: &mut TurnHandle, number: u64) {
    while !matches!(turn.next_event().await, Some(Event::StepStarted { step, .. }) if step == number)
    {
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_wrong_key_the_model_sees_one_refund() {
    for resumes in [false, true] {
        let (model, journal) =
            (ScriptedModel::new().fail(wrong_key()).say("Done."), MemoryJournal::default());
        let files = InMemory::new().with_file("AGENTS.md", "Be exact.");
        let builder = || agent(&model).environment(files.clone());
        let mut session = started(builder().journal(journal.clone())).await;
        assert_eq!(handed_back(session.prompt("Refund 50.")).await, ["Refund 50."]);
        if resumes {
            session = started(builder().journal(journal.clone())).await;
        }
        session.prompt("Refund 50.").await.unwrap();
        assert_eq!(model.requests()[0].bytes, model.requests()[1].bytes);

        let replayed = started(builder().replay(journal.recording())).await;
        assert_eq!(handed_back(replayed.prompt("Refund 50.")).await, ["Refund 50."]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_hands_back_the_prompt_and_steers_that_no_reply_has_followed() {
    let model = ScriptedModel::new()
        .then(|_| pending())
        .reply(calling(["pay"]))
        .then(|_| pending())
        .say("Done.");
    let session = started(agent(&model).tool(saying("pay", "Paid."))).await;
    for (prompt, waits_at, expected) in
        [("One.", 1, &["One.", "Left."][..]), ("Two.", 3, &["Left."])]
    {
        let mut turn = session.prompt(prompt);
        until_step(&mut turn, waits_at).await;
        turn.control().steer("Left.").unwrap();
        turn.control().cancel();
        assert_eq!(handed_back(turn).await, expected);
    }
    session.prompt("Three.").await.unwrap();
    assert_eq!(said(&model.requests()[3].items), ["Two.", "Three."]);
}

#[tokio::test(start_paused = true)]
async fn so_does_a_capture_that_fails() {
    let (bank, model) = (bank("dollars"), ScriptedModel::new().say("Done."));
    bank.on_start(|| async { false });
    let session = started(agent(&model).mcp(serving(bank.config()).await)).await;
    assert_eq!(handed_back(session.prompt("One.")).await, ["One."]);

    bank.on_start(|| async { true });
    session.prompt("Two.").await.unwrap();
    assert_eq!(said(&model.requests()[0].items), ["Two."]);
}

#[tokio::test(start_paused = true)]
async fn the_input_of_a_turn_that_was_killed_is_not_handed_to_another() {
    let (model, journal) = (ScriptedModel::new().say("Done."), MemoryJournal::default());
    started(agent(&model).journal(journal.clone())).await.prompt("The task.").await.unwrap();
    // It dies before its first Step, or during it.
    for last_record in ["input", "step"] {
        let left = killed_after(last_record, &journal).await;
        let next = ScriptedModel::new().fail(wrong_key()).say("Done.");
        let session = started(agent(&next).journal(left)).await;
        assert_eq!(handed_back(session.prompt("Go on.")).await, ["Go on."]);
        let (events, _) = follow(session.prompt("Go on.")).await;
        assert_eq!(said(&next.requests()[1].items), ["The task.", "Go on."]);
        assert!(warnings(&events)[0].ends_with("that input is sent with this prompt"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_killed_prompt_that_is_sent_again_counts_once() {
    let (model, journal) = (ScriptedModel::new().say("Done."), MemoryJournal::default());
    started(agent(&model).journal(journal.clone())).await.prompt("Refund 50.").await.unwrap();
    for (last_record, times) in [("input", 1), ("ruled", 1), ("step", 1), ("reply", 2)] {
        let (next, left) =
            (ScriptedModel::new().say("Done."), killed_after(last_record, &journal).await);
        started(agent(&next).journal(left.clone())).await.prompt("Refund 50.").await.unwrap();
        assert_eq!(said(&next.requests()[0].items), vec!["Refund 50."; times], "{last_record}");
        left.recording().verify().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn no_summary_carries_it_on() {
    let overflow = ModelError::new(ModelErrorKind::ContextOverflow, "no");
    let model = ScriptedModel::new().say("Hi.").fail(overflow).say("Greeted.").fail(wrong_key());
    let session: Session = started(agent(&model)).await;
    session.prompt("Hello.").await.unwrap();
    assert_eq!(handed_back(session.prompt("Refund 50.")).await, ["Refund 50."]);

    assert!(!said(&model.requests()[2].items)[0].contains("Refund"));
    let history = session.history().await.unwrap();
    assert!(matches!(&history[..], [.., Item::World(summary)] if summary.contains("Greeted.")));
    assert!(!said(&history).contains(&"Refund 50."));
}

#[tokio::test(start_paused = true)]
async fn nor_is_it_lost_when_a_compaction_is_undone() {
    let full = counting(127_000, Reply::text("Hi."));
    let (model, mut journal) =
        (ScriptedModel::new().reply(full).say("Greeted."), MemoryJournal::default());
    started(agent(&model).journal(journal.clone())).await.prompt("Hello.").await.unwrap();
    journal.append(&record(serde_json::json!({ "input": { "text": "The task." } }))).await.unwrap();

    let picky =
        Picky::new(model).refuses(ModelErrorKind::ContextOverflow, |it| it.contains("Too long."));
    let session = started(Session::builder(picky.clone()).journal(journal)).await;
    assert_eq!(handed_back(session.prompt("Too long.")).await, ["Too long."]);
    let _ = picky.script.clone().say("Greeted.").say("Done.");
    session.prompt("Go on.").await.unwrap();
    assert_eq!(said(&picky.last_request().items), ["Hello.", "The task.", "Go on."]);
}
