//! The HTTP responses, in the types that Rust's web frameworks share.

use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderValue, StatusCode};
use http_body::Frame;
use serde_json::Value;
use turn_core::Bytes;

/// A response that axum, hyper and any other framework on the `http` crate can return as it is.
pub type Response = http::Response<Body>;

/// The body of a [`Response`]. For another framework, read it as a [`Stream`] of bytes.
///
/// Dropping it does not stop the turn that it reports on.
pub struct Body(BoxStream<'static, Bytes>);

impl Stream for Body {
    type Item = Bytes;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Bytes>> {
        self.0.poll_next_unpin(context)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.poll_next(context).map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// Returns a UI message stream, whose `events` are encoded already.
pub(crate) fn event_stream(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let mut response = new(StatusCode::OK, "text/event-stream", events);
    let headers = response.headers_mut();
    headers.insert("x-vercel-ai-ui-message-stream", HeaderValue::from_static("v1"));
    // Without this, nginx holds the events back until its buffer is full.
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub(crate) fn json(value: &Value) -> Response {
    new(StatusCode::OK, "application/json", futures::stream::iter([value.to_string().into()]))
}

pub(crate) fn text(status: StatusCode, text: String) -> Response {
    new(status, "text/plain; charset=utf-8", futures::stream::iter([text.into()]))
}

pub(crate) fn no_content() -> Response {
    new(StatusCode::NO_CONTENT, "text/plain", futures::stream::empty())
}

fn new(
    status: StatusCode,
    content_type: &'static str,
    body: impl Stream<Item = Bytes> + Send + 'static,
) -> Response {
    let mut response = Response::new(Body(body.boxed()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert("content-type", HeaderValue::from_static(content_type));
    headers.insert("cache-control", HeaderValue::from_static("no-store"));
    headers.insert("x-content-type-options", HeaderValue::from_static("nosniff"));
    response
}
