//! A process that serves sessions.

mod activities;
mod feed;
mod interruptions;
mod relay;
mod running;
mod serve;

use std::{fmt, pin::pin, sync::Arc, thread, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::{
    Runtime, WorkerOptions,
    runtime::{
        PollerBehavior,
        worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
    },
};
use tokio::{
    runtime::{Builder, Handle},
    sync::{Semaphore, oneshot},
};
use turnstep::{CancellationToken, SessionBuilder, journal::TurnSettings};
use turnstep_postgres::Store;

pub(crate) use self::activities::Activities;
use self::interruptions::Passed;
use crate::{Fleet, FleetError, error::Cause, workflow::SessionWorkflow};

const FAILED: &str = "its worker has failed";

/// Serves a queue's sessions, each only while one of its turns runs.
#[must_use]
pub struct Worker {
    fleet: Fleet,
    build: Build,
    turns_at_once: usize,
}

/// The session that a worker is about to open.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Assignment {
    /// Its id.
    pub id: String,
    /// What its last turn began with, unless a new one is about to begin. A turn goes on only with the
    /// models that these name, so offer them even if a deploy has changed your usual ones.
    pub terms: Option<Arc<TurnSettings>>,
}

type Build =
    Box<dyn Fn(Assignment) -> BoxFuture<'static, Result<SessionBuilder, Cause>> + Send + Sync>;

/// What all turns on one worker share.
struct Shared {
    /// It waits for as long as the server is away.
    store: Store,
    build: Build,
    passed: Passed,
    turns: Semaphore,
    runtime: Handle,
    stop: CancellationToken,
}

impl Worker {
    /// `build` is called whenever a turn starts or goes on here. The worker sets the session's id and
    /// journal, and has every approval pause. After an error, the request is offered again, to any
    /// worker, and the fifth such error fails it. Its text is then stored and shown unmasked.
    pub fn new<F, E>(fleet: Fleet, build: impl Fn(Assignment) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<SessionBuilder, E>> + Send + 'static,
        E: Into<Cause>,
    {
        let build = move |assignment| build(assignment).map(|it| it.map_err(Into::into)).boxed();
        Self { fleet, build: Box::new(build), turns_at_once: 100 }
    }

    /// Sets how many turns may run here at once. The default is 100, and the rest wait in Temporal.
    pub fn turns_at_once(self, turns: usize) -> Self {
        Self { turns_at_once: turns.clamp(1, 1_000_000), ..self }
    }

    /// Serves until `stop` is ready, as on SIGTERM. Each turn then finishes the request or the calls
    /// that it is in, and is handed over; this returns when all are. Dropping the future starts the same.
    ///
    /// It outlasts a restart of either engine.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::Temporal`] if Temporal refuses the worker, or if the thread that polls
    /// Temporal cannot start or panics. Running turns are stopped before the error is returned.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), FleetError> {
        let Self { fleet, build, turns_at_once } = self;
        let (store, token) =
            (fleet.store.clone().patience(Duration::MAX), CancellationToken::new());
        let (passed, turns) = (Passed::default(), Semaphore::new(turns_at_once));
        let runtime = Handle::current();
        let own = Arc::new(Shared { store, build, passed, turns, runtime, stop: token.clone() });
        let stop_on_drop = token.drop_guard();
        // The SDK's workflows are not `Send`, so it gets a thread of its own. The turns stay here.
        let ((tell, polling), shared) = (oneshot::channel(), own.clone());
        let poll = move || {
            let runtime = Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|error| FleetError::temporal(FAILED, &error))?;
            runtime.block_on(poll_temporal(&fleet, &shared, turns_at_once))
        };
        thread::Builder::new()
            .spawn(move || tell.send(poll()))
            .map_err(|it| FleetError::temporal(FAILED, &it))?;
        let stopping = async {
            stop.await;
            own.stop.cancel();
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = polling => ended.map_err(|error| FleetError::temporal(FAILED, &error)),
            never = stopping => never,
            never = own.passed.poll(&own.store) => match never {},
        };
        // After a failure, its turns are still running.
        drop(stop_on_drop);
        let _ = own.turns.acquire_many(turns_at_once as u32).await;
        ended?
    }
}

/// The SDK's worker keeps a few hundred bytes for each activity that it has ever run. So one that is
/// worn out only finishes its turns, and a new one takes the next.
async fn poll_temporal(
    fleet: &Fleet,
    shared: &Arc<Shared>,
    turns: usize,
) -> Result<(), FleetError> {
    let failed = |error: &_| FleetError::temporal("it does not take this worker", error);
    let runtime = Runtime::from_current_tokio(Default::default()).map_err(|it| failed(&it))?;
    let mut running = FuturesUnordered::new();
    while !shared.stop.is_cancelled() {
        let activities = Activities::new(shared.clone());
        let mut retired = pin!(activities.retired.clone().cancelled_owned());
        let options = options(fleet, turns, activities).map_err(|it| failed(&*it))?;
        let worker = temporalio_sdk::Worker::new(&runtime, fleet.temporal.clone(), options);
        let mut worker = worker.map_err(|it| failed(&it))?;
        let shut_down = worker.shutdown_handle();
        running.push(async move { worker.run().await });
        loop {
            tokio::select! {
                biased;
                Some(ended) = running.next() => ended.map_err(|it| failed(&it))?,
                () = &mut retired => break shut_down(),
            }
        }
    }
    while let Some(ended) = running.next().await {
        ended.map_err(|it| failed(&it))?;
    }
    Ok(())
}

fn options(fleet: &Fleet, turns: usize, activities: Activities) -> Result<WorkerOptions, Cause> {
    let slots = FixedSizeSlotSupplier::new;
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(slots(turns))
        .workflow_task_slot_supplier(slots(100))
        .local_activity_task_slot_supplier(slots(100))
        .nexus_task_slot_supplier(slots(1));
    // Two workers of one process must differ in this. The default is a hash of the whole program.
    let build = format!("{}-{:08x}", env!("CARGO_PKG_VERSION"), fastrand::u32(..));
    let options = WorkerOptions::new(fleet.task_queue())
        .deployment_options(WorkerDeploymentOptions::from_build_id(build))
        .tuner(tuner.build())
        // A cached workflow's next task would first wait for the worker that has it, even a dead one.
        .max_cached_workflows(0)
        // Each poll that a frozen worker has left open swallows a task, until that times out.
        .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
        .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
        .max_heartbeat_throttle_interval(activities::HEARTBEAT)
        .register_activities(activities);
    Ok(options.register_workflow::<SessionWorkflow>()?.build())
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("fleet", &self.fleet).finish_non_exhaustive()
    }
}
