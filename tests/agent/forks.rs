//! A copy of a session, up to any turn.

use turnstep::{
    Session, TurnError,
    journal::{JournalError, MemoryJournal},
    testing::ScriptedModel,
};

use crate::{provider::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_fork_goes_on_from_its_turn_in_the_same_cache_and_leaves_the_original_alone() {
    let script =
        ["A.", "B.", "C.", "D."].into_iter().fold(ScriptedModel::new(), ScriptedModel::say);
    let (model, original) = (Hosted::new(APPENDING[0], script), MemoryJournal::default());
    let session = pausing(Session::builder(model.clone()).id("first"), &original).await;
    for prompt in ["One.", "Two."] {
        session.prompt(prompt).await.unwrap();
    }
    let (before, mut from) = (original.recording(), original.recording());
    for id in ["second", "third"] {
        let journal = MemoryJournal::default();
        from.fork(Some(1), id, journal.clone()).await.unwrap();
        let fork = pausing(Session::builder(model.clone()), &journal).await;
        fork.prompt("Other.").await.unwrap();
        assert_eq!((fork.id(), said(&fork.history().await.unwrap())), (id, vec!["One.", "Other."]));

        let (body, first) = (model.bodies().pop().unwrap(), &model.bodies()[0]);
        assert!(body.extends(first) && body.json()["prompt_cache_key"] == "first");
        from = journal.recording();
        assert_eq!(from.verify().unwrap(), 2);
    }
    assert_eq!((original.recording().records(), before.verify().unwrap()), (before.records(), 2));
    let too_far = before.fork(Some(3), "x", MemoryJournal::default()).await;
    assert!(matches!(too_far, Err(JournalError::NoSuchTurn { turn: 3, turns: 2 })));
    assert!(matches!(before.fork(None, "x", original).await, Err(JournalError::NotEmpty)));
}

#[tokio::test(start_paused = true)]
async fn only_the_original_can_run_a_call_that_waits() {
    let model = ScriptedModel::new().call("pay", amount()).call("pay", amount());
    let [original, copy] = std::array::from_fn(|_| MemoryJournal::default());
    let desk = || agent(&model).tool(Effects::default().guarded("pay"));
    paused(pausing(desk(), &original).await.prompt("Pay.")).await;
    original.recording().fork(None, "copy", copy.clone()).await.unwrap();

    let fork = pausing(desk(), &copy).await;
    assert!(matches!(
        fork.continue_turn(approving("call_1")).await,
        Err(TurnError::NothingToContinue)
    ));
    assert_eq!(ids(&paused(fork.prompt("Pay now.")).await), ["call_2"]);
    assert_eq!(ids(&original.recording().approvals()), ["call_1"]);
}

#[tokio::test(start_paused = true)]
async fn a_fork_replays_the_pauses_of_its_turns_and_half_of_one_is_refused() {
    let model = ScriptedModel::new().call("pay", amount()).say("Paid.").say("Two.");
    let [original, copy] = std::array::from_fn(|_| MemoryJournal::default());
    let desk = || agent(&model).tool(Effects::default().guarded("pay"));
    let play = async |session: Session| {
        paused(session.prompt("Pay.")).await;
        session.continue_turn(approving("call_1")).await.unwrap().text
            + &session.prompt("More.").await.unwrap().text
    };
    play(pausing(desk(), &original).await).await;
    original.recording().fork(None, "copy", copy.clone()).await.unwrap();
    assert_eq!(play(started(desk().replay(copy.recording())).await).await, "Paid.Two.");

    let half = desk().journal(journal_of(&copy.recording().records()[..5]).await).build().await;
    assert!(matches!(half, Err(turnstep::BuildError::Journal(JournalError::PartialFork))));
}
