//! Reads and writes files on a remote.
//!
//! A batch of writes takes two exchanges: one resolves the paths, and one commits the batch.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use turn_core::{Access, FileRead, FileWrite, Finding, MachineError, Probe, SandboxMode};

use super::{
    inspect,
    link::{Record, path_from_bytes},
    script::{Script, path_bytes},
    workers::Workers,
};
use crate::{
    failure::{cannot_read, cannot_write, check_distinct, content_of},
    files::{action_of, sha256},
    sandbox::Policy,
};

/// Reads a regular file of at most `limit` bytes. Returns `None` if the path does not exist.
pub(super) async fn read(
    workers: &Workers,
    path: &Path,
    limit: usize,
) -> Result<Option<FileRead>, MachineError> {
    let probes = [Probe::Read { path: path.to_owned(), limit, within: None }];
    let mut script = inspect::build_script(&probes);
    let asked_at = SystemTime::now();
    script.call("ts_status", &[path_bytes(path)]);
    let mut records = workers.exchange(&script, |why| cannot_read(path, why)).await?;
    let status = records.pop().ok_or_else(|| cannot_read(path, "its answer is garbled"))?;
    let mut findings =
        inspect::parse_findings(&probes, records).map_err(|why| cannot_read(path, why))?;
    let Some(mut file) = content_of(findings.pop().unwrap_or(Finding::Missing), path, limit)?
    else {
        return Ok(None);
    };
    // The tag holds the kind of file, the time of its last change, and the remote's current time.
    let mut words = status.tag.split(' ');
    file.is_link = words.next() == Some("link");
    file.changed_at = max_age(words).and_then(|age| asked_at.checked_sub(age));
    file.real_path = Some(path_from_bytes(status.data));
    Ok(Some(file))
}

/// Lists up to `limit` entries of a folder.
pub(super) async fn list(
    workers: &Workers,
    folder: &Path,
    limit: usize,
) -> Result<Vec<OsString>, MachineError> {
    let mut script = Script::default();
    // The limit is capped because some shells use 32-bit arithmetic.
    script.call("ts_names", &[path_bytes(folder), limit.min(1 << 30).to_string().as_ref()]);
    let records = workers.exchange(&script, |why| cannot_read(folder, why)).await?;
    let names = records.iter().flat_map(|record| record.data.split(|byte| *byte == 0).skip(1));
    Ok(names.map(|name| path_from_bytes(name.to_vec()).into()).collect())
}

/// Returns the longest time that can have passed between two readings of the remote's clock.
///
/// That clock may differ from the local one, so only the difference between readings is useful.
fn max_age<'a>(mut times: impl Iterator<Item = &'a str>) -> Option<Duration> {
    // Some versions of `date` and `stat` print only whole seconds.
    let parse = |time: &str, default_nanos: u64| {
        let (seconds, nanos) = time.split_once('.').unwrap_or((time, ""));
        let nanos = Duration::from_nanos(nanos.parse().unwrap_or(default_nanos));
        Duration::from_secs(seconds.parse().ok()?).checked_add(nanos)
    };
    let changed_at = parse(times.next()?, 0)?;
    let now = parse(times.next()?, 999_999_999)?;
    now.checked_sub(changed_at)
}

/// Resolves the destination of each write, checks that the writes are permitted, and returns the
/// script that applies them.
pub(super) async fn prepare_writes(
    workers: &Workers,
    writes: &[FileWrite],
    access: Access<'_>,
    is_sandbox: bool,
) -> Result<Script, MachineError> {
    let mut script = Script::default();
    script.call("ts_place", &[path_bytes(access.cwd), b"through"]);
    for write in writes {
        let link_handling = if write.follows_link() { "through" } else { "stop" };
        script.call("ts_place", &[path_bytes(&write.path), link_handling.as_bytes()]);
    }
    let mut records =
        workers.exchange(&script, |why| cannot_write(access.cwd, why)).await?.into_iter();
    let mut destination = |path: &Path| {
        let destination = records.next().and_then(Destination::parse);
        destination.ok_or_else(|| cannot_write(path, "a link on the way leads nowhere"))
    };
    let policy = Policy { roots: vec![destination(access.cwd)?.entry], ..Policy::default() };
    let destinations: Vec<Destination> =
        writes.iter().map(|write| destination(&write.path)).collect::<Result<_, _>>()?;

    let entries = || destinations.iter().map(|destination| destination.entry.as_path());
    check_distinct(entries())?;
    if !is_sandbox || access.permissions.sandbox != SandboxMode::WorkspaceWrite {
        policy.check(entries(), access)?;
    }
    Ok(transaction_script(writes, &destinations))
}

