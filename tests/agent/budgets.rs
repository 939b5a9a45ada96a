//! Every token is counted and priced, and a Turn stops at its budget.

use std::{future::pending, time::Duration};

use turnstep::{
    Budget, Capabilities, Delta, Event, Limit, Model, ModelError, ModelErrorKind, Piece, Price,
    Prompt, Reply, Request, Session, TurnError, Usage, Usd, async_trait, journal::MemoryJournal,
    testing::ScriptedModel,
};

use crate::support::*;

/// A token of input costs a cent, and one of output two.
fn priced() -> ScriptedModel {
    let mut capabilities = Capabilities::default();
    capabilities.price = Some(Price::per_million(10_000.0, 20_000.0));
    ScriptedModel::new().with_capabilities(capabilities)
}

fn tokens(input_tokens: u64) -> Usage {
    Usage { input_tokens, output_tokens: 5, ..Usage::default() }
}

fn costing(input_tokens: u64, reply: Reply) -> Reply {
    reply.with_usage(tokens(input_tokens))
}

fn paid_for(kind: ModelErrorKind, input_tokens: u64) -> ModelError {
    let mut error = ModelError::new(kind, "no");
    error.usage = tokens(input_tokens);
    error
}

fn dollars(usage: Usage) -> Option<f64> {
    usage.cost_usd.map(f64::from)
}

#[tokio::test(start_paused = true)]
async fn broken_streams_lapses_summaries_and_a_failed_turn_all_count() {
    let model = priced()
        .fail(paid_for(ModelErrorKind::BrokenStream, 10))
        .reply(costing(20, calling(["read"])))
        .reply(costing(30, Reply::default()))
        .fail(ModelError::new(ModelErrorKind::ContextOverflow, "no"))
        .reply(costing(40, Reply::text("A summary.")))
        .fail(paid_for(ModelErrorKind::Truncated, 50));
    let journal = MemoryJournal::default();
    let turn = started(agent(&model).tool(saying("read", "A page.")).journal(journal.clone()))
        .await
        .prompt("Go.");
    let control = turn.control();
    let (events, _) = follow(turn).await;

    let total = Usage {
        input_tokens: 150,
        output_tokens: 25,
        cost_usd: Some(2.0.into()),
        is_estimate: true,
        ..Usage::default()
    };
    assert!(matches!(events.last(), Some(Event::TurnFailed { usage, .. }) if *usage == total));
    let turn = journal.recording().timeline().remove(0);
    assert_eq!((control.usage(), turn.usage), (Some(total), total));
    let costs: Vec<_> = turn.steps.iter().map(|step| dollars(step.usage)).collect();
    assert_eq!(costs, [Some(0.5), Some(0.4), None, Some(0.5), Some(0.6)]);
    assert_eq!((&turn.steps[0].failure, turn.steps[0].retries.len()), (&None, 1));
}

/// Counts its input, says a word, and then stalls.
struct Stalling;

#[async_trait]
impl Model for Stalling {
    fn name(&self) -> &str {
        "stalling"
    }

    fn capabilities(&self) -> Capabilities {
        priced().capabilities()
    }

