//! Checks that reloads leak nothing. It counts for the whole process, so it has its own test
//! binary.

#![allow(clippy::unwrap_used)]

#[path = "runtime/child.rs"]
mod child;

use std::{fs, time::Duration};

use mcp_runtime::{McpRuntime, Servers};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_reloads_leave_no_process_task_or_descriptor() {
    let runtime = McpRuntime::builder().start().await;
    // The first child may make `tokio` open descriptors that it keeps.
    tokio::process::Command::new("sh").args(["-c", ":"]).status().await.unwrap();
    let before = ResourceCounts::take();
    assert!(!before.has_children);

    for round in 0..200 {
        let stdio = child::shell(r#""$@"; :"#).env("ROUND", round.to_string());
        let stdio = if round % 2 == 0 { stdio } else { stdio.env("MODERN", "1") };
        runtime.configure(Servers::from([("bank".to_owned(), child::config(stdio))])).await;
        // Some are replaced in the middle of their start.
        if round % 5 == 0 {
            tokio::task::yield_now().await;
        } else {
            assert!(!runtime.bind().await.unwrap().tools().is_empty());
        }
    }
    // A shutdown would also end what a reload had failed to.
    runtime.configure(Servers::new()).await;
    let deadline = Instant::now() + Duration::from_secs(30);
    while ResourceCounts::take() != before && Instant::now() < deadline {
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(ResourceCounts::take(), before);
}

#[derive(Debug, PartialEq)]
struct ResourceCounts {
    /// Zombies count too.
    has_children: bool,
    tasks: usize,
    descriptors: usize,
}

impl ResourceCounts {
    fn take() -> Self {
        let only_look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Self {
            has_children: waitid(WaitId::All, only_look).is_ok(),
            tasks: Handle::current().metrics().num_alive_tasks(),
            descriptors: fs::read_dir("/dev/fd").unwrap().count(),
        }
    }
}