/// Runs the script that [`prepare_writes`] returned for `writes`, and interprets its reply.
pub(super) async fn commit(
    workers: &Workers,
    script: &Script,
    writes: &[FileWrite],
) -> Result<(), MachineError> {
    let records = workers.exchange(script, MachineError::Unknown).await?;
    let unknown = || MachineError::Unknown("the edit failed, and was not undone".to_owned());
    let [Record { tag, data }] = &records[..] else { return Err(unknown()) };
    let (outcome, number) = tag.split_once(' ').unwrap_or((tag, ""));
    let write = number.parse().ok().and_then(|number: usize| writes.get(number));
    match (outcome, write) {
        ("done", _) => Ok(()),
        ("changed", Some(write)) => Err(MachineError::Changed(write.path.clone())),
        ("failed", Some(write)) => {
            Err(cannot_write(&write.path, String::from_utf8_lossy(data).trim()))
        }
        _ => Err(unknown()),
    }
}

/// Where a write lands after symbolic links are resolved.
struct Destination {
    /// The directory entry that is replaced or removed.
    entry: PathBuf,
    /// The longest prefix of `entry` that already exists.
    existing: PathBuf,
}

impl Destination {
    /// Parses a record from `ts_place`: the part of the path that exists, a NUL, and the rest.
    fn parse(Record { data, .. }: Record) -> Option<Self> {
        let existing = path_from_bytes(data[..memchr::memchr(0, &data)?].to_vec());
        let entry = path_from_bytes(data.into_iter().filter(|byte| *byte != 0).collect());
        Some(Self { entry: entry.components().collect(), existing })
    }
}

/// Builds the script that checks and stages every write, and then commits all of them or none.
fn transaction_script(writes: &[FileWrite], destinations: &[Destination]) -> Script {
    let temp_path = |destination: &Destination| {
        destination.entry.with_file_name(format!(".turnstep-{:x}", fastrand::u64(..)))
    };
    let temp_paths: Vec<PathBuf> = destinations.iter().map(temp_path).collect();
    let missing_folders = destinations.iter().flat_map(|Destination { entry, existing }| {
        entry.ancestors().skip(1).take_while(move |folder| !existing.starts_with(folder))
    });
    let missing_folders: BTreeSet<&Path> = missing_folders.collect();

    let mut script = Script::default();
    script.call("ts_begin", &[]);
    for folder in missing_folders {
        script.call("ts_note_folder", &[path_bytes(folder)]);
    }
    for (number, (write, (destination, temp_path))) in
        writes.iter().zip(destinations.iter().zip(&temp_paths)).enumerate()
    {
        let expected_sha256 = write.before.as_deref().map(sha256).unwrap_or_default();
        let action = action_of(write);
        let number = number.to_string();
        let entry = path_bytes(&destination.entry);
        script.call(
            "ts_expect",
            &[
                number.as_ref(),
                action.as_ref(),
                entry,
                path_bytes(temp_path),
                expected_sha256.as_ref(),
            ],
        );
        if let Some(bytes) = &write.after {
            // The new file takes its attributes from the file that is moved or replaced.
            let replaced: &[u8] = if write.replaces_link { b"" } else { entry };
            let attributes_from = write.moved_from.as_deref().map_or(replaced, path_bytes);
            script.call("ts_stage", &[path_bytes(temp_path), attributes_from]);
            script.append(path_bytes(temp_path), bytes);
            script.call("ts_sync", &[path_bytes(temp_path)]);
        }
    }
    script.call("ts_commit", &[]);
    script
}
