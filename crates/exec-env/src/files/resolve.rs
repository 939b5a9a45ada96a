//! Follows a path's links by hand, since it need not exist and the way there matters too.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// How many entries of a folder are checked for links that lead out of it.
const MAX_ENTRIES: usize = 256;

#[derive(Debug)]
pub(crate) struct Resolved {
    /// The path with no link and no `..` in it.
    pub(crate) real: PathBuf,
    /// Every entry on the way. Replacing any of them would make the path lead elsewhere.
    pub(crate) trail: Vec<PathBuf>,
    /// Those entries that are links.
    pub(crate) links: Vec<PathBuf>,
}

pub(crate) fn resolve(path: &Path) -> io::Result<Resolved> {
    let mut resolved = Resolved { real: "/".into(), trail: Vec::new(), links: Vec::new() };
    resolved.follow(path)?;
    Ok(resolved)
}

impl Resolved {
    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => self.real = "/".into(),
                Component::ParentDir => _ = self.real.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => self.enter(self.real.join(name))?,
            }
        }
        Ok(())
    }

    fn enter(&mut self, entry: PathBuf) -> io::Result<()> {
        self.trail.push(entry.clone());
        let Ok(target) = fs::read_link(&entry) else {
            self.real = entry;
            return Ok(());
        };
        if self.links.len() == MAX_LINKS {
            return Err(rustix::io::Errno::LOOP.into());
        }
        self.links.push(entry);
        self.follow(&target)
    }
}

/// The links among a folder's first entries.
pub(crate) fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().take(MAX_ENTRIES).flatten();
    entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_symlink())).map(|it| it.path())
}
