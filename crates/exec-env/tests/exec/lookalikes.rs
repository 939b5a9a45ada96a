//! A path that does not exist gets a suggestion if a file's name looks the same.

use serde_json::Value;

use crate::bench::{Bench, assert_fails};

contract! {
    [local, remote, banner, memory]:
    a_lookalike_is_named_in_a_form_that_can_be_copied,
    every_edit_names_a_lookalike,
}

async fn a_lookalike_is_named_in_a_form_that_can_be_copied(bench: Bench) {
    for (on_disk, typed) in [
        ("Screenshot 9.41\u{202f}AM.png", "Screenshot 9.41 AM.png"),
        ("plain space", "plain\u{a0}space"),
        ("re\u{301}sume\u{301}/src/\u{1f600} \u{2019}.md", "r\u{e9}sum\u{e9}/src/\u{1f600} '.md"),
    ] {
        bench.put(on_disk, "found\n");
        let error = bench.read(typed).await.unwrap_err();
        assert!(error.contains(&format!("does not exist. Did you mean {on_disk}?")), "{error}");
        let json = error.split_once("In JSON, it is ").unwrap().1.trim_end_matches('.');
        assert!(json.is_ascii());
        assert_eq!(serde_json::from_str::<Value>(json).unwrap(), on_disk);
    }
    for other in ["Screenshot 9.42 AM.png", "r\u{e9}sum\u{e9}/missing", "no such/folder here"] {
        assert_eq!(bench.read(other).await, Err(format!("{other} does not exist.")));
    }
}

async fn every_edit_names_a_lookalike(bench: Bench) {
    let suggestion = "Did you mean a\u{202f}b?";
    bench.put("a\u{202f}b", "old\n");
    assert_fails(bench.edit("a b", "old", "new").await, suggestion);
    for patch in
        ["Update File: a b\n-old\n+new", "Update File: a b\n*** Move to: c", "Delete File: a b"]
    {
        assert_fails(bench.patch(&format!("*** {patch}")).await, suggestion);
    }
    assert!(bench.edit("a b", "", "new").await.unwrap().contains(suggestion));

    bench.put("c\u{202f}d", "old\n");
    let renamed = bench.patch("*** Update File: c\u{202f}d\n*** Move to: c d").await;
    assert_eq!(renamed.unwrap(), "Deleted c\u{202f}d\nCreated c d");
}

#[tokio::test]
async fn a_protected_name_is_not_revealed() {
    let bench = Bench::local_with(|local| local.protecting("my\u{a0}home"));
    bench.put("my\u{a0}home/key", "hush");
    bench.put("../outside/.ssh/my\u{a0}key", "hush");
    for path in ["my home/key", "~/.ssh/my key"] {
        let error = bench.read(path).await.unwrap_err();
        assert!(!error.contains("Did you mean"), "{error}");
    }
}
