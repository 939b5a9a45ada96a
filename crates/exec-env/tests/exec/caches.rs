//! Package managers can write their caches, and those are never the user's.

use std::path::Path;

use turn_core::Permissions;

use crate::bench::{Bench, assert_fails, confined};

/// The user's home is `../outside`, and no variable moves a cache from there.
fn with_caches_in(folder: &Path) -> Bench {
    let bench = Bench::local_with(|local| {
        local
            .keeping_caches_in(folder)
            .editing_variables(|all| all.retain(|name, _| name == "PATH"))
    });
    bench.put("../outside/.cargo/registry/fetched", "the user's\n");
    bench
}

const MOVED: &str = "$npm_config_cache $PIP_CACHE_DIR $UV_CACHE_DIR $GOCACHE $GOPATH";

#[tokio::test]
async fn what_a_command_caches_lasts_for_the_project_alone() {
    let [ours, others] =
        [(); 2].map(|()| tempfile::Builder::new().prefix("a,b:c").tempdir().unwrap());
    let Some(bench) = confined(with_caches_in(ours.path())).await else { return };
    let each =
        format!("set -eu; for it in {MOVED} ../outside/.cargo/registry ../outside/.cargo/git; do");
    bench.shell(&format!("{each} mkdir -p $it; printf x >$it/new; done")).await.unwrap();

    let read = format!("{each} cat $it/new; done");
    assert_eq!(with_caches_in(ours.path()).shell(&read).await.unwrap(), "xxxxxxx");
    assert_fails(with_caches_in(others.path()).shell(&read).await, "No such file");
    assert_eq!(bench.shell(&format!("ls -A {:?}", ours.path())).await.unwrap(), "");
    assert_eq!(std::fs::read_dir(ours.path().join("work")).unwrap().count(), 0);
}

#[tokio::test]
async fn the_users_own_cache_is_never_written() {
    let folder = tempfile::tempdir().unwrap();
    let Some(bench) = confined(with_caches_in(folder.path())).await else { return };
    let fetched = "../outside/.cargo/registry/fetched";
    // Some file systems take no layer, and a command then starts from an empty cache.
    let is_layered = bench.shell("cat /proc/mounts").await.unwrap().contains("registry overlay");
    assert_eq!(bench.shell(&format!("cat {fetched}")).await.is_ok(), is_layered);

    bench.shell(&format!("echo poison >{fetched}")).await.unwrap();
    assert_eq!(bench.text(fetched), "the user's\n");
    assert_fails(bench.shell("touch ../outside/.cargo/config.toml").await, "Read-only");
}

#[tokio::test]
async fn a_cache_that_the_user_has_opened_is_shared() {
    let folder = tempfile::tempdir().unwrap();
    let Some(mut bench) = confined(with_caches_in(folder.path())).await else { return };
    bench.permit(Permissions::default().writable_roots(["~/.cargo", "~/.npm"]));
    let write = "echo \"[$npm_config_cache]\" >../outside/.cargo/registry/new";
    bench.shell(write).await.unwrap();
    assert_eq!(bench.text("../outside/.cargo/registry/new"), "[]\n");
}
