//! Each rule of the sandbox, with a control in which the same command works.

use std::{
    env, fs,
    net::{TcpListener, TcpStream},
    os::unix::net::{UnixDatagram, UnixListener, UnixStream},
    process::Command,
};

use exec_env::Local;
use turn_core::{Access, Permissions, SandboxMode};

use crate::bench::{Bench, REFUSED, Tether, assert_fails, confined, role};

/// Tries each command on a fresh bench, where it must fail confined and then work unconfined.
pub(crate) async fn assert_denied(bench: impl Fn() -> Bench, commands: &[&str]) {
    for command in commands {
        let Some(bench) = confined(bench()).await else { return };
        let denied = bench.shell(command).await;
        assert!(denied.as_ref().is_err_and(|it| it.starts_with("Exit")), "{command}: {denied:?}");
        let allowed = bench.in_mode(SandboxMode::DangerFullAccess).shell(command).await;
        assert!(allowed.is_ok(), "{command}: {allowed:?}");
    }
}

fn with_files(names: &[&str], configure: impl FnOnce(Local) -> Local) -> Bench {
    let bench = Bench::local_with(configure);
    for name in names {
        bench.put(name, "old\n");
    }
    bench
}

pub(crate) fn plain(names: &[&str]) -> Bench {
    with_files(names, |local| local)
}

#[tokio::test]
async fn the_workspace_and_the_temp_folder_can_be_written() {
    let Some(bench) = confined(plain(&["../outside/a"])).await else { return };
    let work = "mkdir d && cat ../outside/a >d/a && mv d/a a && ln a b && cp b \"$TMPDIR/c\"";
    bench.shell(work).await.unwrap();
    assert_eq!(bench.shell("cat \"$TMPDIR/c\" >/dev/stderr 2>/dev/null").await.unwrap(), "old\n");
    assert_eq!(bench.names(), ["a", "b", "d"]);
}

#[tokio::test]
async fn nothing_else_can_be_written() {
    let commands = [
        "echo new >../outside/a",
        "echo new >../outside/b",
        "rm ../outside/a",
        "chmod 600 ../outside/a",
        "touch ../outside/a",
        "ln -sf ../outside/a soft && echo new >soft",
        "ln ../outside/a hard",
        "echo new >\"/proc/self/root$PWD/../outside/a\"",
        "mv \"$PWD\" ../moved",
    ];
    assert_denied(|| plain(&["../outside/a"]), &commands).await;
}

#[tokio::test]
async fn a_pipe_outside_cannot_be_written() {
    let elsewhere = tempfile::tempdir_in("/var/tmp").unwrap();
    let pipe = elsewhere.path().join("pipe");
    let tether = Tether::new(&pipe);
    assert_denied(|| plain(&[]), &[&format!("echo new >{pipe:?}")]).await;
    assert!(!tether.is_held());
}

#[tokio::test]
async fn read_only_writes_nothing() {
    let commands = ["echo new >a", "rm a", "chmod 600 a", "mkdir d", "touch \"$TMPDIR/t\""];
    assert_denied(|| plain(&["a"]).in_mode(SandboxMode::ReadOnly), &commands).await;
    let Some(bench) = confined(plain(&["a"]).in_mode(SandboxMode::ReadOnly)).await else { return };
    assert_eq!(bench.shell("cat a 2>/dev/null").await.unwrap(), "old\n");
}

#[tokio::test]
async fn more_folders_can_be_opened_but_not_by_a_planted_link() {
    let Some(mut bench) = confined(plain(&["../outside/.git/config"])).await else { return };
    bench.permit(Permissions::default().writable_roots(["build", "missing"]));
    bench.shell("ln -s ../outside build").await.unwrap();
    assert_fails(bench.shell("echo new >build/a").await, "Read-only");
    assert_fails(bench.edit("build/b", "", "new").await, REFUSED);

    bench.permit(Permissions::default().writable_roots(["../outside"]));
    bench.shell("echo new >build/a").await.unwrap();
    bench.edit("build/b", "", "new").await.unwrap();
    assert_fails(bench.shell("echo new >build/.git/config").await, "Read-only");
}

#[tokio::test]
async fn the_further_folders_that_the_model_is_told_of_are_those_that_it_can_write() {
    let bench =
        with_files(&[".git/config", "sub/.git/objects/a", "home/a"], |it| it.protecting("home"));
    let Some(mut bench) = confined(bench).await else { return };
    bench.link("planted", "../outside");
    let roots = ["~/cache/new", ".git", "sub/.git/objects", "home/inner", "planted"];
    let permissions = Permissions::default().writable_roots(roots);
    let access = Access::new(&bench.cwd, &permissions);
    let told = bench.environment().machine().unwrap().writable_roots(access);
    assert_eq!(told, [bench.path("../outside/cache/new"), bench.path(".git")]);

    bench.permit(permissions);
    for (root, is_told) in
        ["../outside/cache/new"].iter().chain(&roots[1..]).zip([true, true, false, false, false])
    {
        assert_eq!(bench.shell(&format!("touch {root}/new")).await.is_ok(), is_told, "{root}");
        assert_eq!(bench.edit(&format!("{root}/more"), "", "a").await.is_ok(), is_told, "{root}");
    }
    assert_fails(bench.shell("echo new >.git/config").await, "Read-only");
    assert_fails(bench.edit(".git/hooks/pre-commit", "", "a").await, REFUSED);
}

