//! Stores each request as its difference from the one before, and rebuilds it.
//!
//! This works on bytes and knows no wire, so an old request can be rebuilt however the encoders change.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use sha2::{Digest, Sha256};
use turn_core::{Bytes, Request};

use super::{JournalError, images::Images};
use crate::{
    record::{Piece, Record, StepRecord},
    state::{History, State},
};

/// A reference to a shorter run of bytes would take more room than the bytes.
const SHORTEST_COPY: usize = 32;

/// No request is larger, so a damaged patch cannot ask for more memory than this.
const LARGEST_REQUEST: usize = 1 << 30;

/// Makes the patch and the digest of each request. As long as requests only grow, the work is
/// proportional to the new bytes, and not to the whole request.
#[derive(Default)]
pub(crate) struct Differ {
    previous: Request,
    /// The previous request without its images, which is what a patch applies to.
    rest: Request,
    frame: Frame,
    images: Images,
    hasher: PrefixHasher,
}

/// The sizes of what comes before and after the history in a request.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Frame {
    pub(crate) head: usize,
    pub(crate) tail: usize,
}

impl Differ {
    pub(crate) fn after(rest: Bytes, frame: Frame) -> Self {
        Self { rest: [rest].into_iter().collect(), frame, ..Self::default() }
    }

    /// Returns a record that holds only the request. `images` are all of the history's, in order.
    ///
    /// Head is compared with head, history with history and tail with tail. So a change to the tools
    /// never stores the history again, whatever the model's encoding is.
    pub(crate) fn next(
        &mut self,
        request: &Request,
        frame: Frame,
        images: &[Arc<str>],
    ) -> StepRecord {
        let mut step = StepRecord::default();
        let rest = self.images.extract(request, images, &mut step);
        let shared = shared_prefix(self.rest.chunks(), rest.chunks());
        let has_no_images = images.is_empty() && self.previous.size() == self.rest.size();
        let shared_with_images = if has_no_images {
            shared
        } else {
            shared_prefix(self.previous.chunks(), request.chunks())
        };
        step.sha256 = self.hasher.digest(request.chunks(), shared_with_images);
        step.request.extend((shared > 0).then_some(Piece::Copy(0, shared)));
        let [old, new] = [&self.rest, &rest].map(|it| joined(it.chunks(), shared));
        let mut offset = shared;
        for (old, new) in self.frame.parts(&old, shared).into_iter().zip(frame.parts(&new, shared))
        {
            extend(&mut step.request, offset, old, new);
            offset += old.len();
        }
        self.previous = request.clone();
        self.rest = rest;
        self.frame = frame;
        step
    }
}

impl Frame {
    /// Splits `bytes`, which are a request from offset `start` on, into head, history and tail.
    fn parts(self, bytes: &[u8], start: usize) -> [&[u8]; 3] {
        let (head, rest) = bytes.split_at(self.head.saturating_sub(start).min(bytes.len()));
        let (history, tail) = rest.split_at(rest.len().saturating_sub(self.tail));
        [head, history, tail]
    }
}

/// Rebuilds the requests of a journal, in order.
#[derive(Default)]
pub(crate) struct Rebuilder {
    /// The last request without its images.
    rest: Vec<u8>,
    images: Images,
    hasher: PrefixHasher,
}

impl Rebuilder {
    /// Takes any record and the state after it. A Step's request is checked against its digest.
    pub(crate) fn follow(&mut self, record: &Record, state: &State) -> Result<(), JournalError> {
        let Record::Step(step) = record else { return Ok(()) };
        self.apply(step, &state.history).ok_or(JournalError::Mismatch(step.number))
    }

    fn apply(&mut self, step: &StepRecord, history: &History) -> Option<()> {
        let (shared, pieces) = match step.request.split_first() {
            Some((&Piece::Copy(0, length), pieces)) if length <= self.rest.len() => {
                (length, pieces)
            }
            _ => (0, &step.request[..]),
        };
        let mut new = Vec::new();
        for piece in pieces {
            new.extend_from_slice(match piece {
                Piece::Text(text) => text.as_bytes(),
                Piece::Binary { bytes } => bytes,
                &Piece::Copy(start, length) => {
                    self.rest.get(start..start.saturating_add(length))?
                }
            });
            if new.len() > LARGEST_REQUEST {
                return None;
            }
        }
        self.rest.truncate(shared);
        self.rest.append(&mut new);
        let shared = self.images.apply(step, history, shared)?;
        let digest = self.hasher.digest(&self.images.put_into(&self.rest)?, shared);
        (digest == step.sha256 || !self.images.are_loaded()).then_some(())
    }

