//! The places where tools keep their caches. In the sandbox, each gets a [layer](super::layers).

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use crate::files::resolve;

/// Each row has a folder's usual place in the home, the variables that move it, and the subfolders
/// that are caches. If it names no subfolders, the whole folder is one.
///
/// Folders with settings or programs are left out, because a write there must not seem to work.
const CACHES: [(&str, &[&str], &str); 20] = [
    // This holds the caches of pip, uv, Go's builds, Yarn 1, Deno, Composer, ccache and many more.
    (".cache", &["XDG_CACHE_HOME"], ""),
    (".cache/go-build", &["GOCACHE"], ""),
    (".cache/pip", &["PIP_CACHE_DIR"], ""),
    (".cache/uv", &["UV_CACHE_DIR"], ""),
    (".cache/yarn", &["YARN_CACHE_FOLDER"], ""),
    (".bun/install/cache", &["BUN_INSTALL_CACHE_DIR"], ""),
    (".cargo", &["CARGO_HOME"], "git registry"),
    (".gradle", &["GRADLE_USER_HOME"], GRADLE),
    (".ivy2/cache", &[], ""),
    (".local/share/pnpm", &["PNPM_HOME"], "store"),
    (PNPM_STORE, &PNPM_STORE_VARIABLES, ""),
    (".local/share/uv/tools", &["UV_TOOL_DIR"], ""),
    (".local/state/pnpm", &[], ""),
    (".m2", &[], "repository wrapper"),
    (".npm", &["npm_config_cache"], ""),
    (".nuget/packages", &["NUGET_PACKAGES"], ""),
    (".pub-cache/hosted", &[], ""),
    (".yarn/berry", &["YARN_GLOBAL_FOLDER"], ""),
    ("go", &["GOPATH"], "pkg"),
    ("go/pkg/mod", &["GOMODCACHE"], ""),
];

const GRADLE: &str = ".tmp caches daemon jdks native notifications workers wrapper";

const JAVA: [&str; 3] = [".gradle", ".ivy2", ".m2"];

const PNPM_STORE: &str = ".local/share/pnpm/store";
/// Versions of pnpm before 11 read the second one.
const PNPM_STORE_VARIABLES: [&str; 2] = ["pnpm_config_store_dir", "npm_config_store_dir"];

