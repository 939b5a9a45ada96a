//! A command's long output, and `read_result` on it, in a session with a journal on disk.

use std::time::Instant;

use serde_json::{Value, json};
use turnstep::{
    LocalFolder, Session,
    exec::{self, Local},
    journal::FileJournal,
    testing::ScriptedModel,
};

use crate::support::*;

pub(crate) fn by_size() {
    let [output, coloured, page, search, _] = measure(["1000000", "16000000"]);
    row("a command's output, 1 MB and 16 MB", "ms", output);
    row("  the same with colour codes on each line", "ms", coloured);
    row("  read_result with an offset", "ms", page);
    row("  read_result with a pattern", "ms", search);
    let [output, _, _, _, peak] = measure(["25000000", "200000000"]);
    row("a command's output, 25 MB and 200 MB", "ms", output);
    row("  peak memory", "MiB", peak);
}

fn measure(sizes: [&str; 2]) -> [[f64; 2]; 5] {
    block_on(medians(5, async |case| child(&["results", sizes[case]])))
}

pub(crate) fn once(bytes: usize) {
    let print = |line: &str| {
        let command = format!("yes \"$(printf '{line}')\" | head -c {bytes}; echo; echo needle");
        ("shell", json!({ "command": command }))
    };
    let read =
        |key: &str, value: Value| ("read_result", json!({ "call_id": "call_1", key: value }));
    let calls = [
        ("shell", json!({ "command": "true" })),
        print("test parser::reads_a_nested_list_of_tables ... ok"),
        print(r"test parser::reads_a_nested_list_of_tables ... \033[32mok\033[0m"),
        read("offset", (bytes.min(16_000_000) / 2).into()),
        read("pattern", "^ne+dle$".into()),
    ];
    let model =
        calls.iter().zip(0..).fold(ScriptedModel::new(), |model, ((tool, arguments), id)| {
            let call = turnstep::ToolCall::new(format!("call_{id}"), *tool, arguments);
            model.reply([turnstep::Part::call(call)].into_iter().collect()).say("Done.")
        });

    let [project, home] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let local = Local::new(LocalFolder::new(project.path()).unwrap());
    let journal = FileJournal::open(home.path().join("session.jsonl")).unwrap();
    let builder = Session::builder(model.clone()).environment(local.clone()).journal(journal);
    block_on(async {
        let session = builder.tool(exec::shell(&[])).build().await.unwrap();
        let mut millis = Vec::new();
        let mut peak = 0.0;
        for index in 0..calls.len() {
            let started = Instant::now();
            let mut turn = session.prompt("Go.");
            // The time until the next request leaves out the sync at the end of the turn.
            while !matches!(turn.next_event().await.unwrap(), turnstep::Event::Text { .. }) {}
            millis.push(started.elapsed().as_secs_f64() * 1e3);
            turn.await.unwrap();
            assert!(!model.requests().last().unwrap().last_results()[0].output.is_error);
            if index == 1 {
                peak = memory("VmHWM") / 1024.0;
            }
        }
        println!("{} {} {} {} {peak}", millis[1], millis[2], millis[3], millis[4]);
        local.shutdown().await;
    });
}
