//! The figures of `docs/fleet.md`, on real engines. It fails if a promise is broken, never for a time.
//!
//! ```sh
//! cargo bench -p turnstep-fleet --bench reach -- chaos SESSIONS SEED
//! cargo bench -p turnstep-fleet --bench reach -- step | takeover | paused SESSIONS
//! ```
#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod chaos;
mod clerk;
#[path = "../../tests/fleet/engines.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod engines;
mod step;

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use rustix::process::Signal;
use turnstep::Event;
use turnstep_fleet::Decisions;

use self::engines::{Engines, Process};

#[tokio::main]
async fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with("--")).collect();
    let number = |place: usize, usual| words.get(place).map_or(usual, |it| it.parse().unwrap());
    match words.first().map(String::as_str) {
        Some("worker") => clerk::serve().await,
        Some("chaos") => chaos::run(number(1, 200), number(2, 1)).await,
        Some("step") => step::compare().await,
        Some("paused") => paused(number(1, 10_000)).await,
        Some("takeover") => takeover().await,
        _ => println!("Name one of chaos, step, paused and takeover."),
    }
}

fn worker_command(engines: &Engines) -> Command {
    let mut command = engines.command(std::env::current_exe().unwrap());
    command.arg("worker").current_dir(&engines.folder);
    command
}

/// One worker's memory, as ever more of its sessions wait for approval.
async fn paused(sessions: u64) {
    let (engines, fleet) = Engines::start().await;
    let worker = Process::spawn(&mut worker_command(&engines));
    let pause = async |number: u64| {
        let events = fleet.session(number.to_string()).prompt("0 guarded").await.unwrap();
        assert!(matches!(events.ending().await.unwrap(), Event::TurnPaused { .. }));
    };
    let tenth = sessions / 10;
    for start in (0..10).map(|it| it * tenth) {
        let began = Instant::now();
        stream::iter(start..start + tenth).for_each_concurrent(20, pause).await;
        let status = fs::read_to_string(format!("/proc/{}/status", worker.0.id())).unwrap();
        let kib =
            status.lines().find_map(|it| it.strip_prefix("VmRSS:")?.split_whitespace().next());
        let (mib, rate) = (
            kib.unwrap().parse::<f64>().unwrap() / 1024.,
            tenth as f64 / began.elapsed().as_secs_f64(),
        );
        println!("{:6} paused: {mib:.1} MiB, {rate:.0} turns a second", start + tenth);
    }
    let first = fleet.session("0");
    let approved = Decisions::new().approve(&first.approvals().await.unwrap()[0].id);
    let ending = first.continue_turn(approved).await.unwrap().ending().await.unwrap();
    assert!(matches!(ending, Event::TurnCompleted { .. }));
    let running = engines.ask(&["workflow", "count", "--query=ExecutionStatus='Running'"]).unwrap();
    println!("workflows that still run: {}", running.get("count").unwrap_or(&0.into()));
}

/// How long it takes until another worker goes on with a turn.
async fn takeover() {
    let (engines, fleet) = Engines::start().await;
    for (name, signal) in [("kill -9", Signal::KILL), ("SIGSTOP", Signal::STOP)] {
        let mut seconds = Vec::new();
        for round in 0..5 {
            let first = Process::spawn(&mut worker_command(&engines));
            let mut events =
                fleet.session(format!("{name} {round}")).prompt("0 hang").await.unwrap();
            while !matches!(events.next().await.unwrap().unwrap().event, Event::CallStarted { .. })
            {
            }
            let _second = Process::spawn(&mut worker_command(&engines));
            // The signal falls at another time between two heartbeats.
            tokio::time::sleep(Duration::from_millis(1_000 + 230 * round)).await;
            first.signal(signal);
            let began = Instant::now();
            while !matches!(events.next().await.unwrap().unwrap().event, Event::TurnStarted { .. })
            {
            }
            seconds.push(began.elapsed().as_secs_f64());
            events.ending().await.unwrap();
        }
        println!("{name}: taken over after {seconds:.1?} s");
    }
}
