use futures::{FutureExt, future::BoxFuture};
use turnstep::OpenApproval;

use crate::{
    Decisions, Events, Fleet, FleetError, Message, inbox::Inbox, request::Request, workflow::Ticket,
};

/// A session on the fleet, as any machine sees it. It holds nothing open.
///
/// Its requests are served in the order that Temporal took them in, each after the turn before has
/// ended or paused. Only a steer or a cancel goes to a turn that is running.
#[derive(Debug, Clone)]
pub struct FleetSession {
    pub(crate) fleet: Fleet,
    pub(crate) id: String,
}

impl FleetSession {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Starts a turn, and the session if it is new. That ends a turn which is paused.
    pub fn prompt(&self, message: impl Into<Message>) -> Sending {
        self.sending(Request::Prompt(message.into()))
    }

    /// Adds input to the turn that is running or waits for approval. With none, it is a prompt.
    pub fn steer(&self, input: impl Into<String>) -> Sending {
        self.sending(Request::Steer(input.into()))
    }

    /// Goes on with a turn that is paused, or was left open by an error.
    pub fn continue_turn(&self, decisions: Decisions) -> Sending {
        self.sending(Request::Continue(decisions))
    }

    /// Ends the turn that is running or paused. Prompts that wait behind it still run.
    pub fn cancel(&self) -> Sending {
        self.sending(Request::Cancel)
    }

    /// Takes back the request with this [key](Sending::key), unless a worker has begun with it, and says
    /// which. It is then as if it had never been sent, so its [`Events`] get none.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::Store`] if PostgreSQL is unreachable or rejects the statement. An
    /// unknown session or key is not an error: the result is `Ok(false)`.
    pub async fn withdraw(&self, key: &str) -> Result<bool, FleetError> {
        Ok(Inbox(&self.fleet.store).withdraw(&self.id, key).await?)
    }

    /// The [queue](Fleet::queue) whose workers serve it.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::Store`] if the session does not exist, or if PostgreSQL is unreachable
    /// or rejects the statement.
    pub async fn queue(&self) -> Result<String, FleetError> {
        Ok(Inbox(&self.fleet.store).route(&self.id, &self.fleet.queue).await?.queue)
    }

    /// The events of all its turns after a [cursor](crate::Followed::cursor), or from 0. They never end.
    pub fn follow(&self, cursor: u64) -> Events {
        Events::of_session(&self.fleet.store, &self.id, cursor)
    }

    /// What its last turn waits for. This reads its whole journal.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::Store`] if the session does not exist or its id is not valid, if its
    /// journal is damaged or was written by a later release, or if PostgreSQL is unreachable or
    /// rejects the query.
    pub async fn approvals(&self) -> Result<Vec<OpenApproval>, FleetError> {
        Ok(self.fleet.store.recording(&self.id).await?.approvals())
    }

    fn sending(&self, request: Request) -> Sending {
        let key = format!("{:032x}", fastrand::u128(..));
        Sending { session: self.clone(), key, request }
    }
}

/// A request that is sent when it is awaited. Once that gives its [`Events`], both engines have it,
/// and it is served whether or not anybody reads those.
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Sending {
    session: FleetSession,
    key: String,
    request: Request,
}

impl Sending {
    /// Names the request, as by the id of the user's message. However often it is sent with one key,
    /// it is served once, and gives the same events. The default is random.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }
}

impl IntoFuture for Sending {
    type Output = Result<Events, FleetError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { session: FleetSession { fleet, id }, key, request } = self;
        async move {
            let events = Events::of_request(&fleet.store, &id, &key);
            if Inbox(&fleet.store).put(&id, &key, &request).await? {
                fleet.signal(&id, Ticket { key, interrupts: request.interrupts() }).await?;
            }
            Ok(events)
        }
        .boxed()
    }
}
