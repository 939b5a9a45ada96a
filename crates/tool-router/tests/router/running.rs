use std::{future::Ready, pin::pin, sync::Arc};

use futures::poll;
use insta::assert_snapshot;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;
use tool_router::{Approval, CallObserver, Router, Tool};
use turn_core::{
    ApprovalRequest, Approver, CallScope, Decision, Secrets, ToolCall, ToolResult, ToolSpec, Turn,
    async_trait,
};

use crate::{call, echo, router};

/// Notes each start as `+id` and each end as `-id`, and refuses to start the call `vetoed`.
#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl CallObserver for Log {
    fn starting(&self, call: &ToolCall) -> Result<(), String> {
        self.0.lock().push(format!("+{}", call.id));
        if call.id == "vetoed" { Err("the journal is full".into()) } else { Ok(()) }
    }

    fn finished(&self, call: &ToolCall, _: &ToolResult, _: tool_router::Effects) {
        self.0.lock().push(format!("-{}", call.id));
    }
}

impl Log {
    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock()).join(" ")
    }
}

/// `slow` ends when it gets a permit. `quick` ends at once, and so does `alone`, a barrier.
fn gated() -> (Router, Arc<Semaphore>) {
    let gate = Arc::new(Semaphore::new(0));
    let held = gate.clone();
    let slow = Tool::typed("slow", "", move |(), _| {
        let gate = held.clone();
        async move { gate.acquire().await.map(|permit| permit.forget()) }
    });
    let quick = echo("quick", json!({})).concurrent(true);
    (router([slow.concurrent(true), quick, echo("alone", json!({}))]), gate)
}

fn calls(names: &[&str]) -> Vec<ToolCall> {
    names.iter().enumerate().map(|(id, name)| ToolCall::new(id.to_string(), *name, "")).collect()
}

fn texts(results: &[ToolResult]) -> String {
    results.iter().map(|it| format!("{}: {}\n", it.call_id, it.output.to_text())).collect()
}

fn scope() -> CallScope {
    CallScope::new(Turn::builder().build())
}

