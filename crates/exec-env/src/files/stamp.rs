use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

/// How far the kernel's clock for files may lag behind ours: two ticks at its slowest rate.
pub(crate) const LAG: Duration = Duration::from_millis(20);

/// The same, on a file system that keeps whole seconds, or only every other one.
const COARSE_LAG: Duration = Duration::from_secs(3);

/// Tells without reading a file that it has not changed. It goes by the file's `ctime`, which,
/// unlike the modification time, no program can set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileStamp {
    identity: (u64, u64),
    size: u64,
    changed: SystemTime,
}

impl FileStamp {
    /// Take it before the file is read. There is none for a file that changed a moment ago, since
    /// a second write within one tick of the clock would leave the stamp as it is.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        Self::at(SystemTime::now(), metadata)
    }

    /// The file's `ctime`.
    pub fn changed_at(metadata: &Metadata) -> SystemTime {
        let seconds = metadata.ctime().try_into().unwrap_or(0);
        SystemTime::UNIX_EPOCH
            + Duration::new(seconds, metadata.ctime_nsec().try_into().unwrap_or(0))
    }

    fn at(now: SystemTime, metadata: &Metadata) -> Option<Self> {
        let changed = Self::changed_at(metadata);
        let lag = if metadata.ctime_nsec() == 0 { COARSE_LAG } else { LAG };
        let identity = (metadata.dev(), metadata.ino());
        (now.duration_since(changed).ok()? > lag).then_some(Self {
            identity,
            size: metadata.len(),
            changed,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_file_has_no_stamp_within_a_tick_of_its_change_or_before_it() {
        let metadata = tempfile::tempfile().unwrap().metadata().unwrap();
        let (changed, tick) = (FileStamp::changed_at(&metadata), Duration::from_millis(10));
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
