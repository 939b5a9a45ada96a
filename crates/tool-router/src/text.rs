use std::borrow::Cow;

use sha2::{Digest, Sha256};

/// The least room in which [`cut`] can say what it did.
pub(crate) const MIN_ROOM: usize = 64;

/// Fits `text` into `room` bytes by putting a mark in the place of its middle.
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

/// Keeps the first `room` bytes of something that a message quotes.
pub(crate) fn clip(text: &str, room: usize) -> Cow<'_, str> {
    if text.len() <= room {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(room)]).into()
}

/// A SHA-256 in hex. Each part's length goes in too, so that no two lists give the same input.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}
