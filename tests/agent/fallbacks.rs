//! A Turn's further models.

use std::time::Duration;

use turnstep::{
    Decision, Event, ModelError, ModelErrorKind, Session, TurnError, Wire,
    journal::{CacheMiss, MemoryJournal},
    testing::ScriptedModel,
};

use crate::{provider::*, support::*};

fn down(model: ScriptedModel, times: usize) -> ScriptedModel {
    (0..times).fold(model, |it, _| it.fail(outage()))
}

#[tokio::test(start_paused = true)]
async fn a_move_is_a_new_step_on_another_wire_and_lasts_for_its_turn() {
    let script = down(ScriptedModel::new().reply(after_thought(calling(["pay"]))), 4).say("Back.");
    let first = Hosted::new(APPENDING[1], script);
    let second = Hosted::new(
        (Wire::Chat, "spare"),
        ScriptedModel::new().reply(calling(["pay"])).say("Done."),
    );
    let (effects, journal) = (Effects::default(), MemoryJournal::default());
    let desk =
        || Session::builder(first.clone()).fallback(second.clone()).tool(effects.guarded("pay"));
    let session = started(desk().approver(Decision::AllowForTurn).journal(journal.clone())).await;
    let (events, answer) = follow(session.prompt("Pay.")).await;

    let reason = "the model gave no answer in 4 attempts: overloaded".to_owned();
    assert!(events.contains(&Event::FellBack { model: "spare".into(), reason }));
    assert_eq!((&*answer.unwrap().text, effects.all().len()), ("Done.", 2));
    assert!(
        second.bodies()[0].0.contains("the user allowed")
            && !second.bodies()[0].0.contains("SEALED")
    );
    assert_eq!(session.prompt("Again.").await.unwrap().text, "Back.");

    let recording = journal.recording();
    let step = &recording.timeline()[0].steps[2];
    assert_eq!(
        (step.fallback.as_deref(), step.cache_miss),
        (Some("spare"), Some(CacheMiss::Model))
    );
    assert_eq!(recording.request(3).unwrap(), second.bodies()[0].0.as_bytes());
    let (replayed, _) = follow(started(desk().replay(recording)).await.prompt("Pay.")).await;
    assert_eq!(replayed.iter().filter(|it| matches!(it, Event::FellBack { .. })).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_an_outage_or_a_spent_quota_leads_to_the_next() {
    let mut long = outage();
    long.retry_after = Some(Duration::from_secs(60));
    let of = |kind| ModelError::new(kind, "no");
    for (error, moves) in [
        (long, true),
        (of(ModelErrorKind::QuotaSpent), true),
        (of(ModelErrorKind::Unauthorized), false),
        (of(ModelErrorKind::Truncated), false),
    ] {
        let (first, second) = (ScriptedModel::new().fail(error), ScriptedModel::new().say("Here."));
        let outcome =
            started(agent(&first).fallback(second).max_steps(1)).await.prompt("Hi.").await;
        assert_eq!((outcome.is_ok(), first.requests().len()), (moves, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_model_has_all_its_retries_and_then_the_input_comes_back() {
    let [first, second, third] = [4, 4, 11].map(|times| down(ScriptedModel::new(), times));
    let turn = started(agent(&first).fallback(second).fallback(third)).await.prompt("Hi.");
    let control = turn.control();
    assert!(matches!(turn.await, Err(TurnError::Model { attempts: 11, .. })));
    assert_eq!(control.handed_back(), ["Hi."]);
}

#[tokio::test(start_paused = true)]
async fn a_continued_turn_stays_on_the_model_that_it_had_moved_to() {
    let second = ScriptedModel::new().with_name("spare").call("pay", amount()).say("Done.");
    let (first, journal) = (down(ScriptedModel::new(), 4), MemoryJournal::default());
    let desk = || agent(&first).fallback(second.clone()).tool(Effects::default().guarded("pay"));
    paused(pausing(desk(), &journal).await.prompt("Pay.")).await;
    let answer = pausing(desk(), &journal).await.continue_turn(approving("call_1")).await;
    assert_eq!((&*answer.unwrap().text, first.requests().len()), ("Done.", 4));
}

#[tokio::test(start_paused = true)]
async fn a_summary_falls_back_too() {
    let (first, second) =
        (down(ScriptedModel::new().say("Hello."), 4), ScriptedModel::new().say("A summary."));
    let session = started(agent(&first).fallback(second.with_name("spare"))).await;
    session.prompt("Hi.").await.unwrap();
    let (events, _) = follow(session.compact()).await;
    assert!(events.contains(&Event::Compacted { summary: "A summary.".into() }));
}

#[tokio::test(start_paused = true)]
async fn another_providers_model_of_the_same_name_does_not_stand_in() {
    let script = ScriptedModel::new().call("pay", amount());
    let journal = MemoryJournal::default();
    let desk = |builder: turnstep::SessionBuilder| builder.tool(Effects::default().guarded("pay"));
    paused(pausing(desk(agent(&script.with_name("m"))), &journal).await.prompt("Pay.")).await;
    let other = desk(Session::builder(responses().model("m").unwrap()));
    let error = pausing(other, &journal).await.continue_turn(approving("call_1")).await;
    assert!(error.unwrap_err().to_string().ends_with("there is no such model"));
}
