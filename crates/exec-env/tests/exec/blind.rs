//! No file tool loses text that the model has not seen.

use serde_json::{Value, json};

use crate::bench::{Bench, assert_fails};

contract! {
    [local, remote, memory]:
    a_read_counts_from_the_next_reply_on,
    every_page_must_have_been_read,
    what_was_not_shown_was_not_seen,
    a_quoted_edit_shows_nothing_of_the_rest,
    a_delete_does_not_clear_the_way,
    a_deleted_file_is_not_written_back_unawares,
}

contract! {
    [local, remote]:
    a_link_gives_way_and_its_target_stays,
    a_move_onto_another_name_for_the_file_is_refused,
}

const UNSEEN: &str = "you have not read all of it";

fn write(path: &str, text: &str) -> (&'static str, Value) {
    ("edit_file", json!({ "path": path, "old_string": "", "new_string": text }))
}

async fn a_read_counts_from_the_next_reply_on(bench: Bench) {
    let read = ("read_file", json!({ "path": "a" }));
    for (version, refusal) in [("one\n", UNSEEN), ("the user's\n", "has changed")] {
        bench.put("a", version);
        let results = bench.reply(&[read.clone(), read.clone(), write("a", "new")]).await;
        assert!(results[2].to_text().contains(refusal), "{results:?}");
        assert_eq!(bench.text("a"), version);
    }
    bench.reply(&[read, write("a", "new"), write("a", "newer")]).await;
    assert_eq!(bench.text("a"), "newer");
}

async fn every_page_must_have_been_read(bench: Bench) {
    bench.put("a", "1\n2\n3\n");
    for (offset, missing) in [(3, "offset 1,"), (1, "offset 2,")] {
        bench
            .call("read_file", json!({ "path": "a", "offset": offset, "limit": 1 }))
            .await
            .unwrap();
        assert_fails(bench.edit("a", "", "new").await, missing);
    }
    // Pages of two versions do not add up.
    bench.put("a", "0\n2\n3\n");
    bench.call("read_file", json!({ "path": "a", "offset": 2 })).await.unwrap();
    assert_fails(bench.edit("a", "", "new").await, "offset 1,");
    bench.call("read_file", json!({ "path": "a", "limit": 1 })).await.unwrap();
    bench.edit("a", "", "new").await.unwrap();
}

async fn what_was_not_shown_was_not_seen(bench: Bench) {
    let long = "x".repeat(50_000);
    for content in [&b"\x7fELF\0"[..], b"\x89PNG\r\n", long.as_bytes()] {
        bench.put("a", content);
        bench.read("a").await.unwrap();
        assert_fails(bench.edit("a", "", "new").await, "a already exists");
        bench.patch("*** Delete File: a").await.unwrap();
    }
    bench.edit("a", "", "new").await.unwrap();
}

async fn a_quoted_edit_shows_nothing_of_the_rest(bench: Bench) {
    bench.put("a", "one\nthe rest\n");
    bench.edit("a", "one", "two").await.unwrap();
    bench.patch("*** Update File: a\n*** Move to: b").await.unwrap();
    assert_fails(bench.edit("b", "", "two\n").await, UNSEEN);

    bench.read("b").await.unwrap();
    bench.patch("*** Update File: b\n*** Move to: a\n-two\n+three").await.unwrap();
    bench.edit("a", "", "new").await.unwrap();
}

async fn a_delete_does_not_clear_the_way(bench: Bench) {
    for name in ["a", "b"] {
        bench.put(name, format!("{name}\n"));
    }
    for patch in [
        "*** Delete File: a\n*** Add File: a\n+new",
        "*** Delete File: a\n*** Update File: b\n*** Move to: a",
        "*** Update File: a\n*** Move to: c\n*** Add File: c\n+new",
    ] {
        assert_fails(bench.patch(patch).await, UNSEEN);
    }
    bench.patch("*** Update File: a\n*** Move to: c\n*** Add File: a\n+new").await.unwrap();
    assert_eq!([bench.text("a"), bench.text("c")], ["new\n", "a\n"]);
}

async fn a_deleted_file_is_not_written_back_unawares(bench: Bench) {
    bench.edit("a", "", "one").await.unwrap();
    match &bench.memory {
        Some(memory) => memory.remove_file("a"),
        None => std::fs::remove_file(bench.path("a")).unwrap(),
    }
    for result in bench.reply(&[write("a", "two"), write("a", "two")]).await {
        assert!(result.to_text().contains("a was deleted"), "{result:?}");
    }
    assert_eq!(bench.bytes("a"), None);
    bench.edit("a", "", "two").await.unwrap();
}

async fn a_link_gives_way_and_its_target_stays(bench: Bench) {
    let (delete, rename) =
        ("*** Delete File: CLAUDE.md\n", "*** Update File: AGENTS.md\n*** Move to: CLAUDE.md");
    let add = "*** Add File: CLAUDE.md\n+new";
    let cases = [
        (format!("{delete}{rename}"), ["(missing)", "rules\n"]),
        (rename.to_owned(), ["(missing)", "rules\n"]),
        (format!("{delete}{add}"), ["rules\n", "new\n"]),
    ];
    for (patch, expected) in cases {
        bench.put("AGENTS.md", "rules\n");
        let _ = std::fs::remove_file(bench.path("CLAUDE.md"));
        bench.link("CLAUDE.md", "AGENTS.md");
        bench.patch(&patch).await.unwrap();
        assert_eq!(["AGENTS.md", "CLAUDE.md"].map(|name| bench.text(name)), expected, "{patch}");
        assert!(!bench.path("CLAUDE.md").is_symlink());
    }
}

async fn a_move_onto_another_name_for_the_file_is_refused(bench: Bench) {
    bench.put("real/a", "text\n");
    bench.link("alias", "real");
    bench.link("link", "real/a");
    for name in ["alias/a", "link"] {
        bench.read(name).await.unwrap();
    }
    for patch in [
        "*** Update File: real/a\n*** Move to: alias/a",
        "*** Delete File: real/a\n*** Add File: link\n+text",
    ] {
        assert_fails(bench.patch(patch).await, "two paths of this edit lead to it");
    }
}
