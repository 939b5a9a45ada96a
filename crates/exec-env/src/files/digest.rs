//! Hashes the contents of files.

use sha2::{Digest, Sha256};

/// Returns the SHA-256 digest of `bytes` in hex, as `sha256sum` prints it.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
