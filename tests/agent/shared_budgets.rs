//! Limits that hold for many turns at once, and usage that is counted once.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use turnstep::{
    Budget, Capabilities, Continuation, Event, Limit, Price, Reply, SharedBudget, TurnError, Usage,
    journal::MemoryJournal, testing::ScriptedModel,
};

use crate::support::*;

/// A reply of the greatest length costs 30 cents, and input is free.
fn priced() -> ScriptedModel {
    let mut capabilities = Capabilities::default();
    capabilities.max_output_tokens = 30;
    capabilities.price = Some(Price::per_million(0.0, 10_000.0));
    ScriptedModel::new().with_capabilities(capabilities)
}

fn costing(cents: u64, reply: Reply) -> Reply {
    reply.with_usage(Usage { input_tokens: 1, output_tokens: cents, ..Usage::default() })
}

fn slowly(model: ScriptedModel, reply: Reply) -> ScriptedModel {
    model.then(thinking(async { sleep(Duration::from_secs(1)).await }, Ok(reply)))
}

fn cents(usage: Usage) -> u64 {
    (f64::from(usage.cost_usd.unwrap()) * 100.0).round() as u64
}

#[tokio::test(start_paused = true)]
async fn ten_chats_at_once_pass_the_limit_by_at_most_one_request() {
    let budget = SharedBudget::dollars(1.0);
    let chats = (0..10).map(async |_| {
        let model = (0..4).fold(priced(), |model, _| slowly(model, costing(30, calling(["read"]))));
        let session =
            started(agent(&model).tool(saying("read", "A page.")).shared_budget(budget.clone()))
                .await;
        session.prompt("Go.").await
    });
    for outcome in join_all(chats).await {
        assert!(
            matches!(outcome, Err(TurnError::SharedBudgetSpent(Limit::Cost(_)))),
            "{outcome:?}"
        );
    }
    assert_eq!(cents(budget.spent()), 120);
}

#[tokio::test(start_paused = true)]
async fn requests_run_together_while_there_is_room_and_otherwise_wait_for_it() {
    for (limit, seconds) in [(100.0, 1), (1.0, 3)] {
        let (budget, start) = (SharedBudget::dollars(limit), Instant::now());
        let chats = (0..10).map(async |_| {
            let model = slowly(priced(), costing(1, Reply::text("Hi.")));
            started(agent(&model).shared_budget(budget.clone())).await.prompt("Go.").await.unwrap()
        });
        join_all(chats).await;
        assert_eq!((start.elapsed().as_secs(), cents(budget.spent())), (seconds, 10));
    }
}

#[tokio::test]
async fn a_stopped_reply_is_estimated_and_frees_its_reservation_and_a_wait_can_be_cancelled() {
    let budget = SharedBudget::dollars(0.25);
    let desk = async |model| started(agent(&model).shared_budget(budget.clone())).await;
    let mut stalled =
        desk(priced().stall("Forty bytes of text, and then it stalls.")).await.prompt("Go.");
    while !matches!(stalled.next_event().await, Some(Event::Text { .. })) {}

    let mut waiting = desk(priced()).await.prompt("Go.");
    while !matches!(waiting.next_event().await, Some(Event::StepStarted { .. })) {}
    waiting.control().cancel();
    let (events, _) = follow(waiting).await;
    assert_eq!(events.last(), Some(&Event::TurnCancelled { usage: Usage::default() }));

    stalled.control().cancel();
    let (events, _) = follow(stalled).await;
    let Some(&Event::TurnCancelled { usage }) = events.last() else { panic!("{events:?}") };
    assert!(usage.is_estimate && usage.input_tokens > 0);
    assert_eq!((cents(usage), budget.spent()), (10, usage));
    desk(priced().say("Hi.")).await.prompt("Go.").await.unwrap();
}

#[tokio::test]
async fn every_way_to_add_up_counts_a_paused_turn_and_its_child_once() {
    let reported = Arc::new(Mutex::new(Usage::default()));
    let ledger = reported.clone();
    let budget = SharedBudget::tokens(1_000).on_spend(move |usage| *ledger.lock() += usage);
    let child =
        agent(&priced().reply(costing(2, Reply::text("Helped.")))).shared_budget(budget.clone());
    let model = priced()
        .reply(costing(
            1,
            calls([("a", "helper", json!({ "task": "Go." })), ("b", "pay", json!({}))]),
        ))
        .reply(costing(4, Reply::text("Done.")));
    let desk = agent(&model).tool(child.into_tool("helper", "Helps.").unwrap());
    let journal = MemoryJournal::default();
    let session = pausing(
        desk.tool(Effects::default().guarded("pay")).shared_budget(budget.clone()),
        &journal,
    )
    .await;

    let mut added = Usage::default();
    for turn in [session.prompt("Go."), session.continue_turn(approving("b"))] {
        let control = turn.control();
        let _ = turn.await;
        added += control.added_usage().unwrap();
    }
    let recording = journal.recording();
    let of_messages = recording.transcript().messages().iter().map(|message| message.usage).sum();
    assert_eq!(
        [added, *reported.lock(), budget.spent(), recording.usage(), of_messages].map(cents),
        [7; 5]
    );
}

