//! The file tools' contract.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;
use turn_core::{Access, Capabilities, Content, FileWrite, MachineError, Permissions};

use crate::bench::{Bench, Tether, assert_fails};

contract! {
    [local, remote, banner, memory]:
    reads_are_paged,
    images_are_shown_and_other_binaries_named,
    any_name_and_any_bytes_make_the_round_trip,
    a_patch_adds_changes_moves_and_deletes,
    a_patch_that_misses_changes_nothing,
    a_patch_that_fails_halfway_is_undone,
    a_changed_file_is_not_overwritten_blind,
    a_write_checks_what_it_replaces,
    files_are_recorded_as_they_were_addressed,
    a_file_past_the_limit_is_refused,
}

contract! {
    [local, remote]:
    edits_keep_modes_and_links,
    edits_keep_acls_and_extended_attributes,
    file_tools_and_commands_mean_the_same_temp_folder,
    a_failed_patch_leaves_no_litter,
    two_names_for_one_file_are_refused,
    only_regular_files_are_read,
    a_write_protected_file_stays_so,
}

async fn reads_are_paged(bench: Bench) {
    bench.put("a", "one\r\ntwo\nthree");
    assert_eq!(bench.read("a").await.unwrap(), "one\ntwo\nthree\n");
    let page =
        |offset| bench.call("read_file", json!({ "path": "a", "offset": offset, "limit": 1 }));
    assert_eq!(page(2).await.unwrap(), "two\n[Lines 2 to 2 of 3. Continue with offset 3.]");
    assert_fails(page(4).await, "the last line is 3");
    assert_fails(bench.read("b").await, "b does not exist");

    bench.put("wide", format!("{}\n", "x".repeat(999)).repeat(100));
    assert!(bench.read("wide").await.unwrap().ends_with("40 of 100. Continue with offset 41.]"));
    bench.put("long", "é".repeat(50_000));
    assert!(bench.read("long").await.unwrap().ends_with("é [... 59240 bytes cut]\n"));
}

async fn images_are_shown_and_other_binaries_named(mut bench: Bench) {
    let data = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==".to_owned();
    bench.put("a.png", BASE64_STANDARD.decode(&data).unwrap());
    bench.put("a.out", b"\x7fELF\0");
    let output = bench.reply(&[("read_file", json!({ "path": "a.png" }))]).await.remove(0);
    let media_type = "image/png".to_owned();
    assert_eq!(output.content, [Content::Image { media_type, data: data.into() }]);
    assert_eq!(bench.read("a.out").await.unwrap(), "a.out is a binary file of 5 bytes.");
    assert_fails(bench.edit("a.out", "ELF", "elf").await, "it is a binary file");

    let mut blind = Capabilities::default();
    blind.images = false;
    bench.turn = bench.turn.model("blind", blind);
    assert!(bench.read("a.png").await.unwrap().contains("this model cannot see"));
}

async fn any_name_and_any_bytes_make_the_round_trip(bench: Bench) {
    let (environment, permissions) = (bench.environment(), Permissions::default());
    let machine = environment.machine().unwrap();
    let bytes: Vec<u8> = b"-n".iter().copied().chain((0..=255).cycle().take(70_000)).collect();
    for name in ["a b", "it's \"$(q)\"", "line\nend\n", "-f/*\\/é`"] {
        let (path, after) = (bench.path(name), Some(bytes.clone().into()));
        let write = FileWrite { path: path.clone(), after, ..FileWrite::default() };
        let again = FileWrite { before: write.after.clone(), ..write.clone() };
        for write in [write, again] {
            machine.write(&[write], Access::new(&bench.cwd, &permissions)).await.unwrap();
        }
        assert_eq!(bench.bytes(name).unwrap(), bytes);
        let read = machine.read(&path, bytes.len(), Access::new(&bench.cwd, &permissions)).await;
        assert_eq!(read.unwrap().unwrap().bytes, bytes);
    }
}

