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
    Local, blocking, bounds::Bounds, caches::Caches, covers::Covers, git::Sweep, guard::Guard,
    job::Namespaces, reach::Reach, unfinished::Note,
};

#[derive(Default)]
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(super) struct Confinement {
    pub(super) bounds: Bounds,
    pub(super) covers: Covers,
    pub(super) namespaces: Arc<Namespaces>,
    pub(super) cwd: PathBuf,
    pub(super) has_network: bool,
    /// Whether it keeps the input that it is given.
    pub(super) has_input: bool,
    /// There is none if nothing can be written.
    pub(super) owed: Option<OwedSweep>,
}

pub(super) struct OwedSweep {
    guard: Arc<Guard>,
    sweep: Arc<Sweep>,
    pub(super) note: Note,
    /// They are here because they must last as long as the command's last job.
    pub(super) caches: Option<Caches>,
}

impl Confinement {
    pub(super) async fn new(local: &Local, cwd: &Path, reach: &Reach) -> io::Result<Self> {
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
    pub(super) async fn with_caches(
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
    pub(super) async fn run(&self, adopts: bool) {
        let (guard, sweep) = (self.guard.clone(), self.sweep.clone());
        let _ = blocking(move || guard.sweep(&sweep, adopts)).await;
    }

    pub(super) fn settle(self) {
        self.note.finish();
    }
}
