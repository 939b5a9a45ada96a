//! Parses a response body as server-sent events of a limited size.
//!
//! The parser in `sse-stream` has no size limit, and rejects fields that should be ignored.

use std::io;

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use sse_stream::{Error, Sse};

pub(super) type Events = BoxStream<'static, Result<Sse, Error>>;

/// Returns the events in `chunks`. The stream fails at an event of more than `max_bytes`.
pub(super) fn events(
    chunks: impl Stream<Item = io::Result<impl AsRef<[u8]> + Send>> + Send + 'static,
    max_bytes: usize,
) -> Events {
    let mut parser = Parser { max_bytes, ..Parser::default() };
    let batches = chunks.map(move |chunk| parser.push(chunk?.as_ref()));
    batches
        .map_ok(|events| stream::iter(events).map(Ok))
        .map_err(|error| Error::Body(error.into()))
        .try_flatten()
        .boxed()
}

#[derive(Default)]
struct Parser {
    max_bytes: usize,
    /// The incomplete line.
    line: Vec<u8>,
    /// The incomplete event, if any of its fields has arrived.
    event: Option<Sse>,
    /// Whether the last line ended in `\r`. A `\n` that follows belongs to the same line ending.
    after_carriage_return: bool,
}

impl Parser {
    /// Returns the events that `chunk` completes.
    fn push(&mut self, chunk: &[u8]) -> io::Result<Vec<Sse>> {
        let is_line_end = |byte: &u8| matches!(byte, b'\r' | b'\n');
        let mut events = Vec::new();
        for piece in chunk.split_inclusive(is_line_end) {
            let is_end_of_crlf = self.after_carriage_return && piece == b"\n";
            self.after_carriage_return = piece.ends_with(b"\r");
            if is_end_of_crlf {
                continue;
            }
            self.line.extend_from_slice(piece);
            let data = self.event.as_ref().and_then(|event| event.data.as_ref());
            if self.line.len() + data.map_or(0, String::len) > self.max_bytes {
                let limit = self.max_bytes >> 20;
                return Err(io::Error::other(format!("an event exceeds the limit of {limit} MiB")));
            }
            if self.line.pop_if(|byte| is_line_end(byte)).is_some() {
                events.extend(self.finish_line());
            }
        }
        Ok(events)
    }

    /// Adds the line's field to the event. An empty line completes the event, which is returned.
    fn finish_line(&mut self) -> Option<Sse> {
        let line = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_start_matches('\u{feff}');
        if line.is_empty() {
            return self.event.take();
        }
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match name {
            "data" => match &mut self.event.get_or_insert_default().data {
                Some(data) => data.extend(["\n", value]),
                empty => *empty = Some(value.to_owned()),
            },
            "event" => self.event.get_or_insert_default().event = Some(value.to_owned()),
            "id" if !value.contains('\0') => {
                self.event.get_or_insert_default().id = Some(value.to_owned());
            }
            "retry" => self.event.get_or_insert_default().retry = value.parse().ok(),
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_do_not_depend_on_line_endings_or_chunk_sizes() {
        let body = "\u{feff}id: 1\nretry: 50\ndata\n\n: ping\n\nevent: message\nodd: x\ndata: é\ndata:b\n\ndata: cut";
        let expected = [
            Sse::default().id("1").retry(50).data(""),
            Sse::default().event("message").data("é\nb"),
        ];
        for ending in ["\n", "\r\n", "\r"] {
            let body = body.replace('\n', ending);
            for size in 1..=body.len() {
                let mut parser = Parser { max_bytes: 100, ..Parser::default() };
                let chunks = body.as_bytes().chunks(size);
                let events: Vec<_> = chunks.flat_map(|chunk| parser.push(chunk).unwrap()).collect();
                assert_eq!(events, expected, "{ending:?} in chunks of {size}");
            }
        }
    }

    #[test]
    fn the_limit_applies_to_each_event() {
        let mut parser = Parser { max_bytes: 20, ..Parser::default() };
        assert_eq!(parser.push(&b"data: 0123456789\n\n".repeat(3)).unwrap().len(), 3);
        assert!(parser.push(&b"data: 0123456789\n".repeat(3)).is_err());
    }
}
