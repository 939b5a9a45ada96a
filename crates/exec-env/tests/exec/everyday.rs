//! Everyday commands work in the default sandbox.

use exec_env::{Local, LocalFolder};
use serde_json::json;
use turn_core::Decision;

use crate::bench::{Bench, assert_fails, confined, workspace};

#[tokio::test]
async fn pipelines_and_here_documents_work() {
    let bench = Bench::local().await;
    // A long here-document goes through a temp file.
    let script = format!("sort -u <<END | tr a-z A-Z\n{}$(echo a)\nEND", "b\n".repeat(50_000));
    assert_eq!(bench.shell(&script).await.unwrap(), "A\nB\n");
}

#[tokio::test]
async fn cargo_test_works() {
    let bench = Bench::local().await;
    bench.put("Cargo.toml", "[package]\nname = \"a\"\nedition = \"2021\"\n[workspace]\n");
    bench.put("src/lib.rs", "#[test]\nfn works() {}\n");
    let output = bench.shell("cargo test --offline --lib --target-dir target").await.unwrap();
    assert!(output.contains("test works ... ok"), "{output}");
}

#[tokio::test]
#[ignore = "needs git"]
async fn git_status_and_diff_work_at_the_root_and_below() {
    let bench = Bench::local().await;
    bench.put("sub/a", "old\n");
    bench.user.answers(|| Decision::AllowOnce);
    let commit = "git init -q && git add . && git -c user.name=A -c user.email=a@a commit -qm a";
    bench.call("shell", json!({ "command": commit, "escalate": "to commit" })).await.unwrap();
    bench.edit("sub/a", "old", "new").await.unwrap();

    let below = Bench::of(Local::new(LocalFolder::new(bench.path("sub")).unwrap()), workspace().0);
    for bench in [&bench, &below] {
        assert_eq!(bench.shell("git status --porcelain").await.unwrap(), " M sub/a\n");
        assert!(bench.shell("git diff").await.unwrap().ends_with("-old\n+new\n"));
    }
}

#[tokio::test]
#[ignore = "needs python3"]
async fn python_works_with_processes_terminals_and_temp_files() {
    let script = "python3 - <<END
import asyncio, multiprocessing, os, tempfile
os.openpty(), tempfile.mkstemp(), asyncio.run(asyncio.sleep(0))
print(multiprocessing.get_context('fork').Pool(1).map(abs, [-1]))
END";
    assert_eq!(Bench::local().await.shell(script).await.unwrap(), "[1]\n");
}

#[tokio::test]
#[ignore = "needs git and python3"]
async fn a_folder_with_no_repository_can_be_searched_and_copied() {
    let Some(bench) = confined(Bench::guarded().await).await else { return };
    bench.put("a", "text\n");
    let copy = "python3 -c 'import shutil, sys; shutil.copytree(\".\", sys.argv[1])'";
    let command = format!("grep -R text . && cp -rL . \"$TMPDIR/b\" && {copy} \"$TMPDIR/c\"");
    assert_eq!(bench.shell(&command).await.unwrap(), "./a:text\n");
    assert_fails(bench.shell("git status").await, "not a git repository");
    assert_eq!(bench.shell("ls -A").await.unwrap(), "a\n");
    assert_eq!(bench.names(), ["a"]);
}
