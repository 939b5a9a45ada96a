use std::{
    any::Any,
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use futures::future::{Either, select};
use tokio_util::sync::CancellationToken;

use crate::{
    ApprovalRequest, Approver, Budget, Capabilities, Environment, Extensions, Permissions, Secrets,
};

/// What the user agreed to, frozen from their input to the final answer.
///
/// A Turn has no setters, and a clone shares it. A standing approval makes a successor (see
/// [`CallScope`](crate::CallScope)) and never edits the Turn that running calls hold.
#[derive(Clone)]
#[doc(alias = "TurnContext")]
pub struct Turn {
    baseline: Arc<TurnBuilder>,
    /// The words for each subject that the user allowed for this turn.
    grants: Arc<BTreeMap<String, String>>,
}

impl Turn {
    /// Starts a Turn with default capabilities and permissions, and no environment.
    pub fn builder() -> TurnBuilder {
        TurnBuilder::default()
    }

    /// The Turn's number in its session. A successor keeps it.
    pub fn id(&self) -> u64 {
        self.baseline.id
    }

    /// Whether both are the same Turn, but perhaps for what the user has granted since.
    pub fn shares_baseline_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.baseline, &other.baseline)
    }

    /// The model's name.
    pub fn model(&self) -> &str {
        &self.baseline.model
    }

    /// What the model's provider accepts.
    pub fn capabilities(&self) -> &Capabilities {
        &self.baseline.capabilities
    }

    /// The working directory, which is the first environment's. A Turn with none has no files.
    pub fn cwd(&self) -> Option<&Path> {
        self.environments().next().map(|(_, cwd)| cwd)
    }

    /// The selected environments, each with the directory that it had when it was selected.
    pub fn environments(&self) -> impl Iterator<Item = (&Arc<dyn Environment>, &Path)> {
        self.baseline.environments.iter().map(|(environment, cwd)| (environment, cwd.as_path()))
    }

    /// The keys that its environments know of. One may turn up in any of them.
    pub fn secrets(&self) -> Secrets {
        let machines = self.environments().filter_map(|(environment, _)| environment.machine());
        machines.fold(Secrets::default(), |all, machine| all.and(&machine.secrets()))
    }

    /// The permission baseline.
    pub fn permissions(&self) -> &Permissions {
        &self.baseline.permissions
    }

    /// How much it may spend.
    pub fn budget(&self) -> &Budget {
        &self.baseline.budget
    }

    /// What the user has allowed for the rest of this turn.
    pub fn grants(&self) -> impl Iterator<Item = &str> {
        self.grants.values().map(String::as_str)
    }

    /// The value of this type that the embedder gave to this Turn, if any.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.baseline.data.get()
    }

    /// The token that ends every wait of this Turn.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.baseline.cancellation
    }

    /// Runs `work` until it ends or the Turn is cancelled, which drops it. Work is never started
    /// in a Turn that is already cancelled.
    pub async fn unless_cancelled<F: Future>(&self, work: F) -> Result<F::Output, Cancelled> {
        match select(pin!(self.cancellation().cancelled()), pin!(work)).await {
            Either::Left(_) => Err(Cancelled),
            Either::Right((output, _)) => Ok(output),
        }
    }

    pub(crate) fn approver(&self) -> Option<&dyn Approver> {
        self.baseline.approver.as_deref()
    }

    pub(crate) fn has_granted(&self, request: &ApprovalRequest) -> bool {
        self.grants.contains_key(&request.subject)
    }

    pub(crate) fn granting(&self, request: &ApprovalRequest) -> Self {
        let mut successor = self.clone();
        Arc::make_mut(&mut successor.grants).insert(request.subject.clone(), request.grant.clone());
        successor
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("id", &self.id())
            .field("model", &self.model())
            .field("cwd", &self.cwd())
            .field("permissions", self.permissions())
            .finish_non_exhaustive()
    }
}

/// The Turn was cancelled before the work ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the turn was cancelled")]
pub struct Cancelled;

/// The parts of a [`Turn`], while they can still change.
#[derive(Clone, Default)]
#[must_use]
pub struct TurnBuilder {
    id: u64,
    model: String,
    capabilities: Capabilities,
    environments: Vec<(Arc<dyn Environment>, PathBuf)>,
    permissions: Permissions,
    budget: Budget,
    approver: Option<Arc<dyn Approver>>,
    data: Extensions,
    cancellation: CancellationToken,
}

impl TurnBuilder {
    /// Sets the Turn's number.
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Names the model and says what its provider accepts.
    pub fn model(self, name: impl Into<String>, capabilities: Capabilities) -> Self {
        Self { model: name.into(), capabilities, ..self }
    }

    /// Selects an environment, in the place of an earlier one with the same name. The first gives
    /// the working directory.
    pub fn environment(mut self, environment: impl Environment) -> Self {
        let place = self.environments.iter().position(|(old, _)| old.name() == environment.name());
        let cwd = environment.cwd().to_owned();
        match place {
            Some(place) => self.environments[place] = (Arc::new(environment), cwd),
            None => self.environments.push((Arc::new(environment), cwd)),
        }
        self
    }

    /// Sets the permission baseline.
    pub fn permissions(self, permissions: Permissions) -> Self {
        Self { permissions, ..self }
    }

    /// Sets how much the Turn may spend.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Sets who is asked for approval. With nobody, a call that needs it is refused.
    pub fn approver(self, approver: impl Approver) -> Self {
        Self { approver: Some(Arc::new(approver)), ..self }
    }

    /// Hands tools a value, which they find by its type with [`Turn::data`].
    pub fn data(mut self, value: impl Any + Send + Sync) -> Self {
        self.data.insert(value);
        self
    }

    /// Sets the token that cancels the Turn.
    pub fn cancellation(self, cancellation: CancellationToken) -> Self {
        Self { cancellation, ..self }
    }

    /// Freezes the Turn.
    pub fn build(self) -> Turn {
        Turn { baseline: Arc::new(self), grants: Arc::default() }
    }
}
