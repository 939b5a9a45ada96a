//! An environment of any kind, with the tools and a user who answers as the test says.

use std::{
    env, fs,
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use exec_env::{EditTool, Local, LocalFolder, Remote, testing::InMemory};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver, sync::watch};
use tool_router::{CallObserver, EffectLog, FilesSeen, Router};
use turn_core::{
    ApprovalRequest, Approver, CallScope, Decision, Environment, Extensions, FileEdit, Permissions,
    Readiness, SandboxMode, ToolCall, ToolOutput, Turn, TurnBuilder, async_trait,
};

/// Makes a test of each function for each kind of environment.
macro_rules! contract {
    ($kinds:tt: $($test:ident),+ $(,)?) => { $(contract!(@one $test $kinds);)+ };
    (@one $test:ident [$($kind:ident),+]) => {
        mod $test {
            $(#[tokio::test]
            async fn $kind() {
                super::$test(crate::bench::Bench::$kind().await).await;
            })+
        }
    };
}

pub(crate) struct Bench {
    pub(crate) turn: TurnBuilder,
    pub(crate) cwd: PathBuf,
    pub(crate) seen: Mutex<FilesSeen>,
    pub(crate) user: User,
    pub(crate) warnings: Warnings,
    /// The edits of all calls so far.
    pub(crate) edits: Mutex<Vec<FileEdit>>,
    pub(crate) progress: watch::Sender<Vec<String>>,
    pub(crate) local: Option<Local>,
    pub(crate) remote: Option<Remote>,
    pub(crate) memory: Option<InMemory>,
    /// The scratch folder, resolved, which is left out of what tools say.
    folder: PathBuf,
    _scratch: TempDir,
}

/// A fresh folder for a workspace, with a folder `outside` beside it.
pub(crate) fn workspace() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let cwd = folder.path().canonicalize().unwrap().join("the 'work' space");
    fs::create_dir(&cwd).unwrap();
    fs::create_dir(folder.path().join("outside")).unwrap();
    (folder, cwd)
}

impl Bench {
    pub(crate) fn of(environment: impl Environment, scratch: TempDir) -> Self {
        let (cwd, user) = (environment.cwd().to_owned(), User::default());
        let turn = Turn::builder().environment(environment).approver(user.clone());
        let (seen, warnings, edits, progress, local, remote, memory) = Default::default();
        let folder = scratch.path().canonicalize().unwrap();
        Self {
            turn,
            cwd,
            seen,
            user,
            warnings,
            edits,
            progress,
            local,
            remote,
            memory,
            folder,
            _scratch: scratch,
        }
    }

    pub(crate) fn local_with(configure: impl FnOnce(Local) -> Local) -> Self {
        let (folder, cwd) = workspace();
        let home = cwd.with_file_name("outside");
        let local = configure(Local::new(LocalFolder::new(cwd).unwrap().with_home(home)));
        Self { local: Some(local.clone()), ..Self::of(local, folder) }
    }

    /// Where there is no sandbox, commands get full access, so that the rest is still tested.
    pub(crate) async fn local() -> Self {
        let bench = Self::local_with(|local| local);
        if has_sandbox() { bench } else { bench.in_mode(SandboxMode::DangerFullAccess) }
    }

    pub(crate) async fn unconfined() -> Self {
        Self::local_with(|local| local).in_mode(SandboxMode::DangerFullAccess)
    }

    pub(crate) async fn remote_with(argv: &[&str], is_sandbox: bool) -> Self {
        let (folder, cwd) = workspace();
        let remote = Remote::builder("box", argv.iter().copied(), cwd).external_sandbox(is_sandbox);
        let remote = remote.start().await;
        remote.started().await;
        assert_eq!(remote.readiness(), Readiness::Ready);
        Self { remote: Some(remote.clone()), ..Self::of(remote, folder) }
    }

