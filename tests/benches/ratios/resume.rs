use std::time::Instant;

use serde_json::json;
use tempfile::NamedTempFile;
use turnstep::{Session, SessionBuilder, Tool, ToolSpec, journal::FileJournal};

use crate::support::*;

fn agent(steps: usize) -> SessionBuilder {
    let page = Tool::dynamic(ToolSpec::new("page", "", json!({})), |_, _| async {
        "x".repeat(RESULT_BYTES)
    });
    Session::builder(Instantly::calling(&Instantly::wire(), "page", steps))
        .tool(page)
        .max_steps(usize::MAX)
}

pub(crate) fn by_steps() {
    let [time, memory] = block_on(async {
        let files = [NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap()];
        for (file, steps) in files.iter().zip([500, 5_000]) {
            let session = agent(steps).journal(FileJournal::open(file.path()).unwrap());
            session.build().await.unwrap().prompt("Go.").await.unwrap();
        }
        tokio::task::yield_now().await;
        medians(9, async |case| child(&["resume", files[case].path().to_str().unwrap()])).await
    });
    row("resuming 500 and 5,000 steps", "ms", time);
    row("  memory that it takes", "MiB", memory);
}

/// From opening the journal to the first new request.
pub(crate) fn once(file: &str) {
    block_on(async {
        let (builder, before, started) = (agent(0), memory("VmHWM"), Instant::now());
        let session = builder.journal(FileJournal::open(file).unwrap()).build().await.unwrap();
        let mut turn = session.prompt("Go on.");
        while !matches!(turn.next_event().await.unwrap(), turnstep::Event::StepStarted { .. }) {}
        println!(
            "{} {}",
            started.elapsed().as_secs_f64() * 1e3,
            (memory("VmHWM") - before) / 1024.0
        );
        turn.await.unwrap();
    });
}
