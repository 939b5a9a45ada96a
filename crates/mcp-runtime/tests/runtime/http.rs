//! Streamable HTTP, in both eras.

use std::sync::Arc;

use parking_lot::Mutex;
use std::time::Duration;

use futures::future::join_all;
use mcp_runtime::{Binding, Http, McpRuntime, ServerState, Servers};
use serde_json::json;

use crate::{support::*, web_server::*};

async fn connect(site: &WebServer) -> (McpRuntime, Binding) {
    let runtime = start(config(site.http())).await;
    let binding = runtime.bind().await.unwrap();
    (runtime, binding)
}

async fn failure_of(http: Http) -> String {
    start(config(http)).await.bind().await.unwrap_err().reason
}

/// A gate that treats one method so, and lets the rest pass.
fn on(method: &'static str, verdict: fn() -> Verdict) -> impl Fn(&Visit) -> Verdict {
    move |visit| if visit.is(method) { verdict() } else { Verdict::Pass }
}

#[tokio::test]
async fn calls_carry_the_headers_and_share_connections() {
    for (modern, protocol) in [(false, "2025-11-25"), (true, "2026-07-28")] {
        let site = WebServer::open(modern);
        let http = site.http().header("X-Team", "red").header("Authorization", "Basic old");
        let binding = start(config(http.bearer_token("key"))).await.bind().await.unwrap();
        for _ in 0..30 {
            assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        }
        let log = site.log();
        assert_eq!(binding.servers()[0].protocol(), Some(protocol));
        assert!(log.connections < 20, "{} connections", log.connections);
        for visit in &log.visits {
            assert_eq!(
                [visit.header("x-team"), visit.header("authorization")],
                ["red", "Bearer key"]
            );
        }
    }
}

#[tokio::test]
async fn an_announced_change_arrives_unasked_and_the_old_contract_is_refused() {
    for modern in ERAS {
        let site = WebServer::open(modern);
        let (runtime, old) = connect(&site).await;
        let listings = site.log().count("tools/list");
        site.change("cents");
        site.wait_until(|log| log.count("tools/list") > listings).await;

        assert_refused(&call(&old, "transfer").await, "changed this tool");
        assert_eq!(descriptions(&runtime.bind().await.unwrap())[1], "The amount is in cents.");
        assert_eq!(site.log().transfers, 0);
    }
}

