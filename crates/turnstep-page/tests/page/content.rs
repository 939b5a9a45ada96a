//! What the page shows.

use std::{collections::BTreeMap, fs, io};

use insta::assert_snapshot;
use scraper::{ElementRef, Html};
use serde_json::json;
use turnstep::{
    CallContext, CheckedCall, Continuation, Decision, FileChange, FileEdit, Hook, Item,
    LocalFolder, Ruling, Session, Tool, ToolOutput, Turn, async_trait,
    journal::{MemoryJournal, Recording},
    testing::ScriptedModel,
    tools::Approval,
};

use crate::{
    sessions::{long, project, recorded, rich, tool},
    support::*,
};

/// A line for each block that a reader sees, set in by how deep it lies.
fn outline(document: &Html) -> String {
    let blocks = select(
        ".totals, .links, article > header, .settings dl > div, .step > header, .world > p, \
         .line, .diff > *, .said, .note",
    );
    let frames = select("article, .step, .call, .diff");
    let line = |block: ElementRef<'_>| {
        let above = block.ancestors().filter_map(ElementRef::wrap);
        let indent = "  ".repeat(above.filter(|it| frames.matches(it)).count());
        let words: Vec<_> = block.text().flat_map(str::split_whitespace).collect();
        format!("{indent}{}\n", words.join(" "))
    };
    document.select(&blocks).map(line).collect()
}

