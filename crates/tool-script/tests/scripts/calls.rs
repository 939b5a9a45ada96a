//! How a script's calls run, and what the model is told when something fails.

use std::{future::ready, sync::Arc};

use insta::assert_snapshot;
use parking_lot::Mutex;
use tokio::{sync::Barrier, task::yield_now};

use crate::support::*;

#[tokio::test]
async fn a_failure_gives_its_line_the_output_so_far_and_the_calls_that_ran() {
    let code = "text('starting');
        for (let n = 1; n <= 10; n++) await tools.echo({n});
        await tools.fail({why: 'test'});
        text('never')";
    assert_snapshot!(run(code).await, @r#"
    The script failed: Error: It broke.
    At line 3: await tools.fail({why: 'test'});
    Its output so far:
    starting
    These calls succeeded, and are not undone: 10 × echo. The last of each were:
    - echo {"n":8}
    - echo {"n":9}
    - echo {"n":10}
    Calls that failed:
    - fail {"why":"test"}: It broke.
    "#);
    assert_snapshot!(run("text(1);\nconst = 2").await, @"
    The script failed: SyntaxError: variable name expected.
    At line 2: const = 2
    It made no calls.
    ");
    assert_snapshot!(run("const f = (x) => x.y.z;\n\nf({})").await, @"
    The script failed: TypeError: cannot read property 'z' of undefined.
    At line 1: const f = (x) => x.y.z;
    It made no calls.
    ");
    assert_snapshot!(run("throw {code: 7}").await, @r#"
    The script failed: {"code":7}.
    It made no calls.
    "#);
}

#[tokio::test]
async fn a_failed_call_is_reported_even_if_the_script_hides_it() {
    assert_snapshot!(run("try { await tools.fail() } catch (e) { text(e.message) } text('all done')").await, @"
    It broke.
    all done
    Calls that failed:
    - fail {}: It broke.
    ");
}

#[tokio::test]
async fn one_tools_many_failures_do_not_hide_anothers() {
    let code = "await tools.fail().catch(() => {}); for (let n = 0; n < 30; n++) await tools.other({n}).catch(() => {})";
    let other = tool("other", |_, _| ready(Err::<(), _>("No match.")));
    assert_snapshot!(Bench::with([other]).run(code).await, @r#"
    The script finished, and printed nothing.
    Calls that failed: 1 × fail, 30 × other. The last of each were:
    - fail {}: It broke.
    - other {"n":27}: No match.
    - other {"n":28}: No match.
    - other {"n":29}: No match.
    "#);
}

#[tokio::test]
async fn a_mistake_from_habit_is_quoted() {
    let padding = "0;".repeat(100);
    assert_snapshot!(run(&format!("{padding} const text = 'a'; text(text); {padding}")).await, @"
    The script failed: TypeError: not a function.
    At line 1: ;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0; const text = 'a'; text(text); 0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;
    It made no calls.
    ");
    assert_snapshot!(run("const fs = require('fs')").await, @"
    The script failed: ReferenceError: require is not defined.
    At line 1: const fs = require('fs')
    Scripts have no Node.js or web APIs. Write `_` for a `-` in a tool's name.
    It made no calls.
    ");
}

#[tokio::test]
async fn calls_that_are_not_awaited_still_finish_and_their_errors_count() {
    let bench = Bench::default();
    bench
        .run("[1, 2].forEach(async n => { await tools.echo({n}); tools.echo({n: n * 10}) })")
        .await;
    assert_eq!(*bench.echoed.lock(), [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":10}"#, r#"{"n":20}"#]);
    assert_snapshot!(run("\ntools.fail(); text('sent')").await, @"
    The script failed: a promise that it did not await was rejected: Error: It broke.
    At line 2: tools.fail(); text('sent')
    Its output so far:
    sent
    Calls that failed:
    - fail {}: It broke.
    ");
    assert_snapshot!(run("await new Promise(() => {})").await, @"
    The script failed: it waits for a promise that nothing will settle.
    It made no calls.
    ");
}

#[tokio::test]
async fn a_script_that_has_failed_starts_no_more_calls() {
    let bench = Bench::default();
    bench.run("await Promise.all([tools.echo({n: 1}), tools.fail(), tools.echo({n: 2})])").await;
    assert_eq!(*bench.echoed.lock(), [r#"{"n":1}"#]);
}

#[tokio::test]
async fn concurrent_tools_run_side_by_side_and_any_other_runs_alone() {
    let (barrier, log) = (Arc::new(Barrier::new(16)), Arc::new(Mutex::new((0, Vec::new()))));
    let counting = |name: &'static str| {
        let (barrier, log) = (barrier.clone(), log.clone());
        tool(name, move |_, _| {
            let (barrier, log) = (barrier.clone(), log.clone());
            async move {
                log.lock().0 += 1;
                if name == "read" {
                    barrier.wait().await;
                } else {
                    yield_now().await
                }
                let (running, seen) = &mut *log.lock();
                seen.push((name, *running));
                *running -= 1;
            }
        })
    };
    let code = "const reads = () => Array.from({length: 32}, () => tools.read());
        await Promise.all([...reads(), tools.write(), tools.write(), ...reads()])";
    Bench::with([counting("read").concurrent(true), counting("write")]).run(code).await;

    let seen = &log.lock().1;
    assert_eq!((seen.len(), seen.iter().map(|it| it.1).max()), (66, Some(16)));
    assert_eq!(seen[32..34], [("write", 1), ("write", 1)]);
}

#[tokio::test]
async fn a_call_is_refused_as_the_models_own_would_be() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Payment {
        cents: u32,
    }
    let pay =
        tool_router::Tool::typed("pay", "Pays.", |it: Payment, _| ready(it.cents.to_string()));
    let guarded = tool("guarded", |_, _| ready("Ran.")).needs_approval(Default::default());
    let code = "text(await tools.pay({cents: '5'}));
        for (const call of [tools.pay({cents: -1}), tools.ecko(), tools.guarded(), tools.exec('1')]) {
            await call.catch(error => text(error.message))
        }";
    let output = Bench::with([pay, guarded]).run(code).await;
    assert_snapshot!(output.split("Calls that failed").next().unwrap(), @"
    5
    The call was not run: the arguments do not fit the tool's schema.
    - /cents: -1 is less than the minimum of 0
    The call was not run: there is no tool named `ecko`. Did you mean `echo`?
    The call was not run: it needs the user's approval, and nobody can be asked.
    The call was not run: a script cannot start another script.
    ");
}

#[tokio::test]
async fn a_name_with_a_hyphen_can_be_written_with_an_underscore() {
    let bench = Bench::with([tool("get-page", |_, _| ready("Page.")).namespace("my-wiki")]);
    let code = "text(await tools.my_wiki__get_page(), await tools['my-wiki__get-page']())";
    assert_eq!(bench.run(code).await, "Page. Page.");
}

#[tokio::test]
async fn a_script_gets_its_results_whole_and_exact() {
    let sized = tool("sized", |it, _| ready(" ".repeat(it["bytes"].as_u64().unwrap() as usize)));
    let code = "for (const bytes of [0, 3, 5e6]) text((await tools.sized({bytes})).length)";
    assert_eq!(Bench::with([sized]).run(code).await, "0\n3\n5000000");
}

#[tokio::test]
async fn an_argument_that_json_would_change_is_never_sent() {
    let bench = Bench::default();
    let code = "for (const n of [0 / 0, JSON.parse('9007199254740993'), Promise.resolve(1), 2n ** 63n, 1e30]) {
        await tools.echo({n}).catch(error => text(error.message))
    }";
    assert_snapshot!(bench.run(code).await, @"
    `n` is NaN
    `n` is 9007199254740992, which may have been rounded. Pass a BigInt. To read one, use JSON.parse(text, (key, value, { source }) => key == 'id' ? BigInt(source) : value)
    `n` is a promise. Await it first
    ");
    assert_eq!(*bench.echoed.lock(), [r#"{"n":9223372036854775808}"#, r#"{"n":1e+30}"#]);
}
