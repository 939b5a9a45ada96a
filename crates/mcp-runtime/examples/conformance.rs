//! The client that the official MCP conformance suite runs, built on the public API alone.
//!
//! It connects to the URL in its last argument, logs in when asked to, and calls the server's tools.
#![allow(clippy::print_stdout)]

use std::{env, error::Error};

use mcp_runtime::{
    Answer, ApprovalMode, Binding, Elicitor, Http, Login, McpRuntime, Question, ServerConfig,
    TokenStore,
};
use serde_json::{Map, Value, json};
use tool_router::{Router, Tool};
use turn_core::{CallContext, CallScope, ToolCall, Turn, async_trait};

/// The limit on logins, for a server that rejects every token.
const MAX_LOGINS: usize = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().next_back().ok_or("usage: conformance URL")?;
    let context = env::var("MCP_CONFORMANCE_CONTEXT").unwrap_or_else(|_| "{}".to_owned());
    let context: Value = serde_json::from_str(&context)?;

    let tokens = tempfile::tempdir()?;
    let mut http = Http::new(url)
        .token_store(TokenStore::new(tokens.path()))
        .client_metadata_url("https://conformance-test.local/client-metadata.json");
    if let Some(id) = context["client_id"].as_str() {
        http = http.oauth_client(id, context["client_secret"].as_str().map(str::to_owned));
    }
    let config = ServerConfig::from(http.clone()).required(true).approval(ApprovalMode::Approve);
    let runtime =
        McpRuntime::builder().server("suite", config).elicitor(AcceptingUser).start().await;

    let outcome = work(&runtime, &http, &context).await;
    runtime.shutdown().await;
    outcome
}

async fn work(runtime: &McpRuntime, http: &Http, context: &Value) -> Result<(), Box<dyn Error>> {
    let mut logins = 0;
    loop {
        let binding = runtime.bind().await;
        if let Ok(binding) = &binding {
            call_tools(binding, context).await;
        }
        if !http.wants_login() {
            return Ok(binding.map(drop)?);
        }
        if logins == MAX_LOGINS {
            return Err("the server still wants a login".into());
        }
        logins += 1;
        // The suite's authorization server asks nothing, so following its redirect is enough.
        let login = Login::start(http).await?;
        let browser = reqwest::Client::builder().no_proxy().build()?.get(login.url()).send();
        let (finished, _) = tokio::join!(login.finish(), browser);
        finished?;
    }
}

/// Makes the calls that the scenario names, or else one of each tool.
async fn call_tools(binding: &Binding, context: &Value) {
    let calls: Vec<_> = match context["toolCalls"].as_array() {
        Some(calls) => {
            calls.iter().map(|it| (it["name"].clone(), it["arguments"].clone())).collect()
        }
        None => binding.tools().iter().map(|it| (json!(*it.spec().name), arguments(it))).collect(),
    };
    let scope = CallScope::new(Turn::builder().build());
    let router = Router::new(binding.tools().to_vec(), scope.turn().capabilities());
    for (name, mut arguments) in calls {
        // One scenario passes null for an optional boolean, which the router refuses as a breach of
        // the schema. Its check is for a value that is "null or omitted".
        if let Some(arguments) = arguments.as_object_mut() {
            arguments.retain(|_, value| !value.is_null());
        }
        for tool in router.tools().iter().filter(|tool| name == *tool.spec().name) {
            let call = ToolCall::new("1", tool.name(), arguments.clone());
            for result in router.run([&call], &scope, &()).await {
                println!("{name}: {}", result.output.to_text());
            }
        }
    }
}

fn arguments(tool: &Tool) -> Value {
    fill(&tool.spec().schema).into()
}

/// Returns a value of the right type for each required field that has no default.
fn fill(schema: &Value) -> Map<String, Value> {
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let fields = required.map(|name| (name, &schema["properties"][name]));
    let values = fields.filter(|(_, field)| field.get("default").is_none()).map(|(name, field)| {
        let value = match field["type"].as_str() {
            Some("number" | "integer") => json!(1),
            Some("boolean") => json!(true),
            _ => json!("suite"),
        };
        (name.to_owned(), value)
    });
    values.collect()
}

/// A user who accepts every form, and fills in no more than they must.
struct AcceptingUser;

#[async_trait]
impl Elicitor for AcceptingUser {
    async fn answer(&self, question: Question, _: &CallContext) -> Answer {
        Answer::Accept(fill(&question.schema))
    }
}