#[tokio::test]
async fn a_git_folder_cannot_be_written_renamed_or_replaced() {
    let commands = [
        "echo new >.git/config",
        "mkdir .git/hooks",
        "mv .git away",
        "rm -r .git",
        "ln .git/config hard",
    ];
    assert_denied(|| plain(&[".git/config"]), &commands).await;
}

#[tokio::test]
async fn a_git_file_or_link_is_guarded_with_what_it_names() {
    let worktree = || {
        let bench = plain(&["store/own/HEAD", "common/config", "other"]);
        bench.put(".git", "gitdir: store/own\n");
        bench.put("store/own/commondir", "../../common\n");
        bench
    };
    let commands = [
        "echo new >.git",
        "mv other .git",
        "echo new >store/own/HEAD",
        "mv store away",
        "echo new >common/config",
    ];
    assert_denied(worktree, &commands).await;
    assert_fails(worktree().edit("common/config", "old", "new").await, REFUSED);

    let linked = || {
        let bench = plain(&["store/config"]);
        bench.link(".git", "store");
        bench
    };
    assert_denied(linked, &["rm .git", "echo new >store/config"]).await;
}

#[tokio::test]
async fn a_git_folder_above_is_guarded_in_a_writable_root() {
    let below = || {
        let mut bench = plain(&["../.git/config"]);
        bench.permit(Permissions::default().writable_roots([".."]));
        bench
    };
    assert_denied(below, &["echo new >../.git/config", "mv \"$PWD\" ../moved"]).await;
}

#[tokio::test]
async fn the_home_cannot_be_read_written_renamed_or_replaced() {
    let inside = || with_files(&["a/home/key", "a/b"], |local| local.protecting("a/home"));
    let commands = [
        "cat a/home/key",
        "echo new >a/home/config.toml",
        "chmod 700 a/home && cat a/home/key",
        "mv a/home away",
        "mv a away",
        "ln a/home/key hard",
    ];
    assert_denied(inside, &commands).await;
    let outside = || with_files(&["../outside/key"], |local| local.protecting("../outside"));
    assert_denied(outside, &["cat ../outside/key"]).await;
    let file = || with_files(&["key"], |local| local.protecting("key"));
    assert_denied(file, &["cat key", "rm key"]).await;
    let missing = || with_files(&[], |local| local.protecting("a/home"));
    assert_denied(missing, &["mkdir -p a/home && touch a/home/b", "rm -rf a; ln -s . a"]).await;

    // Unlike `mv`, `ln` does not fall back to copying across mounts.
    let Some(bench) = confined(inside()).await else { return };
    bench.shell("ln a/b b").await.unwrap();
}

#[tokio::test]
async fn links_to_and_from_the_home_are_guarded() {
    let linked = || {
        let bench = with_files(&["real/key", "dotfile"], |local| local.protecting("home"));
        bench.link("home", "real");
        bench.link("real/config.toml", "../dotfile");
        bench
    };
    assert_denied(linked, &["cat real/key", "rm home", "echo new >dotfile", "rm dotfile"]).await;
    assert_fails(linked().edit("dotfile", "old", "new").await, REFUSED);
}

/// A command that runs this test binary again, to connect to `address`.
pub(crate) fn connect(address: &str) -> String {
    let test = "sandbox::sockets_reach_only_what_is_allowed";
    format!("TURNSTEP_TEST_ROLE='{address}' {:?} --exact {test}", env::current_exe().unwrap())
}

