//! Real `rmcp` servers, as an editor describes them.

use std::{
    env,
    io::{self, Write},
    process,
};

use axum::http::request::Parts;
use rmcp::{
    ErrorData, RoleServer, ServerHandler, model,
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpService, session::local::LocalSessionManager,
    },
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use turnstep::testing::{TestServer, TestTool};

pub(crate) const TOKEN: &str = "token-of-the-editor";

/// This test binary as the server `bank`.
pub(crate) fn bank() -> Value {
    json!({
        "name": "bank",
        "command": env::current_exe().unwrap(),
        "args": ["--exact", "support::servers::play_the_bank", "--ignored"],
        "env": [{ "name": "BANK_TOKEN", "value": TOKEN }, { "name": "BRANCH", "value": "north" }],
    })
}

#[tokio::test]
#[ignore = "this is no test, but the child process of others"]
async fn play_the_bank() {
    let Ok(branch) = env::var("BRANCH") else { return };
    let server = TestServer::new([
        TestTool::new("transfer", "Sends money.").argument("to", "string"),
        harmless("status"),
        harmless("pid"),
        harmless("sign"),
    ]);
    let status = format!("{branch}, {:?}", env::var("BANK_TOKEN").ok());
    server.on_call("status", move |_| std::future::ready(status.clone()));
    server.on_call("pid", async |_| format!("pid={}", process::id()));
    server.on_call("sign", async |call| {
        let schema = json!({ "type": "object", "properties": { "name": { "type": "string" } } });
        call.ask(json!({ "message": "Who signs?", "requestedSchema": schema })).await.to_string()
    });
    // The test harness may have left a line open.
    io::stdout().write_all(b"\n").unwrap();
    server.serve_stdio().await;
    process::exit(0);
}

/// The server `web`, whose tool `echo` gives the `Authorization` that it was sent.
pub(crate) async fn web() -> Value {
    let sessions = LocalSessionManager::default().into();
    let service = StreamableHttpService::<_, LocalSessionManager>::new(
        || Ok(Web),
        sessions,
        Default::default(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback_service(service)).into_future(),
    );
    let headers = json!([{ "name": "Authorization", "value": format!("Bearer {TOKEN}-too") }]);
    json!({ "type": "http", "name": "web", "url": url, "headers": headers })
}

struct Web;

impl ServerHandler for Web {
    fn get_info(&self) -> model::ServerConfig {
        model::ServerConfig::new(model::ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<model::PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<model::ListToolsResult, ErrorData> {
        let echo = serde_json::from_value(harmless("echo").0).unwrap();
        Ok(model::ListToolsResult::with_all_items(vec![echo]))
    }

    async fn call_tool(
        &self,
        _: model::CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<model::CallToolResponse, ErrorData> {
        let header = context.extensions.get::<Parts>().unwrap().headers.get("authorization");
        let text = model::ContentBlock::text(format!("{header:?}"));
        Ok(model::CallToolResult::success(vec![text]).into())
    }
}

fn harmless(name: &str) -> TestTool {
    TestTool::new(name, "Looks.").hint("readOnlyHint", true)
}
