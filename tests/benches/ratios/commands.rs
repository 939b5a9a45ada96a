//! A sandboxed command with its checkpoint, in projects of two sizes.

use std::{fs, path::Path};

use serde_json::json;
use turnstep::{
    CallScope, LocalFolder, ToolCall, Turn,
    exec::{self, Local},
    tools::Router,
};

use crate::{capture::project, support::*};

const COMMANDS: u32 = 30;

pub(crate) fn by_files() {
    let projects = [project(10_000), project(100_000)];
    // Each case gets a process, because starting a command costs more the more memory that has.
    let [time, memory, growth] = block_on(medians(5, async |case| {
        child(&["commands", projects[case].path().to_str().unwrap()])
    }));
    row("a command with its checkpoint, 10,000 and 100,000 files", "ms", time);
    row("  the watcher's memory", "MiB", memory);
    row("  the store's growth for each command", "bytes", growth);
}

pub(crate) fn once(folder: &str) {
    let store = tempfile::tempdir().unwrap();
    let local = Local::new(LocalFolder::new(folder).unwrap().tracking_files());
    let local = local.keeping_checkpoints_in(store.path());
    let turn = Turn::builder().environment(local.clone()).build();
    let router = Router::new([exec::shell(&[])], turn.capabilities());
    let scope = CallScope::new(turn);
    let mut count = 0;
    let mut run = async || {
        count += 1;
        let call =
            ToolCall::new("1", "shell", json!({ "command": format!("echo {count} >n.txt") }));
        assert!(!router.run([&call], &scope, &()).await[0].output.is_error);
    };
    block_on(async {
        let memory_before = memory("VmRSS");
        run().await;
        let bytes_before = bytes_in(store.path());
        let millis = micros_each(COMMANDS, &mut run).await / 1e3;
        let growth = (bytes_in(store.path()) - bytes_before) / u64::from(COMMANDS);
        println!("{millis} {} {growth}", (memory("VmRSS") - memory_before) / 1024.0);
        local.shutdown().await;
    });
}

fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| bytes_in(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}
