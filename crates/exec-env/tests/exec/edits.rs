//! How patches and replacements are matched, and what they keep.

use serde_json::json;

use crate::bench::{Bench, assert_fails};

async fn patched(before: impl AsRef<[u8]>, hunks: &str) -> Result<Vec<u8>, String> {
    let bench = Bench::memory().await;
    bench.put("f", before);
    bench.patch(&format!("*** Update File: f\n{hunks}")).await?;
    Ok(bench.bytes("f").unwrap())
}

async fn replaced(before: impl AsRef<[u8]>, old: &str, new: &str) -> Result<Vec<u8>, String> {
    let bench = Bench::memory().await;
    bench.put("f", before);
    bench.edit("f", old, new).await?;
    Ok(bench.bytes("f").unwrap())
}

#[tokio::test]
async fn hunks_find_their_place() {
    let twins = "class A:\n def f():\n  x\nclass B:\n def f():\n  x\n  y\n";
    for (before, hunks, after) in [
        ("\ta  b \nc\n", "   a b\n-c\n+d", "\ta  b \nd\n"),
        (" a\na\n", "-a\n+b", " a\nb\n"),
        ("a\n\nb\n", " a\n\n-b\n+c\n\n", "a\n\nc\n"),
        ("a\nb\na\n", "-a\n+c\n*** End of File", "a\nb\nc\n"),
        ("a\nb\n", "@@ -7,1 +7,1 @@\n-b\n+c", "a\nc\n"),
        ("a\nb\n", "@@ a\n+c", "a\nc\nb\n"),
        ("a\r\nb", "+c", "a\r\nb\r\nc"),
        ("a\nb", "-b", "a"),
        ("", "+a", "a\n"),
        ("a\nb\r\nc\n", " b\n+x\n c", "a\nb\r\nx\r\nc\n"),
        (twins, "@@ class A\n@@ def f\n-  x", &twins.replacen("  x\n", "", 1)),
        (twins, "@@ class B\n-  x\n@@ class B\n-  y", &twins.replace("  x\n  y\n", "")),
    ] {
        let result = patched(before, hunks).await.map(|it| String::from_utf8(it).unwrap());
        assert_eq!(result.as_deref(), Ok(after), "{hunks}");
    }
}