#[tokio::test]
async fn a_rich_session_has_each_thing_in_its_place() {
    let filters = vec![
        (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", "DATE"),
        (r"\d+ ms|\d+\.\d s", "TIME"),
        (r"/\S*project-\w+", "PROJECT"),
    ];
    let outline = outline(&parse(&page(&rich("").await)));
    insta::with_settings!({ filters => filters }, { assert_snapshot!(outline) });
}

#[tokio::test]
async fn bars_share_one_scale_and_diffs_mark_the_words_that_changed() {
    let document = parse(&page(&rich("").await));
    let widths = |step: &str| -> Vec<_> {
        let parts = select(&format!("#{step} > header .bar > *"));
        let width =
            |it: ElementRef<'_>| [it.attr("class"), it.attr("style")].map(Option::unwrap).join(" ");
        document.select(&parts).map(width).collect()
    };
    assert_eq!(widths("step-1"), ["cached width:0.0%", "fresh width:57.6%"]);
    assert_eq!(widths("step-4"), ["cached width:75.0%", "fresh width:25.0%"]);
    assert_eq!(texts(&document, "#step-2 .world del mark"), ["dollars."]);
    assert_eq!(texts(&document, "#step-2 .world ins mark"), ["very", "cents."]);
}

#[tokio::test]
async fn each_link_has_one_target_though_an_agent_counts_its_own_steps() {
    let document = parse(&page(&rich("").await));
    let all = |name: &str| -> Vec<_> {
        let elements = select(&format!("[{name}]"));
        let values = document.select(&elements).filter_map(|it| it.attr(name));
        values.map(|it| it.trim_start_matches('#').to_owned()).collect()
    };
    assert_eq!(all("href"), all("id"));
    assert_eq!(texts(&document, ".agent h3"), ["Step 1"]);
}

#[tokio::test]
async fn each_agent_is_shown_in_its_own_call_even_if_ids_repeat() {
    let calls = ["plain", "clerk", "clerk"].into_iter();
    let model =
        calls.fold(ScriptedModel::new(), |it, name| it.call(name, json!({ "task": "Go." })));
    let clerk = Session::builder(ScriptedModel::new().say("First.").say("Second."));
    let builder = Session::builder(model.say("Done."))
        .tool(tool("plain", ToolOutput::text("Fine.")))
        .tool(clerk.into_tool("clerk", "Helps.").unwrap());
    let (session, journal) = recorded(builder).await;
    session.prompt("Go.").await.unwrap();
    let json = serde_json::to_string(journal.recording().records()).unwrap();
    let json = json.replace("call_2", "call_1").replace("call_3", "call_1");

    let document = parse(&page(&Recording::new(serde_json::from_str(&json).unwrap())));
    let said = |step| texts(&document, &format!("#step-{step} .agent .model .text")).concat();
    assert_eq!([1, 2, 3].map(said), ["", "First.", "Second."]);
}

#[tokio::test]
async fn what_is_long_is_folded_and_what_is_cut_says_so() {
    let (lines, wide) = ("line\n".repeat(40), "é".repeat(1_500));
    let edit = Tool::typed("edit", "Edits.", async |_: serde_json::Value, context: CallContext| {
        let mut edit = FileEdit::new("big.txt", FileChange::Created, "+new\n".repeat(30));
        edit.is_cut = true;
        context.report_edit(edit);
        "x".repeat(200)
    });
    let model = ScriptedModel::new().call("edit", json!({})).say(&wide);
    let (session, journal) = recorded(Session::builder(model).tool(edit)).await;
    session.prompt(&*lines).await.unwrap();

    let document = parse(&page(&journal.recording()));
    let folds = texts(&document, ".more > summary");
    // The first fold is in the schema of `read_result`.
    let folds = &folds[1..];
    assert_eq!(folds, ["24 more lines", "14 more lines", "1 more line"]);
    assert_eq!(texts(&document, ".user .text")[0].replace(&folds[0], ""), lines);
    assert_eq!(texts(&document, ".model .text")[0].replace(&folds[2], ""), wide);
    assert_eq!(texts(&document, "ins").len(), 30);
    assert_eq!(texts(&document, ".edit > p"), ["The journal leaves out the rest of this diff."]);
    assert_eq!(texts(&document, ".call .preview"), ["x".repeat(160) + "…"]);
    assert_eq!(texts(&document, ".result"), ["x".repeat(200)]);
}

#[tokio::test]
async fn a_fork_says_where_it_came_from_and_what_a_hook_did_to_input() {
    struct Polite;
    #[async_trait]
    impl Hook for Polite {
        async fn on_input(&self, _: &str, _: &Turn) -> Ruling<String> {
            Ruling::Replace("Please go.".into())
        }
    }
    let builder = Session::builder(ScriptedModel::new().say("Gone.")).id("first").hook(Polite);
    let (session, journal) = recorded(builder.history([Item::User("Hello.".into())])).await;
    session.prompt("Go!").await.unwrap();
    let fork = MemoryJournal::default();
    journal.recording().fork(None, "second", fork.clone()).await.unwrap();

    assert_eq!(
        texts(&parse(&page(&fork.recording())), ".note > *"),
        [
            ["• Forked", "with 1 Turn, in the line of session first"],
            ["• Earlier history, not shown", "1 item"],
            ["! Input that this Turn did not send", "Go!"],
            ["! A hook replaced the input", "Please go."],
        ]
        .concat()
    );
}

#[tokio::test]
async fn a_session_that_was_killed_after_any_record_has_a_page_with_all_of_its_steps() {
    let whole = rich("").await;
    for length in 0..=whole.records().len() {
        let start = Recording::new(whole.records()[..length].to_vec());
        let steps: usize = start.timeline().iter().map(|turn| turn.steps.len()).sum();
        assert_eq!(texts(&parse(&page(&start)), ".step[id]").len(), steps, "{length} records");
    }
}

#[tokio::test]
async fn a_call_and_its_turn_say_how_far_they_had_come() {
    let model = ScriptedModel::new().call("pay", json!({})).say("Paid.");
    let pay = tool("pay", ToolOutput::text("Done.")).needs_approval(Approval::new());
    let (session, journal) =
        recorded(Session::builder(model).tool(pay).approver(Decision::Pause)).await;
    session.prompt("Pay.").await.unwrap_err();
    session.continue_turn(Continuation::new().approve("call_1")).await.unwrap();

    let records = journal.recording().records().to_vec();
    let verdicts = |length| {
        let document = parse(&page(&Recording::new(records[..length].to_vec())));
        texts(&document, "main .verdict").join(", ")
    };
    let mut stages: Vec<_> = (2..=records.len()).map(verdicts).collect();
    stages.dedup();
    assert_snapshot!(stages.join("\n"), @r"
    ! unfinished
    ! unfinished, ! not run
    ! needs approval, ! needs approval
    ! needs approval, ! not run
    ! unfinished, ! no result
    ! unfinished, ✓ done
    ✓ done, ✓ done
    ");
}

#[tokio::test]
async fn a_ruling_that_a_continued_turn_repeats_is_shown_once() {
    struct Wary;
    #[async_trait]
    impl Hook for Wary {
        async fn before_call(&self, _: &CheckedCall, _: &Turn) -> Ruling<serde_json::Value> {
            Ruling::Ask("Really?".into())
        }
    }
    let builder = Session::builder(ScriptedModel::new().call("pay", json!({})).say("Paid."));
    let builder = builder.tool(tool("pay", ToolOutput::text("Done."))).hook(Wary);
    let (session, journal) = recorded(builder.approver(Decision::Pause)).await;
    session.prompt("Pay.").await.unwrap_err();
    session.continue_turn(Continuation::new().approve("call_1")).await.unwrap();

    let notes = texts(&parse(&page(&journal.recording())), ".call .note.warn > b");
    assert_eq!(notes, ["! A hook asked about the call"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn files_that_changed_between_steps_are_named_as_far_as_the_journal_does() {
    let folder = project("Be brief.");
    let tracked = LocalFolder::new(folder.path()).unwrap().tracking_files();
    // Once this has answered, the watches are set.
    turnstep::Environment::changes(&tracked, Some(0)).await;
    let model = ScriptedModel::new().say("One.").say("Two.").say("Three.");
    let (session, journal) = recorded(Session::builder(model).environment(tracked)).await;
    for files in [0..0, 0..1, 1..61] {
        files.for_each(|n| fs::write(folder.path().join(format!("{n}.txt")), "").unwrap());
        session.prompt("Look.").await.unwrap();
    }

    let document = parse(&page(&journal.recording()));
    assert_eq!(texts(&document, "#step-2 .entry .line > *"), ["+", "file", "0.txt"]);
    assert_eq!(texts(&document, "#step-3 .entry").len(), 50);
    assert_eq!(
        texts(&document, ".world > p"),
        ["More files may have changed than the journal names."]
    );
}

#[tokio::test]
async fn the_index_of_a_long_turn_has_each_tenth_step_and_each_change() {
    let links = texts(&parse(&page(&long(1).await)), ".to-step");
    assert_eq!(links.join(" "), "10 20 25Δ 30 40 50Δ 60 70 75Δ 80 90 100Δ");
}

#[tokio::test]
async fn each_hundred_steps_add_the_same_to_the_page() {
    let [one, two, three] = [long(1).await, long(2).await, long(3).await].map(|it| page(&it).len());
    let growth = (three - two) as f64 / (two - one) as f64;
    assert!((0.98..1.02).contains(&growth), "{one}, {two} and {three} bytes");
}

#[tokio::test]
async fn one_pass_gives_each_steps_diff_even_after_news_was_taken_back() {
    let folder = project("Good.");
    // It rejects each request past its script's end.
    let model = ScriptedModel::new().say("One.");
    let builder =
        Session::builder(model.clone()).environment(LocalFolder::new(folder.path()).unwrap());
    let (session, journal) = recorded(builder).await;
    session.prompt("One.").await.unwrap();
    fs::write(folder.path().join("AGENTS.md"), "Objectionable.\n").unwrap();
    session.prompt("Two.").await.unwrap_err();
    fs::write(folder.path().join("AGENTS.md"), "Good.\n").unwrap();
    model.say("Three.");
    session.prompt("Three.").await.unwrap();

    for recording in [journal.recording(), rich("").await] {
        let steps = recording.timeline().iter().map(|turn| turn.steps.len() as u64).sum();
        let one_by_one = (2..=steps).map(|step| (step, recording.diff(step - 1, step).unwrap()));
        let expected: BTreeMap<_, _> = one_by_one.filter(|it| !it.1.is_empty()).collect();
        assert_eq!(recording.diffs().split_off(&2), expected);
    }
}

#[test]
fn a_writers_failure_is_returned() {
    let error = turnstep_page::write(&Recording::default(), &mut [0; 100][..]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::WriteZero);
}

#[tokio::test]
async fn a_scripts_calls_are_under_it_and_folded_if_there_are_many() {
    let script = |count| json!({ "code": format!("for (let n = 0; n < {count}; n++) await tools.mark({{n}})") });
    let model = ScriptedModel::new().call("exec", script(2)).call("exec", script(30)).say("Done.");
    let builder = Session::builder(model).tool(tool("mark", ToolOutput::text(HOSTILE)));
    let (session, journal) = recorded(builder.tool(turnstep::script::exec())).await;
    session.prompt("Mark.").await.unwrap();

    let document = parse(&page(&journal.recording()));
    assert_eq!(
        texts(&document, ".call .script[open] .call .title"),
        [r#"mark {"n":0}"#, r#"mark {"n":1}"#]
    );
    assert_eq!(texts(&document, ".script:not([open]) > summary"), ["scriptIt made 30 calls"]);
    assert!(texts(&document, "script, img").is_empty());
}
