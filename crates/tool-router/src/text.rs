//! Shortens and hashes text.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

/// The smallest size that [`cut`] shortens a text to, which leaves room for its note.
pub(crate) const MIN_ROOM: usize = 64;

/// Fits `text` into `room` bytes by replacing its middle with a note.
pub(crate) fn cut(text: &str, room: usize) -> Cow<'_, str> {
    let room = room.max(MIN_ROOM);
    if text.len() <= room {
        return text.into();
    }
    let mark = |bytes: usize| format!("\n[... {bytes} bytes cut ...]\n");
    let kept = room - mark(text.len()).len();
    let head = text.floor_char_boundary(kept / 2);
    let tail = text.ceil_char_boundary(text.len() - (kept - head));
    [&text[..head], &mark(tail - head), &text[tail..]].concat().into()
}

/// Returns the first `room` bytes of `text`, for quoting in a message.
pub(crate) fn clip(text: &str, room: usize) -> Cow<'_, str> {
    if text.len() <= room {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(room)]).into()
}

/// Returns the SHA-256 of `parts` in hex. Each part's length is included, so that different lists never
/// produce the same input.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}
