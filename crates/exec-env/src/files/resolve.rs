//! Resolves the links in a path one at a time. Unlike `canonicalize`, this works for a path that
//! does not exist, and reports every entry on the way.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

/// The most links that one path may pass through, as on Linux.
const MAX_LINKS: usize = 40;

/// How many entries of a folder [`links_in`] looks at.
const MAX_ENTRIES: usize = 256;

#[derive(Debug, Clone)]
pub(crate) struct Resolved {
    /// The path with no link and no `..` in it.
    pub(crate) real: PathBuf,
    /// Every entry on the way. Replacing any of them would make the path lead elsewhere.
    pub(crate) trail: Vec<PathBuf>,
    /// The entries of `trail` that are links.
    pub(crate) links: Vec<PathBuf>,
}

pub(crate) fn resolve(path: &Path) -> io::Result<Resolved> {
    resolve_with(path, &|entry| fs::read_link(entry).ok())
}

/// Resolves `path` in another view of the files. `read_link` returns the target of an entry that is
/// a link in that view.
pub(crate) fn resolve_with(path: &Path, read_link: &ReadLink<'_>) -> io::Result<Resolved> {
    let mut resolved = Resolved { real: "/".into(), trail: Vec::new(), links: Vec::new() };
    resolved.follow(path, read_link)?;
    Ok(resolved)
}

type ReadLink<'a> = dyn Fn(&Path) -> Option<PathBuf> + 'a;

impl Resolved {
    fn follow(&mut self, path: &Path, read_link: &ReadLink<'_>) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => self.real = "/".into(),
                Component::ParentDir => _ = self.real.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => self.enter(self.real.join(name), read_link)?,
            }
        }
        Ok(())
    }

    fn enter(&mut self, entry: PathBuf, read_link: &ReadLink<'_>) -> io::Result<()> {
        self.trail.push(entry.clone());
        let Some(target) = read_link(&entry) else {
            self.real = entry;
            return Ok(());
        };
        if self.links.len() == MAX_LINKS {
            return Err(rustix::io::Errno::LOOP.into());
        }
        self.links.push(entry);
        self.follow(&target, read_link)
    }
}

/// Returns the links among a folder's first entries.
pub(crate) fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().take(MAX_ENTRIES).flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|link| link.path())
}
