//! Text that was paid for is kept, whether the user stopped it or the limit on output tokens did.

use turnstep::{
    Continuation, Event, ModelErrorKind, Prompt, Retries, Ruling, TurnError, TurnHandle, Typed,
    journal::MemoryJournal, testing::ScriptedModel,
};

use crate::support::*;

async fn until_text(turn: &mut TurnHandle) {
    while !matches!(turn.next_event().await.unwrap(), Event::Text { .. }) {}
}

#[tokio::test(start_paused = true)]
async fn a_cancel_in_mid_answer_keeps_the_question_and_the_text() {
    let model = ScriptedModel::new().stall("Churn is the share of").say("Lost customers.");
    let journal = MemoryJournal::default();
    let mut turn = started(agent(&model).journal(journal.clone())).await.prompt("Explain churn.");
    until_text(&mut turn).await;
    let control = turn.control();
    control.cancel();
    let (events, outcome) = follow(turn).await;
    assert!(matches!(outcome, Err(TurnError::Cancelled)) && control.handed_back().is_empty());
    assert!(!events.contains(&Event::Withdrawn));

    started(agent(&model).journal(journal.clone())).await.prompt("Shorter, please.").await.unwrap();
    insta::assert_snapshot!(outline(&model.requests()[1].items), @r#"
    user: Explain churn.
    model: Churn is the share of
    <world kind="notice"> Your reply above was interrupted before its end. </world>
    user: Shorter, please.
    "#);
    let stopped = &journal.recording().timeline()[0].steps[0];
    assert_eq!((&*stopped.text, stopped.is_unfinished), ("Churn is the share of", true));
}

#[tokio::test(start_paused = true)]
async fn so_does_a_stream_that_breaks_for_the_last_time() {
    let mut retries = Retries::default();
    retries.streams = 1;
    let model = ScriptedModel::new().cut("One half").cut("Another half");
    let session = started(agent(&model).retries(retries)).await;
    let (events, outcome) = follow(session.prompt("Explain.")).await;
    assert!(outcome.is_err());
    assert_eq!(streamed(&events), "Another half");
    insta::assert_snapshot!(outline(&session.history().await.unwrap()), @r#"
    user: Explain.
    model: Another half
    <world kind="notice"> Your reply above was interrupted before its end. </world>
    "#);
}

#[tokio::test(start_paused = true)]
async fn after_a_suspension_the_text_is_asked_for_again_or_kept_for_a_new_prompt() {
    for continues in [true, false] {
        let (model, journal) =
            (ScriptedModel::new().stall("Half").say("Whole."), MemoryJournal::default());
        let mut turn = started(agent(&model).journal(journal.clone())).await.prompt("Explain.");
        until_text(&mut turn).await;
        turn.control().suspend_now();
        assert!(matches!(turn.await, Err(TurnError::Suspended)));
        let stopped = &journal.recording().timeline()[0].steps[0];
        assert_eq!((&*stopped.text, stopped.is_unfinished), ("Half", true));

        let session = started(agent(&model).journal(journal)).await;
        let turn = if continues {
            session.continue_turn(Continuation::new())
        } else {
            session.prompt("Shorter.")
        };
        assert_eq!(turn.await.unwrap().text, "Whole.");
        let history = outline(&session.history().await.unwrap());
        assert_eq!((history.contains("Explain."), history.contains("Half")), (true, !continues));
    }
}

#[tokio::test(start_paused = true)]
async fn a_truncated_answer_is_continued_and_returned_whole() {
    let model =
        ScriptedModel::new().truncate("Chapter 1. Chap").truncate("ter 2. ").say("The end.");
    let journal = MemoryJournal::default();
    let session = started(agent(&model).journal(journal.clone())).await;
    let (events, answer) = follow(session.prompt("Write it.")).await;

    let whole = "Chapter 1. Chapter 2. The end.";
    assert_eq!((&*answer.unwrap().text, &*streamed(&events)), (whole, whole));
    insta::assert_snapshot!(outline(&model.requests()[1].items), @r#"
    user: Write it.
    model: Chapter 1. Chap
    <world kind="notice"> Your reply above was cut off by the limit on output tokens. </world>
    <world kind="notice"> Continue your reply exactly where it stopped, even in the middle of a word. Repeat nothing, and add no introduction. </world>
    "#);
    assert!(
        matches!(journal.recording().ending(), Some(Event::TurnCompleted { answer, .. }) if answer == whole)
    );
    let replayed = started(agent(&model).replay(journal.recording())).await;
    assert_eq!(replayed.prompt("Write it.").await.unwrap().text, whole);
}

#[tokio::test(start_paused = true)]
async fn the_hooks_and_the_schema_see_the_whole_answer() {
    let model =
        ScriptedModel::new().with_structured_output().truncate(r#"{"value":[1,"#).say("2]}");
    let prompt = Prompt::new("Count.").answer(Typed::<Vec<u8>>::new());
    assert_eq!(started(agent(&model)).await.prompt(prompt).await.unwrap().value, [1, 2]);

    let model = ScriptedModel::new().truncate("One, ").say("two.");
    let shouting = Rules { answer: |text| Ruling::Replace(text.to_uppercase()), ..ALLOW };
    let (events, answer) =
        follow(started(agent(&model).hook(shouting)).await.prompt("Count.")).await;
    assert_eq!(answer.unwrap().text, "ONE, TWO.");
    assert!(events.contains(&Event::Withdrawn));
}

#[tokio::test(start_paused = true)]
async fn it_is_continued_only_three_times_and_its_text_stays_in_the_history() {
    let model = (1..=5).fold(ScriptedModel::new(), |it, n| it.truncate(format!("Part {n}. ")));
    let session = started(agent(&model)).await;
    let outcome = session.prompt("Write it.").await;
    assert!(
        matches!(outcome, Err(TurnError::Model { error, attempts: 4 }) if error.kind == ModelErrorKind::Truncated)
    );
    let history = outline(&session.history().await.unwrap());
    assert!(
        history.contains("Write it.") && (1..=4).all(|n| history.contains(&format!("Part {n}.")))
    );
    assert_eq!(model.requests().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn no_piece_is_joined_across_an_unusable_reply_a_compaction_or_a_steer() {
    let model = ScriptedModel::new().truncate("Chap").say(" ").say("All of it.");
    assert_eq!(started(agent(&model)).await.prompt("Write it.").await.unwrap().text, "All of it.");

    let overflow = turnstep::ModelError::new(ModelErrorKind::ContextOverflow, "no");
    let model =
        ScriptedModel::new().truncate("Chap").fail(overflow).say("Began.").say("All of it.");
    let answer = started(agent(&model)).await.prompt("Write it.").await.unwrap();
    assert_eq!(answer.text, "All of it.");
    assert!(outline(&model.requests()[3].items).contains("give all of it again"));

    let (steered, has_steered) = tokio::sync::oneshot::channel();
    let waiting = thinking(async { has_steered.await.unwrap() }, Err(outage()));
    let model = ScriptedModel::new().then(waiting).truncate("Chap").say("A poem.");
    let mut turn = started(agent(&model)).await.prompt("Write it.");
    while !matches!(turn.next_event().await.unwrap(), Event::StepStarted { .. }) {}
    turn.control().steer("Make it a poem.").unwrap();
    steered.send(()).unwrap();
    assert_eq!(turn.await.unwrap().text, "A poem.");
}
