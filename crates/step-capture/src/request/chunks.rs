//! Bytes that only grow, in a few chunks that each request shares with the last.

use std::sync::Arc;

use memchr::memmem;
use turn_core::Bytes;

/// A chunk of this size is never copied again.
const LARGE: usize = 64 * 1024;

/// An image is sought by this much of its start, and a shorter one is not worth a chunk.
const IMAGE_START: usize = 64;

#[derive(Default)]
pub(crate) struct Chunks {
    /// After the large ones and the last image, each is at least twice the size of the next.
    sealed: Vec<Bytes>,
    /// How many there are up to the last image.
    fixed: usize,
    open: Vec<u8>,
}

impl Chunks {
    pub(crate) fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.open.is_empty()
    }

    pub(crate) fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.open);
        if self.open.len() >= LARGE {
            self.seal();
        }
    }

    /// Appends `bytes`, but shares each of these images that they hold, in order and unchanged.
    pub(crate) fn append_sharing<'a>(
        &mut self,
        mut bytes: &[u8],
        images: impl Iterator<Item = &'a Arc<str>>,
    ) {
        for image in images.filter(|image| image.len() >= IMAGE_START) {
            let image = Bytes::from_owner(Arc::<[u8]>::from(image.clone()));
            let mut starts = memmem::find_iter(bytes, &image[..IMAGE_START]).take(8);
            let Some(start) = starts.find(|&at| bytes[at..].starts_with(&image)) else { continue };
            self.open.extend(&bytes[..start]);
            self.seal();
            bytes = &bytes[start + image.len()..];
            self.sealed.push(image);
            self.fixed = self.sealed.len();
        }
        self.append(|out| out.extend(bytes));
    }

    /// Gives all the bytes. What is new is joined only with chunks of about its own size, so a
    /// byte is copied a few times in all, and a request still takes few writes to send.
    pub(crate) fn seal(&mut self) -> &[Bytes] {
        let (mut size, mut kept) = (self.open.len(), &self.sealed[..]);
        while let [earlier @ .., last] = kept
            && kept.len() > self.fixed
            && last.len() < LARGE.min(2 * size)
        {
            (size, kept) = (size + last.len(), earlier);
        }
        if size > 0 {
            let mut joined = Vec::with_capacity(size);
            self.sealed.drain(kept.len()..).for_each(|chunk| joined.extend_from_slice(&chunk));
            joined.append(&mut self.open);
            self.open.shrink_to(LARGE / 4);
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
            sizes in prop::collection::vec(prop_oneof![30 => 0..3_000usize, 1 => 0..2 * LARGE], 1..200),
        ) {
            let (mut chunks, mut whole, mut copied) = (Chunks::default(), Vec::new(), 0);
            let mut before: Vec<Bytes> = Vec::new();
            for (fill, size) in sizes.into_iter().enumerate() {
                chunks.append(|out| out.extend(vec![fill as u8; size]));
                whole.extend(vec![fill as u8; size]);
                let after = chunks.seal().to_vec();
                let is_new = |new: &&Bytes| before.iter().all(|old| old.as_ptr() != new.as_ptr());
                copied += after.iter().filter(is_new).map(Bytes::len).sum::<usize>();
                prop_assert!(after.len() <= whole.len() / LARGE + LARGE.ilog2() as usize);
                before = after;
            }
            prop_assert!(before.concat() == whole);
            prop_assert!(copied <= 5 * whole.len(), "{copied} of {}", whole.len());
        }
    }
}
