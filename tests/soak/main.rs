//! Many Steps under seeded faults: no promise breaks, and nothing piles up.
//!
//! `SOAK_STEPS` sets how many. This is alone in its binary, since it counts the process's resources.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod chaos;
mod gauges;

use std::time::Duration;

use turnstep::{
    LocalFolder, Session, TurnError,
    journal::{FileJournal, Recording},
};

use crate::{chaos::Chaos, gauges::Gauges};

/// A session is resumed this often from its journal, and then a new one begins.
const RESUMES: usize = 2;
const TURNS: usize = 10;

#[tokio::test]
async fn no_promise_breaks_and_nothing_piles_up() {
    let wanted = std::env::var("SOAK_STEPS").map_or(2_000, |steps| steps.parse().unwrap());
    let (project, journals) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let folder = LocalFolder::new(&project).unwrap().tracking_files();
    let chaos = Chaos::start(7, project.path()).await;

    let (mut steps, mut readings) = (0, Vec::new());
    while steps < wanted {
        let path = journals.path().join("session.jsonl");
        for _ in 0..RESUMES {
            let builder =
                Session::builder(chaos.clone()).mcp(chaos.runtime()).environment(folder.clone());
            let mut retries = turnstep::Retries::default();
            (retries.first_pause, retries.streams) = (Duration::ZERO, 20);
            let session = builder.retries(retries).journal(FileJournal::open(&path).unwrap());
            let session = session.build().await.unwrap();
            for _ in 0..TURNS {
                let turn = session.prompt("Go.");
                chaos.begin_turn(turn.control());
                let outcome = turn.await;
                assert!(matches!(outcome, Ok(_) | Err(TurnError::Cancelled)), "{outcome:?}");
            }
            drop(session);
            tokio::task::yield_now().await;
        }
        steps += chaos.check_against(&Recording::open(&path).unwrap());
        std::fs::remove_file(path).unwrap();
        readings.push(chaos.at_rest(Gauges::read).await);
    }

    let (early, last) = (readings[readings.len() / 4], readings[readings.len() - 1]);
    println!(
        "{steps} steps, {:?}\nafter a quarter: {early:?}\nat the end: {last:?}",
        chaos.counts()
    );
    assert_eq!(
        (last.tasks, last.descriptors, last.children),
        (early.tasks, early.descriptors, early.children)
    );
    assert!(last.resident_kib < early.resident_kib + 8 * 1024);
    assert!(chaos.counts().len() == chaos::KINDS, "a kind of fault never came");
}
