//! A journal in a store that waits, fails or is taken over.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use turnstep::{
    Event, TooLate, Tool, TurnError, async_trait,
    journal::{self, FileJournal, Journal, JournalError, MemoryJournal, Record},
    testing::ScriptedModel,
};

use crate::support::*;

/// Takes `latency` for each append, and accepts only the clone that loaded it last.
#[derive(Clone, Default)]
struct Database {
    rows: Arc<Mutex<Vec<&'static str>>>,
    records: Arc<Mutex<Vec<Record>>>,
    latest: Arc<AtomicUsize>,
    is_down: Arc<AtomicBool>,
    has_a_bug: Arc<AtomicBool>,
    epoch: usize,
    latency: Duration,
}

impl Database {
    fn taking(seconds: u64) -> Self {
        Self { latency: Duration::from_secs(seconds), ..Self::default() }
    }

    fn log(&self) -> String {
        self.rows.lock().join(" ")
    }

    fn pay(&self) -> Tool {
        let rows = self.rows.clone();
        tool("pay", move |_| {
            rows.lock().push("PAID");
            ready(())
        })
    }
}

#[async_trait]
impl Journal for Database {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        self.epoch = self.latest.fetch_add(1, SeqCst) + 1;
        Ok(self.records.lock().clone())
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        sleep(self.latency).await;
        if self.is_down.load(SeqCst) {
            return Err(JournalError::store("it timed out"));
        }
        assert!(kind(record) != "call" || !self.has_a_bug.swap(false, SeqCst));
        if self.epoch != self.latest.load(SeqCst) {
            self.rows.lock().push("REFUSED");
            return Err(JournalError::TakenOver);
        }
        let kind = kind(record);
        self.rows.lock().push(kind.leak());
        self.records.lock().push(record.clone());
        Ok(())
    }

    async fn sync(&mut self) -> Result<(), JournalError> {
        self.rows.lock().push("sync");
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_or_run_until_a_slow_store_has_its_record() {
    let database = Database::taking(1);
    let rows = database.rows.clone();
    let sent = async move { rows.lock().push("SENT") };
    let model = ScriptedModel::new().then(thinking(sent, Ok(calling(["pay"])))).say("");
    let session = started(agent(&model).tool(database.pay()).journal(database.clone())).await;
    session.prompt("Pay.").await.unwrap();
    let log = "session turn input ruled probed step SENT reply call PAID result step reply answered turn_ended sync";
    assert_eq!(database.log(), log);
}

#[tokio::test(start_paused = true)]
async fn a_steer_can_be_awaited_until_it_is_stored() {
    let (database, model) = (Database::taking(1), ScriptedModel::new().say("").say("").say(""));
    let session = started(agent(&model).journal(database.clone())).await;
    let (first, second) = (session.prompt("One."), session.prompt("Two."));
    second.control().steer("Left.").unwrap();
    second.control().stored().await.unwrap();
    assert!(database.log().contains("sync turn input input"), "{}", database.log());
    drop(first);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_hangs_holds_up_no_cancel_and_loses_no_record() {
    let (database, model) =
        (Database::taking(100), ScriptedModel::new().reply(calling(["pay"])).say(""));
    let session = started(agent(&model).tool(database.pay()).journal(database.clone())).await;
    for waits_at in ["call", "step"] {
        let mut turn = session.prompt("Pay.");
        while !matches!(
            (turn.next_event().await.unwrap(), waits_at),
            (Event::CallStarted { .. }, "call") | (Event::StepStarted { .. }, "step")
        ) {}
        let cancelled_at = Instant::now();
        turn.control().cancel();
        assert!(matches!(turn.control().stored().await, Err(TurnError::Cancelled)));
        assert!(matches!(turn.await, Err(TurnError::Cancelled)));
        assert_eq!(cancelled_at.elapsed().as_millis(), 250);
    }
    drop(session);
    sleep(Duration::from_secs(2_000)).await;
    let log = "session turn input ruled probed step reply call result handed_back turn_ended sync \
               turn input ruled probed step handed_back turn_ended sync";
    assert_eq!((&*database.log(), model.requests().len()), (log, 1));
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_was_taken_over_sends_and_runs_nothing_more() {
    let database = Database::taking(0);
    let mut other = database.clone();
    let take_over = async move { drop(other.load().await) };
    let model = ScriptedModel::new().then(thinking(take_over, Ok(calling(["pay"])))).say("");
    let session = started(agent(&model).tool(database.pay()).journal(database.clone())).await;
    for _ in 0..2 {
        let outcome = session.prompt("Pay.").await;
        assert!(matches!(outcome, Err(TurnError::Journal(JournalError::TakenOver))), "{outcome:?}");
    }
    let mut turn = session.prompt("Pay.");
    turn.next_event().await;
    assert_eq!(turn.control().steer("Left."), Err(TooLate("Left.".into())));
    assert_eq!(
        (&*database.log(), model.requests().len()),
        ("session turn input ruled probed step REFUSED", 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_cancelled_while_it_is_stored_is_not_called_cancelled() {
    let builder = agent(&ScriptedModel::new().say("Paid.")).journal(Database::taking(100));
    let mut turn = started(builder).await.prompt("Pay.");
    while !matches!(turn.next_event().await.unwrap(), Event::Replied { .. }) {}
    turn.control().cancel();
    assert!(format!("{:?}", turn.await.unwrap_err()).contains("the turn has its answer"));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_down_costs_two_time_outs_and_one_that_panics_no_record() {
    let (database, model) =
        (Database::taking(30), ScriptedModel::new().reply(calling(["pay"])).say(""));
    let session = started(agent(&model).tool(database.pay()).journal(database.clone())).await;
    let began = Instant::now();
    database.is_down.store(true, SeqCst);
    assert!(matches!(session.prompt("Pay.").await, Err(TurnError::Journal(_))));
    assert_eq!(began.elapsed().as_secs(), 60);

    database.is_down.store(false, SeqCst);
    database.has_a_bug.store(true, SeqCst);
    session.prompt("Go on.").await.unwrap();
    assert!(database.log().contains("reply call result step"), "{}", database.log());
}

struct Unsyncable;

#[async_trait]
impl Journal for Unsyncable {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        Ok(Vec::new())
    }

    async fn append(&mut self, _: &Record) -> Result<(), JournalError> {
        Ok(())
    }

    async fn sync(&mut self) -> Result<(), JournalError> {
        Err(JournalError::store("no quorum"))
    }
}

#[tokio::test(start_paused = true)]
async fn a_stores_own_error_reaches_the_caller() {
    let session = started(agent(&ScriptedModel::new().say("")).journal(Unsyncable)).await;
    let error = session.prompt("Go.").await.unwrap_err();
    assert_eq!(format!("{error:?}"), "the journal's store failed: no quorum");
}

#[tokio::test]
async fn the_journals_in_memory_and_in_files_pass_the_checks() {
    let sessions = Mutex::new(std::collections::BTreeMap::<_, MemoryJournal>::new());
    journal::check(async |id| Ok(sessions.lock().entry(id.to_owned()).or_default().clone()))
        .await
        .unwrap();
    let folder = tempfile::tempdir().unwrap();
    journal::check(async |id| FileJournal::open(folder.path().join(id))).await.unwrap();
}

/// Keeps each record as its JSON, and has one of the faults that a store might.
#[derive(Clone)]
struct Faulty(Arc<Mutex<Vec<String>>>, fn(String) -> String);

#[async_trait]
impl Journal for Faulty {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        let read = |row: &String| Record::from_json(row.as_bytes()).map_err(JournalError::store);
        self.0.lock().iter().map(read).collect()
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        self.0.lock().push(self.1(serde_json::to_string(record).unwrap()));
        Ok(())
    }
}

#[tokio::test]
async fn the_checks_name_what_a_faulty_store_does_wrong() {
    let faults: [fn(String) -> String; 3] = [
        |row| row.replace(r"NUL \u0000", "NUL "),
        |row| row.chars().take(1 << 24).collect(),
        |row| row,
    ];
    let mut breaches = String::new();
    for fault in faults {
        let sessions =
            Mutex::new(std::collections::BTreeMap::<String, Arc<Mutex<Vec<String>>>>::new());
        let rows = |id: &str| sessions.lock().entry(id.to_owned()).or_default().clone();
        let breach = journal::check(async |id| Ok(Faulty(rows(id), fault))).await.unwrap_err();
        breaches += &format!("{breach}\n");
    }
    insta::assert_snapshot!(breaches, @r"
    the store breaks the rule that any text and number comes back as it went in: record 0 has changed
    the store breaks the rule that a large image comes back whole: the journal's store failed: EOF while parsing a string at line 1 column 16777216
    the store breaks the rule that only one writer is accepted: both could append
    ");
}

/// Takes all that it is given at once, and notes how many that was and when.
#[derive(Clone, Default)]
struct Batching(Arc<Mutex<Vec<(usize, Instant)>>>);

#[async_trait]
impl Journal for Batching {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        Ok(Vec::new())
    }

    async fn append(&mut self, _: &Record) -> Result<(), JournalError> {
        unreachable!()
    }

    async fn append_some(&mut self, records: &[Record]) -> Result<usize, JournalError> {
        self.0.lock().push((records.len(), Instant::now()));
        Ok(records.len())
    }

    fn linger(&self) -> Duration {
        Duration::from_secs(1)
    }
}

#[tokio::test(start_paused = true)]
async fn records_linger_only_until_something_waits_for_them_or_their_time_is_up() {
    let (journal, began) = (Batching::default(), Instant::now());
    let slow = tool("slow", |_| sleep(Duration::from_secs(60))).concurrent(true);
    let model = ScriptedModel::new().reply(calling(["quick"])).reply(calling(["slow", "quick"]));
    let builder = agent(&model.say("Done.")).tool(saying("quick", "Done.").concurrent(true));
    started(builder.tool(slow).journal(journal.clone())).await.prompt("Go.").await.unwrap();
    let writes: Vec<_> =
        journal.0.lock().iter().map(|it| (it.0, (it.1 - began).as_secs())).collect();
    // The start; a Step; a reply with its call; a result with the next Step; a reply with its first
    // call; the second; the quick result, after its time; and the rest.
    assert_eq!(writes, [(4, 0), (2, 0), (2, 0), (2, 0), (2, 0), (1, 0), (1, 1), (2, 60), (3, 60)]);
}

#[tokio::test]
async fn a_sync_of_the_folder_that_failed_is_tried_again() {
    let root = tempfile::tempdir().unwrap();
    let (folder, elsewhere) = (root.path().join("sessions"), root.path().join("elsewhere"));
    let mut journal = turnstep::journal::FileJournal::open(folder.join("one.jsonl")).unwrap();
    std::fs::rename(&folder, &elsewhere).unwrap();
    assert!(journal.sync().await.is_err() && journal.sync().await.is_err());
    std::fs::rename(&elsewhere, &folder).unwrap();
    journal.sync().await.unwrap();
}
