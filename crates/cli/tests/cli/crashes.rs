//! Tests what happens when the process is killed, or its disk fills up.

use std::{collections::BTreeMap, hint::spin_loop, thread};

use fastrand::Rng;
use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{BANK, Bench, Entry, Reply, Request, WIRES, call, say, spin_until};

const KILLS: usize = 200;

#[test]
fn a_session_resumes_after_a_kill_at_any_moment() {
    let outcomes: Vec<_> = thread::scope(|scope| {
        let on = |(seed, wire)| scope.spawn(move || kill_and_resume(wire, Rng::with_seed(seed)));
        let threads: Vec<_> = (1..).zip(WIRES).map(on).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(outcomes.iter().any(|text| text.contains("unknown")), "no kill fell inside a call");
}

/// Kills and resumes a session, and returns the result of every call.
fn kill_and_resume(wire: &'static str, mut rng: Rng) -> Vec<String> {
    let bench = Bench::on(wire);
    bench.configure(&format!("sandbox_mode = \"danger-full-access\"\n{BANK}"));
    bench.model.follow(pay_until_told_to_stop);
    bench.run(&["run", "Stop"]).ok();

    let mut results = BTreeMap::new();
    for _ in 0..KILLS.div_ceil(WIRES.len()) {
        let resume: &[_] = if rng.bool() { &["--resume", "last"] } else { &[] };
        kill_at_some_moment(&bench, &[&["run", "Pay"], resume].concat(), &mut rng);
        let before = bench.model.count();
        bench.run(&["run", "--resume", "last", "Stop"]).ok();
        // The killed process's last request may have been read after the resumed one's.
        let later = (before + 1..=bench.model.count()).map(|number| bench.model.request(number));
        let request = later.into_iter().find(is_told_to_stop).unwrap();
        request.assert_well_formed();
        for entry in request.history() {
            if let Entry::Result { id, text } = entry {
                assert_eq!(*results.entry(id).or_insert(text.clone()), text);
            }
        }
    }
    check_the_ledger(&bench.read("../ledger"), &results);
    for journal in bench.journals() {
        bench.run(&["replay", journal.to_str().unwrap()]).ok();
    }
    results.into_values().collect()
}

/// Each call pays a unique amount. For example, `call_7_2` pays 72.
fn pay_until_told_to_stop(request: &Request, number: usize) -> Reply {
    if is_told_to_stop(request) {
        return say("Stopped.");
    }
    call("mcp__bank__transfer", json!({ "amount": number * 10 + 1 }))
        .and_call("shell", json!({ "command": format!("echo {number}2 >> ../ledger") }))
}

fn is_told_to_stop(request: &Request) -> bool {
    request.body.rfind(r#"Stop""#) > request.body.rfind(r#"Pay""#)
}

fn kill_at_some_moment(bench: &Bench, args: &[&str], rng: &mut Rng) {
    let size = || bench.journals().iter().map(|it| it.metadata().unwrap().len()).sum::<u64>();
    let (bytes, requests) = (size(), bench.model.count());
    let run = bench.start(args);
    match rng.u8(..4) {
        0 => drop(bench.model.request(requests + rng.usize(1..=3))),
        // The start of a run is short, and would seldom be hit otherwise.
        1 => spin_until(|| size() != bytes),
        _ => {
            let goal = bytes + rng.u64(..10_000);
            spin_until(|| size() >= goal);
        }
    }
    (0..1 << rng.u32(..18)).for_each(|_| spin_loop());
    run.signal(Signal::KILL);
    assert_eq!(run.finish().code, None);
}

fn check_the_ledger(ledger: &str, results: &BTreeMap<String, String>) {
    let mut unexplained = ledger.lines().count();
    for (id, text) in results {
        let amount = id.trim_start_matches("call").replace('_', "");
        let times = ledger.lines().filter(|line| *line == amount).count();
        let allowed = match text {
            _ if text.contains("unknown") => 0..=1,
            _ if text.contains("not run") => 0..=0,
            _ => 1..=1,
        };
        assert!(allowed.contains(&times), "{id} ran {times} times, and the model read: {text}");
        unexplained -= times;
    }
    assert_eq!(unexplained, 0, "a call ran, and the history does not have it");
}

#[test]
fn a_full_disk_stops_the_turn_before_the_next_side_effect() {
    let bench = Bench::new();
    bench.configure(BANK);
    let pay = |amount| call("mcp__bank__transfer", json!({ "amount": amount }));
    let too_long = say(&"word ".repeat(20_000));
    let second = too_long.and_call("mcp__bank__transfer", json!({ "amount": 2 }));
    bench.model.will([pay(1), second, say("Going on.")]);
    // Shells count this in blocks of 512 or 1,024 bytes, and either will do.
    let run = bench.shell("ulimit -f 64 && exec \"$0\" run Pay");
    assert_eq!((run.code, bench.read("../ledger").as_str()), (Some(1), "1\n"), "{run}");
    assert_snapshot!(run.stderr, @"
    error: the journal [ROOT]/home/sessions/[ID].jsonl cannot be used: File too large (os error 27)
    hint: check the disk's free space, and that TURNSTEP_HOME can be written
    ");

    bench.run(&["run", "--resume", "last", "Go on"]).ok();
    bench.model.request(3).assert_well_formed();
    assert_eq!(bench.model.request(3).results(), ["Sent."]);
}
