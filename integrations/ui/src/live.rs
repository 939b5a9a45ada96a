//! Sends one message's chunks to any number of clients, as server-sent events.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::{sync::watch, time::timeout};
use turn_core::Bytes;

use crate::{Response, response};

/// Proxies close a connection that is silent for longer, often after 30 or 60 seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const END: &[u8] = b"data: [DONE]\n\n";

/// The events of a running turn. Clients read them at their own pace, so a slow one costs no memory and
/// holds nobody up. Dropping this ends their streams.
pub(crate) struct LiveStream(watch::Sender<Vec<u8>>);

impl LiveStream {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::default())
    }

    pub(crate) fn send(&self, chunks: &[Value]) {
        if !chunks.is_empty() {
            self.0.send_modify(|events| events.extend(encode(chunks)));
        }
    }

    /// Returns a stream of the `first` chunks, followed by all that are sent from now on.
    pub(crate) fn subscribe(&self, first: &[Value]) -> Response {
        let start = (self.0.subscribe(), self.0.borrow().len());
        let later = stream::unfold(start, async |(mut events, offset)| {
            let more = match timeout(KEEP_ALIVE, events.wait_for(|all| all.len() > offset)).await {
                Ok(all) => Some(Bytes::copy_from_slice(&all.ok()?[offset..])),
                Err(_) => None,
            };
            let offset = offset + more.as_ref().map_or(0, Bytes::len);
            Some((more.unwrap_or(Bytes::from_static(b":\n\n")), (events, offset)))
        });
        let (first, end) = (stream::iter([encode(first).into()]), stream::iter([END.into()]));
        response::event_stream(first.chain(later).chain(end))
    }
}

/// JSON has no line break of its own, so no text can end an event early.
fn encode(chunks: &[Value]) -> Vec<u8> {
    chunks.iter().flat_map(|chunk| format!("data: {chunk}\n\n").into_bytes()).collect()
}
