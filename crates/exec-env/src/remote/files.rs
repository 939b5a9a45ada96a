//! Reads a remote file, and writes a batch: one exchange to resolve the paths, one to commit.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use turn_core::{Access, FileWrite, Finding, MachineError, Probe, SandboxMode};

use super::{
    inspect,
    link::{Record, path_from},
    script::{Script, raw},
    workers::Workers,
};
use crate::{
    failure::{cannot_read, cannot_write, check_distinct, content_of},
    policy::Policy,
};

pub(super) async fn read(
    workers: &Workers,
    path: &Path,
    limit: usize,
) -> Result<Option<Bytes>, MachineError> {
    let probes = [Probe::Read { path: path.to_owned(), limit, within: None }];
    let records = workers.ask(&inspect::script(&probes), |why| cannot_read(path, why)).await?;
    let mut findings = inspect::findings(&probes, records).map_err(|why| cannot_read(path, why))?;
    content_of(findings.pop().unwrap_or(Finding::Missing), path, limit)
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
        let at_a_link = if write.after.is_some() { "through" } else { "stop" };
        script.call("ts_place", &[raw(&write.path), at_a_link.as_bytes()]);
    }
    let mut records = workers.ask(&script, |why| cannot_write(access.cwd, why)).await?.into_iter();
    let mut place = |path: &Path| {
        let place = records.next().and_then(Place::parse);
        place.ok_or_else(|| cannot_write(path, "a link on the way leads nowhere"))
    };
    let policy = Policy { roots: vec![place(access.cwd)?.entry], ..Policy::default() };
    let places: Vec<Place> = writes.iter().map(|it| place(&it.path)).collect::<Result<_, _>>()?;

    let entries = || places.iter().map(|place| place.entry.as_path());
    check_distinct(entries())?;
    if !is_sandbox || access.permissions.sandbox != SandboxMode::WorkspaceWrite {
        policy.check(entries(), access)?;
    }
    Ok(transaction(writes, &places))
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

struct Place {
    /// What gets replaced or removed.
    entry: PathBuf,
    /// As much of that path as exists.
    existing: PathBuf,
}

impl Place {
    fn parse(Record { data, .. }: Record) -> Option<Self> {
        let existing = path_from(data[..memchr::memchr(0, &data)?].to_vec());
        let entry = path_from(data.into_iter().filter(|byte| *byte != 0).collect());
        Some(Self { entry: entry.components().collect(), existing })
    }
}

fn transaction(writes: &[FileWrite], places: &[Place]) -> Script {
    let spare = |it: &Place| it.entry.with_file_name(format!(".turnstep-{:x}", fastrand::u64(..)));
    let spares: Vec<PathBuf> = places.iter().map(spare).collect();
    let missing = places.iter().flat_map(|Place { entry, existing }| {
        entry.ancestors().skip(1).take_while(move |folder| !existing.starts_with(folder))
    });
    let missing: BTreeSet<&Path> = missing.collect();

    let mut script = Script::default();
    script.call("ts_begin", &[]);
    for folder in missing {
        script.call("ts_note_folder", &[raw(folder)]);
    }
    for (number, (write, (place, spare))) in
        writes.iter().zip(places.iter().zip(&spares)).enumerate()
    {
        let sum = write.before.as_deref().map(sha256).unwrap_or_default();
        let action = match (&write.before, &write.after) {
            (_, None) => "remove",
            (None, _) => "create",
            _ => "replace",
        };
        let (number, entry) = (number.to_string(), raw(&place.entry));
        script.call(
            "ts_expect",
            &[number.as_ref(), action.as_ref(), entry, raw(spare), sum.as_ref()],
        );
        if let Some(bytes) = &write.after {
            script.call("ts_stage", &[raw(spare), write.moved_from.as_deref().map_or(entry, raw)]);
            script.append(raw(spare), bytes);
        }
    }
    script.call("ts_commit", &[]);
    script
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