    /// Returns the last request.
    pub(crate) fn to_vec(&self) -> Vec<u8> {
        self.images.put_into(&self.rest).unwrap_or_default().concat()
    }

    /// Returns the last request without its images.
    pub(super) fn without_images(&self) -> &[u8] {
        &self.rest
    }

    /// Returns the last request without its images and, if that is `wanted`, also with them.
    pub(super) fn into_last(self, wanted: bool) -> (Bytes, Option<Request>) {
        let rest = Bytes::from(self.rest);
        let whole = wanted.then(|| self.images.share_with(&rest));
        (rest, whole)
    }
}

/// A SHA-256 that skips most of the prefix which a request shares with the previous one.
#[derive(Default)]
struct PrefixHasher {
    after_each_block: Vec<Sha256>,
}

impl PrefixHasher {
    const BLOCK: usize = if cfg!(test) { 8 } else { 2048 };

    fn digest(&mut self, chunks: &[impl AsRef<[u8]>], shared: usize) -> String {
        let states = &mut self.after_each_block;
        states.truncate(shared / Self::BLOCK);
        let (mut state, mut room) = (states.last().cloned().unwrap_or_default(), Self::BLOCK);
        for mut chunk in rest(chunks, states.len() * Self::BLOCK) {
            while let Some(block) = chunk.split_off(..room) {
                state.update(block);
                states.push(state.clone());
                room = Self::BLOCK;
            }
            state.update(chunk);
            room -= chunk.len();
        }
        hex::encode(state.finalize())
    }
}

/// Returns the bytes from offset `start` on.
fn rest<T: AsRef<[u8]>>(chunks: &[T], mut start: usize) -> impl Iterator<Item = &[u8]> {
    chunks.iter().filter_map(move |chunk| {
        let rest = chunk.as_ref().get(start..);
        start = start.saturating_sub(chunk.as_ref().len());
        rest.filter(|rest| !rest.is_empty())
    })
}

fn joined(chunks: &[Bytes], start: usize) -> Cow<'_, [u8]> {
    match rest(chunks, start).collect::<Vec<_>>()[..] {
        [only] => only.into(),
        ref several => several.concat().into(),
    }
}

/// Returns the length of the common prefix, shortened to end between two characters.
fn shared_prefix<T: AsRef<[u8]>>(old: &[T], new: &[T]) -> usize {
    let (mut olds, mut news) = (rest(old, 0), rest(new, 0));
    let (mut a, mut b, mut shared) = (olds.next(), news.next(), 0);
    while let (Some(left), Some(right)) = (a, b) {
        let length = left.len().min(right.len());
        // Requests share their chunks, so most need no comparing.
        if left.as_ptr() != right.as_ptr() && left[..length] != right[..length] {
            let blocks = left.chunks(64).zip(right.chunks(64)).take_while(|(a, b)| a == b).count();
            let same = left.iter().zip(right).skip(blocks * 64).take_while(|(a, b)| a == b).count();
            let is_whole = |&at: &usize| starts_a_character(right[at]);
            return shared + (0..=blocks * 64 + same).rfind(is_whole).unwrap_or(0);
        }
        shared += length;
        a = Some(&left[length..]).filter(|it| !it.is_empty()).or_else(|| olds.next());
        b = Some(&right[length..]).filter(|it| !it.is_empty()).or_else(|| news.next());
    }
    shared
}

