//! Splits a remote shell's output at its marks.
//!
//! A mark is byte 1, the link's random nonce, a tag and a newline. All else is data, so files need
//! no encoding, and a login banner is merely data before the first mark.

use bytes::{Buf, Bytes, BytesMut};
use memchr::{memchr, memmem};

const MAX_TAG: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Data(Bytes),
    Mark(String),
}

#[derive(Debug)]
pub(super) struct Frames {
    opening: Vec<u8>,
    /// What has arrived and is not yet part of a frame.
    pub(super) input: BytesMut,
}

impl Frames {
    pub(super) fn new(nonce: &str) -> Self {
        Self { opening: [b"\x01", nonce.as_bytes()].concat(), input: BytesMut::new() }
    }

    /// The next frame, or `None` if more input is needed. No more than one mark is held back.
    pub(super) fn next(&mut self) -> Option<Frame> {
        let (input, opening) = (&self.input[..], &self.opening[..]);
        let length = match memmem::find(input, opening) {
            Some(0) => {
                let tag = &input[opening.len()..input.len().min(opening.len() + MAX_TAG)];
                match memchr(b'\n', tag) {
                    Some(end) => {
                        let mark = Frame::Mark(String::from_utf8_lossy(&tag[..end]).into_owned());
                        self.input.advance(opening.len() + end + 1);
                        return Some(mark);
                    }
                    None if tag.len() < MAX_TAG => 0,
                    None => opening.len(),
                }
            }
            Some(start) => start,
            None => {
                let begun = (0..opening.len()).rfind(|count| input.ends_with(&opening[..*count]));
                input.len() - begun.unwrap_or(0)
            }
        };
        (length > 0).then(|| Frame::Data(self.input.split_to(length).freeze()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    /// Each mark with the data before it, and then the data after the last.
    fn decode(stream: &[u8], step: usize) -> (Vec<(Vec<u8>, String)>, Vec<u8>) {
        let (mut frames, mut records, mut data) = (Frames::new("nonce"), Vec::new(), Vec::new());
        for chunk in stream.chunks(step) {
            frames.input.extend_from_slice(chunk);
            while let Some(frame) = frames.next() {
                match frame {
                    Frame::Data(bytes) => data.extend(bytes),
                    Frame::Mark(tag) => records.push((std::mem::take(&mut data), tag)),
                }
            }
            assert!(frames.input.len() < frames.opening.len() + MAX_TAG);
        }
        data.extend(frames.input);
        (records, data)
    }

    fn noise(pieces: &'static [&'static [u8]]) -> impl Strategy<Value = Vec<u8>> {
        vec(select(pieces), 0..40).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn records_survive_any_split(
            records in vec((noise(&[b"\x01", b"\x01non", b"\n", b"\0\xff"]), "[a-z 0-9]{0,9}"), 0..5),
            step in 1..30_usize,
        ) {
            let encode = |(data, tag): &(Vec<u8>, String)| {
                [data, &b"\x01nonce"[..], tag.as_bytes(), b"\n"].concat()
            };
            let stream: Vec<u8> = records.iter().flat_map(encode).collect();
            prop_assert_eq!(decode(&stream, step), (records, Vec::new()));
        }

        #[test]
        fn noise_reads_the_same_however_it_is_split(
            stream in noise(&[b"\x01nonce", b"\x01no", b"nce", b"\n", b"\xff", &[b'x'; 40]]),
            step in 1..30_usize,
        ) {
            prop_assert_eq!(decode(&stream, step), decode(&stream, usize::MAX));
        }
    }
}
