//! Promises 10 and 13 in whole sessions: what the model knows of files goes with its history, and
//! what it did to them can be undone.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use tempfile::TempDir;
use turnstep::{
    CheckedCall, Decision, Hook, LocalFolder, Part, Permissions, Ruling, SandboxMode, Session,
    SessionBuilder, ToolCall, ToolOutput, Turn,
    exec::{self, EditTool, Local},
    journal::MemoryJournal,
    testing::ScriptedModel,
};

use crate::support::*;

type Call = (&'static str, Value);

/// A session in a real folder, whose model makes the calls that a test gives it.
struct Desk {
    folder: TempDir,
    journal: MemoryJournal,
    model: ScriptedModel,
    session: Session,
}

impl Desk {
    async fn new() -> Self {
        let (folder, journal, model) =
            (project([(".gitignore", "ignored")]), MemoryJournal::default(), ScriptedModel::new());
        let session = Self::start(folder.path(), &journal, &model).await;
        Self { folder, journal, model, session }
    }

    async fn start(folder: &Path, journal: &MemoryJournal, model: &ScriptedModel) -> Session {
        let local = Local::new(LocalFolder::new(folder).unwrap().tracking_files());
        // Once this has answered, the watches are set.
        turnstep::Environment::changes(&local, Some(0)).await;
        let builder = agent(model).environment(local).journal(journal.clone());
        let builder =
            builder.permissions(Permissions::default().sandbox(SandboxMode::DangerFullAccess));
        let tools = exec::tools(EditTool::ApplyPatch, &[]).into_iter();
        started(tools.fold(builder, SessionBuilder::tool)).await
    }

    async fn resume(&mut self) {
        self.session = Self::start(self.folder.path(), &self.journal, &self.model).await;
    }

    async fn compact(&self) {
        let _script = self.model.clone().say("A summary.");
        self.session.compact().await.unwrap();
    }

    /// Runs a turn of one reply, during which the user does `meanwhile`. Gives the calls' results.
    async fn turn(
        &self,
        meanwhile: impl FnOnce() + Send + 'static,
        calls: Vec<Call>,
    ) -> Vec<String> {
        let reply =
            calls.into_iter().map(|(name, it)| Part::call(ToolCall::new("", name, it))).collect();
        let _script = self.model.clone().then(thinking(async { meanwhile() }, Ok(reply))).say("");
        self.session.prompt("Go.").await.unwrap();
        results(self.model.requests().last().unwrap())
    }

    async fn call(&self, call: Call) -> String {
        self.turn(|| {}, vec![call]).await.remove(0)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn read(name: &str) -> Call {
    ("read_file", json!({ "path": name }))
}

fn patch(body: &str) -> Call {
    ("apply_patch", json!({ "input": format!("*** Begin Patch\n{body}\n*** End Patch") }))
}

fn rewrite(name: &str) -> Call {
    patch(&format!("*** Add File: {name}\n+new"))
}

#[tokio::test]
async fn promise_13_a_turns_changes_to_files_can_be_undone_and_the_users_stay() {
    let folder = project([("by-command", "old"), ("by-tool", "old"), ("by-user", "old")]);
    let store = tempfile::tempdir().unwrap();
    let local =
        Local::new(LocalFolder::new(folder.path()).unwrap()).keeping_checkpoints_in(store.path());
    let path = |name| folder.path().join(name);
    // An embedder's tool, like an MCP server's, writes files in a way that turnstep knows nothing of.
    let target = path("by-tool");
    let spec = turnstep::ToolSpec::new("write", "Writes a file.", json!({ "type": "object" }));
    let tool = turnstep::Tool::dynamic(spec, move |_, _| {
        write(&target, "new");
        async { "Written." }
    });
    let calls =
        [("shell", json!({ "command": "rm by-command; echo new >made" })), ("write", json!({}))];
    let reply = calls.map(|(name, arguments)| Part::call(ToolCall::new("", name, arguments)));
    let saved = path("by-user");
    let model = ScriptedModel::new()
        .then(thinking(async move { write(&saved, "the user's") }, Ok(reply.into_iter().collect())))
        .say("Done.")
        .say("I see.");
    let builder = agent(&model).environment(local.clone()).tool(tool).tool(exec::shell(&[]));
    let session =
        started(builder.permissions(Permissions::default().sandbox(SandboxMode::DangerFullAccess)))
            .await;
    session.prompt("Go.").await.unwrap();

    assert_eq!(local.undo(session.id()).await.unwrap().unwrap().files.len(), 3);
    let texts = ["by-command", "by-tool", "by-user", "made"]
        .map(|name| fs::read_to_string(path(name)).unwrap_or_default());
    assert_eq!(texts, ["old", "old", "the user's", ""]);
    session.prompt("Look again.").await.unwrap();
    assert!(
        format!("{:?}", session.history().await.unwrap()).contains("The user undid the changes")
    );
}

#[tokio::test]
async fn what_a_hook_writes_after_a_call_is_undone_with_it() {
    struct Formatter(PathBuf);

    #[turnstep::async_trait]
    impl Hook for Formatter {
        async fn after_call(
            &self,
            _: &CheckedCall,
            _: &ToolOutput,
            _: &Turn,
        ) -> Ruling<ToolOutput> {
            write(&self.0, "formatted");
            Ruling::Allow
        }
    }

    let folder = project([("a", "old")]);
    let store = tempfile::tempdir().unwrap();
    let local =
        Local::new(LocalFolder::new(folder.path()).unwrap()).keeping_checkpoints_in(store.path());
    let call = Part::call(ToolCall::new("", "shell", json!({ "command": "echo new >a" })));
    let model = ScriptedModel::new()
        .then(thinking(async {}, Ok([call].into_iter().collect())))
        .say("Done.");
    let builder = agent(&model).environment(local.clone()).tool(exec::shell(&[]));
    let builder =
        builder.permissions(Permissions::default().sandbox(SandboxMode::DangerFullAccess));
    let session = started(builder.hook(Formatter(folder.path().join("a")))).await;
    session.prompt("Go.").await.unwrap();
    local.undo(session.id()).await.unwrap();
    assert_eq!(fs::read_to_string(folder.path().join("a")).unwrap(), "old");
}

#[tokio::test]
async fn what_was_seen_outlasts_a_resume_and_not_a_compaction() {
    for (compacts, resumes) in [(false, true), (true, false), (true, true)] {
        let mut desk = Desk::new().await;
        write(&desk.path("a"), "old\n");
        desk.call(read("a")).await;
        if compacts {
            desk.compact().await;
        }
        if resumes {
            desk.resume().await;
        }
        let result = desk.call(rewrite("a")).await;
        assert_eq!(result == "Changed a", !compacts, "{result}");
    }
}

#[tokio::test]
async fn a_file_counts_as_seen_only_if_the_hooks_and_the_user_let_its_text_through() {
    type Rule = fn(&ToolOutput) -> Ruling<ToolOutput>;
    let cases: [(Rule, _, _); 6] = [
        (|_| Ruling::Allow, Decision::Refuse, true),
        (|_| Ruling::Refuse("It is private.".into()), Decision::Refuse, false),
        (|_| Ruling::Replace(ToolOutput::text("Something else.")), Decision::Refuse, false),
        (|it| Ruling::Replace(ToolOutput::text(it.to_text() + "Checked.")), Decision::Refuse, true),
        (|_| Ruling::Ask("Show it?".into()), Decision::Refuse, false),
        (|_| Ruling::Ask("Show it?".into()), Decision::AllowOnce, true),
    ];
    for (case, (result, decision, is_seen)) in cases.into_iter().enumerate() {
        for resumes in [false, true] {
            let (folder, journal) = (project([("a", "old\n")]), MemoryJournal::default());
            let ((reading, path), (patching, input)) = (read("a"), rewrite("a"));
            let model =
                ScriptedModel::new().call(reading, path).say("").call(patching, input).say("");
            let open = || {
                let builder =
                    agent(&model).environment(Local::new(LocalFolder::new(&folder).unwrap()));
                let builder = builder.tool(exec::read_file(&[])).tool(exec::apply_patch(&[]));
                started(
                    builder
                        .hook(Rules { result, ..ALLOW })
                        .approver(decision)
                        .journal(journal.clone()),
                )
            };
            let mut session = open().await;
            session.prompt("Read.").await.unwrap();
            if resumes {
                session = open().await;
            }
            session.prompt("Write.").await.unwrap();
            let text = fs::read_to_string(folder.path().join("a")).unwrap();
            assert_eq!(text, if is_seen { "new\n" } else { "old\n" }, "case {case}");
        }
    }
}

#[tokio::test]
async fn a_delete_needs_no_read_but_spares_what_changed_since_the_step() {
    for (name, edits_first) in [("tracked", false), ("ignored", false), ("tracked", true)] {
        let desk = Desk::new().await;
        let (path, delete) = (desk.path(name), patch(&format!("*** Delete File: {name}")));
        write(&path, "old\n");
        let save = move || {
            // The clock of files lags behind ours.
            let now = std::time::SystemTime::now();
            while path.metadata().unwrap().modified().unwrap() <= now {
                write(&path, "old\nthe user's\n");
            }
        };
        let edit = edits_first.then(|| patch(&format!("*** Update File: {name}\n-old\n+new")));
        let results = desk.turn(save, edit.into_iter().chain([delete.clone()]).collect()).await;
        assert!(results.last().unwrap().contains("has changed since"), "{results:?}");
        assert!(desk.call(delete.clone()).await.contains("has changed since"));
        desk.call(read(name)).await;
        assert_eq!(desk.call(delete.clone()).await, format!("Deleted {name}"));

        write(&desk.path("unread"), "old\n");
        assert_eq!(desk.call(patch("*** Delete File: unread")).await, "Deleted unread");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_a_file_that_the_model_deleted_itself_is_written_again_at_once() {
    let desk = Desk::new().await;
    for name in ["read", "unread", "ignored"] {
        write(&desk.path(name), "old\n");
    }
    desk.turn(|| {}, vec![read("read"), read("ignored")]).await;
    let paths = [desk.path("read"), desk.path("unread")];
    let delete = move || paths.iter().for_each(|path| fs::remove_file(path).unwrap());
    let remove = ("shell", json!({ "command": "rm ignored" }));
    let results = desk
        .turn(delete, vec![remove, rewrite("read"), rewrite("unread"), rewrite("ignored")])
        .await;
    assert!(
        results[1].contains("was deleted") && results[2].contains("was deleted"),
        "{results:?}"
    );
    assert_eq!(results[3], "Created ignored");
}

/// `link` leads to `a` when the user makes it, and `alias` is a link to the folder itself.
const NAMES: [&str; 4] = ["a", "b", "link", "alias/a"];

#[derive(Debug, Clone, Copy)]
enum Tool {
    Read {
        offset: usize,
        limit: usize,
    },
    Rewrite,
    /// Replaces one line, which it may know from `cat`.
    Edit,
    Delete,
    DeleteAndAdd,
    Move(usize),
    DeleteAndMove(usize),
}

#[derive(Debug, Clone, Copy)]
enum User {
    Idles,
    Saves(usize),
    Deletes(usize),
    Links,
}

#[derive(Debug, Clone)]
enum Act {
    /// The user acts before the Step, and again while the model thinks.
    Turn([User; 2], Vec<(Tool, usize)>),
    Resume,
    Compact,
}

fn act() -> impl Strategy<Value = Act> {
    let name = || 0..NAMES.len();
    let user = prop_oneof![
        6 => Just(User::Idles),
        4 => name().prop_map(User::Saves),
        1 => name().prop_map(User::Deletes),
        1 => Just(User::Links),
    ];
    let tool = prop_oneof![
        3 => Just(Tool::Read { offset: 1, limit: 99 }),
        2 => (1..4usize, 1..3usize).prop_map(|(offset, limit)| Tool::Read { offset, limit }),
        4 => Just(Tool::Rewrite),
        2 => Just(Tool::Edit),
        1 => Just(Tool::Delete),
        1 => Just(Tool::DeleteAndAdd),
        1 => name().prop_map(Tool::Move),
        1 => name().prop_map(Tool::DeleteAndMove),
    ];
    let turn = (prop::array::uniform2(user), prop::collection::vec((tool, name()), 1..3));
    prop_oneof![
        10 => turn.prop_map(|(user, calls)| Act::Turn(user, calls)),
        1 => Just(Act::Resume),
        1 => Just(Act::Compact),
    ]
}

impl User {
    fn act(self, folder: &Path, line: &str) {
        match self {
            Self::Idles => {}
            Self::Saves(name) => {
                let path = folder.join(NAMES[name]);
                write(&path, &format!("{}{line}\n", fs::read_to_string(&path).unwrap_or_default()));
            }
            Self::Deletes(name) => drop(fs::remove_file(folder.join(NAMES[name]))),
            Self::Links => drop(std::os::unix::fs::symlink("a", folder.join("link"))),
        }
    }
}

fn lines(folder: &Path, names: &[&str]) -> BTreeSet<String> {
    let texts = names.iter().filter_map(|name| fs::read_to_string(folder.join(name)).ok());
    texts.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect()
}

/// Plays one turn, and gives the lines that it lost unseen.
async fn lost_in(
    desk: &Desk,
    number: usize,
    [before, meanwhile]: [User; 2],
    calls: &[(Tool, usize)],
) -> Vec<String> {
    let folder = desk.folder.path().to_owned();
    before.act(&folder, &format!("<before {number}>"));
    // A plain delete may take what was there at the Step, and a call may take what it quotes.
    let is_moved =
        calls.iter().any(|(tool, _)| matches!(tool, Tool::Move(_) | Tool::DeleteAndMove(_)));
    let mut given_up = BTreeSet::new();
    let made = calls.iter().enumerate().map(|(place, &(tool, name))| {
        let (name, new) = (NAMES[name], format!("+<model {number} {place}>"));
        let (add, delete) =
            (format!("*** Add File: {name}\n{new}"), format!("*** Delete File: {name}"));
        let rename = |from: usize| format!("*** Update File: {}\n*** Move to: {name}", NAMES[from]);
        match tool {
            Tool::Read { offset, limit } => {
                ("read_file", json!({ "path": name, "offset": offset, "limit": limit }))
            }
            Tool::Rewrite => patch(&add),
            Tool::Edit => {
                let old = lines(&folder, &[name]).pop_first().unwrap_or("<none>".to_owned());
                given_up.insert(old.clone());
                patch(&format!("*** Update File: {name}\n-{old}\n{new}"))
            }
            Tool::Delete => {
                given_up.extend(lines(
                    &folder,
                    if is_moved { &NAMES } else { std::slice::from_ref(&name) },
                ));
                patch(&delete)
            }
            Tool::DeleteAndAdd => patch(&format!("{delete}\n{add}")),
            Tool::Move(from) => patch(&rename(from)),
            Tool::DeleteAndMove(from) => patch(&format!("{delete}\n{}", rename(from))),
        }
    });
    let made = made.collect();

    let at_stake = Arc::new(Mutex::new(BTreeSet::new()));
    let (noted, place) = (at_stake.clone(), folder.clone());
    let user = move || {
        meanwhile.act(&place, &format!("<meanwhile {number}>"));
        *noted.lock() = lines(&place, &NAMES);
    };
    desk.turn(user, made).await;

    let requests = desk.model.requests();
    let shown = String::from_utf8_lossy(&requests[requests.len() - 2].bytes).into_owned();
    let (left, at_stake) = (lines(&folder, &NAMES), at_stake.lock().clone());
    let is_lost =
        |line: &String| !left.contains(line) && !given_up.contains(line) && !shown.contains(line);
    at_stake.into_iter().filter(is_lost).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(10),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[cfg(target_os = "linux")]
    #[test]
    fn promise_10_no_blind_overwrite(acts in prop::collection::vec(act(), 8..20)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let mut desk = Desk::new().await;
            write(&desk.path("a"), "<a 1>\n<a 2>\n<a 3>\n");
            write(&desk.path("b"), "<b 1>\n<b 2>\n");
            std::os::unix::fs::symlink(".", desk.path("alias"))?;
            desk.call(read("none")).await;
            let mut can_compact = true;
            for (number, act) in acts.iter().enumerate() {
                match act {
                    Act::Turn(user, calls) => {
                        prop_assert_eq!(lost_in(&desk, number, *user, calls).await, [""; 0], "in act {}", number);
                        can_compact = true;
                    }
                    Act::Resume => desk.resume().await,
                    Act::Compact if std::mem::take(&mut can_compact) => desk.compact().await,
                    Act::Compact => {}
                }
            }
            Ok(())
        })?;
    }
}

#[tokio::test]
async fn an_edits_diff_is_for_the_user_alone_and_is_masked_and_bounded() {
    let secret = "sk-0123456789abcdefghij";
    let files = turnstep::testing::InMemory::new().with_file("a", format!("{secret}\nold\n"));
    let edit = |path, old, new: &str| serde_json::json!({ "path": path, "old": old, "new": new });
    let model = ScriptedModel::new().call("edit_file", edit("a", "old", "new"));
    let model = model.call("edit_file", edit("b", "", &"é\n".repeat(30_000))).say("");
    let journal = turnstep::journal::MemoryJournal::default();
    let builder = agent(&model).environment(files).tool(turnstep::exec::edit_file(&[]));
    let builder = builder.sources(|it| it.secrets(&[secret.to_owned()].into_iter().collect()));
    let (events, _) = follow(started(builder.journal(journal.clone())).await.prompt("Edit.")).await;

    let edits = events.into_iter().flat_map(|event| match event {
        turnstep::Event::CallFinished { edits, .. } => edits,
        _ => Vec::new(),
    });
    let edits: Vec<_> = edits.collect();
    assert_eq!(
        (&*edits[0].path, &*edits[0].diff),
        ("a", "@@ -1,2 +1,2 @@\n [redacted]\n-old\n+new\n")
    );
    assert!(edits[1].is_cut && edits[1].diff.ends_with("+é\n") && edits[1].diff.len() <= 64 << 10);
    assert_eq!(journal.recording().timeline()[0].steps[0].calls[0].edits, edits[..1]);
    assert_eq!(results(&model.requests()[1]), ["Changed a"]);
}

#[tokio::test]
async fn in_a_loop_of_your_own_a_read_counts_from_the_next_step() {
    use turnstep::{
        Secrets, Turn,
        capture::{Capturer, Sources},
    };
    let folder = project([("a", "old\n")]);
    let turn = Turn::builder().environment(Local::new(LocalFolder::new(&folder).unwrap())).build();
    let sources = Sources::default().tool(exec::read_file(&[])).tool(exec::apply_patch(&[]));
    let mut capturer = Capturer::new(sources);
    let mut steps = capturer.steps(&Secrets::default());
    let mut overwrites = Vec::new();
    for calls in [vec![read("a"), rewrite("a")], vec![rewrite("a")]] {
        let reply = calls.into_iter().map(|(name, it)| Part::call(ToolCall::new(name, name, it)));
        let results = run_on(steps.capture(&turn, &[]).await.unwrap(), reply.collect()).await;
        overwrites.push(!results.last().unwrap().output.is_error);
    }
    assert_eq!(overwrites, [false, true]);
}