#[tokio::test]
async fn sockets_reach_only_what_is_allowed() {
    match role().as_deref().and_then(|role| role.split_once(' ')) {
        Some(("tcp", address)) => return drop(TcpStream::connect(address).unwrap()),
        Some(("unix", path)) => return drop(UnixStream::connect(path).unwrap()),
        Some(("pair", path)) => return UnixDatagram::pair().unwrap().0.connect(path).unwrap(),
        #[cfg(target_os = "linux")]
        Some(("abstract", name)) => return drop(UnixStream::connect_addr(&named(name)).unwrap()),
        Some(("serve", address)) => {
            let own = TcpListener::bind(address).unwrap();
            fs::write("ready", "\n").unwrap();
            return own.incoming().for_each(|_| {
                std::io::Write::write_all(&mut std::io::stderr(), b"served\n").unwrap()
            });
        }
        Some((_, address)) => {
            let own = TcpListener::bind(address).unwrap();
            return drop(TcpStream::connect(own.local_addr().unwrap()).unwrap());
        }
        None => {}
    }
    let folder = tempfile::tempdir().unwrap();
    let [stream, datagram] = ["s", "d"].map(|name| format!("{}/{name}", folder.path().display()));
    let _servers = (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagram).unwrap());
    #[cfg(target_os = "linux")]
    let _server = UnixListener::bind_addr(&named(&stream)).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let tcp = connect(&format!("tcp {}", server.local_addr().unwrap()));
    let unix = [("unix", &stream), ("pair", &datagram), ("abstract", &stream)];
    let unix = unix.map(|(kind, address)| connect(&format!("{kind} {address}")));

    let online = |mode| {
        let mut bench = plain(&[]);
        bench.permit(Permissions::default().network_access(true).sandbox(mode));
        bench
    };
    assert_denied(|| plain(&[]), &[&tcp, &unix[0], &unix[1], &unix[2]]).await;
    assert_denied(|| online(SandboxMode::ReadOnly), &[&tcp]).await;
    assert_denied(|| online(SandboxMode::WorkspaceWrite), &[&unix[0], &unix[1], &unix[2]]).await;
    let Some(bench) = confined(online(SandboxMode::WorkspaceWrite)).await else { return };
    bench.shell(&tcp).await.unwrap();
    plain(&[]).shell(&connect("own 127.0.0.1:0")).await.unwrap();
}

#[cfg(target_os = "linux")]
fn named(name: &str) -> std::os::unix::net::SocketAddr {
    use std::os::linux::net::SocketAddrExt;
    std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap()
}

#[tokio::test]
async fn other_processes_are_out_of_reach() {
    let mut other = Command::new("sleep").arg("600").env_clear().env("A", "b").spawn().unwrap();
    let pid = other.id();
    let commands =
        [&format!("kill -0 {pid}"), &format!("cat /proc/{pid}/environ"), "cat /proc/$PPID/environ"];
    assert_denied(|| plain(&[]), &commands).await;
    other.kill().unwrap();
    other.wait().unwrap();
}

#[tokio::test]
async fn a_command_has_no_privilege_device_terminal_or_stray_descriptor() {
    let Some(bench) = confined(plain(&[])).await else { return };
    let stray = rustix::io::fcntl_dupfd_cloexec(fs::File::open(&bench.cwd).unwrap(), 100).unwrap();
    rustix::io::fcntl_setfd(&stray, rustix::io::FdFlags::empty()).unwrap();
    assert_eq!(bench.shell("ls /proc/self/fd").await.unwrap(), "0\n1\n2\n3\n");

    let status = bench.shell("cat /proc/self/status").await.unwrap();
    let over_files = if rustix::process::geteuid().is_root() { "b" } else { "0" };
    for line in [&format!("CapPrm:\t{over_files:0>16}"), "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{line} in {status}");
    }
    let devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n";
    assert_eq!(bench.shell("cd /dev; echo *").await.unwrap(), devices);
    bench.shell("read -r _ _ _ _ _ session _ </proc/$$/stat; test $session = $$").await.unwrap();

    // Through a writable mount, root could change the input's mode or the kernel's settings.
    let mounts = bench.shell("cat /proc/self/fdinfo/0 /proc/self/mountinfo").await.unwrap();
    let input = mounts.lines().find_map(|line| line.strip_prefix("mnt_id:\t")).unwrap();
    let input = mounts.lines().find(|line| line.starts_with(&format!("{input} ")));
    assert!(input.is_some_and(|line| line.contains(" /dev/null ro,")), "{mounts}");
    assert!(mounts.contains(" proc proc ro"), "{mounts}");
}

#[tokio::test]
#[ignore = "needs python3"]
async fn dangerous_system_calls_are_refused() {
    // Each call is invalid, so that it does nothing even where it gets as far as the kernel.
    let calls = ["fcntl.ioctl(0, termios.TIOCSTI, b'x')", "socket.socket(9999)"];
    let commands = calls.map(|call| {
        let python =
            format!("try: {call}\nexcept OSError as error: exit(error.errno == errno.EPERM)");
        format!("python3 -c \"import errno, fcntl, socket, termios\n{python}\"")
    });
    assert_denied(|| plain(&[]), &[&commands[0], &commands[1]]).await;
}

#[tokio::test]
async fn a_repository_in_the_temp_folder_is_not_sealed() {
    let Some(bench) = confined(plain(&[])).await else { return };
    bench.shell("mkdir \"$TMPDIR/.git\"").await.unwrap();
    bench.shell("touch \"$TMPDIR/.git/a\"").await.unwrap();
    bench.edit("$TMPDIR/.git/b", "", "b").await.unwrap();
}

#[tokio::test]
async fn the_home_looks_empty_and_not_forbidden() {
    let bench = with_files(&["home/key"], |local| local.protecting("home"));
    let Some(bench) = confined(bench).await else { return };
    assert_eq!(bench.shell("ls -A home; stat -c %a home").await.unwrap(), "555\n");
}
