//! Starting, waiting, reloading and restarting.

use std::{
    future::pending,
    sync::{
        Arc, Barrier,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::FutureExt;
use mcp_runtime::{
    Binder, ConfigSource, McpRuntime, ServerState, Servers,
    testing::{TestServer, TestTool},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::support::*;

fn slow(seconds: u64, modern: bool) -> TestServer {
    let server = bank(modern);
    server.on_start(move || async move {
        sleep(Duration::from_secs(seconds)).await;
        true
    });
    server
}

#[tokio::test(start_paused = true)]
async fn required_servers_start_side_by_side_in_either_era_however_slow() {
    let builder = McpRuntime::builder().server("old", slow(23, false).config());
    let runtime = builder.server("new", slow(12, true).config()).start().await;
    let started = Instant::now();
    let binding = runtime.bind().await.unwrap();

    assert_eq!(started.elapsed().as_secs(), 24, "the newer one needs a second start");
    let protocols: Vec<_> = binding.servers().iter().map(|it| it.protocol().unwrap()).collect();
    assert_eq!(protocols, ["2026-07-28", "2025-11-25"]);
}

#[tokio::test(start_paused = true)]
async fn an_optional_server_is_waited_for_once_briefly_and_joins_later() {
    let runtime = start(slow(3, false).config().required(false)).await;
    let started = Instant::now();
    for _ in 0..2 {
        assert_eq!(runtime.bind().await.unwrap().servers()[0].state(), ServerState::Starting);
    }
    assert_eq!(started.elapsed().as_secs(), 1);
    sleep(Duration::from_secs(3)).await;
    assert_eq!(runtime.bind().await.unwrap().tools().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_mention_makes_a_server_required() {
    let mut binder = Binder::new([start(slow(5, false).config().required(false)).await]);
    binder.require_mentioned("Ask @bank, not @nobody.");
    assert_eq!(binder.bind().await.unwrap().tools().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_required_server_that_hangs_fails_at_its_timeout() {
    let bank = bank(false);
    bank.on_start(pending);
    let started = Instant::now();
    let error = start(bank.config()).await.bind().await.unwrap_err();
    assert_eq!(started.elapsed().as_secs(), 30);
    insta::assert_snapshot!(error, @"the required MCP server `bank` is not available: it did not start within 30s");
}

#[tokio::test(start_paused = true)]
async fn a_crash_leaves_the_outcome_unknown_and_the_next_binding_has_a_new_connection() {
    for (modern, required) in [(false, true), (true, true), (false, false)] {
        let bank = bank(modern);
        let server = bank.clone();
        bank.on_call("transfer", move |_| {
            server.crash();
            pending::<String>()
        });
        let runtime = start(bank.config().required(required)).await;
        for round in 1..=10 {
            let binding = runtime.bind().await.unwrap();
            assert_error(&call(&binding, "transfer").await, "outcome is unknown");
            assert_error(&call(&binding, "balance").await, "was not sent");
            assert_eq!(bank.log().calls.len(), round);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn restarts_back_off_give_up_in_time_and_recover() {
    let bank = bank(false);
    let runtime = start(bank.config()).await;
    runtime.bind().await.unwrap();
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = attempts.clone();
    bank.on_start(move || {
        counter.fetch_add(1, SeqCst);
        async { false }
    });
    bank.crash();

    let started = Instant::now();
    assert_eq!(runtime.bind().await.unwrap_err().server, "bank");
    assert!((20..=30).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());

    sleep(Duration::from_secs(60)).await;
    attempts.store(0, SeqCst);
    sleep(Duration::from_secs(300)).await;
    assert_eq!(attempts.load(SeqCst), 20, "a probe and a handshake every 30 s");

    bank.on_start(|| async { true });
    let started = Instant::now();
    assert_eq!(call(&runtime.bind().await.unwrap(), "balance").await.to_text(), "ran balance");
    assert_eq!(started.elapsed().as_secs(), 0, "a binding does not sit out the pause");
}

#[tokio::test(start_paused = true)]
async fn a_binding_is_not_failed_by_an_attempt_that_began_before_it() {
    let bank = bank(false);
    bank.on_start(|| async { false });
    let runtime = start(bank.config()).await;
    runtime.bind().await.unwrap_err();
    // One more attempt fails, with its probe and its handshake.
    let starts = AtomicUsize::new(0);
    bank.on_start(move || {
        let is_mended = starts.fetch_add(1, SeqCst) >= 2;
        async move {
            sleep(Duration::from_millis(100)).await;
            is_mended
        }
    });
    bank.wait_until(|log| log.connections == 1).await;
    assert_eq!(runtime.bind().await.unwrap().tools().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_dead_optional_server_keeps_its_tools_on_offer_and_holds_nothing_up() {
    let bank = bank(false);
    let runtime = start(bank.config().required(false)).await;
    runtime.bind().await.unwrap();
    bank.on_start(|| async { false });
    bank.crash();

    let started = Instant::now();
    let binding = runtime.bind().await.unwrap();
    assert_eq!((binding.tools().len(), binding.servers()[0].state()), (2, ServerState::Failed));
    assert_eq!(started.elapsed().as_secs(), 0);
}

#[derive(Clone, Default)]
struct Source(Arc<Mutex<Option<Result<Servers, String>>>>);

impl ConfigSource for Source {
    fn poll(&self) -> Option<Result<Servers, String>> {
        self.0.lock().take()
    }

    fn is_unchanged(&self) -> bool {
        self.0.lock().is_none()
    }
}

/// A source with one change, whose poll blocks until it is released.
struct Slow {
    is_taken: AtomicBool,
    meeting: Arc<Barrier>,
}

impl ConfigSource for Slow {
    fn poll(&self) -> Option<Result<Servers, String>> {
        (!self.is_taken.swap(true, SeqCst)).then(|| {
            self.meeting.wait();
            self.meeting.wait();
            Err("half saved".to_owned())
        })
    }

    fn is_unchanged(&self) -> bool {
        let is_taken = self.is_taken.load(SeqCst);
        if is_taken {
            self.meeting.wait();
        }
        is_taken
    }
}

#[tokio::test]
async fn a_binding_has_the_change_that_another_thread_is_still_applying() {
    let meeting = Arc::new(Barrier::new(2));
    let source = Slow { is_taken: false.into(), meeting: meeting.clone() };
    let runtime = McpRuntime::builder().reload_from(source).start().await;
    // Its poll blocks until the next binding looks, so it cannot be on this thread.
    assert!(runtime.bind().now_or_never().is_none());
    meeting.wait();
    assert_eq!(runtime.bind().await.unwrap().config_warnings().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reload_replaces_only_what_changed_and_a_broken_one_nothing() {
    let (kept, old) = (bank(false), bank(false));
    let new = TestServer::new([TestTool::new("audit", "New.")]);
    let source = Source::default();
    let first = servers([("bank", old.config()), ("kept", kept.config())]);
    let runtime = McpRuntime::builder().servers(first).reload_from(source.clone()).start().await;
    runtime.bind().await.unwrap();

    *source.0.lock() = Some(Err("half saved".to_owned()));
    let binding = runtime.bind().await.unwrap();
    assert_eq!(binding.config_warnings().collect::<Vec<_>>(), ["half saved"]);
    assert_eq!(binding.tools().len(), 4);

    *source.0.lock() = Some(Ok(servers([("bank", new.config()), ("kept", kept.config())])));
    let binding = runtime.bind().await.unwrap();
    assert_eq!((descriptions(&binding)[0], binding.config_warnings().count()), ("New.", 0));
    assert_eq!(kept.log().listings, 1);
}

#[tokio::test(start_paused = true)]
async fn a_private_runtime_adds_to_a_shared_one_and_wins_a_name() {
    let (shared, private) = (bank(false), bank(false));
    let builder = McpRuntime::builder().server("bank", shared.config());
    let common = builder.server("other", shared.config()).start().await;
    let binding = Binder::new([common, start(private.config()).await]).bind().await.unwrap();

    call(&binding, "balance").await;
    assert_eq!((binding.tools().len(), private.log().calls.len()), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_closes_what_bindings_still_hold() {
    let bank = bank(true);
    let runtime = start(bank.config()).await;
    let binding = runtime.bind().await.unwrap();
    runtime.shutdown().await;
    bank.wait_until(|log| log.connections == 0).await;
    assert_error(&call(&binding, "balance").await, "has ended");
}

#[tokio::test(start_paused = true)]
async fn a_newer_server_that_is_too_slow_for_two_starts_comes_up_at_the_next_attempt() {
    let runtime = start(slow(20, true).config().required(false)).await;
    let began = Instant::now();
    let is_up = runtime.wait_until(|servers| servers[0].state() == ServerState::Ready);
    tokio::time::timeout(Duration::from_secs(600), is_up).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_first_start_that_keeps_failing_gets_the_whole_timeout_only_if_one_was_set() {
    for (timeout, is_up) in [(None, false), (Some(Duration::from_secs(20)), true)] {
        let (bank, began) = (bank(false), Instant::now());
        bank.on_start(move || async move { began.elapsed().as_secs() >= 9 });
        let config =
            timeout.into_iter().fold(bank.config(), |config, it| config.startup_timeout(it));
        assert_eq!(start(config).await.bind().await.is_ok(), is_up);
    }
}