#[tokio::test]
async fn neighbours_run_together_and_any_other_call_is_a_barrier() {
    let ((router, gate), log, scope) = (gated(), Log::default(), scope());
    let calls = calls(&["slow", "quick", "alone", "slow"]);
    let mut run = pin!(router.run(&calls, &scope, &log));

    assert!(poll!(&mut run).is_pending());
    assert_eq!(log.take(), "+0 +1 -1");
    gate.add_permits(2);
    let ids: Vec<_> = run.await.into_iter().map(|result| result.call_id).collect();
    assert_eq!(log.take(), "-0 +2 -2 +3 -3");
    assert_eq!(ids, ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn sixteen_run_at_once_and_a_slow_call_holds_only_its_own_slot() {
    let ((router, _gate), log, scope) = (gated(), Log::default(), scope());
    let calls = calls(&[&["slow"; 15][..], &["quick"; 5], &["slow"; 5]].concat());
    let mut run = pin!(router.run(&calls, &scope, &log));
    for _ in 0..calls.len() {
        assert!(poll!(&mut run).is_pending());
    }
    assert!(log.take().ends_with("+19 -19 +20"));
}

#[tokio::test]
async fn cancelling_drops_handlers_and_tells_the_truth_about_each_call() {
    let ((router, gate), log, scope) = (gated(), Log::default(), scope());
    let calls = calls(&["quick", "slow", "alone"]);
    let mut run = pin!(router.run(&calls, &scope, &log));
    assert!(poll!(&mut run).is_pending());
    let holders = Arc::strong_count(&gate);

    scope.turn().cancellation().cancel();
    assert_snapshot!(texts(&run.await), @"
    0: {}
    1: The turn was cancelled while the call ran, so its outcome is unknown. Check what it did before you repeat it.
    2: The call was not run: the turn was cancelled.
    ");
    assert_eq!(log.take(), "+0 -0 +1 -1 -2");
    assert_eq!(Arc::strong_count(&gate), holders - 1);
}

#[tokio::test]
async fn a_panic_or_a_veto_fails_only_its_call() {
    let router =
        router([
            Tool::typed("early", "", |(), _| -> Ready<()> { panic!("before the future") }),
            Tool::typed("late", "", |(), it| async move {
                assert!(it.id().is_empty(), "in {}", it.id())
            }),
            echo("fine", json!({})),
        ]);
    let mut calls = calls(&["early", "late", "fine"]);
    calls.insert(0, ToolCall::new("vetoed", "early", ""));
    let run = async move {
        router.run(calls.iter().filter(|call| !call.id.is_empty()), &scope(), &Log::default()).await
    };
    assert_snapshot!(texts(&tokio::spawn(run).await.unwrap()), @"
    vetoed: The call was not run: the journal is full.
    0: The tool panicked, and may have done part of its work: before the future
    1: The tool panicked, and may have done part of its work: in 1
    2: {}
    ");
}

/// Gives one answer to every question, or none at all.
#[derive(Clone)]
struct User(Option<Decision>, Arc<Mutex<Vec<ApprovalRequest>>>);

#[async_trait]
impl Approver for User {
    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        self.1.lock().push(request.clone());
        let Some(decision) = self.0 else { return std::future::pending().await };
        decision
    }
}

fn asking(decision: Option<Decision>) -> (CallScope, User) {
    let user = User(decision, Arc::default());
    (CallScope::new(Turn::builder().approver(user.clone()).build()), user)
}

#[tokio::test]
async fn the_user_is_shown_only_valid_arguments_as_they_will_be_passed() {
    let (scope, user) = asking(Some(Decision::AllowOnce));
    let tool = echo("t", json!({ "required": ["a"] })).needs_approval(Approval::new());
    let calls = ["{}", r#"{"a": 1, "a": "\u0072m"}"#].map(|json| ToolCall::new("1", "n__t", json));
    let results = router([tool.namespace("n")]).run(&calls, &scope, &()).await;

    let shown: Vec<_> =
        user.1.lock().iter().map(|it| format!("{} {}", it.tool, it.detail)).collect();
    assert_eq!(shown, [r#"n__t {"a":"rm"}"#]);
    assert_eq!(results[1].output.to_text(), r#"{"a":"rm"}"#);
}

#[tokio::test]
async fn a_standing_approval_ends_when_the_contract_or_the_subject_changes() {
    let (scope, user) = asking(Some(Decision::AllowForTurn));
    for (limit, subject, questions) in [(1, "x", 1), (1, "x", 1), (2, "x", 2), (2, "y", 3)] {
        let tool = echo("t", json!({ "maxProperties": limit }));
        let router = router([tool.needs_approval(Approval::new().subject(subject))]);
        router.run(&calls(&["t"]), &scope, &()).await;
        assert_eq!(user.1.lock().len(), questions);
    }
}

#[tokio::test]
async fn a_handler_does_not_start_without_approval() {
    let tool = Tool::typed("t", "", |(), _| -> Ready<()> { panic!("it started") });
    let router = router([tool.needs_approval(Approval::new().remedy("Pass --yes."))]);
    let calls = calls(&["t"]);

    let mut results = Vec::new();
    for scope in [scope(), asking(Some(Decision::Refuse)).0] {
        results.extend(router.run(&calls, &scope, &()).await);
    }
    let (scope, _) = asking(None);
    let mut run = pin!(router.run(&calls, &scope, &()));
    assert!(poll!(&mut run).is_pending());
    scope.turn().cancellation().cancel();
    results.extend(run.await);
    assert_snapshot!(texts(&results), @"
    0: The call was not run: it needs the user's approval, and nobody can be asked. Pass --yes.
    0: The call was not run: the user refused it.
    0: The call was not run: the turn was cancelled.
    ");
}

/// Cancels the Turn just as it allows the call.
struct Fickle(turn_core::CancellationToken);

#[async_trait]
impl Approver for Fickle {
    async fn decide(&self, _: &ApprovalRequest) -> Decision {
        self.0.cancel();
        Decision::AllowOnce
    }
}

#[tokio::test]
async fn a_call_that_is_cancelled_between_its_approval_and_its_start_was_not_run() {
    let token = turn_core::CancellationToken::new();
    let turn = Turn::builder().cancellation(token.clone()).approver(Fickle(token)).build();
    let router = router([echo("pay", json!({})).needs_approval(Approval::new())]);
    let results = router.run(&calls(&["pay"]), &CallScope::new(turn), &()).await;
    assert_eq!(texts(&results), "0: The call was not run: the turn was cancelled.\n");
}

#[test]
fn a_secret_is_masked_in_specs_and_its_mask_refused_unless_the_tool_reads_masks() {
    let secrets: Secrets = ["sk-0123456789"].into_iter().collect();
    let leaky =
        Tool::dynamic(ToolSpec::new("leaky", "Uses sk-0123456789.", json!({})), |_, _| async {});
    let router = router([leaky, echo("quote", json!({})).reading_masks()]).redacting(secrets);
    assert_eq!(&*router.specs()[0].description, "Uses [redacted].");
    let is_refused = |name| call(&router, name, json!({ "key": Secrets::MASK })).is_error;
    assert_eq!([is_refused("leaky"), is_refused("quote")], [true, false]);
}
