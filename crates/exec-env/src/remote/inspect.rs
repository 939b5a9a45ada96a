//! A batch of probes as one script, and its reply as findings.

use std::path::Path;

use turn_core::{Finding, Probe};

use super::{
    link::{Record, path_from},
    script::{Script, raw},
};

pub(super) fn script(probes: &[Probe]) -> Script {
    // One more than the limit shows whether there is more. Some shells count in 32 bits.
    let past = |limit: &usize| (limit.min(&(1 << 30)) + 1).to_string();
    let mut script = Script::default();
    for probe in probes {
        match probe {
            Probe::Exists(path) => script.call("ts_exists", &[raw(path)]),
            Probe::List { path, limit } => {
                script.call("ts_list", &[raw(path), past(limit).as_ref()])
            }
            Probe::Read { path, limit, within } => {
                let within = raw(within.as_deref().unwrap_or(Path::new("")));
                script.call("ts_read", &[raw(path), past(limit).as_ref(), within])
            }
        };
    }
    script
}

pub(super) fn findings(probes: &[Probe], records: Vec<Record>) -> Result<Vec<Finding>, String> {
    let garbled = || "its answer is garbled".to_owned();
    if probes.len() != records.len() {
        return Err(garbled());
    }
    let findings = probes.iter().zip(records).map(|(probe, record)| finding(probe, record));
    findings.collect::<Option<_>>().ok_or_else(garbled)
}

fn finding(probe: &Probe, Record { tag, mut data }: Record) -> Option<Finding> {
    Some(match (tag.as_str(), probe) {
        ("missing", _) => Finding::Missing,
        ("exists", Probe::Exists(_)) => Finding::Exists,
        ("outside", Probe::Read { .. }) => Finding::Outside,
        ("file", Probe::Read { limit, .. }) => {
            let cut = data.len() > *limit;
            data.truncate(*limit);
            Finding::File { bytes: data.into(), cut }
        }
        ("folder" | "folder cut", Probe::List { limit, .. }) => {
            let mut fields = data.split(|byte| *byte == 0).map(|field| path_from(field.to_vec()));
            let resolved = fields.next()?;
            let mut names: Vec<_> = fields.take(*limit).map(Into::into).collect();
            names.sort();
            Finding::Folder { resolved, names, cut: tag == "folder cut" }
        }
        _ => Finding::Unreadable(tag.strip_prefix("unreadable ")?.to_owned()),
    })
}
