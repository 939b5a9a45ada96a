//! Puts hooks and settings that run programs out of git's sight. Nothing is deleted.

use std::{
    io::{self, Write},
    path::Path,
};

use rustix::fs::{AtFlags, Mode, chmodat, statat};

use crate::{
    files::folder::{self, Folder},
    git::config::{self, Setting, is_harmless},
};

/// Renames a hook or a pointer. Its path is resolved but for its own name.
pub(crate) fn entry(path: &Path) -> io::Result<()> {
    let aside = folder::free_name(path, "disarmed");
    folder::rename(path, &aside).or_else(|_| {
        // The command may have made the folder read-only.
        let (around, name) = Folder::around(path.parent().unwrap_or(path))?;
        let mode = Mode::from_raw_mode(statat(&around, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode);
        chmodat(&around, name, mode | Mode::RWXU, AtFlags::empty())?;
        folder::rename(path, &aside)
    })
}

/// Leaves only the harmless settings in a config file, and says whether it had others.
pub(crate) fn config(path: &Path, is_writable: impl Fn(&Path) -> bool) -> io::Result<bool> {
    // What a link leads to could be changed later, or be a file that the sandbox hides.
    let (settings, is_whole) =
        if path.is_symlink() { Default::default() } else { config::read(path) };
    let stays = |setting: &&Setting| match setting.name().as_str() {
        "core.worktree" => is_writable(&path.with_file_name("").join(&setting.value)),
        _ => is_harmless(setting),
    };
    let kept: Vec<String> = settings.iter().filter(stays).map(Setting::to_string).collect();
    if is_whole && kept.len() == settings.len() {
        return Ok(false);
    }
    entry(path)?;
    let (folder, name) = Folder::around(path)?;
    folder.create(name)?.write_all(kept.concat().as_bytes())?;
    Ok(true)
}
