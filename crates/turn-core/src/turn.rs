use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use futures::future::{Either, select};
use tokio_util::sync::CancellationToken;

use crate::{
    ApprovalPolicy, ApprovalRequest, Approver, Budget, Capabilities, Environment, Extensions,
    Grant, Permissions, SandboxMode, Secrets,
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
    granted: Arc<Granted>,
}

#[derive(Clone)]
struct Granted {
    for_turn: BTreeSet<Grant>,
    for_session: BTreeSet<Grant>,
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

    /// The successor for a move to the next of its models, or to the same as its server serves it.
    #[must_use]
    pub fn on_model(&self, name: impl Into<String>, capabilities: Capabilities) -> Self {
        let baseline = TurnBuilder::clone(&self.baseline).model(name, capabilities).into();
        Self { baseline, ..self.clone() }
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

    /// The baseline with the folders and commands that the user has granted since.
    pub fn granted_permissions(&self) -> Permissions {
        let mut permissions = self.permissions().clone();
        for grant in self.granted.for_turn.union(&self.granted.for_session) {
            match grant {
                Grant::Folder(path) => permissions.writable_roots.push(path.clone()),
                Grant::Command(prefix) => permissions.allowed_commands.push(prefix.clone()),
                Grant::Network => {}
            }
        }
        permissions
    }

    /// Whether the user has granted this, for the turn or for the session.
    pub fn is_granted(&self, grant: &Grant) -> bool {
        self.granted.for_turn.contains(grant) || self.granted.for_session.contains(grant)
    }

    /// What they have granted for the session.
    pub fn session_grants(&self) -> &BTreeSet<Grant> {
        &self.granted.for_session
    }

    /// Whether a call that needs approval can get an answer.
    pub fn can_ask(&self) -> bool {
        self.permissions().approval == ApprovalPolicy::OnRequest
            && self.approver().is_some_and(Approver::is_there)
    }

    /// How much it may spend.
    pub fn budget(&self) -> &Budget {
        &self.baseline.budget
    }

    /// What the model is told to do in this turn alone.
    pub fn instructions(&self) -> Option<&str> {
        self.baseline.instructions.as_deref()
    }

    /// The names of the only tools that it may offer, if it is so limited.
    pub fn only_tools(&self) -> Option<&BTreeSet<String>> {
        self.baseline.only_tools.as_ref()
    }

    /// Whether it may offer the tool that the model knows by this name.
    pub fn offers(&self, tool: &str) -> bool {
        self.only_tools().is_none_or(|names| names.contains(tool))
    }

    /// Whether its input is the operator's, so that a mention in it requires a server or loads a skill.
    pub fn is_the_operators(&self) -> bool {
        self.baseline.is_the_operators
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
        Arc::make_mut(&mut successor.granted).for_turn.extend(request.for_turn.iter().cloned());
        successor
    }

    pub(crate) fn granting_for_session(&self, request: &ApprovalRequest) -> Self {
        let mut successor = self.clone();
        Arc::make_mut(&mut successor.granted)
            .for_session
            .extend(request.for_session.iter().cloned());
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
    session_grants: BTreeSet<Grant>,
    budget: Budget,
    instructions: Option<String>,
    only_tools: Option<BTreeSet<String>>,
    is_the_operators: bool,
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

    /// Adds what the user granted for the session in an earlier turn.
    pub fn session_grants(mut self, grants: impl IntoIterator<Item = Grant>) -> Self {
        self.session_grants.extend(grants);
        self
    }

    /// Sets how much the Turn may spend.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Tells the model something for this turn alone.
    pub fn instructions(self, text: impl Into<String>) -> Self {
        Self { instructions: Some(text.into()), ..self }
    }

    /// Offers only the tools that the model knows by these names.
    pub fn only_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { only_tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Says whether the input is the operator's. By default it is not, and mentions in it are just words.
    pub fn operator_input(self, is_the_operators: bool) -> Self {
        Self { is_the_operators, ..self }
    }

    /// Makes it a part of `parent`. It sees that Turn's data, and is allowed no more. With a directory
    /// outside those of `parent`, it can only read.
    pub fn part_of(mut self, parent: &Turn) -> Self {
        let is_inside = |(ours, cwd): &(Arc<dyn Environment>, PathBuf)| {
            parent
                .environments()
                .any(|(it, root)| it.name() == ours.name() && cwd.starts_with(root))
        };
        self.permissions = self.permissions.within(parent.permissions());
        // A relative root would start at another directory than the parent's does.
        if self.environments.first().map(|(_, cwd)| cwd.as_path()) != parent.cwd() {
            self.permissions.writable_roots.retain(|it| it.is_absolute() || it.starts_with("~"));
        }
        if parent.permissions().sandbox != SandboxMode::DangerFullAccess
            && !self.environments.iter().all(is_inside)
        {
            self.permissions.sandbox = SandboxMode::ReadOnly;
        }
        let mut data = parent.baseline.data.clone();
        data.extend(self.data);
        Self { data, ..self }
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
        let granted = Arc::new(Granted {
            for_turn: BTreeSet::new(),
            for_session: self.session_grants.clone(),
        });
        Turn { baseline: Arc::new(self), grants: Arc::default(), granted }
    }
}
