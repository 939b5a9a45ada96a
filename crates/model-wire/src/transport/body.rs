//! Reads the body of an HTTP response within limits on size and time.

use std::time::Duration;

use reqwest::Response;
use tokio::time::timeout;
use turn_core::{Bytes, ModelError};

use crate::failure::{self, MAX_ERROR_BODY};

const MAX_STREAM_BYTES: usize = 256 << 20;
/// How long a finished reply waits for the end of the body, which usually arrives with the last
/// event. Waiting for it lets the very next request reuse the connection.
const END_WAIT: Duration = Duration::from_millis(2);
/// How long to wait for a body that ends late, or for the rest of an error's body.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// A response's body. Reading fails if it grows too large or stays idle for too long.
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

    /// Returns the next bytes, or `None` if the body has ended normally.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ModelError> {
        if let Some(chunk) = self.peeked.take() {
            return Ok(Some(chunk));
        }
        let read = timeout(self.idle_timeout, self.response.chunk()).await;
        let chunk = read.map_err(|_| failure::stalled(self.idle_timeout))?;
        let chunk = chunk.map_err(failure::connection_dropped)?;
        self.size += chunk.as_ref().map_or(0, Bytes::len);
        if self.size > MAX_STREAM_BYTES {
            return Err(failure::too_large("a stream", MAX_STREAM_BYTES));
        }
        Ok(chunk)
    }

    /// Skips white space, and returns the next byte without consuming it.
    pub(crate) async fn peek(&mut self) -> Result<Option<u8>, ModelError> {
        while let Some(chunk) = self.chunk().await? {
            if let rest @ [first, ..] = chunk.trim_ascii_start() {
                self.peeked = Some(chunk.slice_ref(rest));
                return Ok(Some(*first));
            }
        }
        Ok(None)
    }

    /// Returns as much of an error's body as arrives within the limits on time and size.
    pub(crate) async fn excerpt(&mut self) -> String {
        let mut bytes = Vec::new();
        let read_to_end = timeout(LINGER_TIMEOUT, async {
            while bytes.len() <= MAX_ERROR_BODY {
                match self.chunk().await.ok()? {
                    Some(chunk) => bytes.extend(chunk),
                    None => return Some(()),
                }
            }
            None
        });
        if !matches!(read_to_end.await, Ok(Some(()))) {
            // The last word is dropped. It may be the start of a key, which the mask would not
            // recognize.
            bytes.truncate(bytes.iter().rposition(|byte| b" \n\">".contains(byte)).unwrap_or(0));
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Reads to the end, so that the connection can be reused. If the end is late, a background
    /// task waits for it, so that the reply is not delayed.
    pub(crate) async fn release(mut self) {
        if timeout(END_WAIT, self.drain()).await.is_err() {
            tokio::spawn(async move { timeout(LINGER_TIMEOUT, self.drain()).await });
        }
    }

    async fn drain(&mut self) {
        while let Ok(Some(_)) = self.chunk().await {}
    }
}
