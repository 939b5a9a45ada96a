//! A server that is away, or whose answers are lost.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use turnstep::{
    Event, TurnError,
    journal::{Journal, JournalError, RecordView},
};
use turnstep_postgres::{Note, Store, StoreError};

use crate::{hesitating, input, paying, server::free_port, started};

/// Passes connections on to `port`. Once the flag is set, it cuts one in the place of its next answer.
async fn forgetful(port: u16) -> (u16, Arc<AtomicBool>) {
    let (listener, loses) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicBool>::default());
    let (own_port, flag) = (listener.local_addr().unwrap().port(), loses.clone());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let ((mut from_server, mut to_server), loses) = (server.into_split(), loses.clone());
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
            tokio::spawn(async move {
                let mut bytes = [0; 8192];
                while let Ok(length @ 1..) = from_server.read(&mut bytes).await
                    && !loses.swap(false, SeqCst)
                {
                    to_client.write_all(&bytes[..length]).await.unwrap();
                }
            });
        }
    });
    (own_port, flag)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_append_whose_acknowledgment_was_lost_is_there_once() {
    let (server, direct) = started().await;
    let (port, loses) = forgetful(server.port).await;
    let store =
        Store::connect(&format!("postgres://test@127.0.0.1:{port}/postgres")).await.unwrap();
    let records = ["a", "b", "c", "d"].map(input);

    let mut journal = store.open("patient").await.unwrap();
    journal.append(&records[0]).await.unwrap();
    loses.store(true, SeqCst);
    journal.append_with(&records[1..], &[Note::default()]).await.unwrap();
    assert!(!loses.load(SeqCst));
    assert_eq!(direct.recording("patient").await.unwrap().records(), records);
    assert_eq!(direct.notes("patient", 0, 9).await.unwrap().len(), 1);

    let mut journal = store.patience(Duration::ZERO).open("hasty").await.unwrap();
    loses.store(true, SeqCst);
    journal.append_some(&records[..2]).await.unwrap_err();
    assert_eq!(direct.recording("hasty").await.unwrap().records(), &records[..2]);
    assert_eq!(journal.append_some(&records).await.unwrap(), 4);
    assert_eq!(direct.recording("hasty").await.unwrap().records(), records);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_turn_waits_while_the_server_is_away_and_then_goes_on() {
    let ((server, store), (model, asked, let_go)) = (started().await, hesitating());
    let (session, paid) = paying(&model, &store).await;
    let mut turn = session.prompt("Pay.");
    asked.await.unwrap();
    server.crash();
    let_go.send(()).unwrap();
    while !matches!(turn.next_event().await.unwrap(), Event::CallStarted { .. }) {}
    // This tries for as long as the turn has.
    let brief = store.clone().patience(Duration::from_millis(300));
    assert!(matches!(brief.list("", 1).await, Err(StoreError::Unreachable(_))));
    assert_eq!((paid.load(SeqCst), model.requests().len()), (0, 1));

    server.start();
    assert_eq!(turn.await.unwrap().text, "Paid.");
    assert_eq!((paid.load(SeqCst), store.recording("s").await.unwrap().verify().unwrap()), (1, 2));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_turn_that_has_run_out_of_patience_loses_no_record() {
    let ((server, store), (model, asked, let_go)) = (started().await, hesitating());
    let (session, paid) = paying(&model, &store.clone().patience(Duration::from_millis(200))).await;
    let turn = session.prompt("Pay.");
    asked.await.unwrap();
    server.crash();
    let_go.send(()).unwrap();
    let error = turn.await.unwrap_err();
    assert!(matches!(error, TurnError::Journal(_)));
    assert!(format!("{error:?}").contains("PostgreSQL cannot be reached"));

    server.start();
    assert_eq!(session.prompt("Again.").await.unwrap().text, "Paid.");
    let recording = store.recording("s").await.unwrap();
    let replies =
        recording.records().iter().filter(|it| matches!(it.view(), RecordView::Replied { .. }));
    assert_eq!((paid.load(SeqCst), replies.count(), model.requests().len()), (0, 2, 2));
    recording.verify().unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_that_has_lost_commits_takes_nothing_after_the_gap() {
    let (server, store) = started().await;
    let mut journal = store.open("s").await.unwrap();
    journal.append_some(&["a", "b"].map(input)).await.unwrap();
    server.sql("DELETE FROM turnstep_appends; UPDATE turnstep_sessions SET records = 0");
    assert!(matches!(journal.append(&input("c")).await, Err(JournalError::TakenOver)));
}

#[tokio::test]
async fn a_server_that_is_not_there_is_named_with_how_to_start_it_and_no_password() {
    let url = format!("postgres://app:hunter2@127.0.0.1:{}/app", free_port());
    let error = format!("{:?}", Store::connect(&url).await.unwrap_err());
    assert!(
        error.starts_with("PostgreSQL cannot be reached") && error.contains("pg_ctl"),
        "{error}"
    );
    for url in
        ["app:hunter2@db", "postgres://app:hunter2@db?sslmode=on", "postgres://app:hunter2@db:x"]
    {
        let error = Store::connect(url).await.unwrap_err();
        assert!(
            matches!(error, StoreError::BadUrl(_)) && !format!("{error:?}").contains("hunter2")
        );
    }
}
