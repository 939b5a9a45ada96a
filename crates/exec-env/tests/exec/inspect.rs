//! The contract of `inspect`.

use turn_core::{Environment, FileChange, Finding, Probe, Readiness};

use crate::bench::{Bench, Tether, assert_fails};

contract! { [local, remote, banner, memory]: a_batch_is_answered_in_order }
contract! { [local, remote]: links_are_followed_and_confined, a_command_holds_up_no_inspection }

fn file(bytes: &'static [u8], cut: bool) -> Finding {
    Finding::File { bytes: bytes.into(), cut }
}

async fn a_batch_is_answered_in_order(bench: Bench) {
    for name in ["d/b\n'/f", "d/.a/f", "d/..c/f", "d/file"] {
        bench.put(name, b"\0\x01\xff\n");
    }
    let read = |name, limit| Probe::Read { path: bench.path(name), limit, within: None };
    let list = |name, limit| Probe::List { path: bench.path(name), limit };
    let names = ["..c", ".a", "b\n'"].map(Into::into).into();
    let (probes, expected): (Vec<_>, Vec<_>) = [
        (Probe::Exists(bench.path("d")), Finding::Exists),
        (Probe::Exists(bench.path("e")), Finding::Missing),
        (read("d/b\n'/f", 4), file(b"\0\x01\xff\n", false)),
        (read("d/file", 3), file(b"\0\x01\xff", true)),
        (read("d/file/under", 3), Finding::Missing),
        (read("d", 3), Finding::Unreadable("it is not a regular file".into())),
        (list("d", 4), Finding::Folder { resolved: bench.path("d"), names, cut: false }),
        (list("d", 0), Finding::Folder { resolved: bench.path("d"), names: vec![], cut: true }),
        (list("d/file", 4), Finding::Missing),
    ]
    .into_iter()
    .unzip();
    assert_eq!(bench.environment().inspect(&probes).await.unwrap(), expected);
    assert_eq!(bench.environment().inspect(&[]).await.unwrap(), []);
}

async fn links_are_followed_and_confined(bench: Bench) {
    bench.put("real/f", "in");
    bench.put("real-not/f", "out");
    bench.link("alias", "real");
    bench.link("real/leak", "../real-not/f");
    bench.link("real/up", "..");
    let read =
        |name| Probe::Read { path: bench.path(name), limit: 9, within: Some(bench.path("alias")) };
    let probes =
        [read("real/f"), read("real/leak"), Probe::List { path: bench.path("alias"), limit: 9 }];
    let folder =
        Finding::Folder { resolved: bench.path("real"), names: vec!["up".into()], cut: false };
    let findings = bench.environment().inspect(&probes).await.unwrap();
    assert_eq!(findings, [file(b"in", false), Finding::Outside, folder]);
}

async fn a_command_holds_up_no_inspection(bench: Bench) {
    let _gate = Tether::new(&bench.path("gate"));
    let inspecting = async {
        bench.reported("waiting").await;
        let findings = bench.environment().inspect(&[Probe::Exists(bench.path("gate"))]).await;
        bench.put("gate", "go\n");
        findings.unwrap()
    };
    let (output, findings) =
        tokio::join!(bench.shell("exec 3<>gate; echo waiting; read -r _ <&3"), inspecting);
    assert_eq!((output.unwrap(), findings), ("waiting\n".into(), vec![Finding::Exists]));
}

#[tokio::test]
async fn memory_reports_net_changes_and_its_readiness() {
    let bench = Bench::memory().await;
    let memory = bench.memory.clone().unwrap().with_file("kept", "").with_file("gone", "");
    let mark = memory.changes(None).await.unwrap().mark;
    for name in ["kept", "new", "new", "brief"] {
        memory.set_file(name, "x");
    }
    for name in ["gone", "brief"] {
        memory.remove_file(name);
    }
    let changes = [
        ("gone", FileChange::Deleted),
        ("kept", FileChange::Changed),
        ("new", FileChange::Created),
    ];
    let files = memory.changes(Some(mark)).await.unwrap().files;
    assert_eq!(files, changes.map(|(name, change)| (name.into(), change)).into());

    assert_fails(bench.shell("true").await, "no shell");
    memory.set_readiness(Readiness::Starting);
    assert_fails(bench.read("kept").await, "local is still starting");
    tokio::join!(memory.started(), async {
        memory.set_readiness(Readiness::Failed("gone".into()))
    });
    assert_fails(bench.read("kept").await, "local cannot be used: gone");
}
