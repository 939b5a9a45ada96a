//! Runs a tool call only if the tool's contract is still the one that the model saw.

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

/// The field of a call's `_meta` that holds its [key](CallContext::key).
const IDEMPOTENCY_KEY: &str = "turnstep/idempotencyKey";

/// One tool, as one connection advertised it.
pub(crate) struct CallTarget {
    pub(crate) connection: Arc<Connection>,
    pub(crate) name: Arc<str>,
    pub(crate) fingerprint: Fingerprint,
}

impl CallTarget {
    /// Calls the tool. Every failure becomes an error output that the model can read.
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
            // Outside a session, the key is only the call's id, which is not unique.
            if context.key() != context.id() {
                request.get_meta_mut().insert(IDEMPOTENCY_KEY.to_owned(), context.key().into());
            }
            request
        };
        let mut relist =
            RelistGuard { link, needed: !(link.is_ordered && link.announces_changes.load(SeqCst)) };
        match exchange(link, &context, || self.acquire_permit(), request).await {
            Ok(result) => output::convert_result(result, &context),
            Err(error) => {
                // A server that rejects a call may have changed its tools without announcing it.
                relist.needed |= error.may_indicate_change;
                ToolOutput::error(link.config.redacted(error.message))
            }
        }
    }

    /// Returns a permit to write the request. Nothing is awaited between the last check of the
    /// contract and the return.
    async fn acquire_permit(&self) -> Result<SendPermit, String> {
        let link = &self.connection.link;
        let since = Instant::now();
        loop {
            let permit = link.queue(since).await?;
            // The permit is released during a listing, so that all calls can wait for the same one.
            let permit = if link.freshness.needs_listing() {
                drop(permit);
                None
            } else {
                Some(permit)
            };
            self.check_contract().await?;
            if let Some(permit) = permit.or_else(|| link.send_queue.try_enter()) {
                return Ok(permit);
            }
        }
    }

    /// Fails unless the tool's contract is unchanged, as far as the server has reported.
    async fn check_contract(&self) -> Result<(), String> {
        let link = &self.connection.link;
        // Before 2026-07-28, there is no way to know whether an HTTP server's notifications arrive
        // at all.
        if !link.is_ordered && !link.is_modern() {
            link.freshness.invalidate();
        }
        let in_time = link.freshness.is_up_to_date() || link.catch_up(ListingLimit::CALL).await;
        let server = &link.name;
        let last_listing = link.freshness.last_listing();
        if link.freshness.is_lost() {
            return Err(format!(
                "the connection to the MCP server `{server}` that offered this tool has ended. \
                 If the tool is still listed, check its definition and call it again."
            ));
        }
        if !in_time {
            return Err(format!("the MCP server `{server}` is not responding."));
        }
        match &*last_listing {
            LastListing::Failed { reason, .. } => Err(format!(
                "the tools of the MCP server `{server}` may have changed, and {reason}. \
                 Try again later."
            )),
            LastListing::Listed { contracts, .. } => match contracts.get(&self.name) {
                Some(current) if *current == self.fingerprint => Ok(()),
                Some(_) => Err(format!(
                    "the MCP server `{server}` changed this tool after you saw it. \
                     Read its new definition, and call it again if that still fits."
                )),
                None => Err(format!("the MCP server `{server}` no longer offers this tool.")),
            },
        }
    }
}

/// Requests a new listing when a call ends, even by cancellation. This is needed unless a change
/// that the call made is guaranteed to be announced before its result.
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
