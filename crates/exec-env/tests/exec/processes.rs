//! Nothing that a local command started outlives the session.

use std::{io::Read, process::Stdio};

use exec_env::{Local, LocalFolder, Remote};
use turn_core::{Environment, SandboxMode};

use crate::bench::{Bench, Tether, assert_fails, has_sandbox, rerun, role, workspace};

contract! { [local, unconfined]: shutdown_ends_detached_jobs, dropping_ends_detached_jobs }

/// Only on Linux, with the `sandbox` feature, is a job followed out of its process group.
const DETACH: &str = if cfg!(all(target_os = "linux", feature = "sandbox")) {
    "exec 3>tether; (env -i setsid sh -c 'echo; sleep 600 & sleep 600' &) | read -r _"
} else {
    "exec 3>tether; (nohup sleep 600 &)"
};

/// Leaves what an ordinary user cannot simply remove, as Go's module cache does.
const LITTER: &str = "cd \"$TMPDIR\" && mkdir -p a/b/c && chmod 0 a/b && chmod 555 a";

async fn shutdown_ends_detached_jobs(bench: Bench) {
    let tether = Tether::new(&bench.path("tether"));
    bench.shell(DETACH).await.unwrap();
    bench.shell(LITTER).await.unwrap();
    bench.shell("printf %s \"$TMPDIR\" >temp").await.unwrap();
    assert!(tether.is_held() && std::fs::exists(bench.text("temp")).unwrap());

    bench.local.as_ref().unwrap().shutdown().await;
    assert!(!std::fs::exists(bench.text("temp")).unwrap());
    assert_fails(bench.shell("true").await, "has shut down");
    tether.released().await;
}

async fn dropping_ends_detached_jobs(bench: Bench) {
    let tether = Tether::new(&bench.path("tether"));
    bench.shell(DETACH).await.unwrap();
    assert!(tether.is_held());
    drop(bench);
    tether.released().await;
}

#[tokio::test]
async fn all_children_die_with_a_killed_session() {
    if let Some(role) = role() {
        let (kind, cwd) = role.split_once(' ').unwrap();
        return hold_a_job(kind, cwd).await;
    }
    for kind in ["confined", "unconfined", "transport"] {
        let (_folder, cwd) = workspace();
        let tether = Tether::new(&cwd.join("tether"));
        let role = format!("{kind} {}", cwd.display());
        let mut session = rerun("processes::all_children_die_with_a_killed_session", &role);
        session.env("TMPDIR", cwd.with_file_name("outside")).stdout(Stdio::null());
        let mut session = session.stderr(Stdio::piped()).spawn().unwrap();
        session.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        assert!(tether.is_held(), "{kind}");

        session.kill().unwrap();
        session.wait().unwrap();
        tether.released().await;
        if let Ok(temp) = std::fs::read_to_string(cwd.join("temp")) {
            removed(&temp).await;
        }
    }
}

/// A process that is not our child removes it, so there is nothing to wait on but the path.
async fn removed(path: &str) {
    while std::fs::exists(path).unwrap() {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

async fn hold_a_job(kind: &str, cwd: &str) {
    let mut bench = Bench::of(Local::new(LocalFolder::new(cwd).unwrap()), workspace().0);
    if kind == "unconfined" || !has_sandbox() {
        bench = bench.in_mode(SandboxMode::DangerFullAccess);
    }
    if kind == "transport" {
        let stubborn = ["sh", "-c", "exec 3>\"$0/tether\"; sh; sleep 600", cwd];
        bench.remote.insert(Remote::builder("box", stubborn, cwd).start().await).started().await;
    } else {
        bench.shell(&format!("printf %s \"$TMPDIR\" >temp; {LITTER}")).await.unwrap();
        bench.shell(DETACH).await.unwrap();
    }
    std::io::Write::write_all(&mut std::io::stderr(), b"ready").unwrap();
    std::future::pending().await
}
