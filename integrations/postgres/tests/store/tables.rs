//! Making and versioning the tables.

use futures::future::try_join_all;
use turnstep::{journal::Recording, testing::ScriptedModel};
use turnstep_postgres::{
    Store, StoreError,
    deadpool_postgres::{Config, tokio_postgres::NoTls},
};

use crate::{paying, server::Postgres, started};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn many_can_start_at_once_in_any_schema_encoding_and_isolation() {
    let server = Postgres::new();
    for round in 0..5 {
        server.sql(&format!(
            "CREATE DATABASE d{round} ENCODING LATIN1 TEMPLATE template0;
             ALTER DATABASE d{round} SET default_transaction_isolation = serializable;
             \\c d{round}
             CREATE SCHEMA agents;"
        ));
        let url = Some(server.url().replace("/postgres", &format!("/d{round}")));
        let config = Config { url, options: Some("-c search_path=agents".into()), ..Config::new() };
        let own_pools = (0..12).map(|_| Store::new(config.create_pool(None, NoTls).unwrap()));
        let stores = try_join_all(own_pools).await.unwrap();
        paying(&ScriptedModel::new().say("汉"), &stores[0]).await.0.prompt("字").await.unwrap();
        let count = format!("\\c d{round}\nSELECT max(records_end) FROM agents.turnstep_appends");
        assert_eq!(server.sql(&count), "9");
        server.sql(&format!("\\c d{round}\nDELETE FROM agents.turnstep_sessions"));
        assert_eq!(server.sql(&count), "");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_step_of_a_migration_runs_once_and_wholly_or_not_at_all() {
    let (server, store) = started().await;
    let [make, fill] = ["CREATE TABLE own (n int);", "INSERT INTO own VALUES (1);"];
    store.migrate("own", &[make, fill]).await.unwrap();
    store
        .migrate("own", &[make, fill, "INSERT INTO own VALUES (2); DROP TABLE none;"])
        .await
        .unwrap_err();
    store.migrate("own", &[make, fill, "INSERT INTO own VALUES (3);"]).await.unwrap();
    assert_eq!(server.sql("SELECT n FROM own ORDER BY n"), "1\n3");
    assert!(matches!(store.migrate("own", &[make]).await, Err(StoreError::TooNew(_))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_cannot_make_tables_can_use_them() {
    let (server, _) = started().await;
    server.sql(
        "CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app;
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO app;",
    );
    let store = Store::connect(&server.url().replace("test@", "app@")).await.unwrap();
    let (session, _) = paying(&ScriptedModel::new().say("Hi."), &store).await;
    assert_eq!(session.prompt("Hello.").await.unwrap().text, "Hi.");
    let unknown = Store::connect(&server.url().replace("test@", "nobody@")).await;
    assert!(matches!(unknown, Err(StoreError::Refused(_))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_session_of_a_later_release_is_left_alone() {
    let (server, store) = started().await;
    store.open("s").await.unwrap();
    let epoch = server.sql("UPDATE turnstep_sessions SET format = format + 1 RETURNING epoch");
    assert!(matches!(store.open("s").await, Err(StoreError::TooNew(_))));
    assert!(matches!(store.recording("s").await, Err(StoreError::TooNew(_))));
    assert_eq!(server.sql("SELECT epoch FROM turnstep_sessions"), epoch);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tables_of_version_1_open_whole_and_go_on() {
    let server = Postgres::new();
    server.sql(include_str!("../fixtures/tables-v1.sql"));
    let store = Store::connect(&server.url()).await.unwrap();
    let answers = |it: Recording| {
        it.timeline().into_iter().map(|turn| turn.steps.last().unwrap().text.clone())
    };
    paying(&ScriptedModel::new().say("Again."), &store).await.0.prompt("More.").await.unwrap();
    let recording = store.recording("s").await.unwrap();
    assert_eq!(recording.verify().unwrap(), 3);
    assert_eq!(answers(recording).collect::<Vec<_>>(), ["Paid \0.", "Again."]);
    assert_eq!(store.find_note("s", "mark").await.unwrap(), Some(0));
}
