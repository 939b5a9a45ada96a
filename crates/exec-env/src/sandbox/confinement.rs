//! What one sandboxed program is held to, and the sweep that is owed when it has run.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use turn_core::{Access, SandboxMode};

use super::{
    bounds::Bounds,
    caches::Caches,
    covers::Covers,
    guard::{Guard, Sweep},
    job::Namespaces,
    reach::Reach,
};
use crate::{
    files::unfinished::Note,
    local::{Local, blocking},
};

#[derive(Default)]
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(crate) struct Confinement {
    pub(crate) bounds: Bounds,
    pub(crate) covers: Covers,
    pub(crate) namespaces: Arc<Namespaces>,
    pub(crate) cwd: PathBuf,
    pub(crate) has_network: bool,
    /// Whether it keeps the input that it is given.
    pub(crate) has_input: bool,
    /// There is none if nothing can be written.
    pub(crate) owed: Option<OwedSweep>,
}

pub(crate) struct OwedSweep {
    guard: Arc<Guard>,
    sweep: Arc<Sweep>,
    pub(crate) note: Note,
    /// They are here because they must last as long as the command's last job.
    pub(crate) caches: Option<Caches>,
}

impl Confinement {
    pub(crate) async fn new(local: &Local, cwd: &Path, reach: &Reach) -> io::Result<Self> {
        let (access, namespaces) =
            (Access::new(cwd, &reach.permissions), local.shared.namespaces.clone());
        let (mut bounds, home) = (local.guarded_bounds(access).await?, local.users_home());
        let (guard, unfinished) = (local.shared.guard.clone(), local.unfinished.clone());
        let is_writing = access.permissions.sandbox == SandboxMode::WorkspaceWrite;
        let (cwd, has_network) = (cwd.to_owned(), reach.has_network);
        blocking(move || {
            bounds.make_missing_roots();
            let covers = Covers::new(home.clone(), &cwd, &mut bounds);
            let sweep = Arc::new(Sweep::new(&bounds, home));
            let note = is_writing.then(|| unfinished.begin(sweep.fields())).transpose()?;
            let owed = note.map(|note| OwedSweep { guard, sweep, note, caches: None });
            Ok(Self { bounds, covers, namespaces, cwd, has_network, has_input: false, owed })
        })
        .await?
    }

    /// Adds the project's caches, and gives the variables that lead to them. If they cannot be made,
    /// the user's own can still be read.
    pub(crate) async fn with_caches(
        &mut self,
        local: &Local,
        variables: BTreeMap<OsString, OsString>,
    ) -> BTreeMap<OsString, OsString> {
        let Some((folder, owed)) = local.caches.clone().zip(self.owed.as_mut()) else {
            return variables;
        };
        let (home, policy, mut moved) =
            (local.users_home(), self.bounds.policy.clone(), variables.clone());
        let making = blocking(move || {
            Caches::new(&folder, home.as_deref(), &policy, &mut moved).map(|it| (it, moved))
        });
        let Ok(Ok((caches, moved))) = making.await else { return variables };
        owed.caches = Some(caches);
        moved
    }
}

impl OwedSweep {
    /// What a job made over hours may be the user's, so only a command's own end `adopts`.
    pub(crate) async fn run(&self, adopts: bool) {
        let (guard, sweep) = (self.guard.clone(), self.sweep.clone());
        let _ = blocking(move || guard.sweep(&sweep, adopts)).await;
    }

    pub(crate) fn settle(self) {
        self.note.finish();
    }
}
