//! A remote's life: starting, failing, losing its link and coming back.

use std::{fs, path::Path, time::Duration};

use exec_env::{Remote, RemoteBuilder, testing::Sshd};
use turn_core::{Environment, Finding, Probe, Readiness};

use crate::bench::{Bench, Tether, assert_fails, workspace};

/// A remote whose transport is `script`, which has the working directory as `$0`.
fn behind(script: &str, cwd: &Path) -> RemoteBuilder {
    Remote::builder("box", ["sh", "-c", script, cwd.to_str().unwrap()], cwd).external_sandbox(true)
}

fn is_ready(readiness: &Readiness) -> bool {
    *readiness == Readiness::Ready
}

#[tokio::test]
async fn a_failure_says_why() {
    let (_folder, cwd) = workspace();
    let key = "sk-0123456789";
    let denied = behind(&format!("echo 'Denied: {key}' >&2"), &cwd);
    for (builder, reason) in [
        (denied.with_secrets([key].into_iter().collect()), "its link closed: Denied: [redacted]"),
        (
            behind("sleep 600", &cwd).startup_timeout(Duration::from_millis(1)),
            "no answer within 1ms",
        ),
        (behind("cat /dev/zero", &cwd), "its answer is over 64 MiB"),
        (behind("PATH=\"$0\" exec /bin/sh", &cwd), "it has no cat"),
        (behind("exec sh", &cwd.join("missing")), "is not a folder that can be entered"),
        (behind("exec sh", Path::new("relative")), "is not absolute"),
        (Remote::builder("box", ["/missing/ssh"], &cwd), "`/missing/ssh` cannot be run"),
        (Remote::builder("box", [""; 0], &cwd), "its command is empty"),
    ] {
        let remote = builder.start().await;
        assert_eq!(remote.readiness(), Readiness::Starting);
        remote.started().await;
        let readiness = remote.readiness();
        assert!(
            matches!(&readiness, Readiness::Failed(it) if it.contains(reason)),
            "{readiness:?}"
        );
        assert!(remote.inspect(&[]).await.is_err());
        remote.shutdown().await;
    }
}

#[tokio::test]
async fn a_failed_remote_comes_up_later() {
    let (_folder, cwd) = workspace();
    let remote = behind("test -e \"$0/up\" && HOME=/home/ada exec sh", &cwd).start().await;
    remote.started().await;
    assert_eq!((is_ready(&remote.readiness()), remote.home()), (false, None));
    fs::write(cwd.join("up"), "").unwrap();
    remote.until(is_ready).await;
    assert_eq!(remote.home(), Some("/home/ada".into()));
}

#[tokio::test]
async fn waiting_for_a_failed_remote_dials_it_once_more() {
    let (_folder, cwd) = workspace();
    let remote = behind("test -e \"$0/up\" && exec sh", &cwd).start().await;
    // The pauses that are cut short here would add up to many minutes.
    for _ in 0..50 {
        remote.started().await;
        assert!(matches!(remote.readiness(), Readiness::Failed(_)));
    }
    fs::write(cwd.join("up"), "").unwrap();
    remote.started().await;
    assert_eq!(remote.readiness(), Readiness::Ready);
}

#[tokio::test]
async fn a_lost_remote_is_starting_until_its_time_is_up() {
    let (folder, cwd) = workspace();
    let script = "echo $$ >>\"$0/links\"; case $(($(wc -l <\"$0/links\"))) in 1 | 4) exec sh; esac";
    let remote = behind(script, &cwd).startup_timeout(Duration::from_secs(3600)).start().await;
    let bench = Bench::of(remote.clone(), folder);
    let lose = async |link| {
        remote.started().await;
        assert_eq!(remote.readiness(), Readiness::Ready);
        signal(&bench, link, rustix::process::Signal::KILL);
        assert_eq!(remote.until(|it| !is_ready(it)).await, Readiness::Starting);
    };
    lose(0).await;
    lose(3).await;
    tokio::time::pause();
    remote.started().await;
    assert!(matches!(remote.readiness(), Readiness::Failed(_)));
}

#[tokio::test]
async fn a_lost_link_is_not_blamed_on_the_login_banner() {
    let bench = Bench::banner().await;
    let (output, ()) = tokio::join!(bench.shell("echo up; sleep 600"), async {
        bench.reported("up").await;
        bench.remote.as_ref().unwrap().shutdown().await;
    });
    assert!(!output.unwrap_err().contains("Warning"));
}

#[tokio::test]
async fn without_setsid_bash_gives_a_command_its_own_group() {
    let tools = "bash cat cp head mkdir mv realpath rm rmdir sh sha256sum tr";
    let bin = tempfile::tempdir().unwrap();
    let script =
        format!("for t in {tools}; do ln -sf $(command -v $t) \"$0\"; done; PATH=$0 exec sh");
    let bench =
        Bench::remote_with(&["sh", "-c", &script, bin.path().to_str().unwrap()], true).await;
    assert_eq!(bench.shell("echo a >&2; kill 0").await.unwrap_err(), "Exit status: 143\na\n");
}

