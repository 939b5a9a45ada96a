//! Images and PDFs in a prompt.

use turnstep::{
    Item, ModelError, ModelErrorKind, Prompt, Session, TurnError, Wire, journal::MemoryJournal,
    testing::ScriptedModel,
};

use crate::{provider::*, support::*};

const PDF: &[u8] =
    b"%PDF-1.4\n1 0 obj << /Type /Catalog >> endobj\ntrailer << /Root 1 0 R >>\n%%EOF\n";

fn with_files() -> Prompt {
    Prompt::new("See these.").attach("dot.png", dot()).attach("receipt", PDF)
}

fn files_in(items: &[Item]) -> usize {
    items.iter().flat_map(Item::images).count()
}

#[tokio::test(start_paused = true)]
async fn each_wire_gets_them_through_a_resume_and_the_journal_has_them_once() {
    let journal = MemoryJournal::default();
    let mut messages = Vec::new();
    for (turn, wire) in [Wire::Responses, Wire::Chat, Wire::Messages].into_iter().enumerate() {
        let model = Hosted::new((wire, "m"), ScriptedModel::new().say("Seen."));
        let session = pausing(Session::builder(model.clone()), &journal).await;
        session.prompt(if turn == 0 { with_files() } else { "Again.".into() }).await.unwrap();
        let body = model.bodies().remove(0);
        assert_eq!(journal.recording().request(turn as u64 + 1).unwrap(), body.0.as_bytes());
        messages.push(body.items().remove(0));
    }
    insta::assert_snapshot!(format!("{:#}", serde_json::json!(messages)));
    assert_eq!(format!("{:?}", journal.recording()).matches(DOT).count(), 1);

    let model = Hosted::new((Wire::Responses, "m"), ScriptedModel::new());
    let replay =
        async || started(Session::builder(model.clone()).replay(journal.recording())).await;
    assert_eq!(replay().await.prompt(with_files()).await.unwrap().text, "Seen.");
    let diff = replay().await.prompt("See these.").await.unwrap_err().to_string();
    assert!(diff.contains("-attached: receipt (application/pdf)"), "{diff}");
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_used_is_named_and_nothing_is_sent() {
    let mut blind = window(9_000);
    blind.images = false;
    let model = ScriptedModel::new().with_capabilities(blind).say("Hello.");
    let session = started(agent(&model)).await;
    let many = (0..21).fold(Prompt::new("See."), |it, _| it.attach("a", PDF));
    let large = [PDF, &vec![b' '; 22 << 20], PDF].concat();
    let one = |bytes: &[u8]| Prompt::new("See.").attach("a", bytes);
    for (prompt, why) in [
        (one(b"Words."), "it is not a PNG, JPEG, GIF, WebP or PDF"),
        (one(&dot()[..40]), "it is damaged or cut short"),
        (one(&PDF[..30]), "it is damaged or cut short"),
        (one(&large), "a prompt's files may have 21 MiB in all"),
        (many, "a prompt holds at most 20 files"),
        (one(&dot()), "the model `scripted` cannot be shown an image"),
    ] {
        let turn = session.prompt(prompt);
        let control = turn.control();
        assert_eq!(turn.await.unwrap_err().to_string(), format!("`a` cannot be attached: {why}"));
        assert_eq!(control.handed_back(), ["See."]);
    }
    session.prompt("Hi.").await.unwrap();
    assert_eq!(model.requests()[0].items, [Item::User("Hi.".into())]);
}

#[tokio::test(start_paused = true)]
async fn files_that_the_provider_refuses_leave_no_session_stuck() {
    let model = Picky::new(ScriptedModel::new().say("One.").say("Two.").say("Three."));
    let session = started(Session::builder(model.clone())).await;
    let refuse =
        |them: bool| model.refuses(ModelErrorKind::Rejected, move |it| them && it.contains(DOT));
    refuse(true);
    assert!(matches!(session.prompt(with_files()).await, Err(TurnError::Model { .. })));
    session.prompt("Hi.").await.unwrap();
    assert_eq!(model.last_request().items, [Item::User("Hi.".into())]);

    refuse(false);
    session.prompt(with_files()).await.unwrap();
    refuse(true);
    let (events, _) = follow(session.prompt("And now?")).await;
    assert!(warnings(&events)[0].starts_with("set aside the files of an earlier message"));
    assert_eq!(said(&model.last_request().items), ["Hi.", "See these.", "And now?"]);
}

#[tokio::test(start_paused = true)]
async fn a_compaction_keeps_only_the_files_that_the_model_has_not_seen() {
    let overflow = ModelError::new(ModelErrorKind::ContextOverflow, "too long");
    let model = ScriptedModel::new().say("Seen.").fail(overflow).say("A summary.").say("Done.");
    let journal = MemoryJournal::default();
    let session = pausing(agent(&model), &journal).await;
    session.prompt(Prompt::new("An old one.").attach("old", PDF)).await.unwrap();
    session.prompt(with_files()).await.unwrap();

    let counts: Vec<_> = model.requests().iter().map(|it| files_in(&it.items)).collect();
    assert_eq!((counts, journal.recording().verify().unwrap()), (vec![1, 3, 1, 2], 4));
    let resumed = pausing(agent(&model), &journal).await.history().await.unwrap();
    assert_eq!(resumed, session.history().await.unwrap());
    assert_eq!(format!("{:?}", journal.recording()).matches(DOT).count(), 1);
}
