use std::{fmt, sync::Arc, time::Duration};

use temporalio_client::{Client, ClientOptions, Connection, WorkflowStartOptions};
use turnstep_postgres::Store;

use crate::{
    FleetError, FleetSession,
    inbox::{Inbox, Route},
    workflow::{SessionWorkflow, Start, Ticket},
};

const CONNECTING: Duration = Duration::from_secs(10);

/// Both engines, for a client or a [`Worker`](crate::Worker). Clones share their connections.
#[derive(Clone)]
pub struct Fleet {
    pub(crate) store: Store,
    pub(crate) temporal: Client,
    /// It is in the names of task queues, so that fleets can share a namespace.
    database: Arc<str>,
    pub(crate) queue: Arc<str>,
    takeover: Duration,
}

impl Fleet {
    /// Connects to `TURNSTEP_POSTGRES_URL`, and to Temporal as its own variables and `temporal.toml`
    /// say, which is `localhost:7233` by default.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::Temporal`] if Temporal's settings are invalid or the connection to it
    /// fails or times out. Also returns the errors of [`store_from_env`](Self::store_from_env) and
    /// [`new`](Self::new).
    pub async fn from_env() -> Result<Self, FleetError> {
        let store = Self::store_from_env().await?;
        let (mut connection, options) = ClientOptions::load_from_config(Default::default())
            .map_err(|error| FleetError::temporal("its settings are wrong", &error))?;
        connection.connect_timeout = Some(CONNECTING);
        let doing = format!("{} cannot be reached", connection.target.authority());
        let connecting = tokio::time::timeout(2 * CONNECTING, Connection::connect(connection));
        let connection = connecting.await.map_err(|error| FleetError::temporal(&doing, &error))?;
        let connection = connection.map_err(|error| FleetError::temporal(&doing, &error))?;
        let client = Client::new(connection, options);
        Self::new(store, client.map_err(|error| FleetError::temporal(&doing, &error))?).await
    }

    /// Connects to `TURNSTEP_POSTGRES_URL` alone, which is enough to list, export and delete sessions.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::NoDatabase`] if the variable is unset or blank. Returns
    /// [`FleetError::Store`] with the error of [`Store::connect`] if the URL is invalid or the
    /// database cannot be used.
    pub async fn store_from_env() -> Result<Store, FleetError> {
        let url = std::env::var("TURNSTEP_POSTGRES_URL").ok().filter(|it| !it.trim().is_empty());
        Ok(Store::connect(&url.ok_or(FleetError::NoDatabase)?).await?)
    }

    /// Uses your own store and client, and makes or upgrades the fleet's tables.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::Store`] if PostgreSQL is unreachable, if it refuses to create or read
    /// the fleet's tables, or if a later release has upgraded them.
    pub async fn new(store: Store, temporal: Client) -> Result<Self, FleetError> {
        let database = Inbox::prepare(&store).await?.into();
        let (queue, takeover) = ("turnstep".into(), Duration::from_secs(15));
        Ok(Self { store, temporal, database, queue, takeover })
    }

    /// Names the workers that this gives new sessions to, or is one of. A session keeps its queue. Give
    /// each kind of agent, and each workspace, a name of its own. The default is `turnstep`.
    #[must_use]
    pub fn queue(self, name: &str) -> Self {
        Self { queue: name.into(), ..self }
    }

    /// Sets how soon another worker takes up a turn that this sends, if its own dies or freezes. The
    /// default is 15 s, and the least is 8. A worker that is silent for a third of it counts as dead.
    #[must_use]
    pub fn takeover_within(self, time: Duration) -> Self {
        Self { takeover: time.max(Duration::from_secs(8)), ..self }
    }

    /// The session with this id. Its first prompt makes it.
    pub fn session(&self, id: impl Into<String>) -> FleetSession {
        FleetSession { fleet: self.clone(), id: id.into() }
    }

    /// The store, to list, export and delete sessions. Only a worker should open one.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn task_queue(&self) -> String {
        self.task_queue_of(&self.queue)
    }

    fn task_queue_of(&self, queue: &str) -> String {
        format!("{queue}-{}", self.database)
    }

    /// Puts a request that is in the inbox into its session's order.
    pub(crate) async fn signal(&self, session: &str, ticket: Ticket) -> Result<(), FleetError> {
        // A frozen worker's open poll may swallow the first retry, so the time must hold two silences.
        let silence = self.takeover / 3;
        let Route { queue, tag } = Inbox(&self.store).route(session, &self.queue).await?;
        let options =
            WorkflowStartOptions::new(self.task_queue_of(&queue), format!("{session}@{tag}"));
        let options = options.task_timeout(silence.min(Duration::from_secs(60))).build();
        let start = Start { session: session.to_owned(), silence, tickets: Default::default() };
        let (run, take) = (SessionWorkflow::run, SessionWorkflow::take);
        let sent =
            self.temporal.signal_with_start_workflow(run, start, take, ticket, options).await;
        sent.map(drop).map_err(|error| FleetError::temporal("sending the request failed", &error))
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet").field("queue", &self.queue).finish_non_exhaustive()
    }
}
