//! What is stored comes back, whatever happened to the process.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use proptest::{prelude::*, test_runner::RngSeed};
use turnstep::{
    ModelError, ModelErrorKind, Native, Part, Reply, Session, SessionBuilder, Tool, ToolSpec, Turn,
    TurnError,
    capture::{SourceError, ToolSource},
    journal::{FileJournal, Journal, JournalError, MemoryJournal, Record, Recording},
    testing::{InMemory, ScriptedModel},
};

use crate::support::*;

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v1.jsonl");
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v2.jsonl");

fn files() -> InMemory {
    InMemory::new().with_file("AGENTS.md", "Be exact.")
}

fn paying(model: &ScriptedModel) -> SessionBuilder {
    agent(model).environment(files()).tool(saying("pay", "Paid €5."))
}

/// Records two turns, with a retry, two calls at once and a compaction.
async fn record(path: &Path) -> ScriptedModel {
    let model = ScriptedModel::new()
        .cut("Pa")
        .reply(calling(["pay", "pay"]))
        .say("Paid.")
        .say("Paid twice.");
    let model = model.reply(calling(["pay"])).say("Again.");
    let session = on_file(paying(&model), path).await;
    session.prompt("Pay twice.").await.unwrap();
    session.compact().await.unwrap();
    session.prompt("Once more.").await.unwrap();
    close(session).await;
    model
}

