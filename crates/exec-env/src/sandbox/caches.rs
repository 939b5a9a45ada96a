//! A project's own caches for package managers. Sandboxed commands never write the user's.

use std::{
    collections::BTreeMap,
    ffi::{CStr, OsString},
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::Policy;
use crate::files::resolve;

/// Where a command finds them. The sandbox's `/dev` is our own, so no folder of the user's is needed.
pub(crate) const MOUNTED_AT: &CStr = c"/dev/cache";

/// The variable that moves a cache, its usual place in the home, and the folders in it that builds
/// read from. Those keep their paths and what the user has fetched, under a layer that takes all
/// writes, since a build at another path would start from nothing. Any other cache is moved.
const CACHES: [(&str, Option<&str>, &[&str]); 8] = [
    ("CARGO_HOME", Some(".cargo"), &["registry", "git"]),
    ("GOPATH", Some("go"), &["pkg"]),
    ("GOMODCACHE", None, &[""]),
    ("GOCACHE", Some(".cache/go-build"), &[]),
    ("npm_config_cache", Some(".npm"), &[]),
    ("PIP_CACHE_DIR", Some(".cache/pip"), &[]),
    ("UV_CACHE_DIR", Some(".cache/uv"), &[]),
    ("UV_TOOL_DIR", Some(".local/share/uv/tools"), &[]),
];

/// What one command gets. All paths are resolved.
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(crate) struct Caches {
    pub(crate) moved: PathBuf,
    pub(crate) layers: Vec<Layer>,
    work: TempDir,
}

#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(crate) struct Layer {
    /// The user's folder.
    pub(crate) lower: PathBuf,
    pub(crate) upper: PathBuf,
    /// The kernel needs one of these for each mount.
    pub(crate) work: PathBuf,
}

impl Caches {
    /// Prepares those in `folder`, and points `variables` at them.
    pub(crate) fn new(
        folder: &Path,
        home: Option<&Path>,
        policy: &Policy,
        variables: &mut BTreeMap<OsString, OsString>,
    ) -> io::Result<Self> {
        let (moved, work) = (made(&folder.join("moved"))?, made(&folder.join("work"))?);
        let mut caches = Self { moved, layers: Vec::new(), work: tempfile::tempdir_in(work)? };
        let mut moves = Vec::new();
        for (variable, usual, read_from) in CACHES {
            let named = variables.iter().find(|(name, _)| name.eq_ignore_ascii_case(variable));
            let named = named.and_then(|(_, value)| std::env::split_paths(value).next());
            let place = named.filter(|it| it.is_absolute()).or_else(|| Some(home?.join(usual?)));
            let Some(place) = place.and_then(|it| resolve(&it).ok()).map(|it| it.real) else {
                continue;
            };
            if read_from.is_empty() || !place.is_dir() {
                moves.extend((!policy.covers(&place)).then_some(variable));
                continue;
            }
            for below in read_from {
                let _ =
                    caches.lay(&place.join(below), folder, &format!("{variable}-{below}"), policy);
            }
        }
        for variable in moves {
            variables.retain(|name, _| !name.eq_ignore_ascii_case(variable));
            variables.insert(
                variable.into(),
                format!("{}/{variable}", MOUNTED_AT.to_string_lossy()).into(),
            );
        }
        // No hard link leads from one mount to another, and uv would warn of that each time.
        variables.entry("UV_LINK_MODE".into()).or_insert("copy".into());
        Ok(caches)
    }

    /// A folder that the user has opened to commands gets no layer.
    fn lay(&mut self, lower: &Path, folder: &Path, name: &str, policy: &Policy) -> io::Result<()> {
        let lower = resolve(lower)?.real;
        let mut taken = policy.roots.iter().chain(self.layers.iter().map(|it| &it.lower));
        if !taken.any(|other| lower.starts_with(other) || other.starts_with(&lower)) {
            fs::create_dir_all(&lower)?;
            let (upper, work) = (made(&folder.join(name))?, made(&self.work.path().join(name))?);
            self.layers.push(Layer { lower, upper, work });
        }
        Ok(())
    }
}

impl Drop for Caches {
    /// The kernel leaves folders there that not even their owner may enter.
    fn drop(&mut self) {
        for layer in &self.layers {
            for inner in ["work", "work/incompat", "work/incompat/volatile"] {
                let _ = fs::set_permissions(layer.work.join(inner), Permissions::from_mode(0o700));
            }
        }
    }
}

fn made(folder: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    folder.canonicalize()
}