async fn a_patch_adds_changes_moves_and_deletes(bench: Bench) {
    for name in ["a", "b", "c"] {
        bench.put(name, "old\n");
    }
    let patch = "*** Add File: new/deep/d\n+made\n*** Update File: a\n-old\n+new\n\
        *** Update File: b\n*** Move to: new/b\n old\n+more\n*** Delete File: c";
    let summary = "Created new/deep/d\nChanged a\nDeleted b\nCreated new/b\nDeleted c";
    assert_eq!(bench.patch(patch).await.unwrap(), summary);
    let texts = ["new/deep/d", "a", "b", "new/b", "c"].map(|name| bench.text(name));
    assert_eq!(texts, ["made\n", "new\n", "(missing)", "old\nmore\n", "(missing)"]);
}

async fn a_patch_that_misses_changes_nothing(bench: Bench) {
    for name in ["a", "b"] {
        bench.put(name, "old\n");
    }
    let patch = "*** Update File: a\n-old\n+new\n*** Update File: b\n-other\n+new";
    assert_fails(bench.patch(patch).await, "b cannot be edited");
    assert_eq!(bench.text("a"), "old\n");
}

/// Only its very last rename fails, as `x` has become a folder by then.
const DOOMED: &str = "*** Update File: a\n-old\n+new\n*** Delete File: b\n\
    *** Add File: x/y/z\n+z\n*** Add File: x\n+x";

async fn a_patch_that_fails_halfway_is_undone(bench: Bench) {
    for name in ["a", "b"] {
        bench.put(name, "old\n");
    }
    assert_fails(bench.patch(DOOMED).await, "cannot be written");
    assert_eq!(["a", "b", "x/y/z"].map(|name| bench.text(name)), ["old\n", "old\n", "(missing)"]);
}

async fn a_failed_patch_leaves_no_litter(bench: Bench) {
    for name in ["a", "b"] {
        bench.put(name, "old\n");
    }
    assert_fails(bench.patch(DOOMED).await, "x cannot be written");
    assert_fails(bench.patch("*** Add File: c\n+c\n*** Add File: a/d\n+d").await, "a/d cannot be");
    assert_eq!(bench.names(), ["a", "b"]);
}

async fn a_changed_file_is_not_overwritten_blind(bench: Bench) {
    bench.put("a", "one\n");
    assert_fails(bench.edit("a", "", "blind").await, "a already exists");
    bench.read("a").await.unwrap();
    bench.put("a", "one\nthe user's\n");
    assert_fails(bench.edit("a", "", "blind").await, "a has changed");
    assert_fails(bench.patch("*** Delete File: a").await, "a has changed");

    bench.read("a").await.unwrap();
    bench.edit("a", "one", "two").await.unwrap();
    bench.edit("a", "two", "three").await.unwrap();
    assert_eq!(bench.text("a"), "three\nthe user's\n");
}

async fn a_write_checks_what_it_replaces(bench: Bench) {
    let (environment, permissions) = (bench.environment(), Permissions::default());
    bench.put("a", "now");
    for (name, before) in [("a", Some("won")), ("a", Some("no")), ("a", None), ("b", Some(""))] {
        let (path, before) = (bench.path(name), before.map(Into::into));
        let writes =
            [FileWrite { path, before, after: Some("new".into()), ..FileWrite::default() }];
        let writing =
            environment.machine().unwrap().write(&writes, Access::new(&bench.cwd, &permissions));
        assert_eq!(writing.await, Err(MachineError::Changed(bench.path(name))));
    }
    assert_eq!(bench.text("a"), "now");
}

async fn files_are_recorded_as_they_were_addressed(bench: Bench) {
    bench.put("read/a", "a");
    bench.read("./elsewhere/../read/a").await.unwrap();
    bench.edit("written/b", "", "b").await.unwrap();
    let folders = bench.seen.lock().folders(bench.environment().name());
    assert_eq!(*folders, [bench.path("read"), bench.path("written")].into());
}

async fn a_file_past_the_limit_is_refused(bench: Bench) {
    bench.put("huge", vec![b'x'; (16 << 20) + 1]);
    assert_fails(bench.read("huge").await, "it is over 16777216 bytes");
}

