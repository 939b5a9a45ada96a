use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::sleep};
use turnstep::{
    Event, ModelError, Reply, SessionBuilder, TooLate, journal::MemoryJournal,
    testing::ScriptedModel,
};

use crate::support::*;

/// Steers while the model thinks about its first reply, and says whether the turn got an answer.
async fn steer(
    first: Result<Reply, ModelError>,
    inputs: &[&str],
    setup: impl FnOnce(SessionBuilder) -> SessionBuilder,
) -> (ScriptedModel, turnstep::Session, bool) {
    let steered = Arc::new(Notify::new());
    let wait = steered.clone();
    let model =
        ScriptedModel::new().then(thinking(async move { wait.notified().await }, first)).say("");
    let session = started(setup(agent(&model))).await;
    let mut turn = session.prompt("Go.");
    while !matches!(turn.next_event().await, Some(Event::StepStarted { .. })) {}
    for input in inputs {
        turn.control().steer(*input).unwrap();
    }
    steered.notify_one();
    let is_answered = turn.await.is_ok();
    (model, session, is_answered)
}

#[tokio::test(start_paused = true)]
async fn input_joins_the_next_step_in_order_even_after_a_final_reply() {
    for first in [calling(["look"]), Reply::text("Done.")] {
        let (model, ..) =
            steer(Ok(first), &["Left.", "Right."], |it| it.tool(saying("look", "seen"))).await;
        let items = &model.requests()[1].items;
        assert_eq!(said(&items[items.len() - 2..]), ["Left.", "Right."]);
        assert_well_formed(items);
    }
}

#[tokio::test(start_paused = true)]
async fn input_can_make_a_server_required() {
    let bank = bank("dollars");
    bank.on_start(|| async {
        sleep(Duration::from_secs(9)).await;
        true
    });
    let runtime = serving(bank.config().required(false)).await;
    let (model, ..) =
        steer(Ok(Reply::text("Done.")), &["Ask @bank."], |it| it.operator_input().mcp(runtime))
            .await;
    let offered: Vec<_> = model.requests().iter().map(|it| it.tool(TRANSFER).is_some()).collect();
    assert_eq!(offered, [false, true]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn input_that_races_with_the_end_is_either_answered_or_handed_back() {
    for spins in 0..300 {
        let model = ScriptedModel::new().say("One.").say("Two.");
        let turn = started(agent(&model)).await.prompt("Go.");
        (0..spins * 50).for_each(|_| std::hint::spin_loop());
        let steered = turn.control().steer("More.");
        let control = turn.control();
        turn.await.unwrap();

        let was_seen = said(&model.requests().last().unwrap().items).contains(&"More.");
        assert_eq!(steered, if was_seen { Ok(()) } else { Err(TooLate("More.".into())) });
        assert_eq!(control.steer("Late."), Err(TooLate("Late.".into())));
    }
}

/// The steer comes while the server starts, while the model thinks, or during a call.
#[tokio::test(start_paused = true)]
async fn a_steer_is_in_the_journal_once_it_is_acknowledged() {
    for seconds in [1, 3, 5] {
        let wait = || sleep(Duration::from_secs(2));
        let (journal, bank) = (MemoryJournal::default(), bank("dollars"));
        bank.on_start(move || async move { (wait().await, true).1 });
        let look = tool("look", move |_| wait());
        let model = ScriptedModel::new()
            .then(move |_| async move { (wait().await, Ok(calling(["look", "look"]))).1 })
            .say("Done.");
        let builder = agent(&model).mcp(serving(bank.config()).await).tool(look.clone());
        let turn = started(builder.journal(journal.clone())).await.prompt("Go.");
        sleep(Duration::from_secs(seconds)).await;
        turn.control().steer("Left.").unwrap();
        let acknowledged = journal.recording().records().len();
        turn.await.unwrap();

        let records = journal.recording().records().to_vec();
        for killed_at in acknowledged..=records.len() {
            let left = journal_of(&records[..killed_at]).await;
            let next = ScriptedModel::new().say("");
            started(agent(&next).journal(left)).await.prompt("Well?").await.unwrap();
            let request = next.requests().remove(0);
            assert_eq!(said(&request.items), ["Go.", "Left.", "Well?"], "{seconds} {killed_at}");
            assert_well_formed(&request.items);
            if killed_at == records.len() {
                assert_eq!(results(&request), results(&model.requests()[1]));
            }
        }
        let replayed = started(agent(&model).tool(look).replay(journal.recording())).await;
        assert_eq!(replayed.prompt("Go.").await.unwrap().text, "Done.");
    }
}
