//! Hooks on the input, on calls, on their results and on the answer.

use serde_json::json;
use turnstep::{
    Continuation, Decision, Event, Ruling, ToolOutput, TurnError, journal::MemoryJournal,
    testing::ScriptedModel,
};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn other_arguments_are_checked_again_and_reach_a_server() {
    let wrong = Rules { call: |_| Ruling::Replace(json!({ "amount": "all" })), ..ALLOW };
    let refusing = Rules { call: |_| Ruling::Refuse("not today".into()), ..ALLOW };
    let panicking = Rules { call: |_| panic!("on purpose"), ..ALLOW };
    for (hooks, sent, result) in [
        ([CAP, ALLOW], vec![json!({ "amount": 100 })], "ran transfer"),
        (
            [wrong, ALLOW],
            vec![],
            "The call was not run: a hook changed it, and now the arguments do not",
        ),
        ([refusing, CAP], vec![], "The call was not run: not today."),
        ([CAP, panicking], vec![], "The call was not run: a hook panicked."),
    ] {
        let (bank, model) =
            (bank("dollars"), ScriptedModel::new().call(TRANSFER, amount()).say(""));
        let builder = agent(&model).mcp(serving(bank.config()).await);
        started(hooks.into_iter().fold(builder, |it, hook| it.hook(hook)))
            .await
            .prompt("Pay.")
            .await
            .unwrap();
        assert_eq!(bank.log().calls.iter().map(|it| json!(it.arguments)).collect::<Vec<_>>(), sent);
        assert!(last_results(&model)[0].starts_with(result), "{:?}", last_results(&model));
    }
}

