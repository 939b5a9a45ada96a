//! Cuts off JSON that is nested too deeply, before the parser sees it.
//!
//! The parser would take the whole line for junk, so one such tool would leave its listing
//! unanswered and take the server's other tools with it.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, ReadBuf};

/// The parser gives up at 128.
const DEEPEST: usize = 100;

/// Overwrites each value below [`DEEPEST`] with a string of dots of the same length.
pub(crate) struct Shallow<R> {
    source: R,
    line: Line,
}

#[derive(Default)]
struct Line {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl<R> Shallow<R> {
    pub(crate) fn new(source: R) -> Self {
        Self { source, line: Line::default() }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Shallow<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.source).poll_read(context, buffer))?;
        let mut rest = &mut buffer.filled_mut()[before..];
        while let [byte, after @ ..] = self.line.past_text(rest) {
            self.line.pass(byte);
            rest = after;
        }
        Poll::Ready(Ok(()))
    }
}

impl Line {
    /// Most of a line is inside strings, where only three bytes matter.
    fn past_text<'a>(&self, bytes: &'a mut [u8]) -> &'a mut [u8] {
        if !self.in_string || self.is_escaped || self.depth > DEEPEST {
            return bytes;
        }
        let text = memchr::memchr3(b'"', b'\\', b'\n', bytes).unwrap_or(bytes.len());
        &mut bytes[text..]
    }

    fn pass(&mut self, byte: &mut u8) {
        let was_too_deep = self.depth > DEEPEST;
        match *byte {
            b'\n' => return *self = Self::default(),
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.is_escaped = self.in_string,
            _ if self.in_string => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        match (was_too_deep, self.depth > DEEPEST) {
            (false, false) => {}
            (true, true) => *byte = b'.',
            _ => *byte = b'"',
        }
    }
}
