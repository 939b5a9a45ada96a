//! Posts the requests whose responses have to be [prepared](json::prepare) before they are parsed.
//!
//! `rmcp`'s own client parses a plain JSON response at once, and never exposes its text. The
//! errors here are the same as that client's, so that the rest of the transport treats both alike.

use futures::{StreamExt, TryStreamExt};
use http::{
    StatusCode,
    header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use reqwest::{RequestBuilder, Response};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, ServerJsonRpcMessage},
    transport::streamable_http_client::{
        AuthRequiredError, HttpStatusError, InsufficientScopeError, StreamableHttpPostResponse,
    },
};

use super::sse;
use crate::{http_client::HttpError, transport::json};

const SESSION_HEADER: &str = "mcp-session-id";

/// How much of an error page is read, to be quoted in a message.
const MAX_ERROR_PAGE_BYTES: usize = 64 * 1024;

/// Returns whether `message` should be sent with [`send`].
pub(super) fn handles(message: &ClientJsonRpcMessage) -> bool {
    let JsonRpcMessage::Request(message) = message else { return false };
    matches!(
        message.request,
        ClientRequest::CallToolRequest(_)
            | ClientRequest::ListToolsRequest(_)
            | ClientRequest::ReadResourceRequest(_)
    )
}

/// Sends `request` once. The response, or each event of a streamed one, may have up to `max_bytes`.
pub(super) async fn send(
    mut request: RequestBuilder,
    session: Option<&str>,
    max_bytes: usize,
) -> Result<StreamableHttpPostResponse, HttpError> {
    if let Some(session) = session {
        request = request.header(SESSION_HEADER, session);
    }
    let response = request.header(ACCEPT, "text/event-stream, application/json").send().await?;
    let new_session = header(&response, SESSION_HEADER);
    let media_type = media_type(&response);
    match (response.status(), media_type.as_deref()) {
        (StatusCode::ACCEPTED | StatusCode::NO_CONTENT, _) => {
            Ok(StreamableHttpPostResponse::Accepted)
        }
        (StatusCode::NOT_FOUND, _) if session.is_some() => Err(HttpError::SessionExpired),
        (status, _) if !status.is_success() => {
            let error = read_error(response, max_bytes).await?;
            Ok(StreamableHttpPostResponse::Json(error, new_session))
        }
        (_, Some("text/event-stream")) => {
            let chunks = response.bytes_stream().map_err(std::io::Error::other).boxed();
            Ok(StreamableHttpPostResponse::Sse(sse::events(chunks, max_bytes), new_session))
        }
        (_, Some("application/json")) => {
            let body = read_body(response, max_bytes).await?;
            if body.len() > max_bytes {
                return Err(HttpError::ResponseBodyTooLarge { max_size: max_bytes });
            }
            Ok(StreamableHttpPostResponse::Json(parse(&body)?, new_session))
        }
        _ => Err(HttpError::UnexpectedContentType(media_type)),
    }
}

/// Returns the JSON-RPC error in a response with a failure status, or else describes that status.
async fn read_error(
    response: Response,
    max_bytes: usize,
) -> Result<ServerJsonRpcMessage, HttpError> {
    let status = response.status();
    match (status, header(&response, WWW_AUTHENTICATE.as_str())) {
        (StatusCode::UNAUTHORIZED, Some(challenge)) => {
            return Err(HttpError::AuthRequired(AuthRequiredError::new(challenge)));
        }
        (StatusCode::FORBIDDEN, Some(challenge)) => {
            let scope = required_scope(&challenge);
            return Err(HttpError::InsufficientScope(InsufficientScopeError::new(
                challenge, scope,
            )));
        }
        _ => {}
    }
    // These statuses say more than any JSON-RPC error could: the request did not run.
    let is_rejected = matches!(status.as_u16(), 401 | 403 | 429);
    let is_json = !is_rejected && media_type(&response).as_deref() == Some("application/json");
    let is_unavailable = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
    let body = if is_json {
        read_body(response, max_bytes).await.unwrap_or_default()
    } else if is_unavailable {
        Vec::new()
    } else {
        read_body(response, MAX_ERROR_PAGE_BYTES).await.unwrap_or_default()
    };
    if is_json && let Ok(error @ JsonRpcMessage::Error(_)) = parse(&body) {
        return Ok(error);
    }
    if is_unavailable {
        return Err(HttpStatusError::new(status.as_u16(), None).into());
    }
    let page = String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_PAGE_BYTES)]);
    Err(HttpError::UnexpectedServerResponse(format!("HTTP {status}: {page}").into()))
}

/// Reads the body until it ends or is longer than `max_bytes`.
async fn read_body(mut response: Response, max_bytes: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn parse(body: &[u8]) -> Result<ServerJsonRpcMessage, HttpError> {
    serde_json::from_str(&json::prepare(&String::from_utf8_lossy(body))).map_err(|error| {
        HttpError::UnexpectedServerResponse(format!("not a JSON-RPC message: {error}").into())
    })
}

/// Returns the `scope` parameter of a `WWW-Authenticate` challenge.
fn required_scope(challenge: &str) -> Option<String> {
    let start = challenge.to_ascii_lowercase().find("scope=")? + "scope=".len();
    let value = &challenge[start..];
    let scope = match value.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split([',', ';', ' ']).next(),
    };
    scope.map(str::to_owned)
}

/// Returns the content type in lower case and without its parameters.
fn media_type(response: &Response) -> Option<String> {
    let content_type = header(response, CONTENT_TYPE.as_str())?;
    Some(content_type.split(';').next()?.trim().to_ascii_lowercase())
}

fn header(response: &Response, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(response.headers().get(name)?.as_bytes()).into_owned())
}
