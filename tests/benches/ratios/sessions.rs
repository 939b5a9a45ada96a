use std::time::Instant;

use futures::future::join_all;
use turnstep::{LocalFolder, Session};

use crate::{capture::project, support::*};

const STEPS: usize = 20;
const ALL_SESSIONS: usize = 1_000;

pub(crate) fn by_count() {
    let project = project(100);
    let [rate, each] = block_on(medians(5, async |case| {
        child(&["sessions", ["10", "1000"][case], project.path().to_str().unwrap()])
    }));
    row("10 and 1,000 sessions at once", "steps/s", rate);
    // A history is kept twice: as items, and encoded.
    let history = (2 * STEPS * RESULT_BYTES / 1024) as f64;
    println!("  each of 1,000 takes {:.0} KiB at the peak, beyond its history", each[1] - history);
}

/// Runs the same 1,000 sessions, `count` at a time, on one MCP runtime and one folder. All are
/// kept to the end, so that both cases pay for the same histories.
pub(crate) fn once(count: usize, folder: &str) {
    block_on(async {
        let ((server, runtime), wire) = (store(40).await, Instantly::wire());
        server.on_call("lookup_0007", |_| async { "x".repeat(RESULT_BYTES) });
        let folder = LocalFolder::new(folder).unwrap().tracking_files();
        let run = async || {
            let model = Instantly::calling(&wire, "mcp__store__lookup_0007", STEPS);
            let session = Session::builder(model).mcp(runtime.clone()).environment(folder.clone());
            let session = session.build().await.unwrap();
            session.prompt("Go.").await.unwrap();
            session
        };
        run().await;

        let (before, started) = (memory("VmRSS"), Instant::now());
        let mut finished = Vec::new();
        for _ in 0..ALL_SESSIONS / count {
            finished.push(join_all((0..count).map(|_| run())).await);
        }
        let rate = (ALL_SESSIONS * (STEPS + 1)) as f64 / started.elapsed().as_secs_f64();
        println!("{rate} {}", (memory("VmHWM") - before) / ALL_SESSIONS as f64);
    });
}