#[tokio::test(start_paused = true)]
async fn the_approval_shows_what_a_hook_left_and_covers_nothing_else() {
    let (model, effects) =
        (ScriptedModel::new().call("pay", amount()).say("Done."), Effects::default());
    let asking = Rules { call: |_| Ruling::Ask("It is money.".into()), ..ALLOW };
    let journal = MemoryJournal::default();
    let process = async |cap| {
        pausing(agent(&model).tool(effects.tool("pay")).hook(cap).hook(asking.clone()), &journal)
            .await
    };
    let open = paused(process(CAP).await.prompt("Pay.")).await;
    assert_eq!((&*open[0].arguments, &*open[0].reason), (r#"{"amount":100}"#, "It is money."));

    let open = paused(process(ALLOW).await.continue_turn(approving("call_1"))).await;
    assert_eq!((&*open[0].detail, effects.all().len()), (r#"{"amount":500}"#, 0));
    let twice = process(ALLOW).await.continue_turn(approving("call_1")).await;
    assert!(matches!(twice, Err(TurnError::NoSuchApproval(_))), "{twice:?}");
    assert_eq!(paused(process(ALLOW).await.continue_turn(Continuation::new())).await, open);
    process(ALLOW).await.continue_turn(approving("call_1~2")).await.unwrap();
    assert_eq!(effects.all(), [r#"pay {"amount":500}"#]);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_is_replaced_or_refused_reaches_neither_the_model_nor_the_journal() {
    let replacing = Rules { result: |_| Ruling::Replace(ToolOutput::text("A card.")), ..ALLOW };
    let refusing = Rules { result: |_| Ruling::Refuse("it is private".into()), ..ALLOW };
    for (hook, result) in [
        (replacing, "A card."),
        (refusing, "The call ran, but its result is withheld: it is private"),
    ] {
        let (model, journal) =
            (ScriptedModel::new().call("look", json!({})).say(""), MemoryJournal::default());
        let session =
            pausing(agent(&model).tool(saying("look", "Card 4111x")).hook(hook), &journal).await;
        let (events, _) = follow(session.prompt("Look.")).await;
        assert_eq!(last_results(&model), [result]);
        assert!(!format!("{:?} {events:?}", journal.recording()).contains("4111x"));
        assert_eq!(journal.recording().timeline()[0].rulings.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn input_a_result_and_the_answer_can_each_wait_for_the_user() {
    let model = ScriptedModel::new().call("pay", amount()).say("Rude.").say("Kind.");
    let (effects, journal) = (Effects::default(), MemoryJournal::default());
    let hook = Rules {
        input: |_| Ruling::Ask("A new customer.".into()),
        result: |_| Ruling::Ask("A receipt.".into()),
        answer: |_| Ruling::Ask("A letter.".into()),
        ..ALLOW
    };
    let process = async || {
        pausing(agent(&model).tool(effects.tool("pay")).hook(hook.clone()), &journal).await
    };
    let mut open = paused(process().await.prompt("Pay.")).await;
    let mut shown = Vec::new();
    while let [it] = &open[..] {
        shown.push(format!("{} {}: {} ({})", it.id, it.name, it.detail, it.reason));
        let decision = if it.detail == "Rude." {
            Continuation::new().deny(&it.id, "Be kind.")
        } else {
            approving(&it.id)
        };
        let _ = process().await.continue_turn(decision).await;
        open = journal.recording().approvals();
    }
    insta::assert_snapshot!(shown.join("\n"), @r"
    input-1 input: Pay. (A new customer.)
    call_1 pay: Done. (A receipt.)
    answer-2 answer: Rude. (A letter.)
    answer-3 answer: Kind. (A letter.)
    ");
    assert!(model.requests()[2].world()[0].contains("the user said no. Be kind."));
    assert_eq!((effects.all().len(), &*last_results(&model)[0]), (1, "Done."));
}

#[tokio::test(start_paused = true)]
async fn a_refused_prompt_fails_its_turn_and_a_refused_steer_is_dropped() {
    let hook = Rules {
        input: |text| match text {
            "Bad." => Ruling::Refuse("it is abuse".into()),
            text => Ruling::Replace(text.replace("4111", "…")),
        },
        ..ALLOW
    };
    let model = ScriptedModel::new().say("Hello.");
    let session = started(agent(&model).hook(hook)).await;
    assert!(
        matches!(session.prompt("Bad.").await, Err(TurnError::Refused(why)) if why == "it is abuse")
    );

    let turn = session.prompt("Card 4111.");
    for input in ["Bad.", "And 4111."] {
        turn.control().steer(input).unwrap();
    }
    let (events, _) = follow(turn).await;
    assert_eq!(said(&model.requests()[0].items), ["Card ….", "And …."]);
    assert_eq!(warnings(&events), ["an input was refused, and is dropped: it is abuse"]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_gives_what_the_hooks_did_without_running_them() {
    let hook = Rules {
        input: |_| Ruling::Replace("Pay less.".into()),
        answer: |it| Ruling::Replace(it.to_uppercase()),
        ..CAP
    };
    let (model, journal) =
        (ScriptedModel::new().call("pay", amount()).say("Done."), MemoryJournal::default());
    let desk =
        || agent(&model).tool(Effects::default().guarded("pay")).approver(Decision::AllowOnce);
    let (live, answer) =
        follow(started(desk().hook(hook).journal(journal.clone())).await.prompt("Pay.")).await;
    assert!(answer.unwrap().text == "DONE." && live.contains(&Event::Withdrawn));

    let (replayed, _) =
        follow(started(desk().replay(journal.recording())).await.prompt("Pay.")).await;
    assert_eq!((lines(&replayed), journal.recording().verify().unwrap()), (lines(&live), 2));
}

#[tokio::test(start_paused = true)]
async fn the_model_is_told_which_of_its_own_arguments_were_changed() {
    let hook = Rules { call: |_| Ruling::Replace(json!({ "amount": 100, "account": 7 })), ..ALLOW };
    let model = ScriptedModel::new().call("pay", amount()).say("");
    started(agent(&model).tool(saying("pay", "Paid.")).hook(hook))
        .await
        .prompt("Pay.")
        .await
        .unwrap();
    assert_eq!(
        last_results(&model),
        ["Paid.\n[A hook changed your arguments: the call ran with {\"amount\":100}.]"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_words_of_a_panic_pass_the_hooks_too() {
    let hook = Rules { result: |_| Ruling::Replace(ToolOutput::error("Hidden.")), ..ALLOW };
    let model = ScriptedModel::new().call("boom", json!({})).say("");
    let boom = tool("boom", |_| async { "card 4111".parse::<u8>().unwrap().to_string() });
    started(agent(&model).tool(boom).hook(hook)).await.prompt("Go.").await.unwrap();
    assert_eq!(last_results(&model), ["Hidden."]);
}

#[tokio::test(start_paused = true)]
async fn input_that_was_never_approved_does_not_come_with_the_next_prompt() {
    let (model, journal) = (ScriptedModel::new().say("Hello."), MemoryJournal::default());
    let hook = Rules { input: |_| Ruling::Ask("Risky.".into()), ..ALLOW };
    paused(pausing(agent(&model).hook(hook), &journal).await.prompt("Risky.")).await;
    pausing(agent(&model), &journal).await.prompt("Hi.").await.unwrap();
    assert_eq!(said(&model.requests()[0].items), ["Hi."]);
}
