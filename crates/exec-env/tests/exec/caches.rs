//! Commands can write `/tmp` and the caches of their tools, and the user's files there never change.

use std::{fs, os::unix::net::UnixListener, path::Path};

use turn_core::Permissions;

use crate::bench::{Bench, REFUSED, Tether, assert_fails, confined};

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

/// The home has only the first of these.
const CACHES: &str = ".cargo/registry .cargo/git .cache/any-tool .npm go/pkg/mod .m2/repository \
    .gradle/caches .local/share/pnpm/store .yarn/berry .bun/install/cache";

#[tokio::test]
async fn what_a_command_caches_lasts_for_the_project_alone() {
    let [ours, others] =
        [(); 2].map(|()| tempfile::Builder::new().prefix("a,b:c").tempdir().unwrap());
    let Some(bench) = confined(with_caches_in(ours.path())).await else { return };
    let each = format!("set -eu; cd ../outside; for it in {CACHES}; do");
    bench.shell(&format!("{each} mkdir -p $it; printf x >$it/new; done")).await.unwrap();
    assert_eq!(bench.shell(&format!("ls -A {:?}", ours.path())).await.unwrap(), "");
    bench.local.as_ref().unwrap().shutdown().await;
    assert_eq!(fs::read_dir(ours.path().join("work")).unwrap().count(), 0);
    assert_eq!(fs::read_dir(bench.path("../outside")).unwrap().count(), 1);
    assert_eq!(fs::read_dir(bench.path("../outside/.cargo")).unwrap().count(), 1);

    // Where the folder cannot take an overlay's writes, those to an existing cache are not kept.
    let read = format!("{each} [ $it = .cargo/registry ] || cat $it/new; done");
    assert_eq!(with_caches_in(ours.path()).shell(&read).await.unwrap(), "xxxxxxxxx");
    assert_fails(with_caches_in(others.path()).shell(&read).await, "No such file");
}

#[tokio::test]
async fn the_users_own_cache_is_read_and_never_written() {
    let folder = tempfile::tempdir().unwrap();
    let Some(bench) = confined(with_caches_in(folder.path())).await else { return };
    let fetched = "../outside/.cargo/registry/fetched";
    assert_eq!(bench.shell(&format!("cat {fetched}")).await.unwrap(), "the user's\n");
    bench.shell(&format!("echo poison >{fetched}")).await.unwrap();
    assert_eq!(bench.text(fetched), "the user's\n");
    assert!(bench.read(fetched).await.unwrap().contains("poison"));
}

#[tokio::test]
async fn the_rest_of_the_home_is_visible_and_read_only() {
    let folder = tempfile::tempdir().unwrap();
    let Some(bench) = confined(with_caches_in(folder.path())).await else { return };
    bench.put("../outside/.profile", "old\n");
    bench.link("../outside/link", ".profile");
    assert_eq!(bench.shell("cat ../outside/link").await.unwrap(), "old\n");
    for path in [".profile", "new", ".cargo/config.toml", ".gradle/init.gradle", ".local/share/new"]
    {
        assert_fails(bench.shell(&format!("echo new >../outside/{path}")).await, "Read-only");
    }
}

#[tokio::test]
async fn a_store_inside_a_cache_stays_hidden() {
    let folder = tempfile::tempdir().unwrap();
    let Some(bench) = confined(with_caches_in(folder.path())).await else { return };
    bench.put("../outside/.cache/huggingface/token", "hf_0123456789");
    let script = "cd ../outside/.cache; mv huggingface moved; touch other && cat */token";
    assert!(!bench.shell(script).await.unwrap().contains("hf_"));
}

#[tokio::test]
async fn a_cache_that_the_user_has_opened_is_shared() {
    let folder = tempfile::tempdir().unwrap();
    let Some(mut bench) = confined(with_caches_in(folder.path())).await else { return };
    bench.permit(Permissions::default().writable_roots(["~/.cargo"]));
    bench.shell("echo new >../outside/.cargo/registry/new").await.unwrap();
    assert_eq!(bench.text("../outside/.cargo/registry/new"), "new\n");
}