    fn encode(&self, _: Piece<'_>, _: &mut Vec<u8>) {}

    async fn send(
        &self,
        _: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        on_delta(Delta::Usage(tokens(90)));
        on_delta(Delta::Text("Well".to_owned()));
        pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_turn_owes_what_the_provider_had_counted() {
    let mut turn = started(Session::builder(Stalling)).await.prompt("Go.");
    while !matches!(turn.next_event().await.unwrap(), Event::Text { .. }) {}
    turn.control().cancel();
    let (events, _) = follow(turn).await;
    assert!(
        matches!(events.last(), Some(Event::TurnCancelled { usage }) if dollars(*usage) == Some(1.0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_total_has_no_cost_if_a_part_has_no_price() {
    let (model, journal) =
        (priced().reply(costing(90, Reply::text("Yes."))), MemoryJournal::default());
    let session = started(agent(&model).journal(journal.clone())).await;
    assert_eq!(dollars(session.prompt("Go.").await.unwrap().usage), Some(1.0));
    session.set_model(ScriptedModel::new().reply(costing(90, Reply::text("Yes."))));
    assert_eq!(session.prompt("Go.").await.unwrap().usage, tokens(90));

    let total: Usage = journal.recording().timeline().iter().map(|turn| turn.usage).sum();
    assert_eq!((total.input_tokens, total.cost_usd), (180, None));
}

#[tokio::test(start_paused = true)]
async fn a_turn_stops_before_the_request_that_follows_its_limit_and_the_next_goes_on() {
    let budget = Budget::default();
    for (budget, limit) in
        [(budget.tokens(190), Limit::Tokens(190)), (budget.cost(2.0), Limit::Cost(2.0.into()))]
    {
        let model =
            (0..3).fold(priced(), |it, _| it.reply(costing(90, calling(["read"])))).say("Done.");
        let journal = MemoryJournal::default();
        let building = || {
            agent(&model).tool(saying("read", "A page.")).budget(budget).journal(journal.clone())
        };
        let outcome = started(building()).await.prompt("Go.").await;
        assert!(matches!(outcome, Err(TurnError::OverBudget(hit)) if hit == limit), "{outcome:?}");
        assert_eq!((model.requests().len(), journal.recording().verify().unwrap()), (2, 2));

        assert_eq!(started(building()).await.prompt("Go on.").await.unwrap().text, "Done.");
        assert_eq!(said(&model.requests()[2].items), ["Go.", "Go on."]);
        assert_eq!(results(&model.requests()[2]), ["A page."]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_retry_and_no_summary_is_paid_for_past_the_limit() {
    let broken = priced().fail(paid_for(ModelErrorKind::BrokenStream, 127_000));
    for model in [broken, priced().reply(costing(127_000, calling(["read"])))] {
        let session = started(agent(&model).tool(saying("read", "A page."))).await;
        let outcome = session.prompt(Prompt::new("Go.").budget(Budget::default().cost(5.0))).await;
        assert_eq!(
            format!("{:?}", outcome.unwrap_err()),
            "the turn reached its budget of $5.00 without an answer"
        );
        assert_eq!(model.requests().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_counts_nothing_has_no_cost_but_still_meets_the_limit() {
    let model = (0..20).fold(priced(), |it, _| it.reply(calling(["read"])));
    let session =
        agent(&model).tool(saying("read", "x".repeat(4_000))).budget(Budget::default().cost(25.0));
    let turn = started(session).await.prompt("Go.");
    let control = turn.control();
    assert!(matches!(turn.await, Err(TurnError::OverBudget(_))));
    assert_eq!((model.requests().len(), control.usage()), (3, Some(Usage::default())));
}

#[tokio::test(start_paused = true)]
async fn streams_that_break_before_their_count_meet_the_limit_too() {
    let model = (0..5).fold(priced(), |it, _| it.cut("Well")).say("Done.");
    let session = started(agent(&model).budget(Budget::default().cost(15.0))).await;
    assert!(matches!(session.prompt("x".repeat(4_000)).await, Err(TurnError::OverBudget(_))));
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_a_cost_that_is_not_known_is_an_error_before_any_request() {
    let model = ScriptedModel::new().say("Yes.");
    let turn = started(agent(&model).budget(Budget::default().cost(1.0))).await.prompt("Go.");
    let control = turn.control();
    assert!(matches!(turn.await, Err(TurnError::NoPrice(name)) if name == "scripted"));
    assert_eq!((model.requests().len(), control.handed_back()), (0, &["Go.".to_owned()][..]));
}

#[tokio::test(start_paused = true)]
async fn time_ends_a_call_that_hangs_and_a_cancel_is_still_a_cancel() {
    let (minute, model) = (Duration::from_secs(60), ScriptedModel::new().reply(calling(["hang"])));
    let model = model.then(|_| pending()).say("Done.");
    let session = agent(&model)
        .tool(tool("hang", |_| pending::<()>()))
        .budget(Budget::default().time(minute));
    let (session, began) = (started(session).await, tokio::time::Instant::now());
    let outcome = session.prompt("Go.").await;
    assert!(matches!(outcome, Err(TurnError::OverBudget(Limit::Time(time))) if time == minute));
    assert_eq!(began.elapsed(), minute);

    let mut turn = session.prompt("Go on.");
    while !matches!(turn.next_event().await.unwrap(), Event::StepStarted { .. }) {}
    turn.control().cancel();
    assert!(matches!(turn.await, Err(TurnError::Cancelled)));
    assert_eq!(session.prompt("Go on.").await.unwrap().text, "Done.");
    assert_well_formed(&model.requests()[2].items);
}

#[test]
fn a_small_amount_is_not_shown_as_nothing() {
    let shown = [0.0, 0.000_000_012, 0.001_234, 0.05, 0.123_4, 0.999_9, 1.5, 1_234.567]
        .map(|it| Usd::from(it).to_string());
    assert_eq!(
        shown,
        ["$0.00", "$0.000000012", "$0.00123", "$0.05", "$0.123", "$1.00", "$1.50", "$1234.57"]
    );
}
