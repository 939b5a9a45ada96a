//! Whatever a turn did to files can be undone, and undo itself never loses anything.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use exec_env::{Local, LocalFolder, Restored, SkipReason, UndoError};
use serde_json::json;
use turn_core::{Decision, Environment, FileChange, SandboxMode};

use crate::bench::{Bench, Tether, assert_fails, confined, has_sandbox};

pub(crate) const SESSION: &str = "session";

/// Checkpoints are kept in `../store`.
fn bench() -> Bench {
    let mut bench = Bench::local_with(|local| local.keeping_checkpoints_in("../store"));
    if !has_sandbox() {
        bench = bench.in_mode(SandboxMode::DangerFullAccess);
    }
    bench.start_turn(1);
    bench
}

impl Bench {
    pub(crate) fn start_turn(&mut self, number: u64) {
        self.turn = self.turn.clone().session(SESSION).id(number);
    }

    pub(crate) async fn undo(&self) -> Option<Restored> {
        self.local.as_ref().unwrap().undo(SESSION).await.unwrap()
    }

    pub(crate) async fn redo(&self) -> Option<Restored> {
        self.local.as_ref().unwrap().redo(SESSION).await.unwrap()
    }
}

/// Describes each entry under `top` by its mode, and by its text or its link's target.
pub(crate) fn tree(top: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(top).unwrap().map(|entry| entry.unwrap().path()) {
        let metadata = path.symlink_metadata().unwrap();
        let text = if metadata.is_dir() {
            all.extend(tree(&path));
            String::new()
        } else if metadata.is_symlink() {
            path.read_link().unwrap().display().to_string()
        } else {
            String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned()
        };
        all.insert(path, (metadata.mode(), text));
    }
    all
}

fn skipped(restored: &Restored) -> Vec<(&str, &SkipReason)> {
    restored.skipped.iter().map(|file| (file.path.to_str().unwrap(), &file.reason)).collect()
}

fn bytes_in(folder: &Path) -> u64 {
    let size = |path: PathBuf| {
        if path.is_dir() { bytes_in(&path) } else { path.metadata().unwrap().len() }
    };
    fs::read_dir(folder).unwrap().map(|entry| size(entry.unwrap().path())).sum()
}

#[tokio::test]
async fn contents_modes_links_and_folders_come_back_and_go_again() {
    for script in [
        "echo new >a; rm b; echo new >c",
        "chmod 755 a; chmod 500 d",
        "ln -sfn b link; rm a; ln -s b a",
        "rm -r d; echo file >d",
        "rm a; mkdir -p a/b; echo new >a/b/c",
        "mv d moved; rmdir empty",
        "mkdir -p new/deep; echo new >new/deep/a; chmod 500 new/deep",
        "rm -r ./* .env .gitignore",
        "echo new >\"$(printf 'not\\377\\nutf8')\"",
    ] {
        let bench = bench();
        for name in ["a", "b", "d/e/f", ".env"] {
            bench.put(name, name);
        }
        bench.put(".gitignore", ".env\n");
        bench.user_runs("ln -s a link; mkdir empty; chmod 600 b");
        let before = tree(&bench.cwd);
        bench.shell(script).await.unwrap();
        let after = tree(&bench.cwd);

        assert_eq!(bench.undo().await.unwrap().skipped, [], "{script}");
        assert_eq!(tree(&bench.cwd), before, "{script}");
        assert_eq!(bench.undo().await, None);
        assert_eq!(bench.redo().await.unwrap().skipped, [], "{script}");
        assert_eq!(tree(&bench.cwd), after, "{script}");
        assert_eq!(bench.redo().await, None);
        bench.user_runs("chmod -R u+w .");
    }
}

