//! Fetches a list of tools that comes as plain JSON, whose text `rmcp` would never let us see.

use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_TYPE};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage},
    transport::streamable_http_client::StreamableHttpPostResponse,
};

use super::adapter::Headers;
use crate::transport::task_support;

const MAX_BYTES: usize = 16 << 20;

pub(super) struct Asked<'a> {
    pub(super) url: &'a str,
    pub(super) message: &'a ClientJsonRpcMessage,
    pub(super) session: &'a Option<Arc<str>>,
    pub(super) token: &'a Option<String>,
    pub(super) headers: &'a Headers,
}

/// After any fault this gives nothing. A listing is safe to repeat, so `rmcp` asks again and says why.
pub(super) async fn fetch(
    client: &reqwest::Client,
    asked: Asked<'_>,
) -> Option<StreamableHttpPostResponse> {
    let Asked { url, message, session, token, headers } = asked;
    let is_a_listing = matches!(message, JsonRpcMessage::Request(it) if matches!(it.request, ClientRequest::ListToolsRequest(_)));
    let may_have_tasks =
        headers.iter().any(|(name, value)| name == "mcp-protocol-version" && value == "2025-11-25");
    if !(is_a_listing && may_have_tasks) {
        return None;
    }
    let request =
        client.post(url).header(ACCEPT, "text/event-stream, application/json").json(message);
    let request = headers.iter().fold(request, |it, (name, value)| it.header(name, value));
    let request = session.iter().fold(request, |it, id| it.header("mcp-session-id", &**id));
    let mut response =
        token.iter().fold(request, |it, token| it.bearer_auth(token)).send().await.ok()?;
    let is_json = response.headers().get(CONTENT_TYPE)?.as_bytes().starts_with(b"application/json");
    let mut body = (is_json && response.status().is_success()).then(Vec::new)?;
    while let Some(chunk) = response.chunk().await.ok()? {
        (body.len() < MAX_BYTES).then(|| body.extend(chunk))?;
    }
    let list = serde_json::from_str(&task_support::marked(String::from_utf8(body).ok()?)).ok()?;
    Some(StreamableHttpPostResponse::Json(list, None))
}
