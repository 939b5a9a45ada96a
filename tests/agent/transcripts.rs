//! The conversation as its user saw it, and prompts that replace an earlier message.

use insta::assert_snapshot;
use serde_json::json;
use turnstep::{
    Event, Item, LocalFolder, ModelError, ModelErrorKind, Part, Prompt, Reply, Ruling, Session,
    ToolOutput, TurnError, exec,
    journal::{JournalError, MemoryJournal, Message, MessagePart, Recording},
    testing::{InMemory, ScriptedModel},
};

use crate::{provider::*, support::*};

fn show(messages: &[Message]) -> String {
    let part = |part: &MessagePart| match part {
        MessagePart::StepStart => "|".to_owned(),
        MessagePart::Text(text) => text.clone(),
        MessagePart::Reasoning(text) => format!("({text})"),
        MessagePart::Attachment(file) => format!("<{}>", file.name),
        MessagePart::Call(it) => {
            let denied = if it.is_denied { " denied" } else { "" };
            format!("[{} {}{denied} → {:?}]", it.call.name, it.call.arguments, it.output)
        }
        MessagePart::UiData { kind, data, .. } => format!("{kind}={data}"),
        other => format!("{other:?}"),
    };
    let line = |it: &Message| {
        let parts: Vec<_> = it.parts.iter().map(part).collect();
        format!("{} {:?} {:?}: {}", it.id, it.role, it.status, parts.join(" "))
            .trim_end()
            .to_owned()
    };
    messages.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn transcript(journal: &MemoryJournal) -> String {
    show(journal.recording().transcript().messages())
}

#[tokio::test(start_paused = true)]
async fn it_has_what_the_user_saw_across_a_compaction_and_nothing_else() {
    let thought = Part::Reasoning { text: "Hm.".into(), native: None };
    let mut first = calls([("a", "draw", amount()), ("b", "pay", json!({}))]);
    first.parts.insert(0, thought);
    let model = ScriptedModel::new().reply(first).cut("Broken").truncate("A cha").say("rt.");
    let model = model.say("A summary.").say("Rude.").say("Secret.");
    let model = model.fail(ModelError::new(ModelErrorKind::Unauthorized, "no key")).stall("Half");
    let answer = |text: &str| match text {
        "Rude." => Ruling::Refuse("rude".into()),
        "Secret." => Ruling::Replace("Polite.".into()),
        _ => Ruling::Allow,
    };
    let draw = tool("draw", async |_| ToolOutput::text("Drawn.").with_ui_data("chart", json!([1])));
    let desk = agent(&model)
        .tool(draw)
        .tool(Effects::default().guarded("pay"))
        .environment(InMemory::new());
    let desk = desk.history([Item::User("Earlier.".into()), Item::Reply(Reply::text("Yes."))]);
    let journal = MemoryJournal::default();
    let session = pausing(desk.hook(Rules { answer, ..CAP }), &journal).await;

    paused(session.prompt(Prompt::new("Draw.").attach("dot.png", dot()).message_id("mine"))).await;
    assert_eq!(ids(&journal.recording().transcript().approvals()), ["b"]);
    session.continue_turn(turnstep::Continuation::new().deny("b", "")).await.unwrap();
    session.compact().await.unwrap();
    session.prompt("Be nice.").await.unwrap();
    session.prompt("Lost.").await.unwrap_err();
    let mut turn = session.prompt("Stop.");
    while !matches!(turn.next_event().await, Some(Event::Text { .. })) {}
    turn.control().cancel();
    turn.await.unwrap_err();
    assert_snapshot!(transcript(&journal), @r#"
    0.0 User Complete: Earlier.
    0.1 Assistant Complete: | Yes.
    mine User Complete: <dot.png> Draw.
    1.1 Assistant Complete: | (Hm.) [draw {"amount":100} → Some("Drawn.\n[A hook changed your arguments: the call ran with {\"amount\":100}.]")] [pay {} denied → Some("The call was not run: the user refused it.")] chart=[1] | A chart.
    3.0 User Complete: Be nice.
    3.1 Assistant Complete: | Polite.
    4.0 User HandedBack: Lost.
    4.1 Assistant Failed("the model gave no answer: no key"):
    5.0 User Complete: Stop.
    5.1 Assistant Cancelled: | Half
    "#);
}

#[tokio::test]
async fn a_steer_is_listed_where_the_model_saw_it() {
    let (release, released) = tokio::sync::oneshot::channel::<()>();
    let first = thinking(async { _ = released.await }, Ok(Reply::text("Left.")));
    let (model, journal) =
        (ScriptedModel::new().then(first).say("Right."), MemoryJournal::default());
    let mut turn = started(agent(&model).journal(journal.clone())).await.prompt("Go.");
    while !matches!(turn.next_event().await, Some(Event::StepStarted { .. })) {}
    turn.control().steer("No, right.").unwrap();
    drop(release);
    turn.await.unwrap();
    assert_snapshot!(transcript(&journal), @"
    1.0 User Complete: Go.
    1.1 Assistant Complete: | Left.
    1.2 User Complete: No, right.
    1.3 Assistant Complete: | Right.
    ");
    assert!(matches!(journal.recording().edit("1.2", "Up."), Err(JournalError::NotAPrompt(_))));
}

#[tokio::test]
async fn pages_go_back_by_id() {
    let (model, journal) =
        (ScriptedModel::new().say("A.").say("B.").say("C."), MemoryJournal::default());
    let session = started(agent(&model).journal(journal.clone())).await;
    for prompt in ["a", "b", "c"] {
        session.prompt(prompt).await.unwrap();
    }
    let transcript = journal.recording().transcript();
    let texts =
        |before| Vec::from_iter(transcript.page(before, 4).unwrap().iter().map(Message::text));
    assert_eq!([texts(None), texts(Some("2.0"))], [vec!["b", "B.", "c", "C."], vec!["a", "A."]]);
    assert!(matches!(transcript.page(Some("9.9"), 4), Err(JournalError::NoSuchMessage(_))));
}

#[tokio::test]
async fn regenerating_sends_the_original_request_again_on_every_wire() {
    for wire in APPENDING {
        let script =
            ScriptedModel::new().reply(after_thought(Reply::text("A."))).call("pay", json!({}));
        let model = Hosted::new(wire, script.say("B.").say("C.").say("B again."));
        let journal = MemoryJournal::default();
        let desk = || {
            Session::builder(model.clone())
                .tool(saying("pay", "Paid."))
                .tool(saying("x", ""))
                .journal(journal.clone())
        };
        let session = started(desk()).await;
        session.prompt(Prompt::new("a").instructions("Only once.")).await.unwrap();
        session.prompt(Prompt::new("b").attach("dot.png", dot())).await.unwrap();
        session.prompt(Prompt::new("c").only_tools(["x"])).await.unwrap();

        started(desk()).await.prompt(journal.recording().regenerate("2.1").unwrap()).await.unwrap();
        let bodies = model.bodies();
        assert_eq!(bodies[4], bodies[1]);
        assert_eq!(journal.recording().verify().unwrap(), 5);
        insta::allow_duplicates! { assert_snapshot!(transcript(&journal), @"
        1.0 User Complete: a
        1.1 Assistant Complete: | (Hm.) A.
        2.0 User Complete: <dot.png> b
        4.1 Assistant Complete: | B again.
        "); }
    }
}

#[tokio::test]
async fn regenerating_keeps_a_quote_and_a_file_unless_they_are_given_anew() {
    let model = ScriptedModel::new().say("A.").say("B.").say("C.");
    let journal = MemoryJournal::default();
    let session = started(agent(&model).journal(journal.clone())).await;
    let prompt = Prompt::new("Why?").quote(" Old log.");
    session.prompt(prompt.attach("a.png", dot()).attach("b.png", dot())).await.unwrap();
    session.prompt(journal.recording().regenerate("1.0").unwrap()).await.unwrap();
    assert_eq!(model.requests()[1].items, model.requests()[0].items);

    let again = journal.recording().regenerate("1.0").unwrap();
    session.prompt(again.quote(" New log.").attach("a.png", dot())).await.unwrap();
    assert_snapshot!(transcript(&journal), @r#"
    1.0 User Complete: <b.png> <a.png> Why? Quote(" New log.")
    3.1 Assistant Complete: | C.
    "#);
}

#[tokio::test]
async fn an_edit_reaches_behind_a_compaction_and_behind_another_edit_and_replays() {
    let model = ["A.", "B.", "A summary.", "C.", "B2.", "B3.", "D."]
        .into_iter()
        .fold(ScriptedModel::new(), ScriptedModel::say);
    let journal = MemoryJournal::default();
    let session = started(agent(&model).journal(journal.clone())).await;
    session.prompt("a").await.unwrap();
    session.prompt("b").await.unwrap();
    session.compact().await.unwrap();
    session.prompt("c").await.unwrap();
    session.prompt(journal.recording().edit("2.0", "b2").unwrap()).await.unwrap();
    assert!(matches!(journal.recording().edit("4.0", "gone"), Err(JournalError::NoSuchMessage(_))));
    session.prompt(journal.recording().edit("2.0", "b3").unwrap()).await.unwrap();

    started(agent(&model).journal(journal.clone())).await.prompt("d").await.unwrap();
    assert_snapshot!(outline(&model.requests().pop().unwrap().items), @"
    user: a
    model: A.
    user: b3
    model: B3.
    user: d
    ");
    assert_snapshot!(transcript(&journal), @"
    1.0 User Complete: a
    1.1 Assistant Complete: | A.
    2.0 User Complete: b3
    6.1 Assistant Complete: | B3.
    7.0 User Complete: d
    7.1 Assistant Complete: | D.
    ");
    assert_eq!(journal.recording().verify().unwrap(), 7);
}

#[tokio::test]
async fn an_edit_ends_an_open_approval_and_no_file_counts_as_seen_after_it() {
    let folder = project([("a.txt", "Mine.\n")]);
    let overwrite =
        json!({ "input": "*** Begin Patch\n*** Add File: a.txt\n+Theirs.\n*** End Patch" });
    let model =
        ScriptedModel::new().call("read_file", json!({ "path": "a.txt" })).call("pay", json!({}));
    let model = model.call("apply_patch", overwrite).say("Done.");
    let local = exec::Local::new(LocalFolder::new(folder.path()).unwrap());
    let (effects, journal) = (Effects::default(), MemoryJournal::default());
    let desk =
        agent(&model).environment(local).tool(exec::read_file(&[])).tool(exec::apply_patch(&[]));
    let session = pausing(desk.tool(effects.guarded("pay")), &journal).await;
    paused(session.prompt("Read.")).await;
    session.prompt(journal.recording().edit("1.0", "Write.").unwrap()).await.unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("a.txt")).unwrap(), "Mine.\n");
    assert_eq!((effects.all().len(), said(&model.requests()[3].items)), (0, vec!["Write."]));
}

#[tokio::test]
async fn an_edit_is_refused_in_another_session_and_after_a_safety_stop() {
    let stop = ModelError::new(ModelErrorKind::SafetyStop, "stop");
    let (model, journal) = (ScriptedModel::new().say("A.").fail(stop), MemoryJournal::default());
    let session = started(agent(&model).journal(journal.clone())).await;
    session.prompt("a").await.unwrap();
    session.prompt("b").await.unwrap_err();
    for session in [session, started(agent(&model).id("other")).await] {
        let refused = session.prompt(journal.recording().edit("1.0", "c").unwrap()).await;
        assert!(matches!(refused, Err(TurnError::BadPrompt(_))));
    }
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn every_committed_journal_has_a_transcript() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|it| it == "jsonl")) {
        let recording = Recording::open(&path).unwrap();
        let first = recording.first_input().unwrap();
        let with_quote = |message: &Message| match message.parts.last() {
            Some(MessagePart::Quote(quote)) => message.text() + quote,
            _ => message.text(),
        };
        assert!(
            recording.transcript().messages().iter().any(|it| with_quote(it) == first),
            "{path:?}"
        );
    }
}

#[tokio::test]
async fn an_edit_that_gets_no_reply_replaces_nothing() {
    let refused = ModelError::new(ModelErrorKind::Unauthorized, "wrong key");
    let script = || ScriptedModel::new().say("A.").call("pay", json!({})).say("B.");
    for wire in APPENDING {
        let mut last_requests = Vec::new();
        for is_edited in [false, true] {
            let script = if is_edited { script().fail(refused.clone()) } else { script() };
            let (model, journal) = (Hosted::new(wire, script.say("C.")), MemoryJournal::default());
            let desk = Session::builder(model.clone()).id("s").tool(saying("pay", "Paid."));
            let session = started(desk.journal(journal.clone())).await;
            session.prompt("a").await.unwrap();
            session.prompt("b").await.unwrap();
            if is_edited {
                let before = transcript(&journal);
                let edit = journal.recording().edit("1.0", "z").unwrap();
                session.prompt(edit.instructions("Only once.")).await.unwrap_err();
                assert_eq!(transcript(&journal), before);
            }
            session.prompt("c").await.unwrap();
            journal.recording().verify().unwrap();
            last_requests.extend(model.bodies().pop());
        }
        assert_eq!(last_requests[0], last_requests[1]);
    }
}

#[tokio::test]
async fn the_timeline_says_which_turn_was_edited_and_why_the_cache_missed() {
    let model = ScriptedModel::new().say("A.").say("B.").say("Z.");
    let journal = MemoryJournal::default();
    let session = started(agent(&model).journal(journal.clone())).await;
    session.prompt("a").await.unwrap();
    session.prompt("b").await.unwrap();
    session.prompt(journal.recording().edit("1.0", "z").unwrap()).await.unwrap();
    let edit = &json!(journal.recording().timeline())[2];
    assert_eq!(json!([edit["replaces_turn"], edit["steps"][0]["cache_miss"]]), json!([1, "edit"]));
}

#[tokio::test]
async fn a_version_5_journal_of_a_chat_opens_and_goes_on() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v5-chat.jsonl");
    let recording = Recording::open(fixture).unwrap();
    assert_eq!(recording.verify().unwrap(), 4);
    let usage = recording.usage();
    assert_eq!((usage.web_searches, usage.is_estimate), (1, true));

    let (model, journal) =
        (ScriptedModel::new().say("In Norway."), journal_of(recording.records()).await);
    let session = pausing(agent(&model), &journal).await;
    session.continue_turn(turnstep::Continuation::new().result("c", "Norway")).await.unwrap();
    assert_snapshot!(transcript(&journal), @r#"
    m1 User Complete: Weather?
    1.1 Assistant Complete: | ProviderCall(ToolCall { id: "s1", name: "web_search", arguments: "{\"query\":\"oslo\"}", is_free_form: false }) It snows. Citation(Citation { url: "https://weather.example", title: "Weather" })
    m2 User Complete: Where am I?
    3.1 Assistant Complete: | [chart {} → Some("Drawn.")] [locate {} → Some("Oslo")] [locate {} → Some("Norway")] chart=[1,2] | In Norway.
    "#);
}

#[tokio::test]
async fn a_summary_that_is_written_during_a_turn_is_no_part_of_its_answer() {
    let overflow = ModelError::new(ModelErrorKind::ContextOverflow, "too long");
    let model = ScriptedModel::new().say("A. ".repeat(2_000)).fail(overflow);
    let (model, journal) = (model.say("A summary.").say("B."), MemoryJournal::default());
    let session = started(agent(&model).journal(journal.clone())).await;
    session.prompt("a").await.unwrap();
    assert_eq!(session.prompt("b").await.unwrap().text, "B.");
    assert_eq!(journal.recording().transcript().message("2.1").unwrap().text(), "B.");
}
