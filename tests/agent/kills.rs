//! Kills a turn at each of its records, and has other processes go on with it.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;
use turnstep::{
    Continuation, Decision, Delta, Item, Model, ModelError, Part, Piece, Prompt, Reply, Request,
    Ruling, Session, SessionBuilder, ToolCall, TurnError, Typed, async_trait,
    journal::{Journal, JournalError, MemoryJournal, Record, Recording},
    testing::{ScriptedModel, ScriptedRequest},
    tools::Approval,
};

use crate::support::*;

const TOOLS: [&str; 6] = ["plain", "beside", "guarded", "asking", "secret", "helper"];

#[tokio::test(start_paused = true)]
async fn a_turn_that_is_killed_at_any_record_goes_on_and_no_effect_happens_twice() {
    let (mut kinds, mut resent) = (HashSet::new(), 0);
    for seed in 0..6 {
        let whole = World::default();
        finish(&whole, seed, [].into_iter()).await;
        let records = whole.journal.recording().records().to_vec();
        kinds.extend(records.iter().map(kind));

        for first in 0..records.len() {
            let (world, mut random) = (World::default(), fastrand::Rng::with_seed(first as u64));
            finish(&world, seed, [first, random.usize(..12), random.usize(..12)].into_iter()).await;
            resent += world.check(&format!("seed {seed}, killed at {first}"));
        }
    }
    let wanted = ["asked", "child", "continued", "decided", "fell_back", "held", "paused", "ruled"];
    assert!(wanted.iter().all(|it| kinds.contains(*it)) && resent > 0, "{kinds:?}");
}

