//! Puts hooks and settings that run programs out of git's sight. Nothing is deleted.

use std::{
    io::{self, Write},
    path::Path,
};

use rustix::fs::{AtFlags, Mode, chmodat, statat};

use super::config::{self, Setting};
use crate::local::folder::{self, Folder};

/// New ways to run a program keep being added to git, so only what is known to run none stays.
const HARMLESS: &str = "advice.* branch.* color.* commit.gpgsign commit.verbose core.autocrlf \
    core.bare core.eol core.filemode core.ignorecase core.logallrefupdates core.longpaths \
    core.precomposeunicode core.quotepath core.repositoryformatversion core.safecrlf \
    core.sparsecheckout core.sparsecheckoutcone core.symlinks core.whitespace diff.algorithm \
    diff.renames extensions.* fetch.prune fetch.prunetags gc.auto index.* init.defaultbranch \
    lfs.repositoryformatversion log.date maintenance.auto merge.conflictstyle merge.ff pull.ff \
    pull.rebase push.autosetupremote push.default push.followtags rebase.autosquash \
    rebase.autostash remote.fetch remote.mirror remote.partialclonefilter remote.promisor \
    remote.prune remote.push remote.pushurl remote.tagopt remote.url rerere.enabled status.* \
    submodule.active submodule.branch submodule.url tag.gpgsign user.email user.name";

/// Renames a hook or a pointer. Its path is resolved but for its own name.
pub(super) fn entry(path: &Path) -> io::Result<()> {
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
pub(super) fn config(path: &Path, is_writable: impl Fn(&Path) -> bool) -> io::Result<bool> {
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

pub(super) fn is_harmless(setting: &Setting) -> bool {
    let names = [setting.name(), format!("{}.*", setting.section)];
    HARMLESS.split(' ').any(|it| names.iter().any(|name| name == it)) && !is_a_helper(setting)
}

/// An address such as `ext::sh` names a helper to run.
fn is_a_helper(setting: &Setting) -> bool {
    let helper = setting.value.split_once("::").map(|(helper, _)| helper);
    helper.is_some_and(|name| !name.contains(['/', '[', ' ']))
}
