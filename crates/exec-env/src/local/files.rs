//! Holds the file tools to the sandbox's rules. Everything here blocks.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use turn_core::{Access, FileRead, FileWrite, MachineError};

use crate::{
    credentials,
    failure::{cannot_read, cannot_write, check_distinct, too_large},
    files::{FileStamp, Resolved, folder, is_within, resolve, transaction::ResolvedWrite},
    git,
    local_folder::SKILL_FOLDERS,
    sandbox::{Bounds, Sandbox, View},
};

/// Reads a file as a sandboxed command would see it.
pub(super) fn read(
    sandbox: &Sandbox,
    path: &Path,
    limit: usize,
    access: Access<'_>,
) -> Result<Option<FileRead>, MachineError> {
    let stores = sandbox.workspace.credential_stores(access.cwd);
    let try_read = || {
        let bounds = sandbox.plain_bounds(access)?;
        let view = sandbox.view_of([path], &bounds, &stores);
        let Resolved { real, links, .. } = view.resolve(path)?;
        let mut hidden = bounds.hidden;
        if let Some(home) = &sandbox.workspace.settings().home
            && let Ok(Resolved { real: home, .. }) = resolve(home)
            && SKILL_FOLDERS.iter().any(|folder| real.starts_with(home.join(folder)))
        {
            hidden.retain(|hidden| !home.starts_with(hidden));
        }
        check_visible(&real, &hidden)?;
        let Some(opened) = folder::open(&view.locate(&real))? else { return Ok(None) };
        let mut file = FileRead::from(Bytes::from(folder::read_past(&opened, limit)?));
        file.is_link = entry_of(path, &view).is_ok_and(|entry| entry != real);
        file.changed_at = Some(FileStamp::changed_at(&opened.metadata()?));
        file.real_path = Some(real);
        io::Result::Ok(Some((file, links)))
    };
    match try_read().map_err(|error| cannot_read(path, error))? {
        None => Ok(None),
        Some((file, _)) if file.bytes.len() > limit => Err(too_large(path, limit)),
        Some((file, _))
            if file.real_path.as_ref().is_some_and(|real| stores.tracked.contains(real)) =>
        {
            Ok(Some(file))
        }
        Some((file, links)) => {
            credentials::screen(file, &links, &stores.resolved(), access).map(Some)
        }
    }
}

/// Lists up to `limit` entries of a folder as a sandboxed command would see it.
pub(super) fn list(
    sandbox: &Sandbox,
    folder: &Path,
    limit: usize,
    access: Access<'_>,
) -> io::Result<Vec<OsString>> {
    let stores = sandbox.workspace.credential_stores(access.cwd);
    let bounds = sandbox.plain_bounds(access)?;
    let view = sandbox.view_of([folder], &bounds, &stores);
    let real = view.resolve(folder)?.real;
    check_visible(&real, &bounds.hidden)?;
    fs::read_dir(view.locate(&real))?.take(limit).map(|entry| Ok(entry?.file_name())).collect()
}

/// Finds where each write would land, and checks that it may.
pub(super) fn permit(
    sandbox: &Sandbox,
    writes: &[FileWrite],
    access: Access<'_>,
) -> Result<Vec<ResolvedWrite>, MachineError> {
    let mut bounds =
        sandbox.guarded_bounds(access).map_err(|error| cannot_write(access.cwd, error))?;
    let stores = sandbox.workspace.credential_stores(access.cwd);
    let view = sandbox.view_of(writes.iter().map(|write| write.path.as_path()), &bounds, &stores);
    let resolve_write = |write: &FileWrite| {
        let holder = view.resolve(&write.path)?.real;
        let entry =
            if write.follows_link() { holder.clone() } else { entry_of(&write.path, &view)? };
        check_visible(&holder, &bounds.hidden)?;
        check_visible(entry.parent().unwrap_or(&entry), &bounds.hidden)?;
        io::Result::Ok(ResolvedWrite { asked: write.clone(), holder, entry })
    };
    let resolved = writes
        .iter()
        .map(|write| resolve_write(write).map_err(|error| cannot_write(&write.path, error)));
    let mut writes: Vec<ResolvedWrite> = resolved.collect::<Result<_, _>>()?;

    let entries = writes.iter().map(|write| write.entry.as_path());
    check_distinct(entries.clone())?;
    let lasting: Vec<&Path> = entries.filter(|entry| !view.is_layered(entry)).collect();
    let holds_hidden = |entry: &&&Path| bounds.hidden.iter().any(|hidden| is_within(hidden, entry));
    if let Some(path) = lasting.iter().find(holds_hidden) {
        return Err(cannot_write(path, "a protected folder belongs under it"));
    }
    seal_new_repositories(&lasting, &mut bounds);
    bounds.policy.check(lasting, access)?;

    for ResolvedWrite { holder, entry, .. } in &mut writes {
        *holder = view.locate(holder);
        *entry = view.locate(entry);
    }
    Ok(writes)
}

/// Resolves all of `path` except its last name, which may be a link.
fn entry_of(path: &Path, view: &View) -> io::Result<PathBuf> {
    match path.parent().zip(path.file_name()) {
        Some((parent, name)) => Ok(view.resolve(parent)?.real.join(name)),
        None => Ok(view.resolve(path)?.real),
    }
}

/// Seals each folder that would have a repository's parts once `entries` exist, because git takes
/// such a folder for a repository whatever its name.
fn seal_new_repositories(entries: &[&Path], bounds: &mut Bounds) {
    let will_exist =
        |path: &Path| folder::exists(path) || entries.iter().any(|entry| entry.starts_with(path));
    let folders: BTreeSet<&Path> =
        entries.iter().flat_map(|entry| entry.ancestors().skip(1)).collect();
    for folder in folders {
        if git::has_the_parts(|name| will_exist(&folder.join(name))) && !bounds.is_opened(folder) {
            bounds.policy.sealed.insert(folder.to_owned());
        }
    }
}

/// File tools run in our own process, so `/proc` would give them our keys.
fn check_visible(real: &Path, hidden: &[PathBuf]) -> io::Result<()> {
    if real.starts_with("/proc") || is_on_procfs(real) || is_inside(real, hidden) {
        return Err(io::Error::other("it is protected, and no approval changes that"));
    }
    Ok(())
}

/// If a hidden folder is mounted in a second place, only its inode gives it away.
fn is_inside(real: &Path, hidden: &[PathBuf]) -> bool {
    let identity = |path: &Path| rustix::fs::stat(path).ok().map(|it| (it.st_dev, it.st_ino));
    hidden.iter().any(|hidden| {
        is_within(real, hidden)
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
