//! The two tools with which the model lists and reads the servers' resources.

use std::{collections::BTreeMap, sync::Arc};

use rmcp::model::{
    ClientRequest, ListResourceTemplatesRequest, ListResourcesRequest, PaginatedRequestParams,
    ReadResourceRequest, ReadResourceRequestParams, ServerResult,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;
use tool_router::Tool;
use turn_core::{CallContext, ToolOutput};

use super::{
    connection::Connection,
    exchange::{Continuation, exchange},
    output,
};

/// Returns both tools, or none if no server has resources.
pub(crate) fn tools(connections: impl Iterator<Item = Arc<Connection>>) -> Vec<Tool> {
    let servers: BTreeMap<_, _> = connections
        .filter(|connection| connection.link.info.capabilities.resources.is_some())
        .map(|connection| (connection.link.name.to_string(), connection))
        .collect();
    if servers.is_empty() {
        return Vec::new();
    }
    let names = serde_json::to_string(&servers.keys().collect::<Vec<_>>()).unwrap_or_default();
    let lister = ResourceServers(Arc::new(servers));
    let reader = lister.clone();
    let description =
        format!("Lists the resources of an MCP server. These servers have resources: {names}.");
    let list = Tool::typed("list_mcp_resources", description, move |args, context| {
        lister.clone().list(args, context)
    });
    let description = "Reads a resource of an MCP server.";
    let read = Tool::typed("read_mcp_resource", description, move |args, context| {
        reader.clone().read(args, context)
    });
    vec![list.concurrent(true), read.concurrent(true)]
}

#[derive(Deserialize, JsonSchema)]
struct ListArguments {
    /// The server's name.
    server: String,
    /// The `nextCursor` of the previous page.
    cursor: Option<String>,
    /// Whether to list URI templates instead.
    #[serde(default)]
    templates: bool,
}

#[derive(Deserialize, JsonSchema)]
struct ReadArguments {
    /// The server's name.
    server: String,
    /// The resource's URI.
    uri: String,
}

/// The servers that have resources, keyed by name.
#[derive(Clone)]
struct ResourceServers(Arc<BTreeMap<String, Arc<Connection>>>);

impl ResourceServers {
    async fn list(self, args: ListArguments, context: CallContext) -> Result<String, String> {
        let request = |_| {
            let page = PaginatedRequestParams::default().with_cursor(args.cursor.clone());
            if args.templates {
                ListResourceTemplatesRequest::with_param(page).into()
            } else {
                ListResourcesRequest::with_param(page).into()
            }
        };
        let (cursor, entries) = match self.send(&args.server, &context, request).await? {
            ServerResult::ListResourcesResult(page) => (page.next_cursor, json!(page.resources)),
            ServerResult::ListResourceTemplatesResult(page) => {
                (page.next_cursor, json!(page.resource_templates))
            }
            _ => return Err("The server's response is not a list of resources.".to_owned()),
        };
        Ok(json!({ "nextCursor": cursor, "resources": entries }).to_string())
    }

    async fn read(self, args: ReadArguments, context: CallContext) -> Result<ToolOutput, String> {
        let request = |continuation: Continuation| {
            let mut params = ReadResourceRequestParams::new(args.uri.clone());
            (params.input_responses, params.request_state) = continuation;
            ReadResourceRequest::new(params).into()
        };
        match self.send(&args.server, &context, request).await? {
            ServerResult::ReadResourceResult(read) => {
                let content = read.contents.iter().flat_map(output::convert_resource).collect();
                Ok(ToolOutput { content, is_error: false })
            }
            _ => Err("The server's response is not a resource.".to_owned()),
        }
    }

    async fn send(
        &self,
        server: &str,
        context: &CallContext,
        request: impl Fn(Continuation) -> ClientRequest,
    ) -> Result<ServerResult, String> {
        let Some(Connection { link, .. }) = self.0.get(server).map(Arc::as_ref) else {
            let names: Vec<_> = self.0.keys().collect();
            return Err(format!(
                "`{server}` is not an MCP server with resources. Use one of {names:?}."
            ));
        };
        let acquire_permit = || async {
            let permit = link.queue(Instant::now()).await?;
            if link.freshness.is_lost() {
                return Err(format!("the connection to the MCP server `{server}` has ended."));
            }
            Ok(permit)
        };
        exchange(link, context, acquire_permit, request).await.map_err(|failure| {
            // Over HTTP, only a listing can show that the session has ended.
            link.freshness.invalidate();
            link.config.redacted(failure.message)
        })
    }
}