    /// `TURNSTEP_TEST_SHELL` names another shell to stand in for the remote's.
    pub(crate) async fn remote() -> Self {
        let shell = env::var("TURNSTEP_TEST_SHELL").unwrap_or("sh".to_owned());
        Self::remote_with(&shell.split(' ').collect::<Vec<_>>(), true).await
    }

    pub(crate) async fn banner() -> Self {
        let login = r"printf 'Welcome!\n\001\377end\nNo newline'; echo Warning >&2; exec sh";
        Self::remote_with(&["sh", "-c", login], true).await
    }

    /// A remote that is not its own sandbox.
    pub(crate) async fn untrusted() -> Self {
        Self::remote_with(&["sh"], false).await
    }

    pub(crate) async fn guarded() -> Self {
        Self::local_with(|local| local)
    }

    pub(crate) async fn memory() -> Self {
        let memory = InMemory::new();
        Self { memory: Some(memory.clone()), ..Self::of(memory, tempfile::tempdir().unwrap()) }
    }

    pub(crate) fn permit(&mut self, permissions: Permissions) {
        self.turn = self.turn.clone().permissions(permissions);
    }

    pub(crate) fn in_mode(mut self, mode: SandboxMode) -> Self {
        self.permit(Permissions::default().sandbox(mode));
        self
    }

    pub(crate) fn environment(&self) -> Arc<dyn Environment> {
        self.turn.clone().build().environments().next().unwrap().0.clone()
    }

    /// The absolute path, for a name that may start with `../`.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("../").map_or(self.cwd.join(name), |it| self.cwd.with_file_name(it))
    }

    pub(crate) fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        if let Some(memory) = &self.memory {
            return memory.set_file(path, content);
        }
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    pub(crate) fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        match &self.memory {
            Some(memory) => memory.file(self.path(name)).map(Vec::from),
            None => fs::read(self.path(name)).ok(),
        }
    }

    pub(crate) fn text(&self, name: &str) -> String {
        self.bytes(name).map_or("(missing)".to_owned(), |it| String::from_utf8(it).unwrap())
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.cwd).unwrap().map(|it| it.unwrap().file_name());
        let mut names: Vec<String> = entries.map(|it| it.into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Runs the calls as one reply.
    pub(crate) async fn reply(&self, calls: &[(&str, Value)]) -> Vec<ToolOutput> {
        let turn = self.turn.clone().build();
        let names: Vec<&str> = turn.environments().map(|(it, _)| it.name()).collect();
        let mut tools = exec_env::tools(EditTool::ApplyPatch, &names);
        tools.push(exec_env::edit_file(&names));
        let router = Router::new(tools, turn.capabilities());

        let (mut extensions, progress) = (Extensions::default(), self.progress.clone());
        let log = EffectLog::default();
        extensions.insert(self.seen.lock().clone());
        extensions.insert(log.clone());
        let scope = CallScope::new(turn).with_extensions(extensions);
        let scope =
            scope.on_progress(move |_, it| progress.send_modify(|all| all.extend(it.message)));
        let calls: Vec<_> = calls.iter().map(|(name, it)| ToolCall::new("id", *name, it)).collect();
        let results = router.run(&calls, &scope, &self.warnings).await;
        for effects in log.take() {
            self.seen.lock().apply(&effects);
            self.edits.lock().extend(effects.edits);
        }
        results.into_iter().map(|result| result.output).collect()
    }

    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Result<String, String> {
        let output = self.reply(&[(tool, arguments)]).await.remove(0);
        let text = output.to_text().replace(self.folder.to_str().unwrap(), "");
        if output.is_error { Err(text) } else { Ok(text) }
    }

    pub(crate) async fn shell(&self, command: &str) -> Result<String, String> {
        let text = self.call("shell", json!({ "command": command })).await?;
        Ok(text.strip_prefix("Exit status: 0\n").unwrap().to_owned())
    }

    pub(crate) async fn read(&self, path: &str) -> Result<String, String> {
        self.call("read_file", json!({ "path": path })).await
    }

    pub(crate) async fn edit(&self, path: &str, old: &str, new: &str) -> Result<String, String> {
        self.call("edit_file", json!({ "path": path, "old_string": old, "new_string": new })).await
    }

    pub(crate) async fn patch(&self, body: &str) -> Result<String, String> {
        let input = format!("*** Begin Patch\n{body}\n*** End Patch");
        self.call("apply_patch", json!({ "input": input })).await
    }

    /// Runs a script as the user would, outside the sandbox, and returns its output.
    #[track_caller]
    pub(crate) fn user_runs(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.cwd).env("HOME", self.path("../outside"));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Waits until a command has reported this.
    pub(crate) async fn reported(&self, text: &str) {
        self.progress.subscribe().wait_for(|all| all.concat().contains(text)).await.unwrap();
    }
}