/// Adds the pieces that make `new`, given that `old` lies at `offset` in the request before.
fn extend(patch: &mut Vec<Piece>, offset: usize, old: &[u8], new: &[u8]) {
    if old.len() < SHORTEST_COPY {
        return patch.extend(literal(new));
    }
    let same = shared_prefix(&[old], &[new]);
    patch.extend((same > 0).then_some(Piece::Copy(offset, same)));
    let (offset, old, new) = (offset + same, &old[same..], &new[same..]);
    if new.is_empty() {
        return;
    }
    let mut starts = HashMap::new();
    for (start, segment) in segments(old) {
        starts.entry(segment).or_insert(start);
    }
    // `patch` covers `new` up to `written`, and its last copy ends at `copied_to` in `old`.
    let (mut written, mut copied_to) = (0, 0);
    for (start, segment) in segments(new) {
        match patch.last_mut() {
            Some(Piece::Copy(_, length))
                if start > 0 && written == start && old[copied_to..].starts_with(segment) =>
            {
                *length += segment.len();
            }
            _ => {
                let Some(&found) = starts.get(segment) else { continue };
                patch.extend(literal(&new[written..start]));
                patch.push(Piece::Copy(offset + found, segment.len()));
                copied_to = found;
            }
        }
        (written, copied_to) = (start + segment.len(), copied_to + segment.len());
    }
    patch.extend(literal(&new[written..]));
}

/// Splits `bytes` at points that a rolling hash chooses. The same text is then split at the same points
/// wherever it has moved to, in any encoding.
fn segments(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let (mut hash, mut length, mut start) = (0u32, 0, 0);
    let same_segment = move |&last: &u8, &next: &u8| {
        hash = (hash << 2).wrapping_add(u32::from(last).wrapping_mul(0x9E37_79B1));
        length += 1;
        let ends = length >= SHORTEST_COPY && hash >> 27 == 0 && starts_a_character(next);
        length = if ends { 0 } else { length };
        !ends
    };
    bytes.chunk_by(same_segment).map(move |segment| {
        start += segment.len();
        (start - segment.len(), segment)
    })
}

fn starts_a_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

fn literal(bytes: &[u8]) -> Option<Piece> {
    (!bytes.is_empty()).then(|| match String::from_utf8(bytes.to_vec()) {
        Ok(text) => Piece::Text(text),
        Err(error) => Piece::Binary { bytes: error.into_bytes() },
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn request() -> impl Strategy<Value = Vec<Vec<u8>>> {
        let entry = (0..6u8)
            .prop_map(|n| format!(r#",{{"é{n}":"{}"}}"#, "x".repeat(20 * n as usize)).into_bytes());
        let chunk = prop_oneof![4 => entry, 1 => prop::collection::vec(any::<u8>(), 0..9)];
        prop::collection::vec(chunk, 0..12)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(9),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_run_of_requests_comes_back_byte_for_byte(requests in prop::collection::vec(request(), 1..8)) {
            let (mut differ, mut rebuilder) = (Differ::default(), Rebuilder::default());
            for chunks in requests {
                let whole = chunks.concat();
                let [head, tail] = [chunks.first(), chunks.last()].map(|it| it.map_or(0, Vec::len));
                let step = differ.next(&chunks.into_iter().map(Bytes::from).collect(), Frame { head, tail }, &[]);
                prop_assert_eq!(&step.sha256, &hex::encode(Sha256::digest(&whole)));
                let stored = serde_json::from_slice(&serde_json::to_vec(&step)?)?;
                prop_assert!(rebuilder.apply(&stored, &History::default()).is_some());
                prop_assert_eq!(rebuilder.to_vec(), whole);
            }
        }

        #[test]
        fn a_made_up_patch_is_a_mismatch(copies in prop::collection::vec((edge(), edge()), 1..5)) {
            let (mut differ, mut rebuilder) = (Differ::default(), Rebuilder::default());
            let first = differ.next(&[Bytes::from("a request")].into_iter().collect(), Frame::default(), &[]);
            prop_assert!(rebuilder.apply(&first, &History::default()).is_some());
            let request = copies.into_iter().map(|(start, length)| Piece::Copy(start, length)).collect();
            let step = StepRecord { request, ..Default::default() };
            prop_assert!(rebuilder.apply(&step, &History::default()).is_none());
        }
    }

    fn edge() -> impl Strategy<Value = usize> {
        prop_oneof![0..12usize, usize::MAX - 12..]
    }
}
