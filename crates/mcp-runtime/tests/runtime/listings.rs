//! A malformed or oversized catalog affects only its own tools or server.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use mcp_runtime::{
    McpRuntime, ServerConfig, ServerState,
    testing::{TestServer, TestTool},
};
use serde_json::{Value, json};
use tool_router::Router;

use crate::{
    support::*,
    web_server::{WebServer, config, reply},
};

fn serving(pages: impl Fn(usize) -> Value + Send + Sync + 'static) -> ServerConfig {
    let (server, count) = (TestServer::new([]), AtomicUsize::new(0));
    server.on_list(move |_| std::future::ready(Some(pages(count.fetch_add(1, SeqCst)))));
    server.config()
}

async fn outcome(config: ServerConfig) -> (Vec<String>, Vec<String>) {
    let binding = start(config).await.bind().await.unwrap();
    let server = &binding.servers()[0];
    (server.tool_names().map(str::to_owned).collect(), server.warnings().to_vec())
}

#[tokio::test(start_paused = true)]
async fn every_page_is_read() {
    let config = serving(|page| {
        let tool = json!({ "name": format!("t{page}"), "inputSchema": {} });
        json!({ "tools": [tool], "nextCursor": (page < 199).then(|| page.to_string()) })
    });
    assert_eq!(outcome(config).await.0.len(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_cursor_that_repeats_ends_the_listing() {
    let config = serving(|_| json!({ "tools": [balance().0], "nextCursor": "again" }));
    let (tools, warnings) = outcome(config).await;
    assert_eq!(
        (tools.join(" "), warnings.join(" ")),
        ("balance".into(), "it repeats a page of its tools".into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_malformed_or_ambiguous_tool_is_left_out_alone() {
    let config = serving(|_| {
        let odd = [json!({ "name": "bare" }), json!({ "name": "odd", "inputSchema": 7 }), json!(1)];
        let duplicates = [transfer("dollars").0, transfer("cents").0, balance().0, balance().0];
        json!({ "tools": ([&odd[..], &duplicates].concat()) })
    });
    insta::assert_debug_snapshot!(outcome(config).await, @r#"
    (
        [
            "balance",
            "bare",
        ],
        [
            "its tool `odd` is left out: invalid type: integer `7`, expected a map",
            "its tool `?` is left out: invalid type: integer `1`, expected struct Tool",
            "its tool `transfer` is left out: two have that name",
        ],
    )
    "#);
}

#[tokio::test(start_paused = true)]
async fn tools_are_enabled_then_disabled_and_a_typo_is_pointed_out() {
    let config = bank(false).config().enabled_tools(["transfer", "balance", "ballance"]);
    let (tools, warnings) = outcome(config.disabled_tools(["transfer", "wipe"])).await;
    assert_eq!(tools, ["balance"]);
    assert_eq!(
        warnings,
        [
            "it has no tool `ballance`, which the config enables",
            "it has no tool `wipe`, which the config disables"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn an_endless_catalog_fails_its_own_server_only() {
    let endless = serving(|page| {
        let tools = (0..1000).map(|n| json!({ "name": format!("t{page}_{n}"), "inputSchema": {} }));
        json!({ "tools": tools.collect::<Vec<_>>(), "nextCursor": page.to_string() })
    });
    let builder = McpRuntime::builder().server("endless", endless.required(false));
    let binding = builder.server("bank", bank(false).config()).start().await.bind().await.unwrap();

    let endless = binding.server("endless").unwrap();
    assert_eq!((endless.state(), binding.tools().len()), (ServerState::Failed, 2));
    assert!(endless.last_error().unwrap().contains("limit of 10000 tools"), "{endless:?}");
}

#[tokio::test(start_paused = true)]
async fn a_schema_too_deep_to_parse_takes_no_other_tool_with_it() {
    let brackets = r#"\" \\"#.to_owned() + &"[{".repeat(200);
    let deep = (0..150).fold(json!({ "title": brackets }), |inner, _| json!({ "not": inner }));
    let tools =
        [json!({ "name": "deep", "inputSchema": deep }), TestTool::new("plain", &brackets).0];
    let config = serving(move |_| json!({ "tools": tools }));

    let binding = start(config).await.bind().await.unwrap();
    let router = Router::new(binding.tools().to_vec(), &Default::default());
    assert_eq!((router.specs().len(), &*router.specs()[0].description), (1, &*brackets));
    assert_eq!(router.dropped()[0].reason, "its schema is nested more than 64 levels deep");
}

#[tokio::test(start_paused = true)]
async fn a_page_past_the_size_limit_is_named_as_such() {
    let page = json!({ "tools": [TestTool::new("huge", &"x".repeat(1 << 20)).0] });
    let config = serving(move |_| page.clone())
        .startup_timeout(Duration::from_millis(100))
        .max_message_mib(1);
    let reason = start(config).await.bind().await.unwrap_err().reason;
    assert!(reason.ends_with("its response exceeds the limit of 1 MiB"), "{reason}");
}

#[tokio::test]
async fn a_tool_that_can_only_be_called_as_a_task_is_left_out() {
    let tool = |support| json!({ "name": support, "inputSchema": {}, "execution": { "taskSupport": support } });
    let page = json!({ "tools": [tool("required"), tool("optional")] });
    // Over HTTP, an answer may be a stream or plain JSON.
    let web_servers = ["text/event-stream", "application/json"].map(|kind| {
        let (web_server, page) = (WebServer::open(false), page.clone());
        web_server.intercept(move |seen| {
            let result = match seen.json()["method"].as_str() {
                Some("initialize") => json!({
                    "protocolVersion": "2025-11-25", "capabilities": { "tools": {} },
                    "serverInfo": { "name": "bank", "version": "1" },
                }),
                Some("tools/list") => page.clone(),
                Some("notifications/initialized") => return reply(202, &[], ""),
                _ => return reply(405, &[], ""),
            };
            let message = json!({ "jsonrpc": "2.0", "id": seen.json()["id"], "result": result });
            let body = if kind.ends_with("json") {
                message.to_string()
            } else {
                format!("data: {message}\n\n")
            };
            reply(200, &[("content-type", kind)], body)
        });
        web_server
    });
    let over_http = web_servers.iter().map(|web_server| config(web_server.http()));
    for config in over_http.chain([serving(move |_| page.clone())]) {
        let warning = "its tool `required` is left out: it can only be called as a task, which is not supported";
        assert_eq!(outcome(config).await, (vec!["optional".into()], vec![warning.into()]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_star_in_a_tool_list_matches_any_text() {
    let (tools, warnings) = outcome(bank(false).config().enabled_tools(["*"])).await;
    assert_eq!((tools.len(), warnings.len()), (2, 0));
    let (tools, warnings) = outcome(bank(false).config().disabled_tools(["tr*", "w*"])).await;
    assert_eq!(tools, ["balance"]);
    assert_eq!(warnings, ["it has no tool `w*`, which the config disables"]);
}

#[tokio::test(start_paused = true)]
async fn a_tool_for_the_servers_own_app_is_not_offered() {
    let tool = |name: &str, meta: Value| {
        let mut tool = TestTool::new(name, "A tool.");
        tool.0["_meta"] = meta;
        tool
    };
    let server = TestServer::new([
        tool("app", json!({ "ui": { "visibility": ["app"] } })),
        tool("app_as_text", json!({ "ui": { "visibility": "app" } })),
        tool("both", json!({ "ui": { "visibility": ["app", "model"] } })),
        tool("default", json!({ "ui": { "resourceUri": "ui://card" } })),
        tool("nobody", json!({ "ui": { "visibility": [] } })),
        tool("private", json!({ "openai/visibility": "private" })),
        tool("public", json!({ "openai/visibility": "public" })),
    ]);
    let runtime = start(server.config()).await;
    let binding = runtime.bind().await.unwrap();
    let names: Vec<_> = binding.servers()[0].tool_names().collect();
    assert_eq!(names, ["both", "default", "public"]);

    server.set(tool("both", json!({ "ui": { "visibility": ["app"] } }))).await;
    assert_error(&call(&binding, "both").await, "no longer offers");
}
