//! A quoted edit works on a file that someone else has changed, and never destroys that change.

use exec_env::testing::InMemory;
use insta::assert_snapshot;
use serde_json::json;

use crate::bench::{Bench, assert_fails};

contract! {
    [local, remote, memory]:
    quoted_edits_and_insertions_keep_the_change,
    an_edit_or_a_move_does_not_count_as_seeing_the_change,
    a_lenient_match_does_not_overwrite_the_change,
}

/// Has the model read the file `a`, which then changes.
async fn change_after_read(bench: &Bench, before: &str, after: &str) {
    bench.put("a", before);
    bench.read("a").await.unwrap();
    bench.put("a", after);
}

async fn quoted_edits_and_insertions_keep_the_change(bench: Bench) {
    change_after_read(&bench, "one\ntwo\n", "uno\ntwo\n").await;
    bench.edit("a", "two", "2").await.unwrap();
    bench.patch("*** Update File: a\n-2\n+dos").await.unwrap();
    bench.patch("*** Update File: a\n@@\n+tres").await.unwrap();
    assert_eq!(bench.text("a"), "uno\ndos\ntres\n");
    assert_fails(bench.edit("a", "one", "1").await, "which read_file on a shows");
}

async fn an_edit_or_a_move_does_not_count_as_seeing_the_change(bench: Bench) {
    change_after_read(&bench, "one\n", "one\nthe user's\n").await;
    bench.edit("a", "one", "two").await.unwrap();
    assert_fails(bench.edit("a", "", "two\n").await, "a has changed");
    assert_fails(bench.patch("*** Delete File: a").await, "a has changed");

    // The refusal names the file that is on disk, and not the one that the patch would create.
    let rename = "*** Update File: a\n*** Move to: b";
    for destroy in ["*** Delete File: b", "*** Add File: b\n+new"] {
        assert_fails(bench.patch(&format!("{rename}\n{destroy}")).await, "read_file on a");
    }
    bench.patch(rename).await.unwrap();
    assert_fails(bench.edit("b", "", "two\n").await, "b has changed");
    assert_fails(bench.patch("*** Delete File: b").await, "b has changed");
    assert_eq!(bench.text("b"), "two\nthe user's\n");

    bench.call("read_file", json!({ "path": "b", "limit": 1 })).await.unwrap();
    bench.patch("*** Delete File: b").await.unwrap();
}

async fn a_lenient_match_does_not_overwrite_the_change(bench: Bench) {
    change_after_read(&bench, "say 'a b'\nx = 1\n", "say ‘a  b’\n    x = 1\n").await;
    let refusal = "would overwrite line 1, which is now `say ‘a  b’`";
    assert_fails(bench.edit("a", "say 'a b'", "shout 'a b'").await, refusal);
    assert_fails(bench.patch("*** Update File: a\n-say 'a b'\n+shout 'a b'").await, refusal);

    // Context and indentation are taken from the file, so they may still differ.
    bench.patch("*** Update File: a\n say 'a b'\n+wait").await.unwrap();
    bench.patch("*** Update File: a\n-x = 1\n+x = 2").await.unwrap();
    assert_eq!(bench.text("a"), "say ‘a  b’\nwait\n    x = 2\n");
}

#[tokio::test]
async fn a_quote_does_not_match_the_start_of_a_value_that_has_changed() {
    for saved in ["limit = 15\n", "limit = 1.5\n", "soft_limit = 1\n"] {
        let bench = Bench::memory().await;
        bench.put("a", "limit = 1\n");
        bench.read("a").await.unwrap();
        bench.put("a", saved);
        assert_fails(bench.edit("a", "limit = 1", "limit = 2").await, "read_file");
        assert_eq!(bench.text("a"), saved);
    }
}

#[tokio::test]
async fn following_a_refusal_works_the_first_time() {
    let bench = Bench::memory().await;
    let mut refusals = Vec::new();
    let replace = || bench.edit("a", "", "new\n");
    let delete = || bench.patch("*** Delete File: a");

    bench.put("a", "1\n2\n3\n");
    bench.call("read_file", json!({ "path": "a", "limit": 1 })).await.unwrap();
    refusals.push(replace().await.unwrap_err());
    bench.call("read_file", json!({ "path": "a", "offset": 2 })).await.unwrap();
    replace().await.unwrap();

    bench.put("a", "1\n2\n");
    refusals.push(replace().await.unwrap_err());
    refusals.push(delete().await.unwrap_err());
    bench.read("a").await.unwrap();
    replace().await.unwrap();

    bench.put("a", "\0");
    refusals.push(replace().await.unwrap_err());
    bench.read("a").await.unwrap();
    delete().await.unwrap();

    bench.put("a", "x".repeat(50_000));
    refusals.push(replace().await.unwrap_err());
    delete().await.unwrap();
    replace().await.unwrap();

    assert_snapshot!(refusals.join("\n"), @r"
    a already exists, and you have not read all of it. An edit that quotes the old text needs no read. To replace the whole file, first read lines 2 to 3: call read_file on a with offset 2, and continue to the last page. Then repeat this call in a later reply. Only read_file counts as a read: the output of a command such as `cat` does not.
    a has changed since you last saw it. An edit that quotes the old text needs no read. To replace the whole file, first read lines 1 to 2: call read_file on a with offset 1, and continue to the last page. Then repeat this call in a later reply. Only read_file counts as a read: the output of a command such as `cat` does not.
    a has changed since you last saw it. To delete it, first call read_file on a. One page is enough. Then repeat this call in a later reply. Only read_file counts as a read: the output of a command such as `cat` does not. No file was changed.
    a has changed since you last saw it. read_file cannot show all of it, because it is binary. To replace it anyway, first call read_file on a, and in a later reply delete it in a separate call.
    a already exists, and you have not read all of it. read_file cannot show all of it, because it has a very long line. To replace it anyway, first delete it in a separate call.
    ");
}

#[tokio::test]
async fn a_refusal_names_the_environment_to_read_in() {
    let mut bench = Bench::memory().await;
    bench.turn = bench.turn.environment(InMemory::new().named("box").with_file("a", "there\n"));
    let write = json!({ "path": "a", "old_string": "", "new_string": "", "environment": "box" });
    assert_fails(bench.call("edit_file", write).await, "read_file on a in the environment box");
}