/// The variables that move a part of the home which holds some of those folders.
const BASE_FOLDERS: [(&str, &str); 4] = [
    (".bun", "BUN_INSTALL"),
    (".cache", "XDG_CACHE_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".local/state", "XDG_STATE_HOME"),
];

type Variables = BTreeMap<OsString, OsString>;

/// Where one cache is. It need not exist.
#[derive(Debug, Clone)]
pub(super) struct Place {
    /// The cache's usual path in the home.
    pub(super) usual: PathBuf,
    /// Its resolved path on this machine.
    pub(super) path: PathBuf,
}

/// Returns the caches for commands with these `variables`. None of them lies inside another.
pub(super) fn places(
    home: Option<&Path>,
    account_home: Option<&Path>,
    variables: &Variables,
) -> Vec<Place> {
    let mut places: Vec<Place> = Vec::new();
    for (usual, moved_by, subfolders) in CACHES {
        let moved = moved_by.iter().find_map(|name| folder_in(variables, name));
        // A row for a folder inside an earlier one only matters if its own variable has moved it.
        if moved.is_none() && places.iter().any(|place| Path::new(usual).starts_with(&place.usual))
        {
            continue;
        }
        let in_base_folder = BASE_FOLDERS.iter().find_map(|(base, name)| {
            Some(folder_in(variables, name)?.join(Path::new(usual).strip_prefix(base).ok()?))
        });
        let Some(folder) = moved.or(in_base_folder).or_else(|| Some(home?.join(usual))) else {
            continue;
        };
        for subfolder in subfolders.split(' ') {
            let Ok(resolved) = resolve(&folder.join(subfolder)) else { continue };
            let usual = Path::new(usual).join(subfolder).components().collect();
            places.retain(|place| place.usual != usual);
            places.push(Place { usual, path: resolved.real });
        }
    }
    // Java ignores `HOME`, and containers often set that to another folder than the account's.
    if let Some((home, account_home)) = home.zip(account_home).filter(|(one, other)| one != other) {
        let of_java =
            places.iter().filter(|place| JAVA.iter().any(|it| place.usual.starts_with(it)));
        let in_home = of_java.filter(|place| place.path == home.join(&place.usual));
        let in_account = in_home.filter_map(|Place { usual, .. }| {
            let path = resolve(&account_home.join(usual)).ok()?.real;
            Some(Place { usual: Path::new("account").join(usual), path })
        });
        places.extend(in_account.collect::<Vec<_>>());
    }
    places.retain(|place| home.is_none_or(|home| !home.starts_with(&place.path)));
    places.sort_by(|one, other| one.path.cmp(&other.path));
    places.dedup_by(|inner, outer| inner.path.starts_with(&outer.path));
    places
}

/// Returns the home folder of this user's account, if `/etc/passwd` has it.
pub(super) fn account_home() -> Option<PathBuf> {
    let user_id = rustix::process::geteuid().as_raw().to_string();
    let accounts = fs::read_to_string("/etc/passwd").ok()?;
    let mut entries = accounts.lines().map(|line| line.split(':').collect::<Vec<_>>());
    Some(entries.find(|fields| fields.get(2) == Some(&&*user_id))?.get(5)?.into())
}

/// Sets the variables that tools need because a layer is a mount of its own, to which no hard link
/// can lead from the workspace.
pub(super) fn set_variables(places: &[Place], script: &str, variables: &mut Variables) {
    // uv would warn each time that it has to copy.
    variables.entry("UV_LINK_MODE".into()).or_insert("copy".into());
    // pnpm would start a second store inside the workspace, and then refuse the user's packages.
    if let Some(store) = places.iter().find(|place| place.usual == Path::new(PNPM_STORE)) {
        let [current, older] = PNPM_STORE_VARIABLES;
        // npm also reads the older variable, and warns that it does not know it.
        for name in [current].into_iter().chain(script.contains("pnpm").then_some(older)) {
            variables.entry(name.into()).or_insert(store.path.clone().into());
        }
    }
}

/// Returns the absolute path in a variable. Like npm, this ignores the case of its name.
fn folder_in(variables: &Variables, name: &str) -> Option<PathBuf> {
    let (_, value) =
        variables.iter().find(|(other, _)| other.eq_ignore_ascii_case(OsStr::new(name)))?;
    env::split_paths(value).next().filter(|path| path.is_absolute())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths_with(variables: &[(&str, &str)]) -> Vec<PathBuf> {
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        places(Some(Path::new("/nowhere")), None, &variables)
            .into_iter()
            .map(|place| place.path)
            .collect()
    }

    #[test]
    fn java_also_gets_its_caches_in_the_accounts_home() {
        let all = places(
            Some(Path::new("/home-variable")),
            Some(Path::new("/account")),
            &Variables::new(),
        );
        let has = |path: &str| all.iter().any(|place| place.path == Path::new(path));
        assert!(
            has("/account/.m2/repository")
                && has("/home-variable/.m2/repository")
                && !has("/account/.npm")
        );
    }

    #[test]
    fn variables_move_a_cache_or_the_folder_around_it() {
        let usual = paths_with(&[]);
        let moved = paths_with(&[
            ("GOCACHE", "/builds"),
            ("GOPATH", "/go:/second"),
            ("NPM_CONFIG_CACHE", "/npm"),
            ("PNPM_HOME", "/pnpm"),
            ("XDG_DATA_HOME", "/data"),
            ("CARGO_HOME", "relative"),
        ]);
        let added: Vec<_> = moved.iter().filter(|path| !usual.contains(path)).collect();
        assert_eq!(
            added,
            ["/builds", "/data/uv/tools", "/go/pkg", "/npm", "/pnpm/store"].map(Path::new)
        );
        assert_eq!(moved.len(), usual.len() + 1);
    }
}
