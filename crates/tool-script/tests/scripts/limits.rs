//! A script that runs away is stopped, whatever it does about that.

use std::{future::ready, time::Duration};

use insta::assert_snapshot;
use tool_script::Limits;

use crate::support::*;

fn limited(edit: impl FnOnce(&mut Limits)) -> Bench {
    let mut bench = Bench::default();
    edit(&mut bench.limits);
    bench
}

const ENDLESS: [&str; 8] = [
    "for (;;) try { for (;;); } catch {} finally { continue }",
    "for (;;) await (async () => { for (;;); })().catch(() => {})",
    "for (;;) new Promise(() => { for (;;); })",
    "for (;;) try { Promise.resolve({get then() { for (;;); }}) } catch {}",
    "const spin = () => Promise.resolve({then() { spin(); for (;;); }}); await spin()",
    "const spin = () => { Promise.resolve().then(spin, spin) }; spin()",
    "/(a+)+b/.test('a'.repeat(60))",
    "throw {toJSON() { for (;;); }}",
];

#[tokio::test]
async fn computing_time_is_limited_and_the_output_so_far_is_kept() {
    let bench = limited(|it| it.computing_time = Duration::from_secs(1));
    let output = bench.run("text('begun');\nwhile (true);").await;
    assert!(output.contains("time limit of 1s") && output.contains("so far:\nbegun"), "{output}");
}

#[tokio::test]
async fn no_script_keeps_its_thread_past_the_time_limit() {
    for code in ENDLESS {
        // The script's threads hold its router, and with it this tool and its sender.
        let (sender, mut dropped) = tokio::sync::mpsc::channel::<()>(1);
        let mut bench = limited(|it| it.computing_time = Duration::from_millis(50));
        bench.tools.push(tool("holder", move |_, _| ready(sender.capacity().to_string())));
        let output = bench.run(code).await;
        assert!(output.contains("time limit of 50ms"), "{code}: {output}");
        drop(bench);
        dropped.recv().await;
    }
}

#[tokio::test]
async fn waiting_for_a_tool_is_not_computing() {
    let mut bench = limited(|it| it.computing_time = Duration::from_secs(1));
    // The limit is kept by a real clock, so the tool must really take longer.
    bench
        .tools
        .push(tool("slow", |_, _| async { tokio::time::sleep(Duration::from_millis(1300)).await }));
    assert_eq!(bench.run("await tools.slow(); return 'done'").await, "done");
}

#[tokio::test]
async fn a_cancel_stops_a_script_that_computes() {
    let mut bench = limited(|it| it.computing_time = Duration::MAX);
    // The spawned task runs once the script has been given this call's result.
    bench.tools.push(tool("cancel", |_, context| {
        tokio::spawn(async move { context.turn().cancellation().cancel() });
        ready(())
    }));
    let output = bench.run(&format!("await tools.cancel(); {}", ENDLESS[0])).await;
    assert_snapshot!(output, @"
    The script failed: the turn was cancelled.
    These calls succeeded, and are not undone:
    - cancel {}
    ");
}

#[tokio::test]
async fn memory_and_stack_are_limited() {
    let bench = limited(|it| it.memory_bytes = 4 << 20);
    for code in [
        "const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)",
        "let list; for (;;) list = {list}",
        "new Uint8Array(1e8)",
        "await tools.echo({text: 'x'.repeat(3e6)})",
    ] {
        let output = bench.run(code).await;
        assert!(output.contains("out of memory, which is limited to 4 MiB"), "{code}: {output}");
    }
    let nested = "[".repeat(100_000);
    for code in ["const f = () => f() + 1; f()", "JSON.parse('['.repeat(1e6))", &nested] {
        let output = run(code).await;
        assert!(output.contains("stack"), "{output}");
    }
}

#[tokio::test]
async fn output_calls_and_code_are_limited_even_inside_try() {
    let bench = limited(|it| (it.output_bytes, it.calls, it.call_bytes) = (10, 3, 1000));
    assert_snapshot!(bench.run("for (;;) try { text('four') } catch {}").await, @"
    The script failed: its output passed the limit of 10 bytes.
    Near line 1.
    Its output so far:
    four
    four
    It made no calls.
    ");
    assert_snapshot!(bench.run("for (;;) try { await tools.echo() } catch {}").await, @"
    The script failed: it reached the limit of 3 calls.
    Near line 1.
    These calls succeeded, and are not undone:
    - echo {}
    - echo {}
    - echo {}
    ");
    assert_snapshot!(bench.run("await tools.echo({a: 'x'.repeat(600)}); text('no')").await.lines().next().unwrap(), @"The script failed: its calls and their results passed the limit of 1000 bytes.");
    assert_snapshot!(run(&" ".repeat(2 << 20)).await, @"
    The script failed: its code is longer than the limit of 1 MiB.
    It made no calls.
    ");
    assert_snapshot!(run("store('a', 'x'.repeat(6e5)); store('a', 'y'.repeat(6e5));\nstore('b', load('a'))").await, @"
    The script failed: Error: stored values may have 1 MiB in all; store undefined to remove one.
    At line 2: store('b', load('a'))
    It made no calls.
    ");
}

#[tokio::test]
async fn no_code_crashes_the_process() {
    let bench = limited(|it| it.computing_time = Duration::from_secs(5));
    for code in [
        "\0",
        "}",
        "}); (1",
        "}); (() => {",
        "throw Symbol()",
        "throw undefined",
        "throw '\\ud800'",
        "const a = {}; a.a = a; text(a)",
        "const a = {}; a.a = a; throw a",
        "tools.echo([1])",
        "await tools['\\ud800']()",
        "await tools.echo(() => 1)",
        "await tools.echo({a: '\\ud800'})",
        "throw new Proxy({}, {get() { throw 1 }})",
        "Promise.prototype.then = null; throw 1",
        "throw {get stack() { Promise.reject(1); throw 2 }}",
    ] {
        let output = bench.run(code).await;
        assert!(!output.contains("crashed") && !output.contains("panicked"), "{code}: {output}");
    }
}
