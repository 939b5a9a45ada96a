use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use turnstep::{
    McpRuntime,
    mcp::{Binder, ConfigSource, Servers},
};

use crate::support::*;

/// The runtime and its servers have one thread, and the reader another. A reader that has to wait
/// for an announced listing is doing what it must, so the swaps here come from reloads.
pub(crate) fn under_swaps() {
    let (is_swapping, is_done, swaps) =
        (AtomicBool::new(false), AtomicBool::new(false), AtomicU64::new(0));
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            block_on(async {
                let servers = Servers::from([("store".to_owned(), store(40).await.0.config())]);
                let runtime = McpRuntime::builder().servers(servers.clone());
                let runtime = runtime.reload_from(Watched).start().await;
                sender.send(runtime.clone()).unwrap();
                while !is_done.load(Relaxed) {
                    if is_swapping.load(Relaxed) {
                        runtime.configure(servers.clone()).await;
                        swaps.fetch_add(1, Relaxed);
                    }
                    tokio::task::yield_now().await;
                }
            });
        });
        let (mut binder, mut seconds) = (Binder::new([receiver.recv().unwrap()]), 0.0);
        let [time] = block_on(medians(31, async |case| {
            is_swapping.store(case == 1, Relaxed);
            let (mut held, started) = (binder.bind().await.unwrap(), Instant::now());
            let time = micros_each(10_000, async || held = binder.bind().await.unwrap()).await;
            seconds += started.elapsed().as_secs_f64() * case as f64;
            [time]
        }));
        is_done.store(true, Relaxed);
        row("taking a binding, quiet and under swaps", "µs", time);
        println!("  with {:.0} swaps a second", swaps.load(Relaxed) as f64 / seconds);
    });
}

/// A config whose watcher has seen no change.
struct Watched;

impl ConfigSource for Watched {
    fn poll(&self) -> Option<Result<Servers, String>> {
        None
    }

    fn is_unchanged(&self) -> bool {
        true
    }
}