#[tokio::test]
async fn what_was_spent_can_be_restored_and_a_cost_needs_a_price() {
    let budget = SharedBudget::dollars(1.0);
    budget.set_spent(Usage { cost_usd: Some(1.0.into()), ..Usage::default() });
    let session = started(agent(&priced().say("Hi.")).shared_budget(budget.clone())).await;
    assert!(matches!(session.prompt("Go.").await, Err(TurnError::SharedBudgetSpent(_))));
    budget.set_spent(Usage::default());
    session.prompt("Go.").await.unwrap();
    let unpriced = started(agent(&ScriptedModel::new()).shared_budget(budget)).await;
    assert!(matches!(unpriced.prompt("Go.").await, Err(TurnError::NoPrice(_))));
}

#[tokio::test]
async fn a_continuation_can_tighten_the_budget_for_good_and_never_loosen_it() {
    for (own, continued) in [(10.0, 0.2), (0.2, 10.0)] {
        let model = priced().reply(costing(30, calling(["pay"]))).say("Done.");
        let (effects, journal) = (Effects::default(), MemoryJournal::default());
        let desk =
            || agent(&model).tool(effects.guarded("pay")).budget(Budget::default().cost(own));
        let open = paused(pausing(desk(), &journal).await.prompt("Go.")).await;
        let budget = Continuation::new().budget(Budget::default().cost(continued));
        paused(pausing(desk(), &journal).await.continue_turn(budget)).await;
        let outcome = pausing(desk(), &journal).await.continue_turn(approving(&open[0].id)).await;
        assert!(
            matches!(outcome, Err(TurnError::OverBudget(limit)) if limit == Limit::Cost(0.2.into()))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_waits_for_its_own_budget_holds_up_no_other() {
    // The outcome must not depend on which of the two budgets is tried first.
    let pair = [SharedBudget::dollars(1.0), SharedBudget::dollars(1.0)];
    for [tenant, service] in [[&pair[0], &pair[1]], [&pair[1], &pair[0]]] {
        tenant.set_spent(Usage { cost_usd: Some(0.9.into()), ..Usage::default() });
        service.set_spent(Usage::default());
        let start = Instant::now();
        let chat = async |budgets: Vec<&SharedBudget>| {
            let desk = agent(&slowly(priced(), costing(0, Reply::text("Hi."))));
            let desk = budgets.into_iter().cloned().fold(desk, |desk, it| desk.shared_budget(it));
            started(desk).await.prompt("Go.").await.unwrap();
            start.elapsed().as_millis()
        };
        let busy = join_all((0..10).map(|_| chat(vec![tenant, service])));
        let other = async {
            sleep(Duration::from_millis(1)).await;
            chat(vec![service]).await
        };
        assert_eq!(tokio::join!(busy, other).1, 1_001);
    }
}

#[tokio::test(start_paused = true)]
async fn searches_whose_results_are_billed_as_input_do_not_overrun_the_limit() {
    let budget = SharedBudget::dollars(1.0);
    let mut capabilities = Capabilities::default();
    capabilities.searches_the_web = true;
    // This limits what is sent, and not what the searches add to it.
    capabilities.max_input_tokens = Some(10_000);
    capabilities.max_output_tokens = 1;
    capabilities.price = Some(Price::per_million(5.0, 5.0));
    let chats = (0..10).map(async |_| {
        let model = ScriptedModel::new().with_capabilities(capabilities.clone());
        let usage = Usage { input_tokens: 60_000, ..Usage::default() };
        let model = slowly(model, Reply::text("Found.").with_usage(usage));
        started(agent(&model).shared_budget(budget.clone())).await.prompt("Go.").await
    });
    join_all(chats).await;
    assert_eq!(cents(budget.spent()), 120);
}

#[tokio::test]
async fn the_estimate_for_a_stopped_reply_counts_on_the_cache() {
    let usage = Usage { input_tokens: 1_000, cached_tokens: 900, ..Usage::default() };
    let model = priced().reply(Reply::text("Hi.").with_usage(usage)).stall("Well");
    let session = started(agent(&model)).await;
    session.prompt("Go.").await.unwrap();
    let mut turn = session.prompt("Go on.");
    while !matches!(turn.next_event().await, Some(Event::Text { .. })) {}
    let control = turn.control();
    control.cancel();
    turn.await.unwrap_err();
    assert_eq!(control.usage().map(|it| (it.cached_tokens, it.is_estimate)), Some((900, true)));
}