/// A folder of the user's in `/tmp`, which has nothing to do with the workspace.
fn users_folder() -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let path = folder.path().display().to_string();
    (folder, path)
}

#[tokio::test]
async fn commands_and_file_tools_share_a_private_tmp() {
    let Some(bench) = confined(Bench::guarded().await).await else { return };
    let (folder, tmp) = users_folder();
    fs::write(folder.path().join("users"), "theirs\n").unwrap();

    bench
        .shell(&format!("cd {tmp}; echo 42 >made; echo ours >>users; ln -s made link"))
        .await
        .unwrap();
    assert!(bench.read(&format!("{tmp}/link")).await.unwrap().contains("42"));
    bench.edit(&format!("{tmp}/new/edited"), "", "by a tool\n").await.unwrap();
    let seen = bench.shell(&format!("cd {tmp}; cat users new/edited")).await.unwrap();
    assert_eq!(seen, "theirs\nours\nby a tool\n");

    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("users")).unwrap(), "theirs\n");
    assert_fails(Bench::guarded().await.shell(&format!("cat {tmp}/made")).await, "No such file");
    let turn = bench.turn.clone().build();
    assert!(bench.environment().notes(&turn).concat().contains("the user does not see it"));
}

#[tokio::test]
async fn a_file_that_the_user_puts_in_tmp_later_is_seen() {
    let Some(bench) = confined(Bench::guarded().await).await else { return };
    let (folder, tmp) = users_folder();
    bench.shell(&format!("! cat {tmp}/one {tmp}/two")).await.unwrap();
    fs::write(folder.path().join("one"), "first\n").unwrap();
    assert_eq!(
        bench.shell(&format!("cat {tmp}/one; ! cat {tmp}/two 2>/dev/null")).await.unwrap(),
        "first\n"
    );
    fs::write(folder.path().join("two"), "second\n").unwrap();
    assert!(bench.read(&format!("{tmp}/two")).await.unwrap().contains("second"));
}

#[tokio::test]
async fn a_link_in_tmp_does_not_lead_a_file_tool_out() {
    let Some(bench) = confined(Bench::guarded().await).await else { return };
    let (_folder, tmp) = users_folder();
    bench.shell(&format!("ln -s \"$PWD/../outside\" {tmp}/out")).await.unwrap();
    assert_fails(bench.edit(&format!("{tmp}/out/new"), "", "new").await, REFUSED);
    assert_eq!(bench.text("../outside/new"), "(missing)");
}

#[tokio::test]
async fn the_users_pipes_and_sockets_in_tmp_are_out_of_reach() {
    let Some(bench) = confined(Bench::guarded().await).await else { return };
    let (folder, tmp) = users_folder();
    let pipes = [folder.path().join("pipe"), bench.path("../outside/pipe")];
    let _socket = UnixListener::bind(folder.path().join("socket")).unwrap();
    for pipe in pipes {
        let tether = Tether::new(&pipe);
        let _ = bench.shell(&format!("exec 3<>{pipe:?}; echo leaked >&3; sleep 100 &")).await;
        assert!(!tether.is_held(), "{pipe:?}");
    }
    bench.shell(&format!("rm {tmp}/socket")).await.unwrap();
    assert!(folder.path().join("socket").exists());
}

#[tokio::test]
async fn a_program_planted_in_tmp_is_not_an_allowed_command() {
    let (folder, tmp) = users_folder();
    let path = format!("{tmp}:/usr/bin:/bin");
    let bench = Bench::local_with(|local| {
        local.editing_variables(move |all| _ = all.insert("PATH".into(), path.clone().into()))
    });
    let Some(mut bench) = confined(bench).await else { return };
    bench.permit(Permissions::default().allowed_commands(["touch"]));
    bench.put(".git/HEAD", "");
    bench.put(".git/config", "");
    std::os::unix::fs::symlink("/usr/bin/touch", folder.path().join("touch")).unwrap();
    bench.shell("touch .git/by-the-users-program").await.unwrap();

    bench.shell(&format!("rm {tmp}/touch; cp /usr/bin/touch {tmp}")).await.unwrap();
    assert_fails(bench.shell("touch .git/by-a-planted-one").await, "found in a writable folder");
}
