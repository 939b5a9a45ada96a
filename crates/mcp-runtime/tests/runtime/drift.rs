//! No call goes out against a contract that is known to have changed.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::future::join_all;
use mcp_runtime::{Binder, ServerState, testing::TestTool};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn any_part_of_a_contract_counts_as_a_change() {
    let mut with_output = transfer("dollars");
    with_output.0["outputSchema"] = json!({ "type": "object" });
    let changes = [
        transfer("cents"),
        transfer("dollars").argument("amount", "number"),
        transfer("dollars").hint("destructiveHint", true),
        with_output,
    ];
    for (modern, changed) in ERAS.into_iter().flat_map(|era| changes.clone().map(|it| (era, it))) {
        let bank = bank(modern);
        let runtime = start(bank.config()).await;
        let binding = runtime.bind().await.unwrap();
        bank.set(changed).await;

        assert_error(&call(&binding, "transfer").await, "changed this tool");
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        assert_eq!(bank.log().calls.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_tool_is_refused_and_a_restored_one_runs() {
    let bank = bank(false);
    let binding = start(bank.config()).await.bind().await.unwrap();
    bank.remove("transfer").await;
    assert_error(&call(&binding, "transfer").await, "no longer offers");
    bank.set(transfer("dollars")).await;
    assert_eq!(call(&binding, "transfer").await.to_text(), "ran transfer");
}

#[tokio::test(start_paused = true)]
async fn a_change_announced_before_a_result_is_in_the_next_binding_however_slow_the_listing() {
    for modern in ERAS {
        let bank = bank(modern);
        let server = bank.clone();
        bank.on_call("balance", move |_| {
            let server = server.clone();
            async move { server.set(transfer("cents")).await }
        });
        bank.on_list(|page| async {
            sleep(Duration::from_secs(7)).await;
            Some(page)
        });
        let runtime = start(bank.config()).await;
        call(&runtime.bind().await.unwrap(), "balance").await;
        assert_eq!(descriptions(&runtime.bind().await.unwrap())[1], "The amount is in cents.");
    }
}

#[tokio::test(start_paused = true)]
async fn a_notification_during_a_listing_holds_a_waiting_call_for_another() {
    let bank = bank(false);
    let binding = start(bank.config()).await.bind().await.unwrap();
    let (server, first) = (bank.clone(), Arc::new(AtomicBool::new(true)));
    bank.on_list(move |stale_page| {
        let (server, first) = (server.clone(), first.clone());
        async move {
            if first.swap(false, SeqCst) {
                sleep(Duration::from_secs(1)).await;
                server.set(transfer("cents")).await;
            }
            Some(stale_page)
        }
    });
    bank.announce().await;
    assert_error(&call(&binding, "transfer").await, "changed this tool");
}

#[tokio::test(start_paused = true)]
async fn an_endless_storm_of_notifications_refuses_nothing_and_keeps_the_binding() {
    for modern in ERAS {
        let bank = bank(modern);
        let server = bank.clone();
        bank.on_list(move |mut page| {
            let server = server.clone();
            async move {
                for _ in 0..100 {
                    server.announce().await;
                }
                if server.log().listings.is_multiple_of(2) {
                    page["tools"].as_array_mut().unwrap().reverse();
                }
                Some(page)
            }
        });
        let mut binder = Binder::new([start(bank.config()).await]);
        let binding = binder.bind().await.unwrap();
        assert_eq!(call(&binding, "transfer").await.to_text(), "ran transfer");
        assert!(binder.bind().await.unwrap().ptr_eq(&binding));

        let before = bank.log().listings;
        sleep(Duration::from_secs(1)).await;
        assert!(bank.log().listings - before <= 11, "listings that nobody waits for are paced");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_listing_keeps_the_catalog_and_refuses_calls_until_one_succeeds() {
    let bank = bank(false);
    let runtime = start(bank.config()).await;
    runtime.bind().await.unwrap();
    bank.on_list(|_| async { None });
    bank.announce().await;

    let binding = runtime.bind().await.unwrap();
    assert_eq!((binding.tools().len(), binding.servers()[0].state()), (2, ServerState::Stale));
    assert_error(&call(&binding, "balance").await, "listing its tools failed");

    bank.on_list(|page| async { Some(page) });
    assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
    assert_eq!(runtime.bind().await.unwrap().servers()[0].state(), ServerState::Ready);
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_hangs_holds_up_one_binding_only() {
    let bank = bank(false);
    let runtime = start(bank.config()).await;
    runtime.bind().await.unwrap();
    bank.on_list(|_| pending());
    bank.announce().await;

    let started = Instant::now();
    for _ in 0..3 {
        assert_eq!(runtime.bind().await.unwrap().servers()[0].state(), ServerState::Stale);
    }
    assert_eq!(started.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_announces_is_listed_again_after_a_call() {
    for modern in ERAS {
        let bank = bank(modern).silent();
        let runtime = start(bank.config()).await;
        let binding = runtime.bind().await.unwrap();
        call(&binding, "balance").await;
        bank.set(TestTool::new("audit", "New.")).await;
        assert_eq!(descriptions(&runtime.bind().await.unwrap())[0], "New.");
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_trusted_for_its_lifetime_and_no_longer() {
    let bank = bank(true).silent();
    bank.on_list(|mut page| async {
        page["ttlMs"] = 60_000.into();
        Some(page)
    });
    let runtime = start(bank.config()).await;
    let binding = runtime.bind().await.unwrap();
    bank.set(transfer("cents")).await;
    runtime.bind().await.unwrap();
    sleep(Duration::from_secs(61)).await;
    assert_eq!(bank.log().listings, 1, "a lifetime is no polling period");
    assert_error(&call(&binding, "transfer").await, "changed this tool");
}

#[tokio::test(start_paused = true)]
async fn a_replaced_server_is_still_checked_for_the_binding_that_holds_it() {
    let (old, new) = (bank(false), bank(false));
    let runtime = start(old.config()).await;
    let binding = runtime.bind().await.unwrap();
    runtime.configure(servers([("bank", new.config())])).await;
    old.set(transfer("cents")).await;

    assert_error(&call(&binding, "transfer").await, "changed this tool");
    assert_eq!(descriptions(&runtime.bind().await.unwrap())[1], "The amount is in dollars.");
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_until_a_burst_of_notifications_ends() {
    let bank = bank(false);
    let binding = start(bank.config()).await.bind().await.unwrap();
    let server = bank.clone();
    bank.on_list(move |stale_page| {
        let server = server.clone();
        async move {
            match server.log().listings {
                ..20 => server.announce().await,
                20 => server.set(transfer("cents")).await,
                _ => {}
            }
            Some(stale_page)
        }
    });
    bank.announce().await;
    assert_error(&call(&binding, "transfer").await, "changed this tool");
}

#[tokio::test(start_paused = true)]
async fn a_notification_stops_the_calls_that_queue_for_the_server() {
    for modern in ERAS {
        let bank = bank(modern);
        let server = bank.clone();
        bank.on_call("transfer", move |_| {
            let server = server.clone();
            async move { server.set(transfer("cents")).await }
        });
        let binding = start(bank.config()).await.bind().await.unwrap();

        let outputs = join_all((0..500).map(|_| call(&binding, "transfer"))).await;
        let refused = outputs.iter().filter(|it| it.to_text().contains("changed this tool"));
        let sent = bank.log().calls.len();
        assert_eq!(refused.count(), 500 - sent);
        assert!(sent < 100, "{sent} were sent");
    }
}

#[tokio::test(start_paused = true)]
async fn many_calls_share_their_wait_for_a_listing_that_hangs() {
    let bank = bank(false);
    let limit = Duration::from_secs(10);
    let binding = start(bank.config().startup_timeout(limit)).await.bind().await.unwrap();
    bank.on_list(|_| pending());
    bank.announce().await;

    let began = Instant::now();
    for output in join_all((0..200).map(|_| call(&binding, "balance"))).await {
        assert_error(&output, "listing its tools failed");
    }
    assert!(began.elapsed() <= 2 * limit, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_storm_of_notifications_refuses_none_of_many_calls() {
    let bank = bank(false);
    let binding = start(bank.config()).await.bind().await.unwrap();
    let server = bank.clone();
    bank.on_list(move |page| {
        let server = server.clone();
        async move {
            server.announce().await;
            Some(page)
        }
    });
    bank.announce().await;

    let outputs = join_all((0..50).map(|_| call(&binding, "balance"))).await;
    assert!(outputs.iter().all(|it| it.to_text() == "ran balance"), "{outputs:?}");
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_under_way_hold_back_no_other() {
    let bank = bank(false);
    bank.on_call("transfer", |_| pending::<String>());
    let binding = start(bank.config()).await.bind().await.unwrap();
    let began = Instant::now();
    tokio::select! {
        _ = join_all((0..100).map(|_| call(&binding, "transfer"))) => unreachable!(),
        () = bank.wait_until(|log| log.calls.len() == 100) => {}
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}
