//! Splits a remote shell's output into data and marks.
//!
//! A mark is the byte 1, the link's random nonce, a tag and a newline. Everything else is data, so
//! file contents need no encoding, and a login banner is just data before the first mark.

use bytes::{Buf, Bytes, BytesMut};
use memchr::{memchr, memmem};

const MAX_TAG_BYTES: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Data(Bytes),
    /// A mark, with its tag.
    Mark(String),
}

/// Decodes frames from output that arrives in chunks of any size.
#[derive(Debug)]
pub(super) struct FrameDecoder {
    /// The bytes that start every mark: the byte 1 and the nonce.
    mark_prefix: Vec<u8>,
    /// The bytes that have arrived and have not been decoded yet.
    pub(super) input: BytesMut,
}

impl FrameDecoder {
    pub(super) fn new(nonce: &str) -> Self {
        Self { mark_prefix: [b"\x01", nonce.as_bytes()].concat(), input: BytesMut::new() }
    }

    /// Returns the next frame, or `None` if more input is needed.
    ///
    /// Data is returned as soon as it arrives. At most one incomplete mark is held back.
    pub(super) fn next(&mut self) -> Option<Frame> {
        let input = &self.input[..];
        let mark_prefix = &self.mark_prefix[..];
        let data_length = match memmem::find(input, mark_prefix) {
            Some(0) => {
                let tag =
                    &input[mark_prefix.len()..input.len().min(mark_prefix.len() + MAX_TAG_BYTES)];
                match memchr(b'\n', tag) {
                    Some(end) => {
                        let mark = Frame::Mark(String::from_utf8_lossy(&tag[..end]).into_owned());
                        self.input.advance(mark_prefix.len() + end + 1);
                        return Some(mark);
                    }
                    // The rest of the tag may still arrive.
                    None if tag.len() < MAX_TAG_BYTES => 0,
                    // The tag is too long, so this is data and not a mark.
                    None => mark_prefix.len(),
                }
            }
            Some(start) => start,
            None => {
                // The input may end with the first bytes of a mark.
                let partial_prefix =
                    (0..mark_prefix.len()).rfind(|count| input.ends_with(&mark_prefix[..*count]));
                input.len() - partial_prefix.unwrap_or(0)
            }
        };
        (data_length > 0).then(|| Frame::Data(self.input.split_to(data_length).freeze()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    /// Returns each mark with the data before it, and the data after the last mark.
    fn decode(stream: &[u8], chunk_size: usize) -> (Vec<(Vec<u8>, String)>, Vec<u8>) {
        let mut decoder = FrameDecoder::new("nonce");
        let mut records = Vec::new();
        let mut data = Vec::new();
        for chunk in stream.chunks(chunk_size) {
            decoder.input.extend_from_slice(chunk);
            while let Some(frame) = decoder.next() {
                match frame {
                    Frame::Data(bytes) => data.extend(bytes),
                    Frame::Mark(tag) => records.push((std::mem::take(&mut data), tag)),
                }
            }
            assert!(decoder.input.len() < decoder.mark_prefix.len() + MAX_TAG_BYTES);
        }
        data.extend(decoder.input);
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
            chunk_size in 1..30_usize,
        ) {
            let encode = |(data, tag): &(Vec<u8>, String)| {
                [data, &b"\x01nonce"[..], tag.as_bytes(), b"\n"].concat()
            };
            let stream: Vec<u8> = records.iter().flat_map(encode).collect();
            prop_assert_eq!(decode(&stream, chunk_size), (records, Vec::new()));
        }

        #[test]
        fn noise_reads_the_same_however_it_is_split(
            stream in noise(&[b"\x01nonce", b"\x01no", b"nce", b"\n", b"\xff", &[b'x'; 40]]),
            chunk_size in 1..30_usize,
        ) {
            prop_assert_eq!(decode(&stream, chunk_size), decode(&stream, usize::MAX));
        }
    }
}
