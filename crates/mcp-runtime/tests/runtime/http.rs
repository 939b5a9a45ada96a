//! Streamable HTTP, in both eras.

use std::sync::Arc;

use parking_lot::Mutex;
use std::time::Duration;

use futures::future::join_all;
use mcp_runtime::{Binding, Http, McpRuntime, ServerState, Servers};
use serde_json::json;

use crate::{support::*, web_server::*};

async fn connect(web_server: &WebServer) -> (McpRuntime, Binding) {
    let runtime = start(config(web_server.http())).await;
    let binding = runtime.bind().await.unwrap();
    (runtime, binding)
}

async fn failure_of(http: Http) -> String {
    start(config(http)).await.bind().await.unwrap_err().reason
}

/// Returns an interceptor that applies `action` to one method, and passes all others.
fn on(method: &'static str, action: fn() -> Action) -> impl Fn(&SeenRequest) -> Action {
    move |seen| if seen.is(method) { action() } else { Action::Pass }
}

#[tokio::test]
async fn calls_carry_the_headers_and_share_connections() {
    for (modern, protocol) in [(false, "2025-11-25"), (true, "2026-07-28")] {
        let web_server = WebServer::open(modern);
        let http = web_server.http().header("X-Team", "red").header("Authorization", "Basic old");
        let binding = start(config(http.bearer_token("key"))).await.bind().await.unwrap();
        for _ in 0..30 {
            assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        }
        let log = web_server.log();
        assert_eq!(binding.servers()[0].protocol(), Some(protocol));
        assert!(log.connections < 20, "{} connections", log.connections);
        for seen in &log.requests {
            assert_eq!(
                [seen.header("x-team"), seen.header("authorization")],
                ["red", "Bearer key"]
            );
        }
    }
}

#[tokio::test]
async fn an_announced_change_arrives_unasked_and_the_old_contract_is_refused() {
    for modern in ERAS {
        let web_server = WebServer::open(modern);
        let (runtime, old) = connect(&web_server).await;
        let listings = web_server.log().count("tools/list");
        web_server.change("cents");
        web_server.wait_until(|log| log.count("tools/list") > listings).await;

        assert_error(&call(&old, "transfer").await, "changed this tool");
        assert_eq!(descriptions(&runtime.bind().await.unwrap())[1], "The amount is in cents.");
        assert_eq!(web_server.log().transfers, 0);
    }
}

