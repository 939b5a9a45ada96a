//! Runs notifications, listings, reloads, crashes, bindings, calls and cancellations in random
//! order.

use std::{future::pending, time::Duration};

use futures::FutureExt;
use mcp_runtime::{
    Binder, Binding, McpRuntime, Servers,
    testing::{TestServer, TestTool},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use tokio::time::{sleep, timeout};
use turn_core::{CallScope, Turn};

use crate::support::{call_in, descriptions, servers};

#[derive(Debug, Clone)]
enum Event {
    Change,
    IdleNotification,
    ListingTakes(Option<u64>),
    Reload,
    Crash,
    Bind,
    CancelledBind,
    /// Calls through the binding that is this many back.
    Call(usize),
    CancelledCall,
    Pass(u64),
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => Just(Event::Change),
        1 => Just(Event::IdleNotification),
        2 => proptest::option::weighted(0.8, 0..300u64).prop_map(Event::ListingTakes),
        1 => Just(Event::Reload),
        1 => Just(Event::Crash),
        3 => Just(Event::Bind),
        1 => Just(Event::CancelledBind),
        4 => (0..3usize).prop_map(Event::Call),
        1 => Just(Event::CancelledCall),
        2 => (0..200u64).prop_map(Event::Pass),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_revision_is_torn_and_no_call_drifts(
        modern in any::<bool>(),
        events in prop::collection::vec(event(), 1..40),
    ) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(run_events(modern, events));
    }
}

/// One definition of the two servers. A reload replaces both, and a description names both its
/// generation and its version.
struct World {
    generation: usize,
    version: usize,
    lists: bool,
    pair: [TestServer; 2],
}

impl World {
    fn new(generation: usize, modern: bool) -> Self {
        let server = || TestServer::new([tool(generation, 0)]).modern(modern);
        Self { generation, version: 0, lists: true, pair: [server(), server()] }
    }

    fn config(&self) -> Servers {
        let config = |n: usize| self.pair[n].config().required(false);
        servers([("a", config(0)), ("b", config(1))])
    }
}

fn tool(generation: usize, version: usize) -> TestTool {
    TestTool::new("t", &format!("{generation}.{version}"))
}

/// Each call names the contract that it was written for, so that the server can tell.
async fn call(binding: &Binding) -> Option<bool> {
    let seen = binding.tools().iter().find(|tool| tool.name() == "mcp__a__t")?;
    let arguments = json!({ "seen": seen.spec().description });
    let scope = CallScope::new(Turn::builder().build());
    Some(!call_in(&scope, binding, "mcp__a__t", arguments).await.is_error)
}

async fn run_events(modern: bool, events: Vec<Event>) {
    let mut worlds = vec![World::new(0, modern)];
    let runtime = McpRuntime::builder().servers(worlds[0].config()).start().await;
    let mut binder = Binder::new([runtime.clone()]);
    let mut bindings = vec![binder.bind().await.unwrap()];
    let mut frozen = vec![descriptions(&bindings[0]).join(" ")];

    for event in events {
        let world = worlds.last_mut().unwrap();
        let server = world.pair[0].clone();
        match event {
            Event::Change => {
                world.version += 1;
                server.set(tool(world.generation, world.version)).await;
            }
            Event::IdleNotification => server.announce().await,
            Event::ListingTakes(delay) => {
                world.lists = delay.is_some();
                server.on_list(move |page| async move {
                    sleep(Duration::from_millis(delay?)).await;
                    Some(page)
                });
            }
            Event::Reload => {
                let next = World::new(worlds.len(), modern);
                runtime.configure(next.config()).await;
                worlds.push(next);
            }
            Event::Crash => server.crash(),
            Event::Bind => {
                let binding = binder.bind().await.unwrap();
                let generation = format!("{}.", world.generation);
                assert!(
                    descriptions(&binding).iter().all(|it| it.starts_with(&generation)),
                    "torn"
                );
                if world.lists && binding.servers()[0].state() == mcp_runtime::ServerState::Ready {
                    assert_eq!(descriptions(&binding)[0], format!("{generation}{}", world.version));
                    assert_eq!(call(&binding).await, Some(true), "a fresh call was refused");
                }
                frozen.push(descriptions(&binding).join(" "));
                bindings.push(binding);
            }
            Event::CancelledBind => drop(binder.bind().now_or_never()),
            Event::Call(back) => _ = call(&bindings[bindings.len().saturating_sub(back + 1)]).await,
            Event::CancelledCall => {
                server.on_call("t", |_| pending::<String>());
                let _ = timeout(Duration::from_millis(50), call(bindings.last().unwrap())).await;
                server.on_call("t", |_| async { "ran" });
            }
            Event::Pass(millis) => sleep(Duration::from_millis(millis)).await,
        }
    }

    let now: Vec<_> = bindings.iter().map(|binding| descriptions(binding).join(" ")).collect();
    assert_eq!(now, frozen, "a binding changed");
    for call in worlds.iter().flat_map(|world| world.pair[0].log().calls) {
        assert_eq!(call.arguments["seen"], call.definition.unwrap().0["description"], "drift");
    }
    drop((bindings, binder, runtime));
    for server in worlds.iter().flat_map(|world| &world.pair) {
        let closed = server.wait_until(|log| log.connections == 0);
        timeout(Duration::from_secs(60), closed).await.expect("a connection was left open");
    }
}