/// The journal of seed 10, as far as the pause before its last call. That call runs only if contracts
/// are still told apart as they were.
#[tokio::test(start_paused = true)]
async fn a_version_4_journal_opens_whole_and_its_paused_turn_goes_on() {
    let recording =
        Recording::open(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v4.jsonl")).unwrap();
    insta::assert_json_snapshot!((recording.verify().unwrap(), recording.timeline()));

    let world = World { journal: journal_of(recording.records()).await, ..World::default() };
    finish(&world, 10, [].into_iter()).await;
    insta::assert_debug_snapshot!(world.effects.all(), @r#"
    [
        "Go.!1-1",
    ]
    "#);
}

/// What outlasts a process.
#[derive(Clone, Default)]
struct World {
    journal: MemoryJournal,
    effects: Effects,
    sent: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl World {
    /// Gives how many requests were sent again by another process.
    fn check(&self, case: &str) -> usize {
        let (effects, recording) = (self.effects.all(), self.journal.recording());
        assert_eq!(
            effects.iter().collect::<HashSet<_>>().len(),
            effects.len(),
            "{case}: {effects:?}"
        );
        recording.verify().unwrap();
        let mut recorded = HashSet::new();
        for session in recording.children().into_iter().map(|it| it.1).chain([recording.clone()]) {
            for step in session.timeline().into_iter().flat_map(|turn| turn.steps) {
                recorded.insert(session.request(step.number).unwrap());
                // What is reported as done was done, and what is reported as not run was not.
                for call in step.calls.iter().filter(|it| TOOLS[..5].contains(&&*it.call.name)) {
                    let (output, ran) =
                        (call.output.as_deref().unwrap(), effects.contains(&call.call.id));
                    let is_true = output.contains("unknown") || ran != output.contains("not run");
                    assert!(is_true, "{case}: {call:?}");
                }
            }
        }
        assert!(self.sent.lock().iter().all(|it| recorded.contains(it)), "{case}");
        let is_resent = |it: &&Record| json!(it)["retry"]["reason"].to_string().contains("stopped");
        recording.records().iter().filter(is_resent).count()
    }
}

/// Starts processes until one has the answer. Each of the first can write only so many records.
async fn finish(world: &World, seed: u64, mut lives: impl Iterator<Item = usize>) {
    for _ in 0..60 {
        let recording = world.journal.recording();
        if let Some(turn) = recording.timeline().pop().filter(|it| it.duration_ms.is_some()) {
            assert_eq!((turn.error, &*turn.steps.last().unwrap().text), (None, "7"));
            return;
        }
        let journal = Dying(world.journal.clone(), lives.next().unwrap_or(usize::MAX));
        let session = started(desk(world, seed).approver(Decision::Pause).journal(journal)).await;
        let decide = |it: Continuation, id: &str| {
            if id.ends_with("-2") && !id.starts_with("answer") {
                it.deny(id, "No.")
            } else {
                it.approve(id)
            }
        };
        let decisions = ids(&recording.approvals()).into_iter().fold(Continuation::new(), decide);
        let turn = match recording.open_turn() {
            Some(_) => session.continue_turn(decisions.answer(Typed::<u8>::new())),
            None => session.prompt(Prompt::new("Go.").attach("dot", dot()).answer(Typed::new())),
        };
        let outcome = turn.await;
        assert!(
            matches!(outcome, Ok(_) | Err(TurnError::Paused(_) | TurnError::Journal(_))),
            "{outcome:?}"
        );
    }
    panic!("the turn of seed {seed} never ended");
}

fn desk(world: &World, seed: u64) -> SessionBuilder {
    let model = |name, tools| Seeded {
        script: ScriptedModel::new().with_name(name),
        world: world.clone(),
        seed,
        tools,
    };
    let with_tools = |builder: SessionBuilder| {
        let effect = |name: &'static str| {
            let effects = world.effects.clone();
            tool(name, move |context| {
                let effects = effects.clone();
                async move {
                    if name == "asking" {
                        context.approve(&turnstep::ApprovalRequest::new(name, "May I?")).await?;
                    }
                    effects.note(context.id());
                    tokio::task::yield_now().await;
                    Ok::<_, turnstep::Refusal>(name)
                }
            })
        };
        let guarded = effect("guarded").needs_approval(Approval::new()).concurrent(true);
        let tools = [
            effect("plain"),
            effect("beside").concurrent(true),
            guarded,
            effect("asking").restartable(),
            effect("secret"),
        ];
        tools.into_iter().fold(builder, SessionBuilder::tool)
    };
    let helper =
        with_tools(Session::builder(model("helper", 5))).into_tool("helper", "Helps.").unwrap();
    let reviews = Rules {
        input: |text| Ruling::Replace(format!("{text}!")),
        result: |it| {
            if it.to_text() == "secret" { Ruling::Ask("Show it?".into()) } else { Ruling::Allow }
        },
        answer: |_| Ruling::Ask("Send it?".into()),
        ..CAP
    };
    let builder = Session::builder(model("first", 6)).fallback(model("second", 6)).id("test");
    with_tools(builder).tool(helper).hook(reviews)
}

/// Its reply depends only on the seed and the request, as a model's would at a temperature of 0.
struct Seeded {
    script: ScriptedModel,
    world: World,
    seed: u64,
    tools: usize,
}

#[async_trait]
impl Model for Seeded {
    fn name(&self) -> &str {
        self.script.name()
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.script.encode(piece, out);
    }

    async fn send(
        &self,
        request: &Request,
        _: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        self.world.sent.lock().push(request.to_vec());
        let ScriptedRequest { items, .. } = serde_json::from_slice(&request.to_vec()).unwrap();
        assert_well_formed(&items);
        let replies = items.iter().filter(|it| matches!(it, Item::Reply(_))).count();
        let mut random = fastrand::Rng::with_seed(self.seed * 10 + replies as u64);
        let task = said(&items)[0];
        assert!(self.name() == "helper" || task == "Go.!", "{task}");
        let call = |place| {
            let id = format!("{task}{replies}-{place}");
            let tool = TOOLS[random.usize(..self.tools)];
            let arguments = if tool == "helper" { json!({ "task": id }) } else { amount() };
            Part::call(ToolCall::new(id, tool, arguments))
        };
        match (self.name(), replies) {
            ("first", 1) => Err(ModelError::new(turnstep::ModelErrorKind::QuotaSpent, "no credit")),
            (_, 0) | ("second", 1) => Ok((0..3).map(call).collect()),
            ("second", 2) => Ok(Reply::text("Seven.")),
            _ => Ok(Reply::text("7")),
        }
    }
}

/// Takes so many records. Its process then does nothing more that could be seen, as after a kill.
pub(crate) struct Dying(pub(crate) MemoryJournal, pub(crate) usize);

#[async_trait]
impl Journal for Dying {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        self.0.load().await
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        self.1 = self.1.checked_sub(1).ok_or(JournalError::TakenOver)?;
        self.0.append(&serde_json::from_value(json!(record)).unwrap()).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_with_no_reply_is_sent_again_as_it_was_and_its_calls_keep_to_its_contracts() {
    let (model, effects) = (ScriptedModel::new().say("Lost."), Effects::default());
    let model = model.reply(calling(["same", "changed"])).say("Done.");
    let desk = |system, revision| {
        let tools = agent(&model)
            .tool(effects.tool("same"))
            .tool(effects.tool("changed").revision(revision));
        tools.system(system)
    };
    let journal = MemoryJournal::default();
    let session = started(desk("Old.", "1").journal(Dying(journal.clone(), 6))).await;
    session.prompt(Prompt::new("Go.").attach("dot", dot())).await.unwrap_err();

    pausing(desk("New.", "2"), &journal).await.continue_turn(Continuation::new()).await.unwrap();
    let requests = model.requests();
    assert_eq!((&requests[0].bytes, &*requests[2].system), (&requests[1].bytes, "New."));
    assert_eq!(effects.all(), [r#"same {"amount":500}"#]);
    assert_eq!(journal.recording().verify().unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_kill_while_the_user_is_asked_is_not_reported_as_a_call_that_may_have_run() {
    let (model, journal) =
        (ScriptedModel::new().call("pay", amount()).say("Done."), MemoryJournal::default());
    let desk =
        || agent(&model).tool(Effects::default().guarded("pay")).approver(Decision::AllowOnce);
    started(desk().journal(Dying(journal.clone(), 8))).await.prompt("Pay.").await.unwrap_err();
    assert_eq!(ids(&journal.recording().approvals()), ["call_1"]);
    started(desk().journal(journal)).await.prompt("Well?").await.unwrap();
    assert!(last_results(&model)[0].starts_with("The call was not run"));
}

#[tokio::test(start_paused = true)]
async fn each_call_of_a_reply_that_has_waited_starts_on_the_disk() {
    /// Notes each call that starts, and each sync.
    struct Disk(Effects);

    #[async_trait]
    impl Journal for Disk {
        async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
            Ok(Vec::new())
        }

        async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
            (kind(record) == "call").then(|| self.0.note("start"));
            Ok(())
        }

        async fn sync(&mut self) -> Result<(), JournalError> {
            self.0.note("sync");
            Ok(())
        }
    }

    let model =
        ScriptedModel::new().reply(calling(["pay", "mail"])).reply(calling(["mail"])).say("");
    let effects = Effects::default();
    let desk = agent(&model).tool(effects.guarded("pay")).tool(effects.tool("mail"));
    let session = started(desk.approver(Decision::Pause).journal(Disk(effects.clone()))).await;
    let open = paused(session.prompt("Go.")).await;
    session.continue_turn(approving(&open[0].id)).await.unwrap();
    let order = effects.all().join(" ").replace(r#" {"amount":500}"#, "");
    assert_eq!(order, "sync start sync pay start sync mail start mail sync");
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_arrives_after_the_kill_runs_with_its_secret() {
    let reply = calls([("a", "pay", json!({ "key": "sk-0123456789" })), ("b", "pay", amount())]);
    let model = ScriptedModel::new().with_secrets(turnstep::Secrets::from_iter(["sk-0123456789"]));
    let (model, effects) = (model.say("Lost.").reply(reply).say("Done."), Effects::default());
    let (desk, journal) = (|| agent(&model).tool(effects.tool("pay")), MemoryJournal::default());
    started(desk().journal(journal.clone())).await.prompt("Pay.").await.unwrap();

    let left = killed_after("step", &journal).await;
    pausing(desk(), &left).await.continue_turn(Continuation::new()).await.unwrap();
    let results = left.recording().records().iter().filter(|it| kind(it) == "result").count();
    assert_eq!((effects.all().len(), results), (2, 2));
}
