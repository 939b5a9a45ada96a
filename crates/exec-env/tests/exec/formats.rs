//! Checkpoints that an earlier release stored can still be undone and redone.

use std::{fs, path::Path};

use exec_env::{Local, LocalFolder};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::bench::{Bench, workspace};

/// The fixture maps each file of a store to its text. In that store, turn 1 edited, deleted and
/// created files; turn 2 was undone; and the process was killed during a call of turn 3.
const FORMAT_1: &str = include_str!("../fixtures/checkpoints-v1.json");

fn bench_with(fixture: &str) -> Bench {
    let (folder, cwd) = workspace();
    let digest = hex::encode(Sha256::digest(cwd.as_os_str().as_encoded_bytes()));
    let store = Path::new("../store").join(&digest[..32]);
    let local = Local::new(LocalFolder::new(cwd).unwrap()).keeping_checkpoints_in("../store");
    let mut bench = Bench::of(local.clone(), folder);
    bench.local = Some(local);
    let files: Value = serde_json::from_str(fixture).unwrap();
    for (path, text) in files.as_object().unwrap() {
        // A text of one repeated letter is written as that letter and a count.
        let repeated = || text[0].as_str().unwrap().repeat(text[1].as_u64().unwrap() as usize);
        bench.put(
            store.join(path).to_str().unwrap(),
            text.as_str().map_or_else(repeated, str::to_owned),
        );
    }
    bench
}

#[tokio::test]
async fn format_1_opens_whole() {
    let bench = bench_with(FORMAT_1);
    bench
        .user_runs("echo two >edited; ln -s edited link; echo killed >last; chmod 644 edited last");

    assert_eq!(bench.redo().await.unwrap().turn, 2);
    assert_eq!(bench.text("second"), "second\n");
    for turn in [3, 2, 1] {
        let restored = bench.undo().await.unwrap();
        assert_eq!((restored.turn, restored.skipped), (turn, Vec::new()));
    }
    assert_eq!(bench.names(), [".env", "edited", "folder"]);
    assert_eq!(bench.text("edited"), "one\n");
    assert_eq!(fs::read(bench.path("folder/large")).unwrap(), [b'x'; 300_000]);
}