#[tokio::test]
async fn a_change_whose_notice_is_lost_is_seen_after_a_call_and_by_older_servers_before_one() {
    let shrunk = |visit: &Visit| {
        let id = &visit.json()["id"];
        let result = json!({ "resultType": "complete", "tools": [balance().0] });
        json_reply(200, json!({ "jsonrpc": "2.0", "id": id, "result": result }))
    };
    for modern in ERAS {
        let site = WebServer::open(modern);
        // With no stream for notices, nothing else causes a listing.
        let streamless =
            |visit: &Visit| if visit.method == "GET" { reply(405, &[], "") } else { Verdict::Pass };
        site.gate(streamless);
        let (_runtime, binding) = connect(&site).await;
        site.gate(move |it| if it.is("tools/list") { shrunk(it) } else { streamless(it) });
        if modern {
            assert!(!call(&binding, "balance").await.is_error);
        }
        assert_refused(&eventually(call(&binding, "transfer")).await, "no longer offers");
    }
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_at_the_server() {
    for modern in ERAS {
        let site = WebServer::open(modern);
        let (_runtime, binding) = connect(&site).await;
        tokio::select! {
            output = call(&binding, "transfer") => panic!("{output:?}"),
            () = site.wait_until(|log| log.transfers == 1) => {}
        }
        site.wait_until(|log| log.cancelled == 1).await;
        assert_eq!(site.log().count("notifications/cancelled"), usize::from(!modern));
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
    }
}

#[tokio::test]
async fn a_cancellation_and_the_end_of_the_session_arrive_though_a_shutdown_follows_at_once() {
    let site = WebServer::open(false);
    let (runtime, binding) = connect(&site).await;
    tokio::select! {
        output = call(&binding, "transfer") => panic!("{output:?}"),
        () = site.wait_until(|log| log.transfers == 1) => {}
    }
    runtime.shutdown().await;
    // The listing that follows a call may be cancelled as well.
    let id = site.log().visits.iter().find(|it| it.is("tools/call")).unwrap().json()["id"].take();
    site.wait_until(|log| log.visits.iter().any(|it| it.json()["params"]["requestId"] == id)).await;
    site.wait_until(|log| log.visits.iter().any(|visit| visit.method == "DELETE")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn many_slow_calls_hold_up_neither_listings_nor_other_calls() {
    for modern in ERAS {
        let site = WebServer::open(modern);
        site.gate(|visit| {
            if visit.is("tools/call") && visit.body.contains("transfer") {
                Verdict::Hold
            } else {
                Verdict::Pass
            }
        });
        let (_runtime, binding) = connect(&site).await;
        let other = async {
            site.wait_until(|log| log.held == 50).await;
            call(&binding, "balance").await
        };
        tokio::select! {
            outputs = join_all((0..50).map(|_| call(&binding, "transfer"))) => panic!("{outputs:?}"),
            output = other => assert_eq!(output.to_text(), "ran balance"),
        }
        site.wait_until(|log| log.held == 0).await;
    }
}

#[tokio::test]
async fn a_call_on_an_expired_session_is_not_sent_again_and_the_next_binding_has_a_new_one() {
    let forgotten = || {
        let error = json!({ "code": -32000, "message": "Bad Request: No valid session ID" });
        json_reply(400, json!({ "jsonrpc": "2.0", "id": null, "error": error }))
    };
    let expired: fn() -> Verdict = || reply(404, &[], "");
    for (verdict, why) in [(expired, "was not run"), (forgotten, "No valid session")] {
        let site = WebServer::open(false);
        let (runtime, old) = connect(&site).await;
        // The session ends just as the call arrives, after the listing that goes before it.
        let ended = std::sync::OnceLock::new();
        site.gate(move |visit| {
            let session = visit.header("mcp-session-id");
            if visit.is("tools/call") {
                ended.get_or_init(|| session.to_owned());
            }
            if ended.get().is_some_and(|it| it == session) { verdict() } else { Verdict::Pass }
        });
        assert_refused(&call(&old, "balance").await, why);

        let new = runtime.bind().await.unwrap();
        assert_eq!([site.log().count("tools/call"), site.log().count("initialize")], [1, 2]);
        assert_eq!(call(&new, "balance").await.to_text(), "ran balance");
        assert_refused(&call(&old, "balance").await, "has ended");
    }
}

#[tokio::test]
async fn a_server_that_goes_away_keeps_its_tools_on_offer_and_is_found_again() {
    for modern in ERAS {
        let mut site = WebServer::open(modern);
        let (runtime, binding) = connect(&site).await;
        let (output, ()) = tokio::join!(eventually(call(&binding, "transfer")), async {
            site.wait_until(|log| log.transfers == 1).await;
            site.close().await;
        });
        assert_refused(&output, "outcome is unknown");
        let down = eventually(runtime.wait_until(|it| it[0].state() == ServerState::Failed)).await;
        assert_eq!(down[0].tool_names().count(), 2);

        site.change("cents");
        site.reopen();
        let binding = runtime.bind().await.unwrap();
        assert_eq!(descriptions(&binding)[1], "The amount is in cents.");
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        assert_eq!(site.log().transfers, 1);
    }
}

#[tokio::test]
async fn the_loss_of_an_idle_server_is_noticed() {
    for modern in ERAS {
        let mut site = WebServer::open(modern);
        let (runtime, _) = connect(&site).await;
        site.close().await;
        let down = eventually(runtime.wait_until(|it| it[0].state() == ServerState::Failed)).await;
        assert!(down[0].last_error().is_some());
    }
}

#[tokio::test]
async fn a_busy_server_is_stale_and_keeps_its_connection() {
    for modern in ERAS {
        let site = WebServer::open(modern);
        let (runtime, binding) = connect(&site).await;
        site.gate(on("tools/list", || reply(503, &[], "")));
        site.change("cents");
        eventually(runtime.wait_until(|it| it[0].state() == ServerState::Stale)).await;
        assert_refused(&call(&binding, "balance").await, "it answered HTTP 503");

        site.gate(|_| Verdict::Pass);
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
    }
}

#[tokio::test]
async fn each_kind_of_failed_call_says_whether_it_may_have_run() {
    const EVENTS: &[(&str, &str)] = &[("content-type", "text/event-stream")];
    let cases: [(fn() -> Verdict, _); 5] = [
        (|| reply(429, &[], ""), "was not run by the MCP server `bank`: it answered HTTP 429"),
        (|| reply(502, &[], ""), "HTTP 502. Its outcome is unknown"),
        (|| json_reply(200, "x".repeat(16 << 20).into()), "past the limit of 16 MiB"),
        (|| reply(200, EVENTS, format!("data: {}\n\n", "x".repeat(16 << 20))), "is unknown"),
        (|| reply(200, EVENTS, ""), "is unknown"),
    ];
    let site = WebServer::open(true);
    let (_runtime, binding) = connect(&site).await;
    for (verdict, why) in cases {
        site.gate(on("tools/call", verdict));
        assert_refused(&call(&binding, "balance").await, why);
    }
    assert_eq!(site.log().count("tools/call"), 5);
}

#[tokio::test]
async fn a_cut_stream_is_resumed_only_so_often() {
    let site = WebServer::open(false);
    let (_runtime, binding) = connect(&site).await;
    site.gate(|visit| match visit.header("last-event-id") {
        "cut" => reply(500, &[], ""),
        _ if visit.is("tools/call") => {
            reply(200, &[("content-type", "text/event-stream")], "id: cut\ndata:\n\n")
        }
        _ => Verdict::Pass,
    });
    assert_refused(&eventually(call(&binding, "balance")).await, "outcome is unknown");
    let log = site.log();
    assert_eq!(log.visits.iter().filter(|it| it.header("last-event-id") == "cut").count(), 4);
}

#[tokio::test]
async fn a_handshake_that_nobody_waits_for_is_hung_up() {
    let site = WebServer::open(true);
    site.gate(|_| Verdict::Hold);
    let runtime = start(config(site.http()).startup_timeout(Duration::from_secs(3600))).await;
    site.wait_until(|log| log.held == 1).await;
    runtime.configure(Servers::new()).await;
    site.wait_until(|log| log.held == 0).await;
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin() {
    let (site, other) = (WebServer::open(true), WebServer::open(true));
    let elsewhere = other.url("/mcp");
    site.gate(move |visit| match visit.uri.path() {
        "/moved" => reply(307, &[("location", "/mcp")], ""),
        "/loop" => reply(307, &[("location", "/loop")], ""),
        "/away" => reply(307, &[("location", &elsewhere)], ""),
        _ => Verdict::Pass,
    });
    let moved = start(config(Http::new(site.url("/moved")))).await.bind().await.unwrap();
    assert_eq!(moved.tools().len(), 2);
    for path in ["/away", "/loop"] {
        let reason = failure_of(Http::new(site.url(path))).await;
        assert_eq!(reason, "it redirects (HTTP 307) in a way that is not followed");
    }
    assert_eq!(other.log().connections, 0);
}

#[tokio::test]
async fn a_bad_definition_or_a_rejected_token_says_so() {
    let site = WebServer::open(true);
    site.gate(|_| reply(401, &[], "No."));
    let mut reasons = Vec::new();
    for http in [
        Http::new("/mcp?key=1"),
        Http::new("file:///mcp?key=1"),
        site.http().header("X-Key", "a\nb"),
        site.http().header("Accept", "*/*"),
        site.http().bearer_token("old"),
        site.http().header("Authorization", "Bearer old"),
        site.http(),
    ] {
        let runtime = start(config(http)).await;
        let reason = runtime.bind().await.unwrap_err().reason;
        reasons.push(format!("{}: {reason}", runtime.servers()[0].state()));
    }
    insta::assert_snapshot!(reasons.join("\n"), @r"
    failed: its URL is not valid: relative URL without a base
    failed: its URL does not start with http:// or https://
    failed: its header `x-key` is not valid
    failed: its header `accept` is the protocol's own
    failed: it rejected the token in its config
    failed: it rejected the token in its config
    needs login: it needs a login
    ");
}

#[tokio::test]
async fn no_token_or_query_is_in_a_message() {
    let mut site = WebServer::open(true);
    site.gate(|visit| {
        let token = visit.header("authorization").trim_start_matches("Bearer ");
        reply(400, &[], format!("{} with {token} or the-querys-secret", visit.uri))
    });
    let http = Http::new(site.url("/mcp?key=the-querys-secret&v=2"));
    let http = http.header("Authorization", "Bearer the-headers-secret");
    assert!(!format!("{:?}", config(http.clone())).contains("secret"));
    insta::assert_snapshot!(failure_of(http.clone()).await, @"it answered HTTP 400 Bad Request: /mcp?[redacted] with [redacted] or [redacted]");

    site.close().await;
    let reason = failure_of(http).await;
    assert!(reason.starts_with("it cannot be reached") && !reason.contains("/mcp"), "{reason}");
}

#[tokio::test]
async fn a_streamed_result_that_is_not_quite_json_still_arrives() {
    let site = WebServer::open(true);
    let (_runtime, binding) = connect(&site).await;
    site.gate(|visit| {
        if !visit.is("tools/call") {
            return Verdict::Pass;
        }
        let result = r#"{"content":[],"structuredContent":{"cut":"\ud83d","mean":NaN}}"#;
        let message =
            format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, visit.json()["id"]);
        reply(200, &[("content-type", "text/event-stream")], format!("data: {message}\n\n"))
    });
    let output = eventually(call(&binding, "balance")).await;
    assert_eq!(output.to_text(), "{\"cut\":\"\u{FFFD}\",\"mean\":\"NaN\"}");
}

#[tokio::test]
async fn a_rotating_token_is_asked_for_at_each_request_and_once_more_after_a_401() {
    for modern in ERAS {
        let (site, tokens) = (WebServer::open(modern), Arc::new(Mutex::new(vec!["token-0000001"])));
        let given = tokens.clone();
        let key = turn_core::RotatingKey::new(move || {
            let mut left = given.lock();
            let token = if left.len() > 1 { left.pop() } else { left.first().copied() };
            std::future::ready(token.map(str::to_owned).ok_or("the vault is shut"))
        });
        let http = site.http().header("Authorization", "Basic old").rotating_token(key);
        let binding = start(config(http)).await.bind().await.unwrap();

        site.gate(|visit| match visit.header("authorization") {
            "Bearer token-0000002" => Verdict::Pass,
            _ => reply(401, &[], "No."),
        });
        *tokens.lock() = vec!["token-0000002", "token-0000001"];
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        assert!(binding.servers()[0].config().secrets().appear_in("token-0000002"));

        let calls = site.log().count("tools/call");
        tokens.lock().clear();
        assert!(call(&binding, "balance").await.to_text().starts_with("The call was not"));
        assert_eq!(site.log().count("tools/call"), calls);
    }
}
