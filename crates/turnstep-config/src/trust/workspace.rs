//! The folders that the agent can write, and since when it has been able to.

use std::{
    fs::{self, DirBuilder, File, Metadata},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use sha2::{Digest, Sha256};
use turnstep::exec::FileStamp;

use crate::{Dirs, settings::Settings};

/// Nanoseconds since 1970.
pub(crate) type Moment = u64;

/// All roots are resolved.
pub(crate) struct Workspace {
    roots: Vec<PathBuf>,
    /// Holds an empty file for each root that a session has run in.
    marks: PathBuf,
}

impl Workspace {
    pub(crate) fn new(dirs: &Dirs, settings: &Settings) -> Self {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let more = settings.permissions().writable_paths(&dirs.cwd, home.as_deref()).into_iter();
        // With all of the user's home writable, every program of theirs would count as the project's.
        let is_narrow = |root: &PathBuf| !home.as_ref().is_some_and(|home| home.starts_with(root));
        let project =
            [dirs.project_root(), &dirs.cwd].map(Path::to_owned).into_iter().find(is_narrow);
        let more = more.filter_map(|root| root.canonicalize().ok()).filter(is_narrow);
        Self {
            roots: project.into_iter().chain(more).collect(),
            marks: dirs.home.join("workspaces"),
        }
    }

    /// Notes that from now on, what changes here may be the agent's doing.
    pub(crate) fn enter(&self) -> io::Result<()> {
        for mark in self.roots.iter().map(|root| self.mark_of(root)).filter(|mark| !mark.exists()) {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.marks)?;
            File::options().append(true).create(true).open(mark)?;
        }
        Ok(())
    }

    /// When a session first could write here, if one ever could.
    pub(super) fn entered_at(&self) -> Option<Moment> {
        let marks = self.roots.iter().flat_map(|root| root.ancestors()).map(|it| self.mark_of(it));
        let times = marks.filter_map(|mark| fs::metadata(mark).ok()?.modified().ok());
        times.min().map(moment)
    }

    /// The root in which the agent could change what `path` leads to.
    pub(super) fn root_of(&self, path: &Path) -> Option<&Path> {
        let real = path.ancestors().find_map(|part| part.canonicalize().ok());
        let links = path.ancestors().filter(|part| part.is_symlink());
        let holders = links.filter_map(|link| link.parent()?.canonicalize().ok());
        real.into_iter().chain(holders).find_map(|place| self.root_holding(&place))
    }

    /// When the file at `path`, or a link on the way to it, last changed here.
    pub(super) fn changed_at(&self, path: &Path) -> Option<Moment> {
        let (mut pending, mut newest) = (vec![path.to_owned()], None);
        // As many links as Linux follows.
        for _ in 0..40 {
            let Some(path) = pending.pop() else { break };
            for part in path.ancestors() {
                let Ok(metadata) = part.symlink_metadata() else { continue };
                let folder = part.parent().and_then(|folder| folder.canonicalize().ok());
                if !metadata.is_dir() && folder.is_some_and(|it| self.root_holding(&it).is_some()) {
                    newest = newest.max(Some(changed_at(&metadata)));
                }
                pending.extend(part.read_link().ok().map(|target| part.with_file_name(target)));
            }
        }
        newest
    }

    pub(super) fn root_holding(&self, real: &Path) -> Option<&Path> {
        self.roots.iter().find(|root| real.starts_with(root)).map(PathBuf::as_path)
    }

    fn mark_of(&self, root: &Path) -> PathBuf {
        self.marks.join(hex::encode(&Sha256::digest(root.as_os_str().as_encoded_bytes())[..8]))
    }
}

pub(super) fn moment(time: SystemTime) -> Moment {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(Moment::MAX)
}

pub(super) fn changed_at(metadata: &Metadata) -> Moment {
    moment(FileStamp::changed_at(metadata))
}
