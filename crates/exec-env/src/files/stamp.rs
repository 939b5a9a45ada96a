//! Detects from its metadata that a file has not changed.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

/// How far the kernel's clock for file timestamps may lag behind the system clock: two ticks at its
/// slowest rate.
pub(crate) const LAG: Duration = Duration::from_millis(20);

/// The lag on a file system whose timestamps have a resolution of one or two seconds.
const COARSE_LAG: Duration = Duration::from_secs(3);

/// A fingerprint of a file's metadata. If two stamps are equal, the file has not changed, so it
/// need not be read again.
///
/// A stamp uses the file's `ctime`, which no program can set, unlike the modification time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    /// The device and inode numbers.
    identity: (u64, u64),
    size: u64,
    changed: SystemTime,
}

impl FileStamp {
    /// Returns the stamp of the file with this `metadata`. Take the stamp before reading the file.
    ///
    /// Returns `None` if the file changed a moment ago, because a second write within the same
    /// clock tick would leave the stamp unchanged.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        Self::at(SystemTime::now(), metadata)
    }

    /// Returns the file's `ctime`.
    pub fn changed_at(metadata: &Metadata) -> SystemTime {
        let seconds = metadata.ctime().try_into().unwrap_or(0);
        SystemTime::UNIX_EPOCH
            + Duration::new(seconds, metadata.ctime_nsec().try_into().unwrap_or(0))
    }

    fn at(now: SystemTime, metadata: &Metadata) -> Option<Self> {
        let changed = Self::changed_at(metadata);
        let lag = if metadata.ctime_nsec() == 0 { COARSE_LAG } else { LAG };
        let identity = (metadata.dev(), metadata.ino());
        if now.duration_since(changed).ok()? <= lag {
            return None;
        }
        Some(Self { identity, size: metadata.len(), changed })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_file_has_no_stamp_within_a_tick_of_its_change_or_before_it() {
        let metadata = tempfile::tempfile().unwrap().metadata().unwrap();
        let changed = FileStamp::changed_at(&metadata);
        let tick = Duration::from_millis(10);
        assert_eq!(FileStamp::at(changed + tick, &metadata), None);
        assert_eq!(FileStamp::at(changed - 2 * COARSE_LAG, &metadata), None);
        assert!(FileStamp::at(changed + 2 * COARSE_LAG, &metadata).is_some());
    }

    #[test]
    fn a_write_at_the_first_moment_with_a_stamp_changes_it() {
        let file = tempfile::tempfile().unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        let stamps = [b"a", b"b", b"c"].map(|byte| {
            file.write_all_at(byte, 0).unwrap();
            file.set_modified(modified).unwrap();
            std::iter::repeat_with(|| FileStamp::of(&file.metadata().unwrap())).flatten().next()
        });
        assert!(stamps.windows(2).all(|pair| pair[0] != pair[1]), "{stamps:?}");
    }
}
