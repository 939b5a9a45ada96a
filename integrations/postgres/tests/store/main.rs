//! The store, against real servers. `.ci/fleet` installs PostgreSQL and runs these.
#![allow(clippy::unwrap_used)]

mod outages;
mod server;
mod tables;
mod tls;

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use serde_json::json;
use tokio::sync::oneshot;
use turnstep::{
    Reply, Session, SessionBuilder, Tool, ToolSpec, TurnError,
    journal::{self, Journal, JournalError, Record, Recording},
    testing::ScriptedModel,
};
use turnstep_postgres::{Note, Store, StoreError};

use self::server::Postgres;

async fn started() -> (Postgres, Store) {
    let server = Postgres::new();
    let store = Store::connect(&server.url()).await.unwrap();
    (server, store)
}

fn input(text: &str) -> Record {
    serde_json::from_value(serde_json::json!({ "input": { "text": text } })).unwrap()
}

/// A session whose tool `pay` counts its calls.
async fn paying(model: &ScriptedModel, store: &Store) -> (Session, Arc<AtomicUsize>) {
    let paid = Arc::new(AtomicUsize::new(0));
    let count = paid.clone();
    let pay = Tool::dynamic(ToolSpec::new("pay", "Pays.", json!({})), move |_, _| {
        ready(count.fetch_add(1, SeqCst).to_string())
    });
    let builder: SessionBuilder = Session::builder(model.clone()).id("s").tool(pay);
    (builder.journal(store.open("s").await.unwrap()).build().await.unwrap(), paid)
}

/// A model that tells when it has been asked, waits to be let go, and then calls `pay`.
fn hesitating() -> (ScriptedModel, oneshot::Receiver<()>, oneshot::Sender<()>) {
    let ((tell, asked), (let_go, gone)) = (oneshot::channel(), oneshot::channel());
    let model = ScriptedModel::new().then(async |_| {
        tell.send(()).unwrap();
        gone.await.unwrap();
        let call = turnstep::Part::call(turnstep::ToolCall::new("call_1", "pay", json!({})));
        Ok([call].into_iter().collect::<Reply>())
    });
    (model.say("Paid."), asked, let_go)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_passes_the_checks_for_every_journal() {
    let (_server, store) = started().await;
    journal::check(async |id| Ok(store.open(id).await?)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_writer_that_wakes_after_a_takeover_starts_no_call() {
    let ((_server, store), (model, asked, let_go)) = (started().await, hesitating());
    let (session, paid) = paying(&model, &store).await;
    let turn = session.prompt("Pay.");
    asked.await.unwrap();
    let before = store.open("s").await.unwrap().load().await.unwrap();
    let_go.send(()).unwrap();

    assert!(matches!(turn.await, Err(TurnError::Journal(JournalError::TakenOver))));
    assert_eq!((paid.load(SeqCst), model.requests().len()), (0, 1));
    assert_eq!(store.recording("s").await.unwrap().records(), before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_append_that_races_with_a_takeover_is_loaded_by_it_or_refused() {
    let (_server, store) = started().await;
    for round in 0..100 {
        let id = round.to_string();
        let mut old = store.open(&id).await.unwrap();
        let appending = async {
            let mut appended = 0;
            while old.append(&input("old")).await.is_ok() {
                appended += 1;
            }
            appended
        };
        let (appended, new) = tokio::join!(appending, store.open(&id));
        assert_eq!(new.unwrap().load().await.unwrap().len(), appended);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_step_with_one_call_takes_two_commits() {
    let (server, store) = started().await;
    let calls = (0..50).fold(ScriptedModel::new(), |model, _| model.call("pay", json!({})));
    paying(&calls.say("Paid."), &store).await.0.prompt("Pay.").await.unwrap();
    let commits = server.sql("SELECT count(*) FROM turnstep_appends");
    // On a busy machine, a record may linger in vain.
    assert!((102..140).contains(&commits.parse().unwrap()), "{commits}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sessions_are_listed_exported_and_deleted() {
    let (server, store) = started().await;
    let model = ScriptedModel::new().call("pay", json!({})).say("Paid \0.");
    let (session, _) = paying(&model, &store).await;
    session.prompt("Pay \0.").await.unwrap();
    for id in ["a'; DROP TABLE x; --", "汉"] {
        store.create(id).await.unwrap();
    }
    let listed = async |after, limit| -> Vec<_> {
        store.list(after, limit).await.unwrap().into_iter().map(|it| (it.id, it.records)).collect()
    };
    assert_eq!(listed("", 2).await, [("a'; DROP TABLE x; --".into(), 0), ("s".into(), 13)]);
    assert_eq!(listed("s", 2).await, [("汉".into(), 0)]);

    let file = tempfile::NamedTempFile::new().unwrap();
    store.recording("s").await.unwrap().export(&file).unwrap();
    assert_eq!(Recording::open(&file).unwrap().request(2).unwrap(), model.requests()[1].bytes);

    assert_eq!([store.delete("s").await.unwrap(), store.delete("s").await.unwrap()], [true, false]);
    assert!(matches!(store.recording("s").await, Err(StoreError::NoSuchSession(_))));
    assert_eq!(server.sql("SELECT count(*) FROM turnstep_appends"), "0");
    for id in ["", "a\0", "a\nb", &"a".repeat(201)] {
        assert!(matches!(store.open(id).await, Err(StoreError::BadId)));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_writer_of_a_deleted_session_cannot_write_to_a_new_one_with_its_id() {
    let (_server, store) = started().await;
    let mut old = store.open("s").await.unwrap();
    store.delete("s").await.unwrap();
    store.open("s").await.unwrap();
    assert!(matches!(old.append(&input("old")).await, Err(JournalError::TakenOver)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn notes_are_stored_and_refused_with_their_records() {
    let (_server, store) = started().await;
    let note =
        |label: Option<&str>, body: &[u8]| Note { label: label.map(Into::into), body: body.into() };
    let notes = [note(None, b"\0"), note(Some("mark"), b""), note(Some("mark"), b"again")];
    let mut old = store.open("s").await.unwrap();
    old.append_with(&[input("old")], &notes[..2]).await.unwrap();
    let mut new = store.open("s").await.unwrap();
    old.append_with(&[], &[note(Some("late"), b"")]).await.unwrap_err();
    new.append_with(&[], &notes[2..]).await.unwrap();

    assert_eq!(store.notes("s", 0, 9).await.unwrap(), notes);
    assert_eq!(store.notes("s", 1, 1).await.unwrap(), notes[1..2]);
    assert_eq!(store.notes("s", u64::MAX, 9).await.unwrap(), []);
    assert_eq!(store.find_note("s", "mark").await.unwrap(), Some(1));
    assert_eq!(store.find_note("s", "late").await.unwrap(), None);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_record_that_is_missing_or_changed_is_named() {
    let (server, store) = started().await;
    let mut journal = store.open("s").await.unwrap();
    for text in ["a", "b", "c"] {
        journal.append(&input(text)).await.unwrap();
    }
    let error = async || store.recording("s").await.unwrap_err().to_string();
    server.sql("UPDATE turnstep_appends SET records = ARRAY['{'::bytea] WHERE records_end = 3");
    assert!(error().await.starts_with("record 2 of the session `s` is damaged: EOF"));
    server.sql("DELETE FROM turnstep_appends WHERE records_end = 2");
    assert_eq!(error().await, "record 1 of the session `s` is damaged: it is missing");
}
