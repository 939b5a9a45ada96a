use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::sleep};
use turnstep::{
    Event, ModelError, ModelErrorKind, Reply, SessionBuilder, TooLate, testing::ScriptedModel,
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
    inputs.iter().for_each(|input| turn.control().steer(*input).unwrap());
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
    let (model, ..) = steer(Ok(Reply::text("Done.")), &["Ask @bank."], |it| it.mcp(runtime)).await;
    let offered: Vec<_> = model.requests().iter().map(|it| it.tool(TRANSFER).is_some()).collect();
    assert_eq!(offered, [false, true]);
}

#[tokio::test(start_paused = true)]
async fn input_for_a_turn_that_fails_joins_the_next() {
    let refused = Err(ModelError::new(ModelErrorKind::Rejected, "no"));
    let (model, session, is_answered) = steer(refused, &["Left."], |it| it).await;
    session.prompt("Again.").await.unwrap();
    assert_eq!(
        (is_answered, said(&model.requests()[1].items)),
        (false, vec!["Go.", "Left.", "Again."])
    );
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