#[tokio::test]
async fn each_undo_goes_back_one_turn_and_the_model_is_told() {
    let mut bench = bench();
    bench.edit("a", "", "one\n").await.unwrap();
    bench.start_turn(2);
    bench.shell("echo two >a").await.unwrap();
    bench.shell("echo three >a").await.unwrap();
    bench.start_turn(3);
    bench.shell("cat a").await.unwrap();

    assert_eq!((bench.undo().await.unwrap().turn, bench.text("a")), (2, "one\n".to_owned()));
    let first = bench.undo().await.unwrap();
    assert_eq!((first.turn, first.files), (1, [("a".into(), FileChange::Deleted)].into()));
    assert_eq!((bench.redo().await.unwrap().turn, bench.text("a")), (1, "one\n".to_owned()));
    let notes = bench.environment().notes(&bench.turn.clone().build());
    insta::assert_snapshot!(notes[notes.len() - 3..].join("\n"), @r#"
    The user undid the changes that you made in turn 2 to "a".
    The user undid the changes that you made in turn 1 to "a".
    The user brought back the changes that you made in turn 1 to "a".
    "#);
}

#[tokio::test]
async fn the_users_saves_stay_and_the_other_version_is_offered() {
    let bench = bench();
    for name in ["after", "between", "untouched"] {
        bench.put(name, "first");
    }
    bench.shell("echo agent | tee after between").await.unwrap();
    bench.put("between", "user");
    bench.put("untouched", "user");
    bench.shell("echo agent >between").await.unwrap();
    bench.put("after", "user");

    let restored = bench.undo().await.unwrap();
    assert_eq!(["after", "between", "untouched"].map(|name| bench.text(name)), ["user"; 3]);
    let reasons =
        [("after", &SkipReason::ChangedSince), ("between", &SkipReason::ChangedBetweenCalls)];
    assert_eq!(skipped(&restored), reasons);
    for file in restored.skipped {
        assert_eq!(fs::read_to_string(file.copy.unwrap()).unwrap(), "first");
    }
}

#[tokio::test]
async fn a_save_while_the_user_is_asked_is_theirs() {
    let Some(bench) = confined(bench()).await else { return };
    let path = bench.path("a");
    bench.user.answers(move || {
        fs::write(&path, "user").unwrap();
        Decision::AllowOnce
    });
    bench.call("shell", json!({ "command": "echo agent >a", "network": true })).await.unwrap();
    bench.undo().await.unwrap();
    assert_eq!(bench.text("a"), "user");
}

#[tokio::test]
async fn a_background_jobs_writes_between_calls_stay() {
    let bench = bench();
    bench.user_runs("mkfifo go");
    let tether = Tether::new(&bench.path("alive"));
    bench.shell("echo agent >a; exec 3>alive; (read -r _ <go; echo job >log) &").await.unwrap();
    bench.user_runs("echo >go");
    tether.released().await;
    bench.shell("true").await.unwrap();
    bench.undo().await.unwrap();
    assert_eq!([bench.text("a"), bench.text("log")], ["(missing)", "job\n"]);
}

#[tokio::test]
async fn a_call_that_is_dropped_can_be_undone_once_it_has_ended() {
    let bench = bench();
    let local = bench.local.as_ref().unwrap();
    tokio::select! {
        _ = bench.shell("echo agent >a; echo written; sleep 100") => unreachable!(),
        () = async {
            bench.reported("written").await;
            assert!(matches!(local.undo(SESSION).await, Err(UndoError::CallRunning)));
        } => {}
    }
    while let Err(UndoError::CallRunning) = local.undo(SESSION).await {}
    assert_eq!(bench.text("a"), "(missing)");
}

#[tokio::test]
async fn undo_follows_no_link_out_of_the_workspace() {
    let mut bench = bench();
    bench.put("d/a", "inside");
    bench.put("b", "inside");
    bench.shell("rm d/a; echo new >d/made; echo changed >b").await.unwrap();
    // Another session plants the links, so this undo knows nothing of them.
    bench.turn = bench.turn.clone().session("another");
    bench.put("../outside/made", "new\n");
    bench.put("../outside/b", "changed\n");
    bench.shell("rm -r d b; ln -s ../outside d; ln -s ../outside/b b").await.unwrap();

    let outside = tree(&bench.path("../outside"));
    let restored = bench.undo().await.unwrap();
    assert_eq!(tree(&bench.path("../outside")), outside);
    assert_eq!(
        skipped(&restored),
        [("b", &SkipReason::ChangedSince), ("d/a", &SkipReason::ChangedSince)]
    );
}

#[tokio::test]
async fn build_folders_are_not_kept_and_a_large_file_is_named() {
    let bench = bench();
    bench.put(".gitignore", "target\n*.db\n");
    for name in ["target/a", "node_modules/a", "small.db"] {
        bench.put(name, "old");
    }
    bench.put("large.db", vec![0; 2 << 20]);
    for _ in 0..2 {
        bench.shell("echo more | tee -a target/a node_modules/a small.db large.db").await.unwrap();
    }
    insta::assert_snapshot!(bench.warnings.0.lock().join("\n"), @r#"Undo cannot restore these files, because they are too large to keep, unreadable, or hold credentials: "large.db"."#);
    let restored = bench.undo().await.unwrap();
    assert_eq!(restored.files, [("small.db".into(), FileChange::Changed)].into());
    assert_eq!(skipped(&restored), [("large.db", &SkipReason::NotKept)]);
}

#[tokio::test]
async fn the_store_grows_with_the_bytes_that_change() {
    let bench = bench();
    let mut random = fastrand::Rng::with_seed(1);
    let contents: Vec<u8> = (0..4 << 20).map(|_| random.u8(..)).collect();
    bench.put("large", &contents);
    bench.shell("true").await.unwrap();
    let before = bytes_in(&bench.path("../store"));
    bench.shell("{ echo first; cat large; } >new; mv new large").await.unwrap();
    assert!(bytes_in(&bench.path("../store")) - before < 300 << 10);
    bench.undo().await.unwrap();
    assert!(bench.bytes("large").unwrap() == contents);
}

#[tokio::test]
async fn a_commands_edits_are_shown_as_diffs() {
    let bench = bench();
    bench.put("a", "one\ntwo\n");
    bench.put("same", "same\n");
    bench.put("gone", [0, 1]);
    bench.put("script", "true\n");
    bench.shell("sed -i s/two/2/ a same; rm gone; chmod 755 script; ln -s a link").await.unwrap();
    let edits = bench.edits.lock().clone();
    let paths: Vec<_> = edits.iter().map(|edit| edit.path.as_str()).collect();
    assert_eq!(paths, ["a", "gone", "link", "script"]);
    assert_eq!(edits[0].diff, "@@ -1,2 +1,2 @@\n one\n-two\n+2\n");

    let changes = bench.local.as_ref().unwrap().last_changes(SESSION).await.unwrap().unwrap();
    insta::assert_snapshot!(changes.diff.replace("100664", "100644"), @r"
    diff --git a/a b/a
    --- a/a
    +++ b/a
    @@ -1,2 +1,2 @@
     one
    -two
    +2
    diff --git a/gone b/gone
    deleted file mode 100644
    Binary files a/gone and /dev/null differ
    diff --git a/link b/link
    new file mode 120000
    --- /dev/null
    +++ b/link
    @@ -0,0 +1 @@
    +a
    \ No newline at end of file
    diff --git a/script b/script
    old mode 100644
    new mode 100755
    ");
}

#[tokio::test]
async fn the_store_is_private_and_hidden_from_commands() {
    let Some(bench) = confined(bench()).await else { return };
    bench.put("a", "text");
    assert_eq!(bench.shell("echo new >a; ls -A ../store").await.unwrap(), "");
    let store = tree(&bench.path("../store"));
    assert!(store.values().any(|(_, text)| text == "text"));
    assert!(store.values().all(|(mode, _)| mode & 0o077 == 0), "{store:?}");
}

#[tokio::test]
async fn a_store_that_cannot_be_written_is_reported_before_the_call_and_tried_again() {
    let bench = bench();
    bench.put("a", "old");
    bench.put("../store", "a file in the folder's place");
    let checkpoint = bench.environment().checkpoint(&bench.turn.clone().build()).await.unwrap();
    assert!(checkpoint.warning().unwrap().starts_with("Changes cannot be undone, because"));
    assert_eq!(checkpoint.finish().await.warnings, [""; 0]);

    fs::remove_file(bench.path("../store")).unwrap();
    bench.shell("true").await.unwrap();
    fs::remove_dir_all(bench.path("../store")).unwrap();
    bench.shell("rm a").await.unwrap();
    bench.undo().await.unwrap();
    assert_eq!(bench.text("a"), "old");
}

#[tokio::test]
async fn a_damaged_copy_never_replaces_a_file() {
    let bench = bench();
    bench.put("a", "the old text");
    bench.shell("echo new >a").await.unwrap();
    let (object, _) =
        tree(&bench.path("../store")).into_iter().find(|(_, it)| it.1 == "the old text").unwrap();
    fs::write(&object, "other bytes!").unwrap();
    assert!(matches!(skipped(&bench.undo().await.unwrap())[..], [("a", SkipReason::Failed(_))]));
    assert_eq!(bench.text("a"), "new\n");

    // The next undo tries the same file again, and does not go on to an earlier turn.
    fs::write(object, "the old text").unwrap();
    assert_eq!(bench.undo().await.unwrap().skipped, []);
    assert_eq!(bench.text("a"), "the old text");
}

#[tokio::test]
async fn a_turn_that_only_deleted_a_build_folder_is_not_passed_over() {
    let mut bench = bench();
    bench.put("node_modules/a", "");
    bench.shell("echo good >a").await.unwrap();
    bench.start_turn(2);
    bench.shell("rm -r node_modules").await.unwrap();
    assert_eq!(skipped(&bench.undo().await.unwrap()), [("node_modules", &SkipReason::NotKept)]);
    assert_eq!(bench.text("a"), "good\n");
}

#[tokio::test]
async fn source_stays_covered_beside_a_marker_and_in_a_folder_that_could_not_be_listed() {
    let bench = bench();
    for name in ["src/pyvenv.cfg", "src/main.py", "locked/data"] {
        bench.put(name, "old");
    }
    bench.user_runs("chmod 0 locked");
    bench.shell("rm src/main.py; chmod 755 locked").await.unwrap();
    bench.undo().await.unwrap();
    bench.user_runs("chmod 755 locked");
    assert_eq!([bench.text("src/main.py"), bench.text("locked/data")], ["old"; 2]);
}

#[tokio::test]
async fn a_file_that_is_back_already_is_not_listed() {
    let bench = bench();
    bench.shell("touch a b").await.unwrap();
    bench.user_runs("rm a");
    assert_eq!(bench.undo().await.unwrap().files, [("b".into(), FileChange::Deleted)].into());
}

#[tokio::test]
async fn a_store_of_a_later_format_is_left_alone() {
    let bench = bench();
    bench.shell("echo new >a").await.unwrap();
    let store = fs::read_dir(bench.path("../store")).unwrap().next().unwrap().unwrap().path();
    fs::write(store.join("format"), "2\n").unwrap();
    let error = bench.local.as_ref().unwrap().undo(SESSION).await.unwrap_err();
    assert!(format!("{error:?}").contains("this release reads only format 1"), "{error:?}");
}

#[tokio::test]
async fn a_renamed_workspace_is_noticed_and_not_created_again() {
    let bench = bench();
    bench.put("a", "old");
    bench.shell("echo new >a").await.unwrap();
    let renamed = bench.cwd.with_file_name("renamed");
    fs::rename(&bench.cwd, &renamed).unwrap();
    assert_fails(bench.shell("true").await, "renamed or deleted");
    assert_fails(bench.edit("new", "", "new").await, "renamed or deleted");
    let undone = bench.local.as_ref().unwrap().undo(SESSION).await;
    assert!(matches!(undone, Err(UndoError::NoWorkspace(_))) && !bench.cwd.exists());

    fs::rename(renamed, &bench.cwd).unwrap();
    bench.undo().await.unwrap();
    assert_eq!(bench.text("a"), "old");
}

#[tokio::test]
async fn credentials_in_a_home_that_is_the_workspace_are_never_copied() {
    let (folder, home) = crate::bench::workspace();
    let local = Local::new(LocalFolder::new(&home).unwrap().with_home(&home));
    let bench = Bench::of(local.keeping_checkpoints_in("../store"), folder);
    bench.put(".ssh/id", "a private key");
    bench.put(".npmrc", "//host/:_authToken=npm_0123456789abcdef\n");
    bench.put(".bashrc", "alias l=ls\n");
    fs::set_permissions(bench.path(".ssh"), fs::Permissions::from_mode(0o700)).unwrap();
    bench.edit("new", "", "new").await.unwrap();
    bench.put(".aws/credentials", "a later key");
    bench.edit("newer", "", "new").await.unwrap();

    let kept: String = tree(&bench.path("../store")).into_values().map(|(_, text)| text).collect();
    assert!(kept.contains("alias l=ls"));
    for secret in ["a private key", "npm_0123", "a later key"] {
        assert!(!kept.contains(secret), "{secret}");
    }
}
