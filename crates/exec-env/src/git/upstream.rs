//! Stores the upstream that a command has set for a branch.
//!
//! Git keeps a branch's upstream in the repository's config, which commands may not write. A command
//! that may set one gets a private copy of the config. Afterwards, only the upstreams are copied
//! from there to the real file.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use rustix::fs::AtFlags;

use super::config::{self, Setting};
use crate::files::folder::{self, Folder};

/// Applies the changes of upstream between `original` and `edited` to the config at `path`. Returns
/// the names of the other settings that differ, which are not stored.
pub(crate) fn copy_upstreams(path: &Path, original: &str, edited: &str) -> io::Result<Vec<String>> {
    let (original, (edited, is_valid)) = (config::parse(original).0, config::parse(edited));
    if !is_valid {
        return Err(io::Error::other("the command left it in a form that git cannot read"));
    }
    let is_allowed = |setting: &&Setting| is_upstream(setting, &original);
    let (added, refused): (Vec<_>, Vec<_>) =
        edited.iter().filter(|setting| !original.contains(setting)).partition(is_allowed);
    let (mut removed, kept): (Vec<_>, Vec<_>) =
        original.iter().filter(|setting| !edited.contains(setting)).partition(is_allowed);

    // Half an upstream is worse than none, so a branch keeps its old one if any part is refused.
    let is_whole = |setting: &&Setting| {
        !refused.iter().any(|other| names_upstream(other) && other.subsection == setting.subsection)
    };
    removed.retain(is_whole);
    let added: Vec<_> = added.into_iter().filter(is_whole).collect();
    if !added.is_empty() || !removed.is_empty() {
        rewrite(path, &removed, &added)?;
    }
    let mut names: Vec<_> = refused.into_iter().chain(kept).map(Setting::name).collect();
    names.sort();
    names.dedup();
    Ok(names)
}

fn names_upstream(setting: &Setting) -> bool {
    setting.subsection.is_some() && ["branch.remote", "branch.merge"].contains(&&*setting.name())
}

/// A branch's remote could also be a URL, which would let the user's next `git push` go anywhere. So
/// it must be the name of a remote in `config`, or `.` for the repository itself.
fn is_upstream(setting: &Setting, config: &[Setting]) -> bool {
    let is_remote = |name: &str| {
        config.iter().any(|it| it.section == "remote" && it.subsection.as_deref() == Some(name))
    };
    let value = setting.value.as_str();
    names_upstream(setting)
        && match setting.key.as_str() {
            "remote" => value == "." || is_remote(value),
            _ => value.starts_with("refs/") && !value.contains(char::is_whitespace),
        }
}

/// Edits the config while holding git's own lock on it.
fn rewrite(path: &Path, removed: &[&Setting], added: &[&Setting]) -> io::Result<()> {
    let lock = path.with_added_extension("lock");
    let (parent, name) = Folder::around(&lock)?;
    parent.create(name)?;
    let outcome = std::fs::read_to_string(path).and_then(|text| {
        let mut text = config::without(&text, removed);
        config::append(&mut text, added);
        // Renaming a new file into place would detach the mounts that protect the config from
        // running jobs, so it is written in place.
        let mut file = File::options().write(true).open(path)?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)
    });
    folder::remove(&lock, AtFlags::empty())?;
    outcome
}
