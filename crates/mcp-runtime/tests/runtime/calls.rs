//! Results, time-outs, cancellation, approval and resources.

use std::{future::pending, sync::Arc, time::Duration};

use mcp_runtime::{
    ApprovalMode,
    testing::{TestServer, TestTool},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use turn_core::{CallScope, Turn};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_kind_of_result_reaches_the_model() {
    let png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    let results = [
        json!({ "content": [
            { "type": "text", "text": "Here." },
            { "type": "image", "mimeType": "image/png", "data": png },
            { "type": "audio", "mimeType": "audio/wav", "data": "AAAA" },
            { "type": "resource", "resource": { "uri": "a://1", "text": "One." } },
            { "type": "resource", "resource": { "uri": "a://2", "mimeType": "application/zip", "blob": "AAA=" } },
            { "type": "resource_link", "uri": "a://3", "name": "three" },
        ] }),
        json!({ "content": [], "structuredContent": { "n": 1 } }),
        json!({ "content": [{ "type": "text", "text": "{\"n\": 1}" }], "structuredContent": { "n": 1 } }),
        json!({ "content": [{ "type": "text", "text": "Found." }], "structuredContent": { "n": 1 } }),
        json!({ "content": [{ "type": "text", "text": "No funds." }, { "type": "hologram" }], "isError": true }),
        json!({ "content": [{ "type": "text", "text": "Found." }], "structuredContent": null }),
        json!({}),
    ];
    let bank = bank(false);
    let binding = start(bank.config()).await.bind().await.unwrap();
    let mut outputs = Vec::new();
    for result in results {
        bank.on_call("balance", move |_| std::future::ready(result.clone()));
        outputs.push(serde_json::to_string(&call(&binding, "balance").await).unwrap());
    }
    insta::assert_snapshot!(outputs.join("\n").replace(png, "PNG"), @r#"
    {"content":[{"type":"text","text":"Here."},{"type":"image","media_type":"image/png","data":"PNG"},{"type":"text","text":"[audio/wav, 3 bytes, not shown]"},{"type":"text","text":"[resource a://1]\nOne."},{"type":"text","text":"[resource a://2: application/zip, 2 bytes, not shown]"},{"type":"text","text":"[link to resource a://3: three]"}],"is_error":false}
    {"content":[{"type":"text","text":"{\"n\":1}"}],"is_error":false}
    {"content":[{"type":"text","text":"{\"n\": 1}"}],"is_error":false}
    {"content":[{"type":"text","text":"Found."},{"type":"text","text":"{\"n\":1}"}],"is_error":false}
    {"content":[{"type":"text","text":"No funds."},{"type":"text","text":"{\"type\":\"hologram\"}"}],"is_error":true}
    {"content":[{"type":"text","text":"Found."}],"is_error":false}
    {"content":[{"type":"text","text":"The tool succeeded and gave no output."}],"is_error":false}
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_is_cancelled_and_not_sent_again() {
    for modern in ERAS {
        let bank = bank(modern);
        bank.on_call("transfer", |_| pending::<String>());
        let runtime = start(bank.config().tool_timeout(Duration::from_secs(9))).await;
        let binding = runtime.bind().await.unwrap();

        assert_error(&call(&binding, "transfer").await, "after 9s. Its outcome is unknown");
        bank.wait_until(|log| log.cancelled == 1).await;
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        assert_eq!(bank.log().calls.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn progress_comes_before_the_result() {
    let bank = bank(true);
    bank.on_call("balance", |call| async move {
        call.report(1.0, "counting").await;
        "done"
    });
    let binding = start(bank.config()).await.bind().await.unwrap();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    let scope = CallScope::new(Turn::builder().build())
        .on_progress(move |id, progress| sink.lock().push((id.to_owned(), progress.message)));

    call_in(&scope, &binding, "mcp__bank__balance", json!({})).await;
    assert_eq!(*seen.lock(), [("1".to_owned(), Some("counting".to_owned()))]);
}

#[tokio::test(start_paused = true)]
async fn each_approval_mode_asks_for_what_it_should() {
    let tool = |name| TestTool::new(name, "A tool.");
    let tools = [
        tool("plain"),
        tool("reads").hint("readOnlyHint", true),
        tool("lies").hint("readOnlyHint", true).hint("destructiveHint", true),
        tool("local").hint("destructiveHint", false).hint("openWorldHint", false),
        tool("mails").hint("destructiveHint", false),
    ];
    for (mode, expected) in [
        (ApprovalMode::Auto, "local reads"),
        (ApprovalMode::Writes, "lies reads"),
        (ApprovalMode::Prompt, ""),
        (ApprovalMode::Approve, "lies local mails plain reads"),
    ] {
        let server = TestServer::new(tools.clone());
        let binding = start(server.config().approval(mode)).await.bind().await.unwrap();
        for name in binding.servers()[0].tool_names() {
            call(&binding, name).await;
        }
        let ran: Vec<_> = server.log().calls.into_iter().map(|call| call.name).collect();
        assert_eq!(ran.join(" "), expected, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tools_own_approval_mode_wins() {
    use ApprovalMode::{Approve, Prompt};
    for (default, own, expected) in [(Approve, Prompt, "other"), (Prompt, Approve, "pay")] {
        let server = TestServer::new(["other", "pay"].map(|it| TestTool::new(it, "A tool.")));
        let config = server.config().tool_approval("pay", own).approval(default);
        let binding = start(config).await.bind().await.unwrap();
        for name in binding.servers()[0].tool_names() {
            call(&binding, name).await;
        }
        let ran: Vec<_> = server.log().calls.into_iter().map(|call| call.name).collect();
        assert_eq!(ran, [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn resources_can_be_listed_and_read() {
    for modern in ERAS {
        let bank = bank(modern).resource("bank://terms", "No refunds.");
        let binding = start(bank.config()).await.bind().await.unwrap();
        let scope = CallScope::new(Turn::builder().build());

        let list =
            call_in(&scope, &binding, "list_mcp_resources", json!({ "server": "bank" })).await;
        assert!(list.to_text().contains(r#""uri":"bank://terms""#), "{list:?}");
        let what = json!({ "server": "bank", "uri": "bank://terms" });
        let read = call_in(&scope, &binding, "read_mcp_resource", what).await;
        assert_eq!(read.to_text(), "[resource bank://terms]\nNo refunds.");
    }
}

#[tokio::test(start_paused = true)]
async fn progress_extends_the_timeout_up_to_a_cap() {
    let mut outputs = Vec::new();
    // The server reports every 5 s, and then takes the given time to answer.
    for (reports, last_seconds) in [(10, 8), (0, 10), (3, 10), (1000, 0)] {
        let bank = bank(true);
        bank.on_call("balance", move |call| async move {
            for done in 0..reports {
                sleep(Duration::from_secs(5)).await;
                call.report(done.into(), "counting").await;
            }
            sleep(Duration::from_secs(last_seconds)).await;
            "done"
        });
        let runtime = start(bank.config().tool_timeout(Duration::from_secs(9))).await;
        let binding = runtime.bind().await.unwrap();
        let started = Instant::now();
        let output = call(&binding, "balance").await.to_text();
        outputs.push(format!("{:?}: {output}", started.elapsed()));
    }
    insta::assert_snapshot!(outputs.join("\n"), @"
    58s: done
    9s: The call was sent to the MCP server `bank`, but it timed out after 9s. Its outcome is unknown: it may have run. Check before you repeat it. To allow more time, the user can raise `tool_timeout_sec` for this server.
    24s: The call was sent to the MCP server `bank`, but it timed out after 24.0s, with no progress in the last 9s. Its outcome is unknown: it may have run. Check before you repeat it. To allow more time, the user can raise `tool_timeout_sec` for this server.
    90s: The call was sent to the MCP server `bank`, but it timed out after 90s. A call that reports progress may take at most 10 times its timeout of 9s. Its outcome is unknown: it may have run. Check before you repeat it. To allow more time, the user can raise `tool_timeout_sec` for this server.
    ");
}