#[derive(Default)]
pub(crate) struct Warnings(pub(crate) Mutex<Vec<String>>);

impl CallObserver for Warnings {
    fn warn(&self, message: String) {
        self.0.lock().push(message);
    }
}

/// Refuses, unless the test has said otherwise.
#[derive(Clone, Default)]
pub(crate) struct User {
    pub(crate) asked: Arc<Mutex<Vec<ApprovalRequest>>>,
    answer: Arc<Mutex<Option<Box<Answer>>>>,
}

type Answer = dyn Fn() -> Decision + Send;

impl User {
    pub(crate) fn answers(&self, answer: impl Fn() -> Decision + Send + 'static) {
        *self.answer.lock() = Some(Box::new(answer));
    }

    pub(crate) fn details(&self) -> Vec<String> {
        self.asked.lock().iter().map(|request| request.detail.clone()).collect()
    }
}

#[async_trait]
impl Approver for User {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        self.asked.lock().push(request.clone());
        self.answer.lock().as_ref().map_or(Decision::Refuse, |answer| answer())
    }
}

pub(crate) const REFUSED: &str = "The call was not run: the user refused it.";

#[track_caller]
pub(crate) fn assert_fails(result: Result<String, String>, part: &str) {
    assert!(result.as_ref().is_err_and(|it| it.contains(part)), "no failure {part:?}: {result:?}");
}

/// With `TURNSTEP_TEST_SANDBOX` set, a missing sandbox is a failure.
pub(crate) fn has_sandbox() -> bool {
    let enforcement = Local::new(LocalFolder::new("/").unwrap()).enforcement();
    assert!(
        enforcement.is_ok() || env::var_os("TURNSTEP_TEST_SANDBOX").is_none(),
        "{enforcement:?}"
    );
    enforcement.is_ok()
}

/// Gives the bench back if its commands are confined, and else checks that they need approval.
pub(crate) async fn confined(bench: Bench) -> Option<Bench> {
    if !has_sandbox() {
        assert_fails(bench.shell("true").await, REFUSED);
        return None;
    }
    Some(bench)
}

/// A named pipe that shows whether any process still has it open for writing.
pub(crate) struct Tether(fs::File);

impl Tether {
    pub(crate) fn new(path: &Path) -> Self {
        assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
        let flags = OFlags::NONBLOCK.bits() as i32;
        Self(fs::File::options().read(true).custom_flags(flags).open(path).unwrap())
    }

    pub(crate) fn is_held(&self) -> bool {
        (&self.0).read_to_end(&mut Vec::new()).is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
    }

    /// Waits until the last writer has gone, and gives what they wrote.
    pub(crate) async fn released(self) -> String {
        let mut text = String::new();
        Receiver::from_file(self.0).unwrap().read_to_string(&mut text).await.unwrap();
        text
    }
}

/// What a test that runs itself again has asked this run to do.
pub(crate) fn role() -> Option<String> {
    env::var("TURNSTEP_TEST_ROLE").ok()
}

/// Runs one test again in a process of its own, where [`role`] gives `role`.
pub(crate) fn rerun(test: &str, role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env("TURNSTEP_TEST_ROLE", role);
    command
}
