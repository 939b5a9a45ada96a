//! Which files changed between two Steps.

use std::{collections::BTreeMap, fs, path::PathBuf};

use proptest::{prelude::*, test_runner::RngSeed};
use turn_core::{Environment, FileChange};

use crate::support::*;

/// Starts tracking, and waits until the watches are set.
async fn track(repo: &mut Repository) {
    repo.folder = repo.folder.clone().tracking_files();
    repo.folder.changes(Some(0)).await;
    repo.capture().await;
}

async fn news(repo: &mut Repository) -> String {
    let step = repo.capture().await;
    step.news(Some(step.world())).to_string()
}

#[tokio::test]
async fn each_change_is_told_once_and_ignored_files_never() {
    let mut repo = Repository::new();
    for path in ["edit.rs", "gone.rs", "saved.rs", "old/a.rs", "target/debug/x"] {
        repo.write(path, "1");
    }
    repo.write(".gitignore", "/target\n*.log\n!keep.log\n");
    repo.write(".git/info/exclude", "scratch\n");
    track(&mut repo).await;

    for path in [
        "edit.rs",
        "new/deep/b.rs",
        "target/debug/x",
        "new/x.log",
        "keep.log",
        "scratch",
        ".git/index",
    ] {
        repo.write(path, "2");
    }
    repo.write("odd\nname", "");
    repo.write("saved.tmp", "2");
    fs::rename(repo.path("saved.tmp"), repo.path("saved.rs")).unwrap();
    fs::rename(repo.path("old"), repo.path("moved")).unwrap();
    fs::remove_file(repo.path("gone.rs")).unwrap();
    insta::assert_snapshot!(news(&mut repo).await, @r#"
    <world kind="files" name="local">
    changed: edit.rs
    deleted: gone.rs
    created: keep.log
    created: "odd\nname"
    changed: saved.rs
    created: moved/a.rs
    deleted: old/a.rs
    created: new/deep/b.rs
    </world>
    "#);
    assert_eq!(news(&mut repo).await, "");

    repo.write("build/out.o", "");
    repo.write("moved/a.rs", "3");
    repo.write(".gitignore", "/target\n*.log\n/build\n");
    let text = news(&mut repo).await;
    assert!(text.contains("changed: moved/a.rs") && text.lines().count() == 4, "{text}");
}

#[tokio::test]
async fn a_file_that_is_rewritten_with_the_same_text_has_not_changed() {
    let mut repo = Repository::new();
    repo.write("same.rs", "1");
    repo.write("new.rs", "1");
    track(&mut repo).await;
    repo.write("same.rs", "1");
    repo.write("new.rs", "2");
    let news = news(&mut repo).await;
    assert!(news.contains("new.rs") && !news.contains("same.rs"), "{news}");
}

#[tokio::test]
async fn a_project_folder_that_is_renamed_or_replaced_is_noticed() {
    let mut repo = Repository::new();
    repo.write("old.rs", "1");
    track(&mut repo).await;
    let root = repo.folder.cwd().to_owned();
    let mark = repo.folder.changes(None).await.unwrap().mark;
    let elsewhere = tempfile::tempdir().unwrap();
    fs::rename(&root, elsewhere.path().join("renamed")).unwrap();
    let untracked = repo.folder.changes(Some(mark)).await.unwrap().untracked;
    assert!(untracked.unwrap().contains("renamed or deleted") && !root.exists());

    repo.write("new.rs", "1");
    let files = repo.folder.changes(Some(mark)).await.unwrap().files;
    assert_eq!(
        files,
        [("new.rs".into(), FileChange::Created), ("old.rs".into(), FileChange::Deleted)].into()
    );
}

#[tokio::test]
async fn a_change_during_the_first_scan_of_a_large_folder_is_not_missed() {
    let repo = Repository::new();
    for number in 0..500 {
        repo.write(format!("{number}/a.rs"), "1");
    }
    let folder = repo.folder.clone().tracking_files();
    let mark = folder.changes(None).await.unwrap().mark;
    repo.write("499/a.rs", "2");
    assert!(
        folder.changes(Some(mark)).await.unwrap().files.contains_key(&PathBuf::from("499/a.rs"))
    );
}

#[tokio::test]
async fn a_flood_is_summarised_even_past_the_kernels_queue() {
    let mut repo = Repository::new();
    repo.write("flood/first", "");
    repo.write("gone", "");
    track(&mut repo).await;
    let flood = repo.path("flood");
    (0..17_000).for_each(|n| fs::write(flood.join(n.to_string()), "").unwrap());
    fs::remove_file(repo.path("gone")).unwrap();

    let text = news(&mut repo).await;
    let counted =
        text.split("and ").last().unwrap().split(' ').next().unwrap().parse::<usize>().unwrap();
    assert!(text.contains("deleted: gone") && text.lines().count() == 53, "{text}");
    // A file from just before the overflow may be counted as changed too.
    assert!((16_951..=16_952).contains(&counted), "{text}");
}

#[tokio::test]
async fn each_session_on_one_watch_hears_of_a_change() {
    let mut repo = Repository::new();
    track(&mut repo).await;
    let other = repo.capturer.fork();
    repo.write("a.rs", "");
    let first = news(&mut repo).await;
    repo.capturer = other;
    assert_eq!((first.contains("created: a.rs"), first), (true, news(&mut repo).await));
}

#[derive(Debug, Clone)]
enum Edit {
    Write(PathBuf),
    Remove(PathBuf),
    Move(PathBuf, PathBuf),
    Ask,
}

fn edit() -> impl Strategy<Value = Edit> {
    let path = || {
        prop::collection::vec(prop::sample::select(&["a", "b", "c"][..]), 1..4)
            .prop_map(PathBuf::from_iter)
    };
    prop_oneof![
        4 => path().prop_map(Edit::Write),
        1 => path().prop_map(Edit::Remove),
        2 => (path(), path()).prop_map(|(from, to)| Edit::Move(from, to)),
        2 => Just(Edit::Ask),
    ]
}

fn contents(root: &std::path::Path, folder: PathBuf, found: &mut BTreeMap<PathBuf, Vec<u8>>) {
    for entry in fs::read_dir(root.join(&folder)).unwrap().flatten() {
        match fs::read(entry.path()) {
            Ok(bytes) => drop(found.insert(folder.join(entry.file_name()), bytes)),
            Err(_) => contents(root, folder.join(entry.file_name()), found),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_changes_add_up_to_what_is_on_disk(
        edits in prop::collection::vec(edit(), 1..40),
        max_watches in prop::sample::select(&[0, 3, 1000][..]),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let repo = Repository::at("elsewhere");
        let (root, folder) = (repo.folder.cwd(), repo.folder.clone().tracking_files().limiting_watches(max_watches));
        let (mut mark, mut known) = (runtime.block_on(folder.changes(Some(0))).unwrap().mark, BTreeMap::new());

        for (number, edit) in edits.into_iter().chain([Edit::Ask]).enumerate() {
            // An edit that the tree does not allow fails, and changes nothing.
            let _ = match edit {
                Edit::Write(path) => fs::create_dir_all(root.join(&path).parent().unwrap())
                    .and_then(|()| fs::write(root.join(path), number.to_string())),
                Edit::Remove(path) => fs::remove_file(root.join(&path)).or(fs::remove_dir_all(root.join(path))),
                Edit::Move(from, to) => fs::rename(root.join(from), root.join(to)),
                Edit::Ask => {
                    let (changes, mut now) = (runtime.block_on(folder.changes(Some(mark))).unwrap(), BTreeMap::new());
                    contents(root, PathBuf::new(), &mut now);
                    for (path, change) in changes.files {
                        let was_there = match now.get(&path) {
                            Some(bytes) => known.insert(path.clone(), bytes.clone()),
                            None => known.remove(&path),
                        };
                        let expected = (change != FileChange::Created, change != FileChange::Deleted);
                        prop_assert_eq!((was_there.is_some(), now.contains_key(&path)), expected);
                    }
                    prop_assert_eq!(&known, &now);
                    mark = changes.mark;
                    Ok(())
                }
            };
        }
    }
}

#[tokio::test]
async fn a_resumed_session_hears_what_changed_while_nobody_watched() {
    let mut repo = Repository::new();
    repo.write("old.rs", "");
    repo.write("edited.rs", "");
    // A file's time is taken from a clock that moves in ticks.
    let (left_at, tick) = (std::time::SystemTime::now(), repo.path("../elsewhere/tick"));
    while fs::write(&tick, "x").and_then(|()| tick.metadata()?.modified()).unwrap() <= left_at {}
    repo.write("edited.rs", "x");

    repo.folder = repo.folder.clone().tracking_files();
    repo.capturer = step_capture::Capturer::resume(Default::default(), Default::default(), left_at);
    assert_eq!(
        news(&mut repo).await,
        "<world kind=\"files\" name=\"local\">\nchanged: edited.rs\n</world>"
    );
    assert_eq!(news(&mut repo).await, "");
}