#[tokio::test]
async fn a_miss_says_where_and_why() {
    let mut errors = Vec::new();
    for hunks in [
        "-a",
        " b\n-x",
        "-x",
        " c\n a\n-x",
        "@@ nowhere\n-b",
        "-b\n-c\n@@\n-b",
        "@@ c\n-b",
        "b",
        "",
        "-b\n*** Rename File: g",
    ] {
        errors.push(patched("a\nb\nc\na\n", hunks).await.unwrap_err());
    }
    errors.push(replaced("aaa\n", "aa", "b").await.unwrap_err());
    errors.push(replaced("a\nb\n", "a\nx", "b").await.unwrap_err());
    insta::assert_snapshot!(errors.join("\n").replace(" No file was changed.", ""), @r"
    f cannot be edited: hunk 1 matches more than once, at lines 1, 4. Quote more of the surrounding text.
    f cannot be edited: hunk 1 was not found: the nearest match starts at line 2, but line 3 is `c` and not `x`.
    f cannot be edited: hunk 1 was not found: no line matches `x`.
    f cannot be edited: hunk 1 was not found: the nearest match starts at line 3, but the file ends before `x`.
    f cannot be edited: hunk 1 follows `@@ nowhere`, but no line matches that.
    f cannot be edited: hunk 2 and hunk 1 both change line 2.
    f cannot be edited: hunk 1 matches at line 2, but that is before its `@@` line, or not at the end of the file as `*** End of File` requires.
    The patch is not valid: line 3 must start with a space, `-` or `+`.
    The patch is not valid: the update at line 2 has no hunk.
    The patch is not valid: line 4 should be `*** Add File: `, `*** Update File: ` or `*** Delete File: ` and a path.
    f cannot be edited: `old_string` matches more than once, at line 1. Quote more of the surrounding text.
    f cannot be edited: `old_string` was not found: the nearest match starts at line 1, but line 2 is `b` and not `x`.
    ");
}

#[tokio::test]
async fn a_patch_may_be_wrapped_but_not_cut_short() {
    let bench = Bench::memory().await;
    let apply = |input: String| bench.call("apply_patch", json!({ "input": input }));
    let start = "*** Begin Patch\r\n*** Add File: a\r\n+a\r\n";
    assert_fails(apply(start.to_owned()).await, "may have been cut short");
    apply(format!("apply_patch <<'EOF'\n{start}*** End Patch\nEOF\n")).await.unwrap();
    assert_eq!(bench.text("a"), "a\n");
    assert_fails(bench.patch(&"*** Delete File: a\n".repeat(257)).await, "more than 256 files");
}

#[tokio::test]
async fn replacements_keep_what_they_do_not_touch() {
    for (before, old, new, after) in [
        ("let a = 1;", "a =", "b =", "let b = 1;"),
        ("a\r\nb\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\n"),
        ("a\nb\r\nc\n", "a\nb\nc", "a\nb\nx", "a\nb\r\nx\n"),
        ("a\r\nb\r\n", "a\r\n", "", "b\r\n"),
        (
            "\tif a {\n\t\tb\n\t}",
            "  if a {\n    b\n  }",
            "  if a {\n\t\tc\n  }",
            "\tif a {\n\t\tc\n\t}",
        ),
    ] {
        assert_eq!(replaced(before, old, new).await.unwrap(), after.as_bytes(), "{old:?}");
    }
}

#[tokio::test]
async fn a_legacy_encoding_is_kept_and_never_mixed() {
    assert_eq!(replaced(b"caf\xe9 = 1\n", "1", "2").await.unwrap(), b"caf\xe9 = 2\n");
    assert_eq!(patched(b"caf\xe9\na\n", "-a\n+b").await.unwrap(), b"caf\xe9\nb\n");
    assert!(replaced(b"caf\xe9 = 1\n", "1", "é").await.unwrap_err().contains("only ASCII"));
    assert!(patched(b"caf\xe9\na\n", "-a\n+é").await.unwrap_err().contains("only ASCII"));
}

#[tokio::test]
async fn a_search_among_like_lines_is_bounded() {
    let hunk = format!("{}-b", " a\n".repeat(2_000));
    assert!(patched("a\n".repeat(200_000), &hunk).await.unwrap_err().contains("takes too long"));
}

async fn assert_patched(cases: &[(&str, &str, &str)]) {
    for (before, hunks, after) in cases {
        let result = patched(before, hunks).await.map(|it| String::from_utf8(it).unwrap());
        assert_eq!(result.as_deref(), Ok(*after), "{hunks}");
    }
}

#[tokio::test]
async fn added_lines_take_the_indentation_of_the_file() {
    assert_patched(&[
        ("all:\n\ta\n", "     a\n+    b", "all:\n\ta\n\tb\n"),
        ("all:\n\ta\n", "     a\n+\n+b:\n+    c", "all:\n\ta\n\nb:\n\tc\n"),
        ("if a:\n    b\n", "-b\n+if c:\n+    d", "if a:\n    if c:\n        d\n"),
        ("a\n    b\n        c\n", "     c\n+d", "a\n    b\n        c\n    d\n"),
        ("a\n    b\n", " a\n   b\n+    c", "a\n    b\n        c\n"),
        ("a\n    b\n", "   b\n+c", "a\n    b\nc\n"),
        ("a\n    b\n", " \tb\n+\t\tc", "a\n    b\n        c\n"),
        ("a\n", "     a\n+    b", "a\nb\n"),
        ("    a\n    b\n", "    a\n-    b\n+    c\n+        d", "    a\n    c\n        d\n"),
        ("a\n    b\nc\n", " a\n-b\n c", "a\nc\n"),
    ])
    .await;
    let after = replaced("if a:\n\tb\n\tc\n", "  b\n  c", "  b\n  if d:\n    c").await;
    assert_eq!(after.unwrap(), b"if a:\n\tb\n\tif d:\n\t\tc\n");

    for hunk in [" a\n b\n+x", " a\n   b\n     c\n+    x", "     a\n+x"] {
        let error = patched("a\n    b\n    c\n", hunk).await.unwrap_err();
        assert!(error.contains("is indented unlike the file"), "{error}");
    }
    assert!(replaced("a\n    b\n", "a\nb", "a\nc").await.unwrap_err().contains("indented unlike"));
}

#[tokio::test]
async fn patches_are_taken_as_models_write_them() {
    assert_patched(&[
        (
            "def f():\n x\ndef g():\n x\n",
            "@@ -5,3 +5,3 @@ def g():\n- x",
            "def f():\n x\ndef g():\n",
        ),
        ("a\ndef g():\n x\n", "@@ -1 +1 @@ def g():\n a\n def g():\n- x", "a\ndef g():\n"),
        ("a\n", "--- a/f\n+++ b/f\n@@\n-a\n+b", "b\n"),
        ("-- a\n", "--- a\n+++ b", "++ b\n"),
        ("a\nb\nc\nb\nc\nd\n", "-a\n b\n@@\n b\n-c\n b", "b\nb\nc\nd\n"),
        ("a\nb\nc\n", "-c\n+z\n@@\n-a\n+x", "x\nb\nz\n"),
        ("“a”\u{a0}– it’s\nb\n", " \"a\" - it's\n-b", "“a”\u{a0}– it’s\n"),
        ("'a' - b\nc\n", "-‘a’\u{a0}— b", "c\n"),
    ])
    .await;
    for hunks in ["-c\n@@\n-a", " b\n+x\n@@\n b\n+x"] {
        patched("a\na\nb\nc\n", hunks).await.unwrap_err();
    }
    assert!(patched("a\nb\n  a\n", "-b\n@@\n-a").await.unwrap_err().contains("more than once"));
}

#[tokio::test]
async fn legacy_lines_match_as_they_were_shown() {
    let before = b"caf\xe9 = 1\nb\n";
    assert_eq!(patched(before, " caf\u{fffd} = 1\n-b").await.unwrap(), b"caf\xe9 = 1\n");
    for after in [
        patched(before, "-caf\u{fffd} = 1\n+caf\u{fffd} = 2").await,
        replaced(before, "\u{fffd} = 1", "\u{fffd} = 2").await,
    ] {
        assert_eq!(after.unwrap(), b"caf\xe9 = 2\nb\n");
    }
    let unclear = patched(b"\xe9 \xe8\n", "-\u{fffd} \u{fffd}\n+\u{fffd}").await;
    assert!(unclear.unwrap_err().contains("only ASCII"));
}

#[tokio::test]
async fn a_whole_file_is_rewritten_in_the_form_that_it_had() {
    for (before, line, after) in [
        (&b"\xef\xbb\xbfa\r\n"[..], "b", &b"\xef\xbb\xbfb\r\n"[..]),
        (b"\xef\xbb\xbfa\n", "\u{feff}b", b"\xef\xbb\xbfb\n"),
        (b"\xff\xfea\0\r\0\n\0", "é", b"\xff\xfe\xe9\0\r\0\n\0"),
        (b"caf\xe9\n", "un caf\u{fffd}", b"un caf\xe9\n"),
    ] {
        for is_patch in [true, false] {
            let bench = Bench::memory().await;
            bench.put("f", before);
            bench.read("f").await.unwrap();
            if is_patch {
                bench.patch(&format!("*** Add File: f\n+{line}")).await.unwrap();
            } else {
                bench.edit("f", "", &format!("{line}\n")).await.unwrap();
            }
            assert_eq!(bench.bytes("f").unwrap(), after);
        }
    }
}

#[tokio::test]
async fn replace_all_changes_every_occurrence_and_keeps_line_endings() {
    let bench = Bench::memory().await;
    let replace_all = |old: &str, new: &str| {
        let arguments =
            json!({ "path": "f", "old_string": old, "new_string": new, "replace_all": true });
        bench.call("edit_file", arguments)
    };
    for (before, old, new, after) in [
        ("a a\r\nb\na", "a", "x\ny", "x\r\ny x\r\ny\r\nb\nx\ny"),
        ("a\r\nb\r\na\nb\n", "a\nb\n", "", ""),
        ("aaa", "aa", "b", "ba"),
        ("a  b\n", "a b", "c", "c\n"),
    ] {
        bench.put("f", before);
        bench.read("f").await.unwrap();
        replace_all(old, new).await.unwrap();
        assert_eq!(bench.text("f"), after, "{before:?}");
    }
    assert_fails(replace_all("missing", "x").await, "was not found");
    bench.put("f", "a ".repeat(100_000));
    assert_fails(replace_all("a", &"b".repeat(100_000)).await, "exceed the limit");
}
