//! Reads a remote file, and writes a batch: one exchange to resolve the paths, one to commit.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use turn_core::{Access, FileRead, FileWrite, Finding, MachineError, Probe, SandboxMode};

use super::{
    inspect,
    link::{Record, path_from},
    script::{Script, raw},
    workers::Workers,
};
use crate::{
    failure::{cannot_read, cannot_write, check_distinct, content_of},
    files::{action_of, sha256},
    sandbox::Policy,
};

pub(super) async fn read(
    workers: &Workers,
    path: &Path,
    limit: usize,
) -> Result<Option<FileRead>, MachineError> {
    let probes = [Probe::Read { path: path.to_owned(), limit, within: None }];
    let (mut script, asked_at) = (inspect::script(&probes), SystemTime::now());
    script.call("ts_status", &[raw(path)]);
    let mut records = workers.ask(&script, |why| cannot_read(path, why)).await?;
    let status = records.pop().ok_or_else(|| cannot_read(path, "its answer is garbled"))?;
    let mut findings = inspect::findings(&probes, records).map_err(|why| cannot_read(path, why))?;
    Ok(content_of(findings.pop().unwrap_or(Finding::Missing), path, limit)?.map(|mut file| {
        let mut words = status.tag.split(' ');
        file.is_link = words.next() == Some("link");
        file.changed_at = age(words).and_then(|age| asked_at.checked_sub(age));
        file.real_path = Some(path_from(status.data));
        file
    }))
}

/// The most time that can lie between two readings of the remote's clock, which is not ours.
fn age<'a>(mut times: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let mut next = || {
        let time = times.next()?;
        // Some versions of `date` and `stat` know only whole seconds.
        let (seconds, nanos) = time.split_once('.').unwrap_or((time, ""));
        Some((Duration::from_secs(seconds.parse().ok()?), nanos.parse().ok()))
    };
    let (then, now) = (next()?, next()?);
    let then = then.0.checked_add(Duration::from_nanos(then.1.unwrap_or(0)))?;
    now.0.checked_add(Duration::from_nanos(now.1.unwrap_or(999_999_999)))?.checked_sub(then)
}

/// Finds where each write would land, checks that it may, and gives the script that makes them.
pub(super) async fn permit(
    workers: &Workers,
    writes: &[FileWrite],
    access: Access<'_>,
    is_sandbox: bool,
) -> Result<Script, MachineError> {
    let mut script = Script::default();
    script.call("ts_place", &[raw(access.cwd), b"through"]);
    for write in writes {
        let at_a_link = if write.follows_link() { "through" } else { "stop" };
        script.call("ts_place", &[raw(&write.path), at_a_link.as_bytes()]);
    }
    let mut records = workers.ask(&script, |why| cannot_write(access.cwd, why)).await?.into_iter();
    let mut destination = |path: &Path| {
        let destination = records.next().and_then(Destination::parse);
        destination.ok_or_else(|| cannot_write(path, "a link on the way leads nowhere"))
    };
    let policy = Policy { roots: vec![destination(access.cwd)?.entry], ..Policy::default() };
    let destinations: Vec<Destination> =
        writes.iter().map(|it| destination(&it.path)).collect::<Result<_, _>>()?;

    let entries = || destinations.iter().map(|it| it.entry.as_path());
    check_distinct(entries())?;
    if !is_sandbox || access.permissions.sandbox != SandboxMode::WorkspaceWrite {
        policy.check(entries(), access)?;
    }
    Ok(transaction(writes, &destinations))
}

pub(super) async fn commit(
    workers: &Workers,
    script: &Script,
    writes: &[FileWrite],
) -> Result<(), MachineError> {
    let records = workers.ask(script, MachineError::Unknown).await?;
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

struct Destination {
    /// What gets replaced or removed.
    entry: PathBuf,
    /// As much of that path as exists.
    existing: PathBuf,
}

impl Destination {
    fn parse(Record { data, .. }: Record) -> Option<Self> {
        let existing = path_from(data[..memchr::memchr(0, &data)?].to_vec());
        let entry = path_from(data.into_iter().filter(|byte| *byte != 0).collect());
        Some(Self { entry: entry.components().collect(), existing })
    }
}

fn transaction(writes: &[FileWrite], destinations: &[Destination]) -> Script {
    let spare =
        |it: &Destination| it.entry.with_file_name(format!(".turnstep-{:x}", fastrand::u64(..)));
    let spares: Vec<PathBuf> = destinations.iter().map(spare).collect();
    let missing = destinations.iter().flat_map(|Destination { entry, existing }| {
        entry.ancestors().skip(1).take_while(move |folder| !existing.starts_with(folder))
    });
    let missing: BTreeSet<&Path> = missing.collect();

    let mut script = Script::default();
    script.call("ts_begin", &[]);
    for folder in missing {
        script.call("ts_note_folder", &[raw(folder)]);
    }
    for (number, (write, (destination, spare))) in
        writes.iter().zip(destinations.iter().zip(&spares)).enumerate()
    {
        let sum = write.before.as_deref().map(sha256).unwrap_or_default();
        let action = action_of(write);
        let (number, entry) = (number.to_string(), raw(&destination.entry));
        script.call(
            "ts_expect",
            &[number.as_ref(), action.as_ref(), entry, raw(spare), sum.as_ref()],
        );
        if let Some(bytes) = &write.after {
            let own: &[u8] = if write.replaces_link { b"" } else { entry };
            script.call("ts_stage", &[raw(spare), write.moved_from.as_deref().map_or(own, raw)]);
            script.append(raw(spare), bytes);
            script.call("ts_sync", &[raw(spare)]);
        }
    }
    script.call("ts_commit", &[]);
    script
}
