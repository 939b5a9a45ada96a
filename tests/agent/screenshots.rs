//! An image is stored once, and held once.

use std::{future::ready, path::Path, sync::Arc};

use base64::prelude::*;
use turnstep::{
    Content, Item, ModelError, ModelErrorKind, Reply, Session, SessionBuilder, ToolOutput, Wire,
    journal::{JournalError, MemoryJournal, Record, Recording},
    testing::ScriptedModel,
};

use crate::{provider::*, support::*};

const VERSION_3: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v3.jsonl");

/// Each call gives a new image, with this many bytes of noise before a second end.
fn looking(model: &Hosted, noise: usize) -> SessionBuilder {
    let look = tool("look", move |context| {
        let mut random = fastrand::Rng::with_seed(
            context.id().bytes().map(u64::from).fold(0, |sum, it| 31 * sum + it),
        );
        let mut bytes = BASE64_STANDARD.decode(DOT).unwrap();
        let end = bytes[bytes.len() - 8..].to_vec();
        bytes.extend((0..noise).map(|_| random.u8(..)).chain(end));
        let image = Content::Image {
            media_type: "image/png".into(),
            data: BASE64_STANDARD.encode(bytes).into(),
        };
        ready(ToolOutput { content: vec![image], is_error: false })
    });
    Session::builder(model.clone()).id("test").tool(look)
}

async fn one_turn(builder: SessionBuilder, path: &Path) -> Vec<Item> {
    let session = on_file(builder, path).await;
    session.prompt("Look.").await.unwrap();
    let history = session.history().await.unwrap();
    close(session).await;
    history
}

fn filling_the_window() -> Reply {
    counting(990_000, calling(["look"]))
}

#[tokio::test]
async fn no_repair_compaction_or_other_wire_stores_an_image_again() {
    let (file, noise) = (tempfile::NamedTempFile::new().unwrap(), 60_000);
    let rejected = || ModelError::new(ModelErrorKind::Rejected, "no");
    let looks =
        |script, times| (0..times).fold(script, |it: ScriptedModel, _| it.reply(calling(["look"])));
    // The repairs go without images. One is accepted, and so is the original, which puts them back.
    let script = (0..4).fold(looks(ScriptedModel::new(), 4), |it, _| it.fail(rejected()));
    let script = script.say("Held back.").say("Done.");
    let script = looks(script, 2).say("Done.");
    let script = script.reply(filling_the_window()).say("A summary.");
    let script = script.say("Done.");
    let mut sent = Vec::new();
    for model in [(Wire::Chat, "m"), APPENDING[0], APPENDING[1]] {
        let model = Hosted::new(model, script.clone());
        one_turn(looking(&model, noise), file.path()).await;
        sent.extend(model.bodies());
    }

    let (recording, base64) = (Recording::open(&file).unwrap(), 7 * noise * 4 / 3);
    let size = file.path().metadata().unwrap().len() as usize;
    assert!((base64..base64 + base64 / 10).contains(&size), "{size} bytes for {base64}");
    for (step, body) in (1..).zip(&sent) {
        assert!(recording.request(step).unwrap() == body.0.as_bytes(), "request {step}");
    }
    assert_eq!(sent.last().unwrap().0.matches("iVBOR").count(), 1);
}

#[tokio::test]
async fn a_resume_gives_back_the_images_that_stay_and_shares_them_with_its_requests() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let script =
        ScriptedModel::new().reply(calling(["look"])).reply(filling_the_window()).say("A summary.");
    let model =
        Hosted::new(APPENDING[1], script.reply(calling(["look"])).say("Done.").say("Done."));
    let before = one_turn(looking(&model, 300), file.path()).await;
    let session = on_file(looking(&model, 300), file.path()).await;
    let after = session.history().await.unwrap();
    assert_eq!((&after, after.iter().flat_map(Item::images).count()), (&before, 2));

    let holders = || after.iter().flat_map(Item::images).map(Arc::strong_count).min();
    assert_eq!(holders(), Some(2));
    session.prompt("More.").await.unwrap();
    // The session's history, its encoder's chunk and list, its journal's list, and this test.
    assert_eq!(holders(), Some(5));
    let bodies = model.bodies();
    assert!(bodies[5].extends(&bodies[4]));
}

#[tokio::test]
async fn an_image_that_is_not_the_one_that_was_sent_is_a_mismatch() {
    let model =
        Hosted::new(APPENDING[0], ScriptedModel::new().reply(calling(["look"])).say("Done."));
    let journal = MemoryJournal::default();
    started(looking(&model, 300).journal(journal.clone())).await.prompt("Look.").await.unwrap();
    let stored = serde_json::to_string(journal.recording().records()).unwrap();
    for (from, to) in
        [("iVBOR", "iVBOS"), (r#""images":[["#, r#""images":[[9"#), (",0]],", ",1]],")]
    {
        let records: Vec<Record> = serde_json::from_str(&stored.replace(from, to)).unwrap();
        let changed = journal_of(&records).await;
        assert!(matches!(changed.recording().verify(), Err(JournalError::Mismatch(2))), "{to}");
        assert!(
            matches!(
                looking(&model, 0).journal(changed).build().await,
                Err(turnstep::BuildError::Journal(JournalError::Mismatch(2)))
            ),
            "{to}"
        );
    }
}

#[tokio::test]
async fn a_version_3_journal_opens_whole() {
    let recording = Recording::open(VERSION_3).unwrap();
    assert_eq!(recording.verify().unwrap(), 8);
    insta::assert_json_snapshot!(recording.timeline());

    insta::assert_json_snapshot!(history_in(VERSION_3, agent(&ScriptedModel::new())).await);
}
