//! What a script can use, and what it cannot reach.

use std::future::ready;

use insta::assert_snapshot;
use tool_router::ScriptValue;
use turn_core::{Content, ToolOutput, Turn};

use crate::support::*;

#[tokio::test]
async fn the_globals_are_the_languages_own_and_ours() {
    assert_snapshot!(run("text(Object.getOwnPropertyNames(globalThis).sort().join(' '))").await, @"ALL_TOOLS AggregateError Array ArrayBuffer AsyncDisposableStack Atomics BigInt BigInt64Array BigUint64Array Boolean DataView Date DisposableStack Error EvalError Float16Array Float32Array Float64Array Function Infinity Int16Array Int32Array Int8Array InternalError Iterator JSON Map Math NaN Number Object Promise Proxy RangeError ReferenceError Reflect RegExp Set SharedArrayBuffer String SuppressedError Symbol SyntaxError TypeError URIError Uint16Array Uint32Array Uint8Array Uint8ClampedArray WeakMap WeakSet console decodeURI decodeURIComponent encodeURI encodeURIComponent escape eval globalThis image isFinite isNaN load parseFloat parseInt queueMicrotask store text tools undefined unescape");
    assert_snapshot!(run("await import('fs')").await, @"
    The script failed: ReferenceError: could not load module 'fs'.
    It made no calls.
    ");
}

#[tokio::test]
async fn values_are_printed_as_a_person_would_expect() {
    let code = r"text('a', 1, undefined, null, 2n); console.log({a: [1n]}, new Set([1]), new Map([['k', 2]]));
        text(await Promise.allSettled([Promise.reject(new TypeError('no'))])); text(new Error('plain'), '\ud800');
        return {done: true}";
    assert_snapshot!(run(code).await, @r#"
    a 1 undefined null 2
    {"a":[1]} [1] {"k":2}
    [{"status":"rejected","reason":"TypeError: no"}]
    Error: plain �
    {"done":true}
    "#);
    assert_eq!(run("").await, "The script finished, and printed nothing.");
}

#[tokio::test]
async fn all_tools_has_every_tool_but_the_script_itself() {
    let code = "const {name, description, parameters} = JSON.parse(JSON.stringify(ALL_TOOLS[0]));
        text(name, description, parameters.type, ALL_TOOLS.map(it => it.name), Object.keys(tools))";
    assert_eq!(run(code).await, r#"echo A tool. object ["echo","fail"] ["echo","fail"]"#);
}

#[tokio::test]
async fn an_image_reaches_the_model_only_if_the_script_shows_it() {
    const DOT: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
    let dot = Content::Image { media_type: "image/png".into(), data: DOT.into() };
    let output = ToolOutput { content: vec![dot.clone()], is_error: false };
    let bench = Bench::with([tool("shoot", move |_, _| ready(output.clone()))]);
    let code = "await tools.shoot(); const shot = await tools.shoot(); text('one'); image(shot);
        image(shot.content[0]); image('data:image/png;base64,' + shot.content[0].data)";
    let shown = bench.run_in(Turn::builder().build(), &(), code).await.content;
    assert_eq!(shown, [Content::text("one"), dot.clone(), dot.clone(), dot]);
    assert!(run("image('https://example.com/a.png')").await.contains("image() takes"));
}

#[tokio::test]
async fn an_id_of_64_bits_survives_the_way_from_one_call_to_the_next() {
    let find = tool("find", |_, context| {
        ScriptValue::offer(&context, || r#"{"id":9007199254740993,"n":2}"#.into(), |_| ().into());
        ready("Found.")
    });
    let bench = Bench::with([find]);
    bench.run("store('found', await tools.find()); await tools.echo(load('found'))").await;
    assert_eq!(*bench.echoed.lock(), [r#"{"id":9007199254740993,"n":2}"#]);
}

#[tokio::test]
async fn dates_are_in_utc() {
    let code = "for (const date of [
            new Date(2026, 6, 1, 12), new Date('2026-07-01T12:00'), new Date('July 1, 2026 12:00'),
            new Date('2026-07-01 12:00:00'), new Date('2026-07-01T14:00:00.000+02:00'),
            new Date('Wed, 01 Jul 2026 12:00:00 GMT'), new Date(Date.parse('2026-07-01') + 432e5),
            new Date(new Date('October 1, 2026').setMonth(6) + 432e5), new Date(new Date(1782907200000)),
        ]) text(date.toISOString(), date.getHours(), String(date), date instanceof Date)";
    let line = "2026-07-01T12:00:00.000Z 12 Wed, 01 Jul 2026 12:00:00 GMT true";
    assert_eq!(run(code).await, [line; 9].join("\n"));
}

#[test]
fn dates_are_in_utc_in_another_time_zone_too() {
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    let output =
        test.args(["--exact", "globals::dates_are_in_utc"]).env("TZ", "XYZ-9").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{printed}");
}