#[tokio::test(start_paused = true)]
async fn a_resumed_session_goes_on_from_the_same_bytes_and_tells_what_changed_meanwhile() {
    let (folder, model) = (tempfile::tempdir().unwrap(), ScriptedModel::new().say("Hello."));
    let path = folder.path().join("sessions/one.jsonl");
    let before = record(&path).await.requests().pop().unwrap().bytes;

    let builder = agent(&model).id("other").tool(saying("pay", "Paid €5."));
    let builder = builder.environment(files().with_file("AGENTS.md", "Be quick."));
    let session = on_file(builder, &path).await;
    session.prompt("Hi.").await.unwrap();

    let request = model.requests().remove(0);
    assert!(request.bytes.starts_with(&before[..before.len() - 2]));
    assert_eq!(session.id(), "test");
    insta::assert_snapshot!(request.world().last().unwrap(), @r#"
    <world kind="instructions" name="/project/AGENTS.md" change="changed">
    Be quick.
    </world>
    "#);
    assert_eq!(Recording::open(&path).unwrap().request(6).unwrap(), request.bytes);

    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
    assert!(matches!(FileJournal::open(&path), Err(JournalError::InUse(_))));
}

#[tokio::test(start_paused = true)]
async fn a_journal_cut_at_any_byte_resumes_and_runs_nothing_again() {
    let folder = tempfile::tempdir().unwrap();
    let (path, cut) = (folder.path().join("whole.jsonl"), folder.path().join("cut.jsonl"));
    record(&path).await;
    let whole = fs::read(&path).unwrap();

    let mut notes = std::collections::BTreeSet::new();
    // Every byte around a line's end, and a spread of those inside the lines.
    let is_near_an_end =
        |at: usize| whole[at.saturating_sub(3)..whole.len().min(at + 3)].contains(&b'\n');
    for length in (0..=whole.len()).filter(|&at| at < 40 || at % 23 == 0 || is_near_an_end(at)) {
        fs::write(&cut, &whole[..length]).unwrap();
        let model = ScriptedModel::new().say("");
        let unused = tool("pay", |_| async { panic!("a call ran again") as () });
        let session =
            started(agent(&model).tool(unused).journal(NoSync(FileJournal::open(&cut).unwrap())))
                .await;
        session.prompt("Well?").await.unwrap();
        close(session).await;

        let request = model.requests().remove(0);
        assert_well_formed(&request.items);
        assert!(said(&request.items).iter().filter(|it| **it == "Pay twice.").count() <= 1);
        notes.extend(results(&request));
        let recording = Recording::open(&cut).unwrap();
        assert_eq!(recording.request(recording.verify().unwrap() as u64).unwrap(), request.bytes);
    }
    insta::assert_debug_snapshot!(notes, @r#"
    {
        "Paid €5.",
        "The call was not run: the session was interrupted before it started.",
        "The session was interrupted during this call. Its outcome is unknown: it may have run. Check before you repeat it.",
    }
    "#);
}

#[tokio::test(start_paused = true)]
async fn zeros_cost_only_the_turn_that_was_not_synced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("one.jsonl");
    record(&path).await;
    let whole = fs::read_to_string(&path).unwrap();
    let zeroed = |from: usize, to: usize| {
        let mut bytes = whole.clone().into_bytes();
        bytes[from..to].fill(0);
        fs::write(&path, &bytes).unwrap();
        bytes
    };

    let synced = whole.find("Pay twice.").unwrap();
    let damaged = zeroed(synced, synced + 512);
    assert!(matches!(FileJournal::open(&path), Err(JournalError::Damaged { line: 3, .. })));
    assert_eq!(fs::read(&path).unwrap(), damaged);
    let last_but_one = whole.rmatch_indices("turn_ended").nth(1).unwrap().0;
    zeroed(last_but_one, last_but_one + 9);
    assert!(matches!(FileJournal::open(&path), Err(JournalError::Damaged { .. })));

    let last_call = whole[..whole.rfind(r#"{"call":"#).unwrap()].rfind('\n').unwrap() + 1;
    for end in [last_call + 9, last_call + 200, whole.len()] {
        let spoiled = zeroed(last_call, end);
        assert_eq!(Recording::open(&path).unwrap().verify().unwrap(), 4);
        let aside = FileJournal::open(&path).unwrap().set_aside().unwrap().to_owned();
        assert_eq!(fs::read(&aside).unwrap(), spoiled[last_call..]);
        fs::remove_file(aside).unwrap();

        let model = ScriptedModel::new().say("");
        let session = on_file(paying(&model), &path).await;
        session.prompt("Well?").await.unwrap();
        close(session).await;
        let request = model.requests().remove(0);
        assert_eq!(said(&request.items), ["Pay twice.", "Once more.", "Well?"]);
        assert!(results(&request)[0].contains("it may have run"), "{:?}", results(&request));
    }
}

fn thought_nested(levels: usize) -> Reply {
    let data = (0..levels).fold(serde_json::json!("]\\\"["), |inner, _| serde_json::json!([inner]));
    let native = Some(Native::new("scripted", data));
    [Part::Reasoning { text: "Hm.".to_owned(), native }, Part::text("Deep.")].into_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn a_reply_of_any_depth_is_read_back() {
    for (levels, is_kept) in [(100, true), (120, false), (500, false)] {
        let journal = MemoryJournal::default();
        let model = ScriptedModel::new().reply(thought_nested(levels));
        started(agent(&model).journal(journal.clone())).await.prompt("Think.").await.unwrap();
        let stored = serde_json::to_string(journal.recording().records()).unwrap();
        assert!(serde_json::from_str::<Vec<Record>>(&stored).is_ok(), "{levels}");
        assert_eq!(stored.contains("native"), is_kept);
    }
}

#[tokio::test]
async fn a_stored_reply_opens_as_deep_as_a_provider_can_send_it() {
    for (levels, opens) in [(128, true), (300, false)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let record = crate::support::record(
            serde_json::json!({ "reply": { "reply": thought_nested(levels), "at": 0 } }),
        );
        FileJournal::open(file.path()).unwrap().append(&record).await.unwrap();
        let read = Recording::open(&file).ok().map(|it| it.records().to_vec());
        assert_eq!(read, opens.then_some(vec![record]));
    }
}

/// Spares the disk thousands of syncs.
struct NoSync(FileJournal);

#[turnstep::async_trait]
impl Journal for NoSync {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        self.0.load().await
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        self.0.append(record).await
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_is_reported_with_its_line_and_the_file_is_left_alone(
        place in any::<prop::sample::Index>(),
        lost in 0..400usize,
        junk in prop::collection::vec(1..=u8::MAX, 0..9),
    ) {
        let whole = fs::read(VERSION_1).unwrap();
        let start = 30 + place.index(whole.len() - 900);
        let damaged = [&whole[..start], &junk, &whole[start + lost..]].concat();
        let first_changed = whole.iter().zip(&damaged).position(|(was, is)| was != is);
        prop_assume!(first_changed.is_some_and(|place| whole[place] != b'\n'));
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, &damaged)?;

        let expected = 1 + whole[..first_changed.unwrap()].iter().filter(|&&byte| byte == b'\n').count();
        let opened = FileJournal::open(file.path());
        prop_assert!(matches!(opened, Err(JournalError::Damaged { line, .. }) if line == expected), "{opened:?}");
        prop_assert_eq!(fs::read(&file)?, damaged);
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_1_journal_opens_whole() {
    let recording = Recording::open(VERSION_1).unwrap();
    assert_eq!(recording.verify().unwrap(), 5);
    insta::assert_json_snapshot!(recording.timeline());

    let history = history_in(VERSION_1, paying(&ScriptedModel::new().say(""))).await;
    insta::assert_json_snapshot!(history);
}

#[tokio::test(start_paused = true)]
async fn a_version_1_journal_goes_on_in_the_latest() {
    let (copy, model) = (tempfile::NamedTempFile::new().unwrap(), ScriptedModel::new());
    fs::copy(VERSION_1, &copy).unwrap();
    for _ in 0..2 {
        let session = on_file(paying(&model), copy.path()).await;
        session.prompt("More.").await.unwrap_err();
        close(session).await;
    }
    let whole = fs::read_to_string(&copy).unwrap();
    let added = whole.strip_prefix(&fs::read_to_string(VERSION_1).unwrap()).unwrap();
    assert_eq!(added.match_indices(r#""format":5,"#).map(|it| it.0).collect::<Vec<_>>(), [18]);
    assert_eq!(Recording::open(&copy).unwrap().timeline().pop().unwrap().handed_back, ["More."]);
}

#[tokio::test(start_paused = true)]
async fn a_version_2_journal_opens_whole() {
    let recording = Recording::open(VERSION_2).unwrap();
    assert_eq!(recording.verify().unwrap(), 6);
    insta::assert_json_snapshot!(recording.timeline());

    insta::assert_json_snapshot!(history_in(VERSION_2, paying(&ScriptedModel::new())).await);
}

#[test]
fn a_later_format_is_refused_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        fs::read_to_string(VERSION_1).unwrap().replace(r#""format":1"#, r#""format":6"#),
    )
    .unwrap();
    assert!(matches!(Recording::open(&file), Err(JournalError::TooNew { format: 6, .. })));
}

/// Takes this many more records.
#[derive(Clone)]
struct SmallDisk(MemoryJournal, Arc<AtomicUsize>);

#[turnstep::async_trait]
impl Journal for SmallDisk {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        self.0.load().await
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        let full =
            || JournalError::Io { path: "disk".into(), source: io::ErrorKind::StorageFull.into() };
        self.1.fetch_update(SeqCst, SeqCst, |room| room.checked_sub(1)).map_err(|_| full())?;
        self.0.append(record).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_stops_the_turn_before_anything_unrecorded_happens_and_loses_nothing() {
    for room in 0..12 {
        let (disk, runs) = (
            SmallDisk(MemoryJournal::default(), Arc::new(room.into())),
            Arc::new(AtomicUsize::new(0)),
        );
        let counter = runs.clone();
        let pay =
            tool("pay", move |_| std::future::ready(counter.fetch_add(1, SeqCst).to_string()));
        let model = ScriptedModel::new().reply(calling(["pay", "pay"])).say("").say("");
        let session = started(agent(&model).tool(pay).journal(disk.clone())).await;
        assert!(matches!(session.prompt("Pay.").await, Err(TurnError::Journal(_))), "{room}");

        let count =
            |wanted| disk.0.recording().records().iter().filter(|it| kind(it) == wanted).count();
        assert_eq!(runs.load(SeqCst), count("call"), "{room}");
        assert_eq!(model.requests().len(), count("step"), "{room}");

        disk.1.store(usize::MAX, SeqCst);
        session.prompt("Go on.").await.unwrap();
        let resumed = started(agent(&model).journal(disk.0.clone())).await;
        assert_eq!(resumed.history().await.unwrap(), session.history().await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_steer_that_cannot_be_recorded_is_handed_back() {
    let disk = SmallDisk(MemoryJournal::default(), Arc::new(4.into()));
    let model = ScriptedModel::new().then(|_| std::future::pending());
    let mut turn = started(agent(&model).journal(disk)).await.prompt("Go.");
    while !matches!(turn.next_event().await, Some(turnstep::Event::StepStarted { .. })) {}
    assert_eq!(turn.control().steer("Left."), Err(turnstep::TooLate("Left.".into())));
}

fn catalog(builder: SessionBuilder, first: &str) -> SessionBuilder {
    let about =
        "Looks up a \"record\" in the store and returns its fields, newest first. ".repeat(6);
    let schema = serde_json::json!({ "properties": { "amount": { "type": "integer" } } });
    let page = "{\"row\": 17},\n".repeat(2_000 / 13);
    let lookups = (0..400).map(|n| {
        let spec = ToolSpec::new(
            format!("lookup_{n}"),
            if n == 0 { first } else { &about },
            schema.clone(),
        );
        let page = page.clone();
        Tool::dynamic(spec, move |_, _| std::future::ready(page.clone()))
    });
    lookups.fold(builder, SessionBuilder::tool).sources(|it| it.tool_search(false))
}

#[tokio::test(start_paused = true)]
async fn a_journal_grows_with_what_is_new() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let size = || file.path().metadata().unwrap().len() as usize;
    let model = ScriptedModel::new().with_capabilities(window(10_000_000));
    let model =
        (0..500).fold(model, |it, n| it.call("lookup_7", serde_json::json!({ "amount": n })));
    let model = Encoding::as_responses(
        model.say("").fail(ModelError::new(ModelErrorKind::QuotaSpent, "no")),
    );
    let session = on_file(catalog(Session::builder(model.clone()), "Old."), file.path()).await;
    session.prompt("Go.").await.unwrap();
    close(session).await;

    let (before, last) = (size(), Recording::open(&file).unwrap().request(501).unwrap().len());
    assert!(before <= 3 * last, "{before} bytes for a request of {last}");

    on_file(catalog(Session::builder(model), "New."), file.path())
        .await
        .prompt("Go.")
        .await
        .unwrap_err();
    assert!(size() - before < last / 100, "one changed tool took {} bytes", size() - before);
}

/// The tools of each Step differ in two places.
struct Restless(AtomicUsize);

#[turnstep::async_trait]
impl ToolSource for Restless {
    async fn tools(&self, _: &Turn) -> Result<Arc<[Tool]>, SourceError> {
        let step = self.0.fetch_add(1, SeqCst);
        let tool = |n: usize| {
            let about = format!("Looks up a record of kind {n}, and gives its fields. ").repeat(5);
            let about = if n % 40 == 10 { format!("Version {step}.") } else { about };
            let spec = ToolSpec::new(format!("look_{n}"), about, serde_json::json!({}));
            Tool::dynamic(spec, |_, _| async { "x".repeat(500) })
        };
        Ok((0..60).map(tool).collect())
    }
}

#[tokio::test(start_paused = true)]
async fn it_does_so_in_any_encoding_and_however_often_the_tools_change() {
    let (journal, steps) = (MemoryJournal::default(), 100);
    let script = (0..steps)
        .fold(ScriptedModel::new(), |it, n| it.call("look_7", serde_json::json!({ "n": n })));
    let builder = Session::builder(Encoding::as_debug(script.say("")));
    let builder = builder.sources(|it| it.tool_source(Restless(0.into())).tool_search(false));
    started(builder.journal(journal.clone())).await.prompt("Go.").await.unwrap();

    let recording = journal.recording();
    assert_eq!(recording.verify().unwrap(), steps + 1);
    let is_step = |it: &&Record| kind(it) == "step";
    let sizes =
        recording.records().iter().filter(is_step).map(|it| serde_json::to_vec(it).unwrap().len());
    let largest = sizes.skip(1).max().unwrap();
    assert!(largest < 3_000, "a Step that adds 1 kB took {largest} bytes");
}

#[tokio::test]
async fn a_long_record_is_stored_like_any_other() {
    let (file, input) = (tempfile::NamedTempFile::new().unwrap(), "word ".repeat(400_000));
    let model = ScriptedModel::new().with_capabilities(window(10_000_000)).say("Read.");
    on_file(agent(&model), file.path()).await.prompt(&*input).await.unwrap();
    let steps = Recording::open(&file).unwrap().timeline().remove(0).steps;
    assert!(steps[0].input == [input] && steps[0].text == "Read.");
}
