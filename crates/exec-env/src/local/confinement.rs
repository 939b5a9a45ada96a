//! What one sandboxed program is held to, and the sweep that is owed when it has run.

use std::{io, path::PathBuf, sync::Arc};

use turn_core::{Access, SandboxMode};

use super::{
    Local, blocking, bounds::Bounds, covers::Covers, git::Sweep, guard::Guard, unfinished::Note,
};

#[derive(Default)]
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(super) struct Confinement {
    pub(super) bounds: Bounds,
    pub(super) covers: Covers,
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
}

impl Confinement {
    pub(super) async fn new(local: &Local, access: Access<'_>) -> io::Result<Self> {
        let (mut bounds, home) = (local.guarded_bounds(access).await?, local.users_home());
        let (guard, unfinished) = (local.shared.guard.clone(), local.unfinished.clone());
        let is_writing = access.permissions.sandbox == SandboxMode::WorkspaceWrite;
        let (cwd, has_network) = (access.cwd.to_owned(), access.permissions.network_access);
        blocking(move || {
            bounds.make_missing_roots();
            let covers = Covers::new(home.clone(), &cwd, &mut bounds);
            let sweep = Arc::new(Sweep::new(&bounds, home));
            let note = is_writing.then(|| unfinished.begin(sweep.fields())).transpose()?;
            let owed = note.map(|note| OwedSweep { guard, sweep, note });
            let has_network = is_writing && has_network;
            Ok(Self { bounds, covers, cwd, has_network, has_input: false, owed })
        })
        .await?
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
