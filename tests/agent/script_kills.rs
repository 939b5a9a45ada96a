//! Kills a script at each of its records, and has other processes go on with it.

use std::collections::HashSet;

use serde_json::{Value, json};
use tokio::task::yield_now;
use turnstep::{
    Continuation, Decision, Item, OpenApproval, Part, Reply, Ruling, SessionBuilder, Tool,
    ToolCall, ToolSpec, TurnError,
    journal::{MemoryJournal, Recording},
    testing::ScriptedModel,
    tools::Approval,
};

use crate::{kills::Dying, scripts::code_mode, support::*};

/// Its arguments depend on the clock, on random numbers and on the order in which calls finish.
const SCRIPT: &str = "const order = [];
    const call = (name, id) => tools[name]({id, at: Date.now(), salt: Math.random(), after: order.join()})
        .then(() => order.push(id), () => order.push('!' + id));
    for (let round = 0; round < 3; round++) {
        const calls = PLAN[round].map((name, place) => call(name, `${round}-${place}`));
        await Promise.race(calls);
        await call('beside', `${round}-after-${order.at(-1)}`);
        if (round != 1) await Promise.all(calls);
    }
    text('end of script')";

const TOOLS: [&str; 6] = ["alone", "beside", "beside", "guarded", "guarded", "held"];

#[tokio::test]
async fn promise_12_a_script_that_is_killed_at_any_record_goes_on_and_no_effect_happens_twice() {
    let (mut kinds, mut endings) = (HashSet::new(), HashSet::new());
    for seed in 0..4 {
        let (whole, _) = finish(seed, [].into_iter()).await;
        kinds.extend(whole.records().iter().map(kind));

        for first in 0..whole.records().len() {
            let mut random = fastrand::Rng::with_seed(first as u64);
            let lives = [first, random.usize(..40), random.usize(..40)];
            let (recording, effects) = finish(seed, lives.into_iter()).await;
            endings.insert(check(&recording, &effects, &format!("seed {seed}, lives {lives:?}")));
        }
    }
    assert!(["script_call", "deferred", "held", "continued"].iter().all(|it| kinds.contains(*it)));
    assert_eq!(endings.len(), 2, "some scripts must finish, and some meet an unknown outcome");
}

/// Returns whether the script ran to its end.
fn check(recording: &Recording, effects: &[String], case: &str) -> bool {
    assert_eq!(effects.iter().collect::<HashSet<_>>().len(), effects.len(), "{case}: {effects:?}");
    recording.verify().unwrap();
    let steps = recording.timeline().into_iter().flat_map(|turn| turn.steps);
    let [script] = &steps.flat_map(|step| step.calls).collect::<Vec<_>>()[..] else {
        panic!("{case}")
    };
    let output = script.output.as_deref().unwrap();

    let mut accounted_for = 0;
    for call in &script.script_calls {
        let arguments: Value = serde_json::from_str(&call.call.arguments).unwrap();
        let ran = effects.iter().any(|id| *id == arguments["id"]);
        accounted_for += usize::from(ran);
        match &call.output {
            Some(result) => assert_eq!(ran, !result.contains("not run"), "{case}: {call:?}"),
            // The model is told of every call that ran without a result.
            None => assert!(
                !ran || output.contains(&arguments["id"].to_string()),
                "{case}: {call:?} {output}"
            ),
        }
    }
    assert_eq!(accounted_for, effects.len(), "{case}");
    let has_finished = !script.is_error && output.starts_with("end of script");
    assert!(has_finished || output.contains("outcome is unknown"), "{case}: {output}");
    assert!(!has_finished || script.script_calls.len() == 15, "{case}");
    has_finished
}

/// Starts processes until one has the answer. Each of the first can write only so many records.
/// Returns the journal, and the id of each call that ran.
async fn finish(seed: u64, mut lives: impl Iterator<Item = usize>) -> (Recording, Vec<String>) {
    let (journal, effects) = (MemoryJournal::default(), Effects::default());
    for _ in 0..60 {
        let recording = journal.recording();
        if let Some(turn) = recording.timeline().pop().filter(|turn| turn.duration_ms.is_some()) {
            assert_eq!(turn.error, None);
            return (recording, effects.all());
        }
        let journal = Dying(journal.clone(), lives.next().unwrap_or(usize::MAX));
        let session =
            started(desk(seed, &effects).approver(Decision::Pause).journal(journal)).await;
        let turn = match recording.open_turn() {
            Some(_) => session
                .continue_turn(recording.approvals().iter().fold(Continuation::new(), decide)),
            None => session.prompt("Go."),
        };
        let outcome = turn.await;
        assert!(
            matches!(outcome, Ok(_) | Err(TurnError::Paused(_) | TurnError::Journal(_))),
            "{outcome:?}"
        );
    }
    panic!("the turn of seed {seed} never ended");
}

fn decide(continuation: Continuation, open: &OpenApproval) -> Continuation {
    match open.id.chars().last() {
        Some('2' | '7') => continuation.deny(&open.id, "No."),
        Some('1' | '8') => continuation.approve_for_script(&open.id),
        _ => continuation.approve(&open.id),
    }
}

fn desk(seed: u64, effects: &Effects) -> SessionBuilder {
    let mut random = fastrand::Rng::with_seed(seed);
    let plan = [(); 3].map(|()| [(); 4].map(|()| TOOLS[random.usize(..TOOLS.len())]));
    let code = format!("const PLAN = {};\n{SCRIPT}", json!(plan));
    let model = (0..2).fold(ScriptedModel::new(), |model, _| {
        let call = ToolCall::free_form("s", "exec", &code);
        model.then(async move |request| {
            let has_run = request.items.iter().any(|item| matches!(item, Item::Results(_)));
            Ok(if has_run { Reply::text("Done.") } else { Reply::from_iter([Part::call(call)]) })
        })
    });

    let effect = |name: &'static str| {
        let effects = effects.clone();
        Tool::dynamic(ToolSpec::new(name, "A tool.", json!({})), move |arguments, _| {
            let id = arguments["id"].as_str().unwrap().to_owned();
            effects.note(&id);
            async move {
                // Calls that run together finish out of order.
                for _ in 0..(seed as usize + id.bytes().map(usize::from).sum::<usize>() * 7) % 5 {
                    yield_now().await;
                }
                name
            }
        })
    };
    let tools = [
        effect("alone"),
        effect("beside").concurrent(true),
        effect("guarded").concurrent(true).needs_approval(Approval::new()),
        effect("held").concurrent(true),
    ];
    let holds = Rules {
        result: |it| {
            if it.to_text() == "held" { Ruling::Ask("Show it?".into()) } else { Ruling::Allow }
        },
        ..ALLOW
    };
    tools.into_iter().fold(code_mode(&model), SessionBuilder::tool).hook(holds)
}
