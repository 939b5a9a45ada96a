//! Moves hooks, and settings that could run programs, to files that git ignores. Nothing is
//! deleted.

use std::{
    io::{self, Write},
    path::Path,
};

use rustix::fs::{AtFlags, Mode, chmodat, statat};

use crate::{
    files::folder::{self, Folder},
    git::config::{self, Setting, is_harmless},
};

/// Adds `.disarmed` to the name of a hook, a config file or a pointer file such as `.git`. The
/// parent of `path` must be resolved.
pub(crate) fn entry(path: &Path) -> io::Result<()> {
    let new_path = folder::free_name(path, "disarmed");
    folder::rename(path, &new_path).or_else(|_| {
        // The command may have made the folder read-only.
        let (parent, name) = Folder::around(path.parent().unwrap_or(path))?;
        let mode = Mode::from_raw_mode(statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode);
        chmodat(&parent, name, mode | Mode::RWXU, AtFlags::empty())?;
        folder::rename(path, &new_path)
    })
}

/// Replaces a config file with a copy that has only its harmless settings. Returns `false`, and
/// changes nothing, if the whole file is harmless.
pub(crate) fn config(path: &Path, is_writable: impl Fn(&Path) -> bool) -> io::Result<bool> {
    // A link is never read, because its target could change later or be a file that the sandbox
    // hides.
    let (settings, is_whole) =
        if path.is_symlink() { Default::default() } else { config::read(path) };
    let is_kept = |setting: &&Setting| match setting.name().as_str() {
        "core.worktree" => is_writable(&path.with_file_name("").join(&setting.value)),
        _ => is_harmless(setting),
    };
    let kept: Vec<String> = settings.iter().filter(is_kept).map(Setting::to_string).collect();
    if is_whole && kept.len() == settings.len() {
        return Ok(false);
    }
    entry(path)?;
    let (folder, name) = Folder::around(path)?;
    folder.create(name)?.write_all(kept.concat().as_bytes())?;
    Ok(true)
}
