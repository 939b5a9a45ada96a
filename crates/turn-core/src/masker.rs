//! Masks secrets in text that arrives in pieces.

use crate::Secrets;

/// The most text that is held back. Without a limit, an endless chain of overlapping secrets would
/// stop the stream.
const MAX_HELD_BYTES: usize = 64 * 1024;

/// Masks a stream of text, including secrets that are split across pieces.
///
/// The masker holds back the end of the text for as long as it could be the start of a secret.
///
/// ```
/// use turn_core::{Masker, Secrets};
///
/// let mut masker = Masker::new(Secrets::from_iter(["sk-12345678"]));
/// assert_eq!(masker.push("key: sk-12"), "key: ");
/// assert_eq!(masker.push("345678, ask"), "[redacted], a");
/// assert_eq!(masker.flush(), "sk");
/// ```
#[derive(Debug, Clone, Default)]
pub struct Masker {
    secrets: Secrets,
    /// The end of the stream, from the earliest point at which a secret may be unfinished.
    tail: String,
    /// How many bytes of `tail` have already been returned.
    returned: usize,
    /// The longest possible start of a secret that is returned instead of being held back.
    tolerance: usize,
}

impl Masker {
    /// Creates a masker for a new stream.
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, ..Self::default() }
    }

    /// Returns the first `bytes` of a possible secret at once. If the secret follows, the rest of it
    /// is still masked.
    ///
    /// Use this when pieces are usually whole messages, which should not lose their last letter to
    /// the next message.
    #[must_use]
    pub fn tolerating(self, bytes: usize) -> Self {
        Self { tolerance: bytes, ..self }
    }

    /// Adds a piece, and returns the masked text that is now safe to show.
    pub fn push(&mut self, piece: &str) -> String {
        self.tail.push_str(piece);
        let matches = self.secrets.find(&self.tail);
        let mut unfinished = self.secrets.find_unfinished(&self.tail).unwrap_or(self.tail.len());
        // A complete secret that overlaps the unfinished one must wait for it, so that both become
        // one mask.
        let overlapping = matches.iter().find(|found| found.value.end > unfinished);
        if let Some(found) = overlapping
            && self.tail.len() - found.start <= MAX_HELD_BYTES
        {
            unfinished = unfinished.min(found.start);
        }
        let is_tolerated = self.tail.len() - unfinished <= self.tolerance;
        let end = if is_tolerated { self.tail.len() } else { unfinished.max(self.returned) };

        let text = self.secrets.mask_range(&self.tail, self.returned..end, &matches);
        self.tail.drain(..unfinished);
        self.returned = end - unfinished;
        text
    }

    /// Returns the masked text that was held back. Call this when no more text can follow.
    pub fn flush(&mut self) -> String {
        let matches = self.secrets.find(&self.tail);
        let text = self.secrets.mask_range(&self.tail, self.returned..self.tail.len(), &matches);
        self.tail.clear();
        self.returned = 0;
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SecretList;

    #[test]
    fn every_split_gives_the_same_text() {
        let list = SecretList::default();
        list.add_after("PIN=", "é123");
        let secrets =
            Secrets::from_iter(["sk-12345678", "sk-12345678-admin", "5678-overlap", "é-87654321"]);
        let secrets = secrets.and(&list.secrets());
        let text = "sk-12345678-admin sk-12345678-overlap é123 PIN=é123 é-87654321 sk-123";
        let expected = "[redacted] [redacted] é123 PIN=[redacted] [redacted] sk-123";
        let boundaries = || (0..text.len()).filter(|index| text.is_char_boundary(*index));
        for first in boundaries() {
            for second in boundaries().filter(|second| *second >= first) {
                let mut masker = Masker::new(secrets.clone());
                let pieces = [&text[..first], &text[first..second], &text[second..]];
                let shown = pieces.map(|piece| masker.push(piece)).concat() + &masker.flush();
                assert_eq!(shown, expected, "{pieces:?}");
            }
        }
    }

    #[test]
    fn a_tolerated_start_is_shown_and_the_rest_is_masked() {
        let mut masker = Masker::new(Secrets::from_iter(["sk-12345678"])).tolerating(3);
        let shown = ["3 files", "k-1", "2345678 done"].map(|piece| masker.push(piece));
        assert_eq!(shown, ["3 files", "", "[redacted] done"]);
    }
}
