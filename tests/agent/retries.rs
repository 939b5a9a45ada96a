use std::time::Duration;

use tokio::time::Instant;
use turnstep::{
    Event, ModelError,
    ModelErrorKind::{self, *},
    Retries, TurnError,
    testing::ScriptedModel,
};

use crate::support::*;

fn failing(kind: ModelErrorKind, retry_after: Option<u64>) -> ScriptedModel {
    let mut error = ModelError::new(kind, "no");
    error.retry_after = retry_after.map(Duration::from_secs);
    (0..12).fold(ScriptedModel::new(), |model, _| model.fail(error.clone()))
}

async fn attempts(model: ScriptedModel, retries: Retries) -> usize {
    match started(agent(&model).retries(retries)).await.prompt("Go.").await {
        Err(TurnError::Model { attempts, .. }) if attempts == model.requests().len() => attempts,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn pauses_double_from_200_ms_with_jitter_and_outlast_a_minute() {
    let (events, _) = follow(started(agent(&failing(Unavailable, None))).await.prompt("Go.")).await;
    let pause = |event: &Event| {
        if let Event::Retrying { pause_ms, .. } = event { Some(*pause_ms) } else { None }
    };
    let pauses: Vec<_> = events.iter().filter_map(pause).collect();

    let least = [200, 400, 800, 1_600, 3_200, 6_400, 12_800, 15_000, 15_000, 15_000];
    assert_eq!((pauses.len(), least.iter().sum::<u64>()), (least.len(), 70_400));
    for (pause, least) in pauses.into_iter().zip(least) {
        assert!((least..=least * 3 / 2).contains(&pause), "{pause} for {least}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_port_that_nobody_listens_on_fails_fast() {
    let (mut refused, began) = (ModelError::new(Unreachable, "refused"), Instant::now());
    refused.is_lasting = true;
    let model = (0..12).fold(ScriptedModel::new(), |model, _| model.fail(refused.clone()));
    assert_eq!(attempts(model, Retries::default()).await, 4);
    assert!(began.elapsed().as_secs() < 3);
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_unless_it_is_too_long_to_wait() {
    let started = Instant::now();
    assert_eq!(attempts(failing(Unavailable, Some(60)), Retries::default()).await, 11);
    assert_eq!(started.elapsed().as_secs(), 600);
    assert_eq!(attempts(failing(Unavailable, Some(3600)), Retries::default()).await, 1);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_get_better_is_not_retried() {
    for kind in [Unauthorized, QuotaSpent, Truncated, Filtered, SafetyStop, ContextOverflow] {
        assert_eq!(attempts(failing(kind, None), Retries::default()).await, 1, "{kind:?}");
    }
    // A gateway may report a passing fault as a refusal.
    assert_eq!(attempts(failing(Rejected, None), Retries::default()).await, 3);
}

#[tokio::test(start_paused = true)]
async fn requests_and_streams_have_their_own_counts() {
    let mut retries = Retries::default();
    (retries.requests, retries.streams) = (1, 2);
    let [r, s] = [Unreachable, BrokenStream];
    for (failures, expected) in
        [([r; 5], 2), ([s; 5], 3), ([s, s, r, r, s], 4), ([r, s, s, s, r], 4)]
    {
        let errors = failures.map(|kind| ModelError::new(kind, "no"));
        let model = errors.into_iter().fold(ScriptedModel::new(), ScriptedModel::fail);
        assert_eq!(attempts(model, retries).await, expected, "{failures:?}");
    }
}
