use std::io::Cursor;

use base64::prelude::*;
use image::{GrayImage, ImageFormat};
use serde_json::json;
use tempfile::NamedTempFile;
use turnstep::{
    Content, Item, Session, Tool, ToolOutput, ToolSpec,
    journal::{FileJournal, Recording},
};

use crate::support::*;

const MIB: f64 = (1 << 20) as f64;

/// Noise does not compress, so this is 1.3 MiB of base64.
fn screenshot() -> ToolOutput {
    let (pixels, mut png) =
        (GrayImage::from_fn(1_280, 800, |_, _| [fastrand::u8(..)].into()), Vec::new());
    pixels.write_to(&mut Cursor::new(&mut png), ImageFormat::Png).unwrap();
    let image =
        Content::Image { media_type: "image/png".into(), data: BASE64_STANDARD.encode(png).into() };
    ToolOutput { content: vec![image], is_error: false }
}

async fn session(steps: usize, file: &str) -> Session {
    let look = Tool::dynamic(ToolSpec::new("look", "", json!({})), |_, _| async { screenshot() });
    let builder =
        Session::builder(Instantly::calling(&Instantly::wire(), "look", steps)).tool(look);
    builder.journal(FileJournal::open(file).unwrap()).build().await.unwrap()
}

/// A session takes 60 screenshots. Then it is compacted, and takes 20 more.
pub(crate) fn stored_and_resumed() {
    block_on(async {
        let file = NamedTempFile::new().unwrap();
        let (path, mut base64) = (file.path().to_str().unwrap(), 0);
        for (steps, what) in [(60, "60 screenshots"), (20, "a compaction, and 20 more")] {
            if base64 > 0 {
                session(0, path).await.compact().await.unwrap();
                tokio::task::yield_now().await;
            }
            let live = session(steps, path).await;
            live.prompt("Look.").await.unwrap();
            base64 += live
                .history()
                .await
                .unwrap()
                .iter()
                .flat_map(Item::images)
                .map(|it| it.len())
                .sum::<usize>();
            drop(live);
            tokio::task::yield_now().await;
            let stored = file.path().metadata().unwrap().len();
            row(
                &format!("{what}: base64 and journal"),
                "MiB",
                [base64 as f64 / MIB, stored as f64 / MIB],
            );
            row("  the next request, and memory to resume", "MiB", child(&["screenshots", path]));
        }
    });
}

pub(crate) fn once(file: &str) {
    let before = memory("VmHWM");
    block_on(async { session(0, file).await.prompt("Go on.").await.unwrap() });
    let (taken, recording) = (memory("VmHWM") - before, Recording::open(file).unwrap());
    let request = recording.request(recording.verify().unwrap() as u64).unwrap();
    println!("{} {}", request.len() as f64 / MIB, taken / 1024.0);
}
