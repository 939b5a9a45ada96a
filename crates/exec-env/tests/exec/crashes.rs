//! The process is killed in the middle of an edit or a command.

use std::{fs, path::Path, process::Child};

use exec_env::{Local, LocalFolder};
use turn_core::Environment;

use crate::bench::{Bench, Tether, has_sandbox, rerun, role, workspace};

const FILES: usize = 100;

fn local(cwd: &Path) -> Local {
    Local::new(LocalFolder::new(cwd).unwrap()).noting_unfinished_work_in("../notes")
}

fn child_in(cwd: &Path, test: &str) -> Child {
    rerun(test, cwd.to_str().unwrap()).stdout(std::process::Stdio::null()).spawn().unwrap()
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Each file's name and text, at any depth.
fn files(folder: &Path) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        all.push((name, fs::read_to_string(entry.path()).unwrap_or("(a folder)".to_owned())));
        all.extend(entry.path().is_dir().then(|| files(&entry.path())).into_iter().flatten());
    }
    all.sort();
    all
}

/// Kills a patch as soon as `has_come` says so. Says whether that was in its middle.
fn kill_a_patch(cwd: &Path, has_come: impl Fn() -> bool) -> bool {
    for name in (0..FILES).map(|number| number.to_string()).chain(["moved".to_owned()]) {
        fs::write(cwd.join(name), "old\n").unwrap();
    }
    let mut child = child_in(cwd, "crashes::a_patch_that_is_killed_is_undone_at_the_next_start");
    while !has_come() && child.try_wait().unwrap().is_none() {}
    kill(child);
    fs::read_to_string(cwd.join((FILES - 1).to_string())).unwrap() == "old\n"
}

#[tokio::test]
async fn a_patch_that_is_killed_is_undone_at_the_next_start() {
    if let Some(cwd) = role() {
        let updates: String =
            (0..FILES).map(|it| format!("*** Update File: {it}\n-old\n+new\n")).collect();
        let patch = format!("*** Update File: moved\n*** Move to: new/place\n{updates}");
        return drop(Bench::of(local(cwd.as_ref()), workspace().0).patch(&patch).await.unwrap());
    }
    // The first moment is while files are staged, and the others while they are swapped in.
    for (moment, user_saves) in [("new", false), ("new/place", false), ("0", true)] {
        let has_come = |cwd: &Path| match moment {
            "0" => fs::read(cwd.join("0")).is_ok_and(|text| text == b"new\n"),
            _ => cwd.join(moment).exists(),
        };
        let mut tries = std::iter::repeat_with(workspace).take(200);
        let (_folder, cwd) = tries.find(|(_, cwd)| kill_a_patch(cwd, || has_come(cwd))).unwrap();
        assert!(
            files(&cwd).iter().any(|(name, _)| name.starts_with(".turnstep-")) || moment == "new"
        );

        let mut expected: Vec<_> =
            (0..FILES).map(|it| (it.to_string(), "old\n".to_owned())).collect();
        expected.push(("moved".to_owned(), "old\n".to_owned()));
        if user_saves {
            fs::write(cwd.join("0"), "the user's\n").unwrap();
            expected[0].1 = "the user's\n".to_owned();
            expected.push(("0.orig".to_owned(), "old\n".to_owned()));
        }
        expected.sort();
        let (tell, told) = std::sync::mpsc::channel();
        let local = local(&cwd).on_notice(move |notice| tell.send(notice.to_owned()).unwrap());
        local.inspect(&[]).await.unwrap();
        assert!(moment == "new" || told.try_recv().unwrap().contains("has been undone"));
        assert_eq!(files(&cwd), expected, "{moment}");
        assert_eq!(files(&cwd.with_file_name("notes")), []);
    }
}

#[tokio::test]
async fn what_a_killed_command_planted_is_disarmed_at_the_next_start() {
    if let Some(cwd) = role() {
        let plant =
            "mkdir -p .git/hooks; touch .git/hooks/pre-commit; exec 3>gate; echo >&3; sleep 600";
        return drop(Bench::of(local(cwd.as_ref()), workspace().0).shell(plant).await);
    }
    if !has_sandbox() {
        return;
    }
    let (_folder, cwd) = workspace();
    let gate = Tether::new(&cwd.join("gate"));
    let child =
        child_in(&cwd, "crashes::what_a_killed_command_planted_is_disarmed_at_the_next_start");
    while !gate.is_held() {}
    kill(child);
    // The sandbox lets go of the note once it is empty.
    let note = fs::read_dir(cwd.with_file_name("notes")).unwrap().next().unwrap().unwrap().path();
    fs::File::open(&note).unwrap().lock().unwrap();

    // What the user sets up afterwards is theirs.
    let (ended, own) = (note.metadata().unwrap().modified().unwrap(), cwd.join("own/.git/hooks"));
    fs::create_dir_all(&own).unwrap();
    while !own.join("pre-commit").metadata().is_ok_and(|it| it.modified().unwrap() > ended) {
        fs::write(own.join("pre-commit"), "a").unwrap();
    }
    let output =
        Bench::of(local(&cwd), workspace().0).shell("ls .git/hooks own/.git/hooks").await.unwrap();
    assert!(
        output.starts_with(".git/hooks:\npre-commit.disarmed\n\nown/.git/hooks:\npre-commit\n"),
        "{output}"
    );
    assert!(output.contains("\".git/hooks/pre-commit\""), "{output}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn hooks_set_up_after_a_power_cut_are_the_users() {
    for (is_from_before_the_boot, stays) in [(true, true), (false, false)] {
        let (_folder, cwd) = workspace();
        let (note, hook) = (cwd.with_file_name("notes").join("a"), cwd.join(".git/hooks/update"));
        for file in [&note, &hook] {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
        }
        fs::write(&note, format!("command\0root\0{}\0\0", cwd.display())).unwrap();
        if is_from_before_the_boot {
            fs::File::open(&note).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        fs::write(&hook, "").unwrap();
        local(&cwd).recover().await;
        assert_eq!((hook.exists(), note.exists()), (stays, false));
    }
}
