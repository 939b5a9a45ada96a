//! Splits a streamed response into events, and passes them to a wire's decoder.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::header::CONTENT_TYPE;
use sse_stream::SseByteStream;
use tokio::time::{Instant, timeout};
use turn_core::{Bytes, ModelError, ModelErrorKind, Reply};

use super::body::Body;
use crate::{
    codec::{Decoder, Progress},
    failure,
    reply::ReplyBuilder,
};

const MAX_EVENT_BYTES: usize = 16 << 20;
/// How many idle timeouts may pass with nothing but keep-alives. Those prove that the connection is
/// alive, but not that the model is working.
const KEEP_ALIVE_TIMEOUTS: u32 = 4;
/// How long to wait for the usage once the model has finished.
const USAGE_WAIT: Duration = Duration::from_secs(2);

/// Reads a response, and returns its reply only if the model finished it.
pub(crate) async fn read(
    mut body: Body,
    mut decoder: Box<dyn Decoder>,
    mut builder: ReplyBuilder<'_>,
) -> Result<Reply, ModelError> {
    let progress_timeout = body.idle_timeout().saturating_mul(KEEP_ALIVE_TIMEOUTS);
    let is_stream = timeout(progress_timeout, is_stream(&mut body, decoder.reads_lines())).await;
    if !is_stream.map_err(|_| failure::stalled(progress_timeout))?? {
        let excerpt = body.excerpt().await;
        return Err(failure::from_response(body.response(), &excerpt));
    }
    let decoded = decode(&mut body, &mut *decoder, &mut builder, progress_timeout).await;
    let reply = decoded.and_then(|()| {
        decoder.finish(&mut builder);
        builder.finish()
    });
    match reply {
        Ok(reply) => {
            body.release().await;
            Ok(reply)
        }
        Err(mut error) => {
            // The provider accepted the request, and then the reply broke off. Retries of a broken
            // stream are counted separately.
            if error.kind == ModelErrorKind::Unavailable && builder.has_begun() {
                error.kind = ModelErrorKind::BrokenStream;
            }
            error.usage = builder.reply.usage;
            Err(error)
        }
    }
}

/// Returns whether the body is a stream. Servers mislabel both streams and errors, so the first
/// byte is trusted more than the content type.
async fn is_stream(body: &mut Body, reads_lines: bool) -> Result<bool, ModelError> {
    if !body.response().status().is_success() {
        return Ok(false);
    }
    let content_type = body.response().headers().get(CONTENT_TYPE);
    let has_stream_type =
        content_type.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
    match body.peek().await? {
        None => Err(failure::ended_early()),
        Some(b'{') => Ok(reads_lines),
        Some(b'[' | b'<') => Ok(false),
        Some(first) => Ok(has_stream_type || matches!(first, b'd' | b'e' | b':')),
    }
}

/// Passes events to `decoder` until the stream ends. Fails if the model makes no progress for
/// `progress_timeout`.
async fn decode(
    body: &mut Body,
    decoder: &mut dyn Decoder,
    builder: &mut ReplyBuilder<'_>,
    progress_timeout: Duration,
) -> Result<(), ModelError> {
    let unparsed_bytes = AtomicUsize::new(0);
    let mut events = pin!(events(body, &unparsed_bytes, decoder.reads_lines()));
    let mut progress = Progress::Streaming;
    let mut last_progress = Instant::now();
    while progress != Progress::Ended {
        let finished = progress == Progress::Finished;
        let limit = if finished { USAGE_WAIT } else { progress_timeout };
        let Some(wait) = limit.checked_sub(last_progress.elapsed()) else {
            return if finished { Ok(()) } else { Err(failure::stalled(limit)) };
        };
        let (name, data) = match timeout(wait, events.try_next()).await {
            Ok(Ok(Some(event))) => event,
            // Only the usage can be lost now, and it is not worth paying for the reply again.
            _ if finished => break,
            Ok(Ok(None)) => return Err(failure::ended_early()),
            Ok(Err(error)) => return Err(error),
            Err(_) => return Err(failure::stalled(limit)),
        };
        if name == "error" {
            return Err(failure::from_error_event(&data));
        }
        let previous = progress;
        progress = decoder.event(&name, data.trim(), builder)?;
        if builder.take_progress() || progress != previous {
            last_progress = Instant::now();
        }
    }
    Ok(())
}

/// Returns the name and data of each event that is not a keep-alive.
///
/// The parser has no size limit of its own, so `unparsed_bytes` counts the bytes that it has
/// received since its last event.
fn events<'a>(
    body: &'a mut Body,
    unparsed_bytes: &'a AtomicUsize,
    reads_lines: bool,
) -> impl Stream<Item = Result<(String, String), ModelError>> + Send + 'a {
    let chunks = futures::stream::try_unfold((body, false), async |(body, may_end_an_event)| {
        if unparsed_bytes.load(Relaxed) > MAX_EVENT_BYTES {
            return Err(failure::too_large("an event", MAX_EVENT_BYTES));
        }
        let Some(chunk) = body.chunk().await? else {
            // Some servers leave out the blank line after their last event.
            return Ok(may_end_an_event.then_some((Bytes::from_static(b"\n\n"), (body, false))));
        };
        unparsed_bytes.fetch_add(chunk.len(), Relaxed);
        let may_end_an_event = matches!(chunk.last(), Some(b'\r' | b'\n' | b'}'));
        Ok(Some((chunk, (body, may_end_an_event))))
    });
    let chunks = if reads_lines { lines_as_events(chunks).boxed() } else { chunks.boxed() };
    let events = SseByteStream::new(chunks).map_err(|error| match error {
        sse_stream::Error::Body(error) => {
            error.downcast().map_or_else(failure::malformed, |error| *error)
        }
        error => failure::malformed(error),
    });
    events.try_filter_map(|event| {
        unparsed_bytes.store(0, Relaxed);
        let (name, data) = (event.event.unwrap_or_default(), event.data.unwrap_or_default());
        let keep_alive = name == "ping" || (name != "error" && data.trim().is_empty());
        std::future::ready(Ok((!keep_alive).then_some((name, data))))
    })
}

/// Turns each line into the data of a server-sent event, so that both framings share one parser and
/// its limits.
fn lines_as_events<E>(
    chunks: impl Stream<Item = Result<Bytes, E>>,
) -> impl Stream<Item = Result<Bytes, E>> {
    let framed = chunks.map_ok(|chunk| {
        let lines: Vec<_> = chunk.split(|&byte| byte == b'\n').collect();
        lines.join(&b"\n\ndata:"[..]).into()
    });
    futures::stream::once(async { Ok(Bytes::from_static(b"data:")) }).chain(framed)
}