fn set_mode(bench: &Bench, name: &str, mode: u32) {
    fs::set_permissions(bench.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

async fn edits_keep_modes_and_links(bench: Bench) {
    bench.put("run", "old\n");
    set_mode(&bench, "run", 0o751);
    bench.link("link", "run");
    bench.edit("link", "old", "new").await.unwrap();
    assert!(bench.path("link").is_symlink());

    bench.patch("*** Delete File: link").await.unwrap();
    bench.patch("*** Update File: run\n*** Move to: moved").await.unwrap();
    assert_eq!((bench.names(), bench.text("moved")), (vec!["moved".into()], "new\n".into()));
    assert_eq!(fs::metadata(bench.path("moved")).unwrap().permissions().mode() & 0o777, 0o751);
}

/// As Linux stores it: the owner and user 1234 may read and write, and nobody else anything.
fn acl() -> Vec<u8> {
    let entries = [
        (1u16, 6u16, u32::MAX),
        (2, 6, 1234),
        (4, 0, u32::MAX),
        (16, 6, u32::MAX),
        (32, 0, u32::MAX),
    ];
    let entry = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    [2u32.to_le_bytes().to_vec()].into_iter().chain(entries.map(entry)).flatten().collect()
}

async fn edits_keep_acls_and_extended_attributes(bench: Bench) {
    const ACL: &str = "system.posix_acl_access";
    let set =
        |path, name, value: &[u8]| setxattr(bench.path(path), name, value, XattrFlags::empty());
    let get = |path, name| {
        let mut value = [0; 99];
        getxattr(bench.path(path), name, &mut value[..]).ok().map(|length| value[..length].to_vec())
    };
    for name in ["a", "plain"] {
        bench.put(name, "old\n");
    }
    // Not every file system has them, and busybox's `cp` knows of neither.
    let is_busybox = std::env::var("TURNSTEP_TEST_SHELL").is_ok_and(|it| it.contains("busybox"));
    if is_busybox || set("a", "user.tag", b"kept").and(set("a", ACL, &acl())).is_err() {
        return;
    }
    set(".", "system.posix_acl_default", &acl()).unwrap();
    bench.edit("a", "old", "new").await.unwrap();
    bench
        .patch("*** Update File: a\n*** Move to: b\n*** Update File: plain\n-old\n+new")
        .await
        .unwrap();
    assert_eq!([get("b", "user.tag"), get("b", ACL)], [Some(b"kept".to_vec()), Some(acl())]);
    assert_eq!(get("plain", ACL), None);
}

async fn two_names_for_one_file_are_refused(bench: Bench) {
    bench.put("a", "1\n2\n");
    bench.link("b", "a");
    let patch = "*** Update File: a\n-1\n+one\n*** Update File: b\n-2\n+two";
    assert_fails(bench.patch(patch).await, "two paths of this edit lead to it");
}

async fn only_regular_files_are_read(bench: Bench) {
    let _pipe = Tether::new(&bench.path("pipe"));
    bench.link("loop", "loop");
    assert_fails(bench.read("pipe").await, "not a regular file");
    assert_fails(bench.read(".").await, "not a regular file");
    assert_fails(bench.edit("loop", "", "x").await, "loop cannot be");
}

async fn a_write_protected_file_stays_so(bench: Bench) {
    bench.put("a", "old");
    set_mode(&bench, "a", 0o444);
    let may_write = fs::File::options().append(true).open(bench.path("a")).is_ok();
    assert_eq!(bench.edit("a", "old", "new").await.is_ok(), may_write);
}

#[tokio::test]
async fn skills_in_the_home_can_be_read() {
    let bench = Bench::guarded().await;
    bench.put("../outside/.agents/skills/a/SKILL.md", "Skill.\n");
    assert_eq!(bench.read("~/.agents/skills/a/SKILL.md").await.unwrap(), "Skill.\n");
}

async fn file_tools_and_commands_mean_the_same_temp_folder(bench: Bench) {
    let name = format!("scratch-{}", fastrand::u64(..));
    bench.patch(&format!("*** Add File: $TMPDIR/{name}\n+a")).await.unwrap();
    assert!(bench.names().is_empty());
    assert_eq!(bench.read(&format!("${{TMPDIR}}/{name}")).await.unwrap(), "a\n");
    let command = format!("cd \"${{TMPDIR:?}}\" && cat {name} && rm {name}");
    assert_eq!(bench.shell(&command).await.unwrap(), "a\n");
}
