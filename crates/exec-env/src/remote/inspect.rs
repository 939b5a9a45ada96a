//! Turns a batch of probes into one script, and the script's reply into findings.

use std::path::Path;

use turn_core::{Finding, Probe};

use super::{
    link::{Record, path_from_bytes},
    script::{Script, path_bytes},
};

/// Builds a script whose reply has one record for each probe.
pub(super) fn build_script(probes: &[Probe]) -> Script {
    // Asking for one more than the limit reveals whether the result is cut. The limit is capped
    // because some shells use 32-bit arithmetic.
    let one_past = |limit: &usize| (limit.min(&(1 << 30)) + 1).to_string();
    let mut script = Script::default();
    for probe in probes {
        match probe {
            Probe::Exists(path) => script.call("ts_exists", &[path_bytes(path)]),
            Probe::List { path, limit } => {
                script.call("ts_list", &[path_bytes(path), one_past(limit).as_ref()])
            }
            Probe::Read { path, limit, within } => {
                let within = path_bytes(within.as_deref().unwrap_or(Path::new("")));
                script.call("ts_read", &[path_bytes(path), one_past(limit).as_ref(), within])
            }
        };
    }
    script
}

/// Parses the reply to the script that [`build_script`] built for `probes`.
pub(super) fn parse_findings(
    probes: &[Probe],
    records: Vec<Record>,
) -> Result<Vec<Finding>, String> {
    let garbled = || "its answer is garbled".to_owned();
    if probes.len() != records.len() {
        return Err(garbled());
    }
    let findings = probes.iter().zip(records).map(|(probe, record)| parse_finding(probe, record));
    findings.collect::<Option<_>>().ok_or_else(garbled)
}

/// Returns `None` if the record is not a valid answer to `probe`.
fn parse_finding(probe: &Probe, Record { tag, mut data }: Record) -> Option<Finding> {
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
            let mut fields =
                data.split(|byte| *byte == 0).map(|field| path_from_bytes(field.to_vec()));
            let resolved = fields.next()?;
            let mut names: Vec<_> = fields.take(*limit).map(Into::into).collect();
            names.sort();
            Finding::Folder { resolved, names, cut: tag == "folder cut" }
        }
        _ => Finding::Unreadable(tag.strip_prefix("unreadable ")?.to_owned()),
    })
}
