use std::time::Duration;

use reqwest::Response;
use tokio::time::timeout;
use turn_core::{Bytes, ModelError};

use crate::failure::{self, MAX_ERROR_BODY};

const MAX_STREAM: usize = 256 << 20;
/// The body's end usually comes with its last event. Waiting for it lets the very next request
/// have this connection.
const END_WAIT: Duration = Duration::from_millis(2);
/// How long a late end, or the rest of an error, is worth waiting for.
const LINGER: Duration = Duration::from_secs(2);

/// An answer's body, read with limits on its size and on silence.
pub(crate) struct Body {
    response: Response,
    idle_timeout: Duration,
    peeked: Option<Bytes>,
    size: usize,
}

impl Body {
    pub(crate) fn new(response: Response, idle_timeout: Duration) -> Self {
        Self { response, idle_timeout, peeked: None, size: 0 }
    }

    pub(crate) fn response(&self) -> &Response {
        &self.response
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        self.idle_timeout
    }

    /// The next bytes, or `None` at the body's proper end.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ModelError> {
        if let Some(chunk) = self.peeked.take() {
            return Ok(Some(chunk));
        }
        let read = timeout(self.idle_timeout, self.response.chunk()).await;
        let chunk = read.map_err(|_| failure::stalled(self.idle_timeout))?;
        let chunk = chunk.map_err(failure::dropped)?;
        self.size += chunk.as_ref().map_or(0, Bytes::len);
        if self.size > MAX_STREAM {
            return Err(failure::too_large("a stream", MAX_STREAM));
        }
        Ok(chunk)
    }

    /// Skips white space, and shows the next byte without taking it.
    pub(crate) async fn peek(&mut self) -> Result<Option<u8>, ModelError> {
        while let Some(chunk) = self.chunk().await? {
            if let rest @ [first, ..] = chunk.trim_ascii_start() {
                self.peeked = Some(chunk.slice_ref(rest));
                return Ok(Some(*first));
            }
        }
        Ok(None)
    }

    /// As much of an error's body as comes soon and fits the limit.
    pub(crate) async fn excerpt(&mut self) -> String {
        let mut bytes = Vec::new();
        let whole = timeout(LINGER, async {
            while bytes.len() <= MAX_ERROR_BODY {
                match self.chunk().await.ok()? {
                    Some(chunk) => bytes.extend(chunk),
                    None => return Some(()),
                }
            }
            None
        });
        if !matches!(whole.await, Ok(Some(()))) {
            // The last word may be the start of a key, which the mask would not know.
            bytes.truncate(bytes.iter().rposition(|byte| b" \n\">".contains(byte)).unwrap_or(0));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Reads to the end, so that the connection can be used again, but never holds up the reply.
    pub(crate) async fn release(mut self) {
        if timeout(END_WAIT, self.drain()).await.is_err() {
            tokio::spawn(async move { timeout(LINGER, self.drain()).await });
        }
    }

    async fn drain(&mut self) {
        while let Ok(Some(_)) = self.chunk().await {}
    }
}
