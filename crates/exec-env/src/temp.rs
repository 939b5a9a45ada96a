//! How the file tools learn which folder an environment's commands get as `TMPDIR`.
//!
//! Tools reach an environment only through its traits, so they ask as they would about a link: they
//! probe a name that our own environments resolve, and that any other finds missing.

use std::path::PathBuf;

use turn_core::{Environment, Finding, Probe};

const NAME: &str = "/$TMPDIR";

pub(crate) async fn find(environment: &dyn Environment) -> Option<PathBuf> {
    match environment.inspect(&[Probe::List { path: NAME.into(), limit: 0 }]).await.ok()?.pop()? {
        Finding::Folder { resolved, .. } => Some(resolved),
        _ => None,
    }
}

/// The findings, if `probes` come from [`find`].
pub(crate) fn answer(
    probes: &[Probe],
    temp: impl FnOnce() -> Option<PathBuf>,
) -> Option<Vec<Finding>> {
    let is_asked = matches!(probes, [Probe::List { path, limit: 0 }] if path.as_os_str() == NAME);
    let resolved = is_asked.then(temp)??;
    Some(vec![Finding::Folder { resolved, names: Vec::new(), cut: true }])
}
