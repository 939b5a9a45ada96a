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

const MAX_EVENT: usize = 16 << 20;
/// Keep-alives prove that the connection lives, but not that the model does. They can fill this
/// many idle timeouts.
const KEEP_ALIVE_TIMEOUTS: u32 = 4;
/// How long to wait for the usage once the model has finished.
const USAGE_WAIT: Duration = Duration::from_secs(2);

/// Reads an answer, and gives its reply only if the model finished it.
pub(crate) async fn read(
    mut body: Body,
    mut decoder: Box<dyn Decoder>,
    mut builder: ReplyBuilder<'_>,
) -> Result<Reply, ModelError> {
    let patience = body.idle_timeout().saturating_mul(KEEP_ALIVE_TIMEOUTS);
    let is_stream = timeout(patience, is_stream(&mut body, decoder.reads_lines())).await;
    if !is_stream.map_err(|_| failure::stalled(patience))?? {
        let excerpt = body.excerpt().await;
        return Err(failure::answered(body.response(), &excerpt));
    }
    let decoded = decode(&mut body, &mut *decoder, &mut builder, patience).await;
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
            // The request was not turned away. Its reply broke off, which has its own count of retries.
            if error.kind == ModelErrorKind::Unavailable && builder.has_begun() {
                error.kind = ModelErrorKind::BrokenStream;
            }
            error.usage = builder.reply.usage;
            Err(error)
        }
    }
}

/// Servers mislabel both streams and errors, so the first byte counts for more than the type.
async fn is_stream(body: &mut Body, of_lines: bool) -> Result<bool, ModelError> {
    if !body.response().status().is_success() {
        return Ok(false);
    }
    let content_type = body.response().headers().get(CONTENT_TYPE);
    let labelled = content_type.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
    match body.peek().await? {
        None => Err(failure::ended_early()),
        Some(b'{') => Ok(of_lines),
        Some(b'[' | b'<') => Ok(false),
        Some(first) => Ok(labelled || matches!(first, b'd' | b'e' | b':')),
    }
}

async fn decode(
    body: &mut Body,
    decoder: &mut dyn Decoder,
    builder: &mut ReplyBuilder<'_>,
    patience: Duration,
) -> Result<(), ModelError> {
    let unparsed = AtomicUsize::new(0);
    let mut events = pin!(events(body, &unparsed, decoder.reads_lines()));
    let mut progress = Progress::Streaming;
    let mut last_progress = Instant::now();
    while progress != Progress::Ended {
        let finished = progress == Progress::Finished;
        let limit = if finished { USAGE_WAIT } else { patience };
        let Some(wait) = limit.checked_sub(last_progress.elapsed()) else {
            return if finished { Ok(()) } else { Err(failure::stalled(limit)) };
        };
        let (name, data) = match timeout(wait, events.try_next()).await {
            Ok(Ok(Some(event))) => event,
            // Only the usage can be lost now, which is no reason to pay for the reply again.
            _ if finished => break,
            Ok(Ok(None)) => return Err(failure::ended_early()),
            Ok(Err(error)) => return Err(error),
            Err(_) => return Err(failure::stalled(limit)),
        };
        if name == "error" {
            return Err(failure::reported(&data));
        }
        let before = std::mem::replace(&mut progress, decoder.event(&name, data.trim(), builder)?);
        if builder.take_progress() || progress != before {
            last_progress = Instant::now();
        }
    }
    Ok(())
}

/// The name and data of each event that is more than a keep-alive.
///
/// The parser has no limit of its own, so `unparsed` counts what it took since its last event.
fn events<'a>(
    body: &'a mut Body,
    unparsed: &'a AtomicUsize,
    of_lines: bool,
) -> impl Stream<Item = Result<(String, String), ModelError>> + Send + 'a {
    let chunks = futures::stream::try_unfold((body, false), async |(body, may_be_whole)| {
        if unparsed.load(Relaxed) > MAX_EVENT {
            return Err(failure::too_large("an event", MAX_EVENT));
        }
        let Some(chunk) = body.chunk().await? else {
            // Some servers leave out the blank line after their last event.
            return Ok(may_be_whole.then_some((Bytes::from_static(b"\n\n"), (body, false))));
        };
        unparsed.fetch_add(chunk.len(), Relaxed);
        let may_be_whole = matches!(chunk.last(), Some(b'\r' | b'\n' | b'}'));
        Ok(Some((chunk, (body, may_be_whole))))
    });
    let chunks = if of_lines { lines_as_events(chunks).boxed() } else { chunks.boxed() };
    let events = SseByteStream::new(chunks).map_err(|error| match error {
        sse_stream::Error::Body(error) => {
            error.downcast().map_or_else(failure::malformed, |error| *error)
        }
        error => failure::malformed(error),
    });
    events.try_filter_map(|event| {
        unparsed.store(0, Relaxed);
        let (name, data) = (event.event.unwrap_or_default(), event.data.unwrap_or_default());
        let keep_alive = name == "ping" || (name != "error" && data.trim().is_empty());
        std::future::ready(Ok((!keep_alive).then_some((name, data))))
    })
}

/// Makes each line the data of an event, so that both framings share a parser and its limits.
fn lines_as_events<E>(
    chunks: impl Stream<Item = Result<Bytes, E>>,
) -> impl Stream<Item = Result<Bytes, E>> {
    let framed = chunks.map_ok(|chunk| {
        let lines: Vec<_> = chunk.split(|&byte| byte == b'\n').collect();
        lines.join(&b"\n\ndata:"[..]).into()
    });
    futures::stream::once(async { Ok(Bytes::from_static(b"data:")) }).chain(framed)
}
