//! Holds the file tools to the sandbox's rules.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use turn_core::{Access, FileRead, FileWrite, MachineError};

use crate::{
    FileStamp,
    failure::{cannot_read, cannot_write, check_distinct, too_large},
    files::{Resolved, folder, resolve, transaction::Write},
    git,
    sandbox::bounds::Bounds,
};

/// The folders of the user's home that can be read even if all of that home is protected.
const SKILLS: [&str; 2] = [".agents", ".codex/skills"];

/// Gives the file, and the links that it was reached by.
pub(super) fn read(
    path: &Path,
    limit: usize,
    protected: &[PathBuf],
    home: Option<&Path>,
) -> Result<Option<(FileRead, Vec<PathBuf>)>, MachineError> {
    let reading = || {
        let hidden = protected.iter().map(|path| Ok(resolve(path)?.real));
        let mut hidden = hidden.collect::<io::Result<Vec<_>>>()?;
        let Resolved { real, links, .. } = resolve(path)?;
        if let Some(home) = home.and_then(|home| resolve(home).ok()).map(|home| home.real)
            && SKILLS.iter().any(|folder| real.starts_with(home.join(folder)))
        {
            hidden.retain(|hidden| !home.starts_with(hidden));
        }
        let real = check_visible(real, &hidden)?;
        let Some(opened) = folder::open(&real)? else { return Ok(None) };
        let mut file = FileRead::from(Bytes::from(folder::read_past(&opened, limit)?));
        (file.is_link, file.changed_at) =
            (path.is_symlink(), Some(FileStamp::changed_at(&opened.metadata()?)));
        file.real_path = Some(real);
        io::Result::Ok(Some((file, links)))
    };
    match reading().map_err(|error| cannot_read(path, error))? {
        Some((file, _)) if file.bytes.len() > limit => Err(too_large(path, limit)),
        found => Ok(found),
    }
}

/// Finds where each write would land, and checks that it may.
pub(super) fn permit(
    writes: &[FileWrite],
    mut bounds: Bounds,
    access: Access<'_>,
) -> Result<Vec<Write>, MachineError> {
    let place = |write: &FileWrite| {
        let holder = resolve_visible(&write.path, &bounds.hidden)?;
        let entry = match write.path.parent().zip(write.path.file_name()) {
            Some((parent, name)) if !write.follows_link() => {
                resolve_visible(parent, &bounds.hidden)?.join(name)
            }
            _ => holder.clone(),
        };
        io::Result::Ok(Write { asked: write.clone(), holder, entry })
    };
    let writes = writes.iter().map(|it| place(it).map_err(|error| cannot_write(&it.path, error)));
    let writes: Vec<Write> = writes.collect::<Result<_, _>>()?;

    let entries = || writes.iter().map(|write| write.entry.as_path());
    check_distinct(entries())?;
    if let Some(path) = entries().find(|entry| bounds.hidden.iter().any(|it| it.starts_with(entry)))
    {
        return Err(cannot_write(path, "a protected folder belongs under it"));
    }
    // Git takes a folder of any name for a repository, if it has a repository's parts.
    let will_exist = |path: &Path| folder::exists(path) || entries().any(|it| it.starts_with(path));
    let folders: BTreeSet<&Path> = entries().flat_map(|entry| entry.ancestors().skip(1)).collect();
    for folder in folders {
        if git::has_the_parts(|name| will_exist(&folder.join(name))) && !bounds.is_opened(folder) {
            bounds.policy.sealed.insert(folder.to_owned());
        }
    }
    bounds.policy.check(entries(), access)?;
    Ok(writes)
}

fn resolve_visible(path: &Path, hidden: &[PathBuf]) -> io::Result<PathBuf> {
    check_visible(resolve(path)?.real, hidden)
}

/// File tools run in our own process, so `/proc` would give them our keys.
fn check_visible(real: PathBuf, hidden: &[PathBuf]) -> io::Result<PathBuf> {
    if real.starts_with("/proc") || is_on_procfs(&real) || is_inside(&real, hidden) {
        return Err(io::Error::other("it is protected, and no approval changes that"));
    }
    Ok(real)
}

/// Where the file system ignores case, or mounts a folder twice, only the inode gives it away.
fn is_inside(real: &Path, hidden: &[PathBuf]) -> bool {
    let identity = |path: &Path| rustix::fs::stat(path).ok().map(|it| (it.st_dev, it.st_ino));
    hidden.iter().any(|hidden| {
        real.starts_with(hidden)
            || identity(hidden)
                .is_some_and(|it| real.ancestors().any(|up| identity(up) == Some(it)))
    })
}

#[cfg(target_os = "linux")]
fn is_on_procfs(real: &Path) -> bool {
    rustix::fs::statfs(real).is_ok_and(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_on_procfs(_: &Path) -> bool {
    false
}