/// Notes each link's process id, which is also its group's.
const NOTED: &str = "echo $$ >>\"$0/links\"; exec sh";

async fn noted() -> (Bench, Remote) {
    let (folder, cwd) = workspace();
    let remote = behind(NOTED, &cwd).start().await;
    remote.started().await;
    (Bench::of(remote.clone(), folder), remote)
}

fn signal(bench: &Bench, link: usize, signal: rustix::process::Signal) {
    let id = bench.text("links").lines().nth(link).unwrap().parse().unwrap();
    rustix::process::kill_process_group(rustix::process::Pid::from_raw(id).unwrap(), signal)
        .unwrap();
}

#[tokio::test]
async fn a_command_on_a_lost_link_is_of_unknown_outcome_and_not_sent_again() {
    let (bench, _remote) = noted().await;
    let command = "echo ran >>log; while echo up; do sleep 1; done";
    let (output, ()) = tokio::join!(bench.shell(command), async {
        bench.reported("up").await;
        signal(&bench, 1, rustix::process::Signal::KILL);
    });
    assert_fails(output, "The outcome is unknown: its link closed.");
    assert_eq!(bench.shell("cat log").await.unwrap(), "ran\n");
}

#[tokio::test]
async fn links_are_reused_and_replaced_if_they_died_idle() {
    let (bench, _remote) = noted().await;
    bench.edit("a", "", "a").await.unwrap();
    assert_eq!(bench.shell("true").await.unwrap(), "");
    assert_eq!(bench.read("links").await.unwrap().lines().count(), 2);
    signal(&bench, 1, rustix::process::Signal::KILL);
    assert_eq!(bench.shell("cat links").await.unwrap().lines().count(), 3);
}

#[tokio::test]
async fn a_silent_link_fails_the_inspection_and_is_replaced() {
    let (bench, remote) = noted().await;
    signal(&bench, 0, rustix::process::Signal::STOP);
    tokio::time::pause();
    assert_eq!(remote.inspect(&[]).await.unwrap_err().0, "it gave no answer within 10s");
    remote.until(|readiness| !is_ready(readiness)).await;
    tokio::time::resume();
    remote.until(is_ready).await;
    assert_eq!(
        remote.inspect(&[Probe::Exists(bench.cwd.clone())]).await.unwrap(),
        [Finding::Exists]
    );
}

#[tokio::test]
async fn a_dropped_inspection_leaves_the_next_one_right() {
    let (bench, remote) = noted().await;
    let [missing, there] = ["missing", "links"].map(|name| [Probe::Exists(bench.path(name))]);
    tokio::select! {
        biased;
        _ = remote.inspect(&missing) => {}
        () = tokio::task::yield_now() => {}
    }
    assert_eq!(remote.inspect(&there).await.unwrap(), [Finding::Exists]);
    assert_eq!(bench.text("links").lines().count(), 1);
}

#[tokio::test]
async fn shutdown_ends_the_transport_and_a_running_command() {
    let (bench, remote) = noted().await;
    let tether = Tether::new(&bench.path("tether"));
    let (output, ()) = tokio::join!(bench.shell("exec 3>tether; echo up; sleep 600"), async {
        bench.reported("up").await;
        remote.shutdown().await;
    });
    assert_fails(output, "unknown: it was shut down");
    assert_eq!(remote.readiness(), Readiness::Failed("it was shut down".into()));
    tether.released().await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn over_ssh_it_starts_loses_its_link_and_comes_back() {
    let (sshd, (folder, cwd)) = (Sshd::start().await.unwrap(), workspace());
    sshd.cut();
    let remote = Remote::builder("box", sshd.command(), cwd).external_sandbox(true).start().await;
    let bench = Bench::of(remote.clone(), folder);
    assert_fails(bench.shell("true").await, "box is still starting");

    sshd.resume();
    remote.started().await;
    assert_eq!((remote.readiness(), remote.home()), (Readiness::Ready, Some(sshd.home())));
    bench.edit("it's\nhere", "", "é\n").await.unwrap();
    assert_eq!(bench.shell("test -n \"$SSH_CONNECTION\" && cat it*").await.unwrap(), "é\n");

    let tether = Tether::new(&bench.path("tether"));
    let command = "exec 3>tether; echo ran >>log; echo up; sleep 600";
    let (output, ()) = tokio::join!(bench.shell(command), async {
        bench.reported("up").await;
        sshd.cut();
    });
    assert_fails(output, "The outcome is unknown");
    assert_eq!(remote.until(|readiness| !is_ready(readiness)).await, Readiness::Starting);
    tether.released().await;

    sshd.resume();
    remote.until(is_ready).await;
    assert_eq!(bench.read("log").await.unwrap(), "ran\n");
    remote.shutdown().await;
}
