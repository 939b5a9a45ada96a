//! Runs one tool call against the contract that the model saw, or not at all.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, GetMeta};
use serde_json::{Map, Value};
use tokio::time::Instant;
use turn_core::{CallContext, ToolOutput};

use super::{
    connection::{Connection, Link},
    exchange::{Continuation, exchange},
    output,
};
use crate::transport::{Fingerprint, LastListing, ListingLimit, SendPermit};

/// Where a call's `_meta` has its [key](CallContext::key).
const IDEMPOTENCY_KEY: &str = "turnstep/idempotencyKey";

/// One tool, as one connection advertised it.
pub(crate) struct CallTarget {
    pub(crate) connection: Arc<Connection>,
    pub(crate) name: Arc<str>,
    pub(crate) fingerprint: Fingerprint,
}

impl CallTarget {
    pub(crate) async fn call(
        self: Arc<Self>,
        arguments: Map<String, Value>,
        context: CallContext,
    ) -> ToolOutput {
        let link = &*self.connection.link;
        let request = |continuation: Continuation| {
            let mut params =
                CallToolRequestParams::new(self.name.to_string()).with_arguments(arguments.clone());
            (params.input_responses, params.request_state) = continuation;
            let mut request = ClientRequest::from(CallToolRequest::new(params));
            // Outside a session the key is only the call's id, which other calls may have too.
            if context.key() != context.id() {
                request.get_meta_mut().insert(IDEMPOTENCY_KEY.to_owned(), context.key().into());
            }
            request
        };
        let mut relist =
            RelistGuard { link, needed: !(link.is_ordered && link.announces_changes.load(SeqCst)) };
        match exchange(link, &context, || self.acquire_permit(), request).await {
            Ok(result) => output::convert_result(result),
            Err(failure) => {
                // A server that turns down a call may have changed without a word.
                relist.needed |= failure.may_indicate_change;
                ToolOutput::error(link.config.redacted(failure.message))
            }
        }
    }

    /// Gives a permit to write, with no wait between it and the last check.
    async fn acquire_permit(&self) -> Result<SendPermit, String> {
        let (link, since) = (&self.connection.link, Instant::now());
        loop {
            let permit = link.queue(since).await?;
            // Without their permits, all calls can wait for one and the same listing.
            let permit = (!link.freshness.needs_listing()).then_some(permit);
            self.check_contract().await?;
            if let Some(permit) = permit.or_else(|| link.send_queue.try_enter()) {
                return Ok(permit);
            }
        }
    }

    /// Fails unless the contract still stands, as far as the server has told us.
    async fn check_contract(&self) -> Result<(), String> {
        let link = &self.connection.link;
        // Before 2026-07-28, nothing shows whether an HTTP server's notices can reach us at all.
        if !link.is_ordered && !link.is_modern() {
            link.freshness.invalidate();
        }
        let in_time = link.freshness.is_up_to_date() || link.catch_up(ListingLimit::CALL).await;
        let server = &link.name;
        Err(match &*link.freshness.last_listing() {
            _ if link.freshness.is_lost() => format!(
                "the connection to the MCP server `{server}` that offered this tool has ended. \
                 If the tool is still listed, check its definition and call it again."
            ),
            _ if !in_time => format!("the MCP server `{server}` is not responding."),
            LastListing::Failed { reason, .. } => format!(
                "the tools of the MCP server `{server}` may have changed, and {reason}. \
                 Try again later."
            ),
            LastListing::Listed { contracts, .. } => match contracts.get(&self.name) {
                Some(current) if *current == self.fingerprint => return Ok(()),
                Some(_) => format!(
                    "the MCP server `{server}` changed this tool after you saw it. \
                     Read its new definition, and call it again if that still fits."
                ),
                None => format!("the MCP server `{server}` no longer offers this tool."),
            },
        })
    }
}

/// Has the tools listed again once a call ends, however it ends. That is needed wherever nothing
/// puts a notice of what the call changed before its result.
struct RelistGuard<'a> {
    link: &'a Link,
    needed: bool,
}

impl Drop for RelistGuard<'_> {
    fn drop(&mut self) {
        if self.needed {
            self.link.freshness.invalidate();
        }
    }
}
