//! Keeps the stores within their limits of age and size.

use std::{
    cmp::Reverse,
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{
    history::Record,
    store::{LockedStore, Store, Usage, list, read_lines},
};
use crate::watcher::{Digest, Version};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_AGE: Duration = DAY.saturating_mul(30);

/// The size at which a workspace's store is pruned.
const MAX_BYTES: u64 = 4 << 30;
/// The size that it is pruned to, which leaves room so that pruning stays rare.
const PRUNED_BYTES: u64 = 3 << 30;
/// The limit for the stores of all other workspaces together.
const MAX_BYTES_OF_OTHERS: u64 = 4 << 30;

impl LockedStore {
    /// Prunes the store once a day, and whenever it is too large.
    pub(crate) fn prune_if_due(&mut self) -> io::Result<()> {
        let now = SystemTime::now();
        let last_time = *self.usage.pruned_at.get_or_insert(now);
        if self.usage.bytes <= MAX_BYTES && age_of(last_time) < DAY {
            return Ok(());
        }
        self.usage.pruned_at = Some(now);
        self.prune(PRUNED_BYTES)?;
        remove_other_stores(&self.store)
    }

    /// Deletes the turns that are too old or do not fit, and then the objects that nothing needs. The
    /// current files and the newest turn are always kept.
    fn prune(&mut self, max_bytes: u64) -> io::Result<()> {
        let mut needed = NeededFiles::default();
        for snapshot in self.store.snapshots()? {
            for digest in snapshot.entries().filter_map(|(_, entry)| entry.version.digest()) {
                needed.add(self.objects.files_of(digest)?);
            }
        }
        // Once a turn does not fit, everything of that age goes too.
        let mut max_age = MAX_AGE;
        let sessions = list(&self.store.folder.join("sessions"))?;
        for (index, (path, age)) in newest_first(files_in(&sessions)?).into_iter().enumerate() {
            let mut files = vec![path.clone()];
            for digest in digests_in(&path)? {
                files.extend(self.objects.files_of(digest)?);
            }
            if index > 0 && needed.bytes_with(&files) > max_bytes {
                max_age = max_age.min(age);
            }
            if age < max_age {
                needed.add(files);
            } else {
                fs::remove_file(path)?;
            }
        }
        for folder in sessions {
            // This succeeds only if the session has no turns left.
            let _ = fs::remove_dir(folder);
        }
        for path in files_in(&list(&self.objects.folder)?)? {
            if !needed.paths.contains(&path) {
                fs::remove_file(path)?;
            }
        }
        for (path, age) in newest_first(list(&self.store.folder.join("copies"))?) {
            if age >= max_age {
                fs::remove_dir_all(path)?;
            }
        }
        // If the newest turn alone is too large, pruning again at once would not help.
        self.usage.bytes = needed.bytes.min(max_bytes);
        Ok(())
    }
}

#[derive(Default)]
struct NeededFiles {
    paths: HashSet<PathBuf>,
    bytes: u64,
}

impl NeededFiles {
    fn bytes_with(&self, files: &[PathBuf]) -> u64 {
        let new: HashSet<_> = files.iter().filter(|path| !self.paths.contains(*path)).collect();
        let sizes = new.into_iter().filter_map(|path| path.metadata().ok());
        self.bytes + sizes.map(|metadata| metadata.len()).sum::<u64>()
    }

    fn add(&mut self, files: Vec<PathBuf>) {
        self.bytes = self.bytes_with(&files);
        self.paths.extend(files);
    }
}

/// Deletes the stores of other workspaces that are too old or do not fit, unless they are in use.
fn remove_other_stores(own: &Store) -> io::Result<()> {
    let folders = list(own.folder.parent().unwrap_or(&own.folder))?;
    let others = folders.into_iter().filter(|folder| *folder != own.folder);
    let stores = others.filter(|folder| folder.join("format").is_file());
    let mut bytes = 0;
    for (usage_path, age) in newest_first(stores.map(|folder| folder.join("usage")).collect()) {
        let store = Store { folder: usage_path.with_file_name("") };
        bytes += Usage::read(&store.folder).bytes;
        if (age >= MAX_AGE || bytes > MAX_BYTES_OF_OTHERS) && !store.is_in_use() {
            fs::remove_dir_all(store.folder)?;
        }
    }
    Ok(())
}

fn digests_in(turn_file: &Path) -> io::Result<Vec<Digest>> {
    let changes = read_lines(turn_file)?.into_iter().flat_map(|record| match record {
        Record::Changed(changes) | Record::Undone { changes, .. } => changes,
        Record::Redone => Vec::new(),
    });
    let versions = changes.flat_map(|change| [change.before, change.after]).flatten();
    Ok(versions.filter_map(|version| Version::digest(&version)).collect())
}

fn files_in(folders: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    Ok(folders.iter().map(|folder| list(folder)).collect::<io::Result<Vec<_>>>()?.concat())
}

/// Pairs each path that exists with the time since it was modified.
fn newest_first(paths: Vec<PathBuf>) -> Vec<(PathBuf, Duration)> {
    let with_time = |path: PathBuf| Some((path.metadata().ok()?.modified().ok()?, path));
    let mut paths: Vec<_> = paths.into_iter().filter_map(with_time).collect();
    paths.sort_by_key(|(modified, _)| Reverse(*modified));
    paths.into_iter().map(|(modified, path)| (path, age_of(modified))).collect()
}

fn age_of(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use turn_core::TurnKey;

    use super::*;
    use crate::watcher::{Change, StoredPath};

    /// Records a turn that deleted a file of 10,000 bytes, `days` ago.
    fn add_turn(store: &mut LockedStore, number: u64, days: u32) -> Digest {
        let contents = vec![number as u8; 10_000];
        let sha256 = Digest::of(&contents);
        store.keep(sha256, &contents, false).unwrap();
        let before = Some(Version::File { mode: 0o644, size: 10_000, sha256 });
        let change = Change { path: StoredPath("file".into()), before, after: None };
        let turn = TurnKey { session: "session".into(), number };
        store.record(&turn, &Record::Changed(vec![change])).unwrap();
        make_old(&store.store.session_folder("session").join(format!("{number}.jsonl")), days);
        sha256
    }

    fn make_old(path: &Path, days: u32) {
        fs::File::open(path).unwrap().set_modified(SystemTime::now() - DAY * days).unwrap();
    }

    #[test]
    fn the_oldest_turns_go_first_and_take_their_objects_along() {
        let parent = tempfile::tempdir().unwrap();
        let mut store = Store::new(parent.path(), Path::new("/project")).lock().unwrap();
        let digests = [(1, 31), (2, 3), (3, 2), (4, 1)]
            .map(|(number, days)| add_turn(&mut store, number, days));
        let mut kept_within = |max_bytes| {
            store.prune(max_bytes).unwrap();
            digests.map(|digest| store.objects.read(digest).is_ok())
        };
        assert_eq!(kept_within(1 << 20), [false, true, true, true]);
        assert_eq!(kept_within(25_000), [false, false, true, true]);
        assert_eq!(kept_within(0), [false, false, false, true]);
    }

    #[test]
    fn the_store_of_a_workspace_that_is_no_longer_used_is_deleted() {
        let parent = tempfile::tempdir().unwrap();
        let [own, recent, old] =
            [("/own", 40), ("/recent", 29), ("/old", 31)].map(|(path, days)| {
                let store = Store::new(parent.path(), Path::new(path));
                drop(store.lock().unwrap());
                make_old(&store.folder.join("usage"), days);
                store
            });
        remove_other_stores(&own).unwrap();
        assert_eq!([own, recent, old].map(|store| store.folder.exists()), [true, true, false]);
    }
}
