//! Stores the contents of files under their digests, so that equal contents are stored once.
//!
//! A large file is split into chunks at places that depend on its contents, and is stored as a list
//! of their digests. An edit to it then adds only the chunks that it touches.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use fastcdc::v2020::FastCDC;

use super::store::{read_lines, replace_file, to_lines};
use crate::watcher::Digest;

const MIN_CHUNK_BYTES: usize = 16 << 10;
const AVERAGE_CHUNK_BYTES: usize = 64 << 10;
/// A file up to this size is stored whole.
const MAX_CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Objects {
    pub(super) folder: PathBuf,
}

impl Objects {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Stores `contents` unless they are there already, and returns the number of bytes written.
    pub(super) fn write(&self, digest: Digest, contents: &[u8]) -> io::Result<u64> {
        if contents.len() <= MAX_CHUNK_BYTES {
            return write_if_missing(self.path(digest), contents);
        }
        let mut written = 0;
        let mut digests = Vec::new();
        for chunk in FastCDC::new(contents, MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES) {
            let chunk = &contents[chunk.offset..][..chunk.length];
            let digest = Digest::of(chunk);
            written += write_if_missing(self.path(digest), chunk)?;
            digests.push(digest);
        }
        Ok(written + write_if_missing(self.list_path(digest), &to_lines(digests)?)?)
    }

    /// Makes sure that an intact copy of `contents` is on the disk, even after a power cut.
    pub(super) fn write_durably(&self, digest: Digest, contents: &[u8]) -> io::Result<()> {
        if self.read(digest).is_err() {
            for path in self.files_of(digest)? {
                let _ = fs::remove_file(path);
            }
            self.write(digest, contents)?;
        }
        self.files_of(digest)?.iter().try_for_each(|path| File::open(path)?.sync_all())
    }

    /// Returns the contents with this digest. Fails if they are missing or damaged.
    pub(super) fn read(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        for path in self.files_of(digest)?.iter().filter(|path| path.extension().is_none()) {
            io::copy(&mut File::open(path)?, &mut contents)?;
        }
        if Digest::of(&contents) == digest {
            Ok(contents)
        } else {
            Err(io::Error::other("its stored copy is damaged"))
        }
    }

    /// Returns the files that make up an object: either one, or its chunks and then their list.
    pub(super) fn files_of(&self, digest: Digest) -> io::Result<Vec<PathBuf>> {
        let chunks: Vec<Digest> = read_lines(&self.list_path(digest))?;
        if chunks.is_empty() {
            return Ok(vec![self.path(digest)]);
        }
        let paths = chunks.into_iter().map(|chunk| self.path(chunk));
        Ok(paths.chain([self.list_path(digest)]).collect())
    }

    fn path(&self, digest: Digest) -> PathBuf {
        let name = hex::encode(digest.0);
        self.folder.join(&name[..1]).join(&name[1..])
    }

    fn list_path(&self, digest: Digest) -> PathBuf {
        self.path(digest).with_extension("chunks")
    }
}

/// A power cut can leave a file shorter than it was written, so the length is compared.
fn write_if_missing(path: PathBuf, contents: &[u8]) -> io::Result<u64> {
    let length = contents.len() as u64;
    if path.metadata().is_ok_and(|metadata| metadata.len() == length) {
        return Ok(0);
    }
    replace_file(&path, contents).map(|()| length)
}
