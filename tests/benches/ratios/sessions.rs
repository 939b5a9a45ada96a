use std::{path::Path, time::Instant};

use futures::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use turnstep::{Item, LocalFolder, Session, journal::FileJournal};

use crate::{capture::project, support::*};

const STEPS: usize = 20;
const ALL_SESSIONS: usize = 1_000;

pub(crate) fn by_count() {
    let project = project(100);
    let folder = project.path().to_str().unwrap();
    for (what, has_journals) in
        [("10 and 1,000 sessions at once", true), ("  with no journal", false)]
    {
        let [rate, each] = block_on(medians(11, async |case| {
            let journals = has_journals.then(|| tempfile::tempdir().unwrap());
            let mut arguments = vec!["sessions", ["10", "1000"][case], folder];
            arguments.extend(journals.as_ref().and_then(|it| it.path().to_str()));
            child(&arguments)
        }));
        row(what, "steps/s", rate);
        // A history is kept twice: as items, and encoded.
        let beyond = each[1] - (2 * STEPS * RESULT_BYTES / 1024) as f64;
        println!("  each of 1,000 takes {beyond:.0} KiB at the peak, beyond its history");
    }
}

/// Runs the same 1,000 sessions, `count` at a time, on one MCP runtime and one folder. All are
/// kept to the end, so that both cases pay for the same histories.
pub(crate) fn once(count: usize, folder: &str, journals: Option<&Path>) {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    block_on(async {
        let ((server, runtime), wire) = (store(40).await, Instantly::wire());
        server.on_call("lookup_0007", |_| async { "x".repeat(RESULT_BYTES) });
        let folder = LocalFolder::new(folder).unwrap().tracking_files();
        let run = async |number: usize| {
            let model = Instantly::calling(&wire, "mcp__store__lookup_0007", STEPS);
            let mut session =
                Session::builder(model).mcp(runtime.clone()).environment(folder.clone());
            if let Some(journals) = journals {
                session =
                    session.journal(FileJournal::open(journals.join(number.to_string())).unwrap());
            }
            let session = session.build().await.unwrap();
            session.prompt("Go.").await.unwrap();
            session
        };
        run(ALL_SESSIONS).await;

        let (before, started) = (memory("VmRSS"), Instant::now());
        let mut finished = Vec::new();
        for first in (0..ALL_SESSIONS).step_by(count) {
            finished.extend(join_all((first..first + count).map(run)).await);
        }
        let rate = (ALL_SESSIONS * (STEPS + 1)) as f64 / started.elapsed().as_secs_f64();
        println!("{rate} {}", (memory("VmHWM") - before) / ALL_SESSIONS as f64);
        for session in finished {
            assert_eq!(result_bytes(&session.history().await.unwrap()), STEPS * RESULT_BYTES);
        }
    });
}

fn result_bytes(history: &[Item]) -> usize {
    let results = history.iter().flat_map(|item| match item {
        Item::Results(results) => &results[..],
        _ => &[],
    });
    results.map(|result| result.output.to_text().len()).sum()
}