#[tokio::test]
async fn a_change_whose_notification_is_lost_is_seen_after_a_call_and_by_older_servers_before_one()
{
    let shrunk = |seen: &SeenRequest| {
        let id = &seen.json()["id"];
        let result = json!({ "resultType": "complete", "tools": [balance().0] });
        json_reply(200, json!({ "jsonrpc": "2.0", "id": id, "result": result }))
    };
    for modern in ERAS {
        let web_server = WebServer::open(modern);
        // Without a stream for notifications, nothing else causes a listing.
        let streamless = |seen: &SeenRequest| {
            if seen.method == "GET" { reply(405, &[], "") } else { Action::Pass }
        };
        web_server.intercept(streamless);
        let (_runtime, binding) = connect(&web_server).await;
        web_server
            .intercept(move |it| if it.is("tools/list") { shrunk(it) } else { streamless(it) });
        if modern {
            assert!(!call(&binding, "balance").await.is_error);
        }
        assert_error(&eventually(call(&binding, "transfer")).await, "no longer offers");
    }
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_at_the_server() {
    for modern in ERAS {
        let web_server = WebServer::open(modern);
        let (_runtime, binding) = connect(&web_server).await;
        tokio::select! {
            output = call(&binding, "transfer") => panic!("{output:?}"),
            () = web_server.wait_until(|log| log.transfers == 1) => {}
        }
        web_server.wait_until(|log| log.cancelled == 1).await;
        assert_eq!(web_server.log().count("notifications/cancelled"), usize::from(!modern));
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
    }
}

#[tokio::test]
async fn a_cancellation_and_the_end_of_the_session_arrive_though_a_shutdown_follows_at_once() {
    let web_server = WebServer::open(false);
    let (runtime, binding) = connect(&web_server).await;
    tokio::select! {
        output = call(&binding, "transfer") => panic!("{output:?}"),
        () = web_server.wait_until(|log| log.transfers == 1) => {}
    }
    runtime.shutdown().await;
    // The listing that follows a call may be cancelled as well.
    let id = web_server.log().requests.iter().find(|it| it.is("tools/call")).unwrap().json()["id"]
        .take();
    web_server
        .wait_until(|log| log.requests.iter().any(|it| it.json()["params"]["requestId"] == id))
        .await;
    web_server.wait_until(|log| log.requests.iter().any(|seen| seen.method == "DELETE")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn many_slow_calls_hold_up_neither_listings_nor_other_calls() {
    for modern in ERAS {
        let web_server = WebServer::open(modern);
        web_server.intercept(|seen| {
            if seen.is("tools/call") && seen.body.contains("transfer") {
                Action::Hold
            } else {
                Action::Pass
            }
        });
        let (_runtime, binding) = connect(&web_server).await;
        let other = async {
            web_server.wait_until(|log| log.held == 50).await;
            call(&binding, "balance").await
        };
        tokio::select! {
            outputs = join_all((0..50).map(|_| call(&binding, "transfer"))) => panic!("{outputs:?}"),
            output = other => assert_eq!(output.to_text(), "ran balance"),
        }
        web_server.wait_until(|log| log.held == 0).await;
    }
}

#[tokio::test]
async fn a_call_on_an_expired_session_is_not_sent_again_and_the_next_binding_has_a_new_one() {
    let forgotten = || {
        let error = json!({ "code": -32000, "message": "Bad Request: No valid session ID" });
        json_reply(400, json!({ "jsonrpc": "2.0", "id": null, "error": error }))
    };
    let expired: fn() -> Action = || reply(404, &[], "");
    for (action, why) in [(expired, "was not run"), (forgotten, "No valid session")] {
        let web_server = WebServer::open(false);
        let (runtime, old) = connect(&web_server).await;
        // The session ends just as the call arrives, after the listing that goes before it.
        let ended = std::sync::OnceLock::new();
        web_server.intercept(move |seen| {
            let session = seen.header("mcp-session-id");
            if seen.is("tools/call") {
                ended.get_or_init(|| session.to_owned());
            }
            if ended.get().is_some_and(|it| it == session) { action() } else { Action::Pass }
        });
        assert_error(&call(&old, "balance").await, why);

        let new = runtime.bind().await.unwrap();
        assert_eq!(
            [web_server.log().count("tools/call"), web_server.log().count("initialize")],
            [1, 2]
        );
        assert_eq!(call(&new, "balance").await.to_text(), "ran balance");
        assert_error(&call(&old, "balance").await, "has ended");
    }
}

#[tokio::test]
async fn a_server_that_goes_away_keeps_its_tools_on_offer_and_is_found_again() {
    for modern in ERAS {
        let mut web_server = WebServer::open(modern);
        let (runtime, binding) = connect(&web_server).await;
        let (output, ()) = tokio::join!(eventually(call(&binding, "transfer")), async {
            web_server.wait_until(|log| log.transfers == 1).await;
            web_server.close().await;
        });
        assert_error(&output, "outcome is unknown");
        let down = eventually(runtime.wait_until(|it| it[0].state() == ServerState::Failed)).await;
        assert_eq!(down[0].tool_names().count(), 2);

        web_server.change("cents");
        web_server.reopen();
        let binding = runtime.bind().await.unwrap();
        assert_eq!(descriptions(&binding)[1], "The amount is in cents.");
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        assert_eq!(web_server.log().transfers, 1);
    }
}

#[tokio::test]
async fn the_loss_of_an_idle_server_is_noticed() {
    for modern in ERAS {
        let mut web_server = WebServer::open(modern);
        let (runtime, _) = connect(&web_server).await;
        web_server.close().await;
        let down = eventually(runtime.wait_until(|it| it[0].state() == ServerState::Failed)).await;
        assert!(down[0].last_error().is_some());
    }
}

#[tokio::test]
async fn a_busy_server_is_stale_and_keeps_its_connection() {
    for modern in ERAS {
        let web_server = WebServer::open(modern);
        let (runtime, binding) = connect(&web_server).await;
        web_server.intercept(on("tools/list", || reply(503, &[], "")));
        web_server.change("cents");
        eventually(runtime.wait_until(|it| it[0].state() == ServerState::Stale)).await;
        assert_error(&call(&binding, "balance").await, "it answered HTTP 503");

        web_server.intercept(|_| Action::Pass);
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
    }
}

#[tokio::test]
async fn each_kind_of_failed_call_says_whether_it_may_have_run() {
    const EVENTS: &[(&str, &str)] = &[("content-type", "text/event-stream")];
    let cases: [(fn() -> Action, _); 5] = [
        (|| reply(429, &[], ""), "was not run by the MCP server `bank`: it answered HTTP 429"),
        (|| reply(502, &[], ""), "HTTP 502. Its outcome is unknown"),
        (|| json_reply(200, "x".repeat(1 << 20).into()), "exceeds the limit of 1 MiB"),
        (|| reply(200, EVENTS, format!("data: {}\n\n", "x".repeat(1 << 20))), "is unknown"),
        (|| reply(200, EVENTS, ""), "is unknown"),
    ];
    let web_server = WebServer::open(true);
    let runtime = start(config(web_server.http()).max_message_mib(1)).await;
    let binding = runtime.bind().await.unwrap();
    for (action, why) in cases {
        web_server.intercept(on("tools/call", action));
        assert_error(&call(&binding, "balance").await, why);
    }
    assert_eq!(web_server.log().count("tools/call"), 5);
}

#[tokio::test]
async fn a_cut_stream_is_resumed_only_so_often() {
    let web_server = WebServer::open(false);
    let (_runtime, binding) = connect(&web_server).await;
    web_server.intercept(|seen| match seen.header("last-event-id") {
        "cut" => reply(500, &[], ""),
        _ if seen.is("tools/call") => {
            reply(200, &[("content-type", "text/event-stream")], "id: cut\ndata:\n\n")
        }
        _ => Action::Pass,
    });
    assert_error(&eventually(call(&binding, "balance")).await, "outcome is unknown");
    let log = web_server.log();
    assert_eq!(log.requests.iter().filter(|it| it.header("last-event-id") == "cut").count(), 4);
}

#[tokio::test]
async fn a_handshake_that_nobody_waits_for_is_hung_up() {
    let web_server = WebServer::open(true);
    web_server.intercept(|_| Action::Hold);
    let runtime = start(config(web_server.http()).startup_timeout(Duration::from_secs(3600))).await;
    web_server.wait_until(|log| log.held == 1).await;
    runtime.configure(Servers::new()).await;
    web_server.wait_until(|log| log.held == 0).await;
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin() {
    let (web_server, other) = (WebServer::open(true), WebServer::open(true));
    let elsewhere = other.url("/mcp");
    web_server.intercept(move |seen| match seen.uri.path() {
        "/moved" => reply(307, &[("location", "/mcp")], ""),
        "/loop" => reply(307, &[("location", "/loop")], ""),
        "/away" => reply(307, &[("location", &elsewhere)], ""),
        _ => Action::Pass,
    });
    let moved = start(config(Http::new(web_server.url("/moved")))).await.bind().await.unwrap();
    assert_eq!(moved.tools().len(), 2);
    for path in ["/away", "/loop"] {
        let reason = failure_of(Http::new(web_server.url(path))).await;
        assert_eq!(reason, "it redirects (HTTP 307) in a way that is not followed");
    }
    assert_eq!(other.log().connections, 0);
}

#[tokio::test]
async fn a_bad_definition_or_a_rejected_token_says_so() {
    let web_server = WebServer::open(true);
    web_server.intercept(|_| reply(401, &[], "No."));
    let mut reasons = Vec::new();
    for http in [
        Http::new("/mcp?key=1"),
        Http::new("file:///mcp?key=1"),
        web_server.http().header("X-Key", "a\nb"),
        web_server.http().header("Accept", "*/*"),
        web_server.http().bearer_token("old"),
        web_server.http().header("Authorization", "Bearer old"),
        web_server.http(),
    ] {
        let runtime = start(config(http)).await;
        let reason = runtime.bind().await.unwrap_err().reason;
        reasons.push(format!("{}: {reason}", runtime.servers()[0].state()));
    }
    insta::assert_snapshot!(reasons.join("\n"), @r"
    failed: its URL is not valid: relative URL without a base
    failed: its URL does not start with http:// or https://
    failed: its header `x-key` is not valid
    failed: its header `accept` is reserved by the protocol
    failed: it rejected the token in its config
    failed: it rejected the token in its config
    needs login: it needs a login
    ");
}

#[tokio::test]
async fn no_token_or_query_is_in_a_message() {
    let mut web_server = WebServer::open(true);
    web_server.intercept(|seen| {
        let token = seen.header("authorization").trim_start_matches("Bearer ");
        reply(400, &[], format!("{} with {token} or the-querys-secret", seen.uri))
    });
    let http = Http::new(web_server.url("/mcp?key=the-querys-secret&v=2"));
    let http = http.header("Authorization", "Bearer the-headers-secret");
    assert!(!format!("{:?}", config(http.clone())).contains("secret"));
    insta::assert_snapshot!(failure_of(http.clone()).await, @"it answered HTTP 400 Bad Request: /mcp?[redacted] with [redacted] or [redacted]");

    web_server.close().await;
    let reason = failure_of(http).await;
    assert!(reason.starts_with("it cannot be reached") && !reason.contains("/mcp"), "{reason}");
}

#[tokio::test]
async fn a_streamed_result_that_is_not_quite_json_still_arrives() {
    let web_server = WebServer::open(true);
    let (_runtime, binding) = connect(&web_server).await;
    web_server.intercept(|seen| {
        if !seen.is("tools/call") {
            return Action::Pass;
        }
        let result = r#"{"content":[],"structuredContent":{"cut":"\ud83d","mean":NaN}}"#;
        let message =
            format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, seen.json()["id"]);
        reply(200, &[("content-type", "text/event-stream")], format!("data: {message}\n\n"))
    });
    let output = eventually(call(&binding, "balance")).await;
    assert_eq!(output.to_text(), "{\"cut\":\"\u{FFFD}\",\"mean\":\"NaN\"}");
}

#[tokio::test]
async fn a_rotating_token_is_asked_for_at_each_request_and_once_more_after_a_401() {
    for modern in ERAS {
        let (web_server, tokens) =
            (WebServer::open(modern), Arc::new(Mutex::new(vec!["token-0000001"])));
        let given = tokens.clone();
        let key = turn_core::RotatingKey::new(move || {
            let mut left = given.lock();
            let token = if left.len() > 1 { left.pop() } else { left.first().copied() };
            std::future::ready(token.map(str::to_owned).ok_or("the vault is shut"))
        });
        let http = web_server.http().header("Authorization", "Basic old").rotating_token(key);
        let binding = start(config(http)).await.bind().await.unwrap();

        web_server.intercept(|seen| match seen.header("authorization") {
            "Bearer token-0000002" => Action::Pass,
            _ => reply(401, &[], "No."),
        });
        *tokens.lock() = vec!["token-0000002", "token-0000001"];
        assert_eq!(call(&binding, "balance").await.to_text(), "ran balance");
        assert!(binding.servers()[0].config().secrets().appear_in("token-0000002"));

        let calls = web_server.log().count("tools/call");
        tokens.lock().clear();
        assert!(call(&binding, "balance").await.to_text().starts_with("The call was not"));
        assert_eq!(web_server.log().count("tools/call"), calls);
    }
}
