//! An append-only buffer whose chunks are shared between consecutive requests.

use std::sync::Arc;

use memchr::memmem;
use turn_core::Bytes;

/// A chunk of at least this size is never merged, and so never copied again.
const LARGE_CHUNK_BYTES: usize = 64 * 1024;

/// The length of the prefix that is used to search for an image. A shorter image is not worth a
/// chunk of its own.
const IMAGE_PREFIX_BYTES: usize = 64;

/// How many occurrences of an image's prefix are checked before the image is copied instead.
const MAX_PREFIX_MATCHES: usize = 8;

/// How much capacity the buffer of pending bytes keeps after it is emptied.
const MAX_IDLE_CAPACITY: usize = LARGE_CHUNK_BYTES / 4;

/// The encoded history, stored in a small number of immutable chunks.
#[derive(Clone, Default)]
pub(crate) struct Chunks {
    /// The immutable chunks. After the last large chunk or image, each chunk is at least twice the
    /// size of the next.
    sealed: Vec<Bytes>,
    /// The number of chunks up to and including the last image. These are never merged.
    unmergeable: usize,
    /// The bytes that were appended since the last call to [`Self::seal`].
    pending: Vec<u8>,
}

impl Chunks {
    pub(crate) fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.pending.is_empty()
    }

    /// Appends the bytes that `write` adds to the buffer that it receives.
    pub(crate) fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.pending);
        if self.pending.len() >= LARGE_CHUNK_BYTES {
            self.seal();
        }
    }

    /// Appends `bytes` without copying the images in them.
    ///
    /// Each of `images` that appears in `bytes` unchanged, and in the given order, becomes a chunk
    /// that shares the image's allocation.
    pub(crate) fn append_sharing_images<'a>(
        &mut self,
        mut bytes: &[u8],
        images: impl Iterator<Item = &'a Arc<str>>,
    ) {
        for image in images.filter(|image| image.len() >= IMAGE_PREFIX_BYTES) {
            let image = Bytes::from_owner(Arc::<[u8]>::from(image.clone()));
            let mut starts =
                memmem::find_iter(bytes, &image[..IMAGE_PREFIX_BYTES]).take(MAX_PREFIX_MATCHES);
            let Some(start) = starts.find(|&offset| bytes[offset..].starts_with(&image)) else {
                continue;
            };
            self.pending.extend(&bytes[..start]);
            self.seal();
            bytes = &bytes[start + image.len()..];
            self.sealed.push(image);
            self.unmergeable = self.sealed.len();
        }
        self.append(|out| out.extend(bytes));
    }

    /// Turns the pending bytes into a chunk, and returns all chunks.
    ///
    /// The new bytes are merged only with chunks of a similar or smaller size. Each byte is
    /// therefore copied only a few times, and a request still needs only a few writes to send.
    pub(crate) fn seal(&mut self) -> &[Bytes] {
        let mut size = self.pending.len();
        let mut kept = &self.sealed[..];
        while let [earlier @ .., last] = kept
            && kept.len() > self.unmergeable
            && last.len() < LARGE_CHUNK_BYTES.min(2 * size)
        {
            size += last.len();
            kept = earlier;
        }
        if size > 0 {
            let mut joined = Vec::with_capacity(size);
            for chunk in self.sealed.drain(kept.len()..) {
                joined.extend_from_slice(&chunk);
            }
            joined.append(&mut self.pending);
            self.pending.shrink_to(MAX_IDLE_CAPACITY);
            self.sealed.push(joined.into());
        }
        &self.sealed
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn bytes_come_back_in_few_chunks_and_are_seldom_copied(
            sizes in prop::collection::vec(
                prop_oneof![30 => 0..3_000usize, 1 => 0..2 * LARGE_CHUNK_BYTES],
                1..200,
            ),
        ) {
            let mut chunks = Chunks::default();
            let mut whole = Vec::new();
            let mut copied = 0;
            let mut before: Vec<Bytes> = Vec::new();
            for (fill, size) in sizes.into_iter().enumerate() {
                chunks.append(|out| out.extend(vec![fill as u8; size]));
                whole.extend(vec![fill as u8; size]);
                let after = chunks.seal().to_vec();
                let is_new = |new: &&Bytes| before.iter().all(|old| old.as_ptr() != new.as_ptr());
                copied += after.iter().filter(is_new).map(Bytes::len).sum::<usize>();
                let max_small_chunks = LARGE_CHUNK_BYTES.ilog2() as usize;
                let max_chunks = whole.len() / LARGE_CHUNK_BYTES + max_small_chunks;
                prop_assert!(after.len() <= max_chunks);
                before = after;
            }
            prop_assert!(before.concat() == whole);
            prop_assert!(copied <= 5 * whole.len(), "{copied} of {}", whole.len());
        }
    }
}
