//! Carries `rmcp`'s requests, and adds what it leaves out: a token that changes, an end to a handshake
//! that nobody waits for, and word of a stream that has been cut.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderName, HeaderValue};
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::streamable_http_client::{
        AuthRequiredError, SseError, StreamableHttpClient, StreamableHttpPostResponse,
    },
};
use sse_stream::Sse;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turn_core::RotatingKey;

use super::{
    json_list::{self, Asked},
    request_error::{NoToken, status},
};
use crate::{
    http_client::HttpError,
    transport::{freshness::Freshness, json_repair::repair, task_support},
};

/// The least pause before a stream is resumed. A server that asks for 0 would make us spin.
const MIN_RETRY_MS: u64 = 100;

const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(super) struct ClientAdapter {
    pub(super) client: reqwest::Client,
    pub(super) freshness: Arc<Freshness>,
    /// Whether the server has answered a request with plain JSON, and not with a stream.
    pub(super) answers_in_json: Arc<AtomicBool>,
    /// `rmcp` would wait for ever on a handshake, even once its transport is dropped.
    pub(super) abandoned: CancellationToken,
    pub(super) rotating_token: Option<RotatingKey>,
    #[cfg(feature = "oauth")]
    pub(super) tokens: Option<Arc<crate::oauth::Tokens>>,
}

impl StreamableHttpClient for ClientAdapter {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let response = self.send(|token| {
            let (message, headers) = (message.clone(), headers.clone());
            let (url, session) = (url.clone(), session.clone());
            async move {
                let asked = Asked {
                    url: &url,
                    message: &message,
                    session: &session,
                    token: &token,
                    headers: &headers,
                };
                if self.answers_in_json.load(Relaxed)
                    && let Some(list) = json_list::fetch(&self.client, asked).await
                {
                    Ok(list)
                } else {
                    self.client.post_message(url, message, session, token, headers).await
                }
            }
        });
        Ok(match response.await? {
            whole @ StreamableHttpPostResponse::Json(..) => {
                self.answers_in_json.store(true, Relaxed);
                whole
            }
            StreamableHttpPostResponse::Sse(events, session) => {
                StreamableHttpPostResponse::Sse(self.prepare_events(events), session)
            }
            whole => whole,
        })
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        let events = self.send(|token| {
            let (last_event, headers) = (last_event.clone(), headers.clone());
            self.client.get_stream(url.clone(), session.clone(), last_event, token, headers)
        });
        let events = events.await;
        // While no stream was open, a notice may have been missed. If none opens now, a listing
        // shows whether the session or the server is gone.
        if !matches!(events, Err(HttpError::ServerDoesNotSupportSse)) {
            self.freshness.invalidate();
        }
        Ok(self.prepare_events(events?))
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.send(|token| {
            self.client.delete_session(url.clone(), session.clone(), token, headers.clone())
        })
        .await
    }
}

impl ClientAdapter {
    async fn send<T, Sent: Future<Output = Result<T, HttpError>>>(
        &self,
        request: impl Fn(Option<String>) -> Sent,
    ) -> Result<T, HttpError> {
        let request = |token| {
            let response = self.abandoned.run_until_cancelled(request(token));
            async {
                response.await.ok_or(HttpError::TransportChannelClosed)?.map_err(with_challenge)
            }
        };
        #[cfg(feature = "oauth")]
        if let Some(tokens) = &self.tokens {
            return tokens.authorize(request).await;
        }
        let Some(key) = &self.rotating_token else { return request(None).await };
        let token = current_token(key).await?;
        let response = request(Some(token.clone())).await;
        // A 401 shows that the request did not run.
        if matches!(response, Err(HttpError::AuthRequired(_)))
            && let Some(newer) = current_token(key).await.ok().filter(|newer| *newer != token)
        {
            return request(Some(newer)).await;
        }
        response
    }

    fn prepare_events(&self, events: Events) -> Events {
        let prepare = |mut event: Sse| {
            event.retry = event.retry.map(|pause| pause.max(MIN_RETRY_MS));
            event.data = event.data.as_deref().map(repair).map(task_support::marked);
            event
        };
        events.map_ok(prepare).take_until(self.abandoned.clone().cancelled_owned()).boxed()
    }
}

async fn current_token(key: &RotatingKey) -> Result<String, HttpError> {
    let token = timeout(TOKEN_TIMEOUT, key.get()).await;
    let token = token.unwrap_or_else(|_| Err(format!("none came within {TOKEN_TIMEOUT:?}")));
    token.map_err(|why| HttpError::Io(io::Error::other(NoToken(why))))
}

/// Many servers answer 401 without the challenge by which `rmcp` knows that status.
fn with_challenge(error: HttpError) -> HttpError {
    match status(&error) {
        Some(401) => HttpError::AuthRequired(AuthRequiredError::new("Bearer".to_owned())),
        _ => error,
    }
}
