//! The immutable settings of one turn, and the builder that creates them.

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
    Grant, Jobs, Permissions, SandboxMode, Secrets,
};

/// The settings that the user agreed to, which are fixed from their input until the final answer.
///
/// A Turn has no setters, and clones share its data. The settings that it was built with are its
/// *baseline*. When the user approves something for the turn or the session, a
/// [`CallScope`](crate::CallScope) creates a *successor*: a new Turn with the same baseline plus
/// the approval. The Turn that running calls hold never changes.
#[derive(Clone)]
#[doc(alias = "TurnContext")]
pub struct Turn {
    /// The settings that the Turn was built with. Its successors share them.
    baseline: Arc<TurnBuilder>,
    /// The description of each approval granted for this turn, keyed by subject.
    approvals: Arc<BTreeMap<String, String>>,
    /// The permissions that the user has granted on top of the baseline.
    sandbox_grants: Arc<SandboxGrants>,
}

/// The extra sandbox permissions that the user has granted.
#[derive(Clone)]
struct SandboxGrants {
    /// The grants that expire when the turn ends.
    for_turn: BTreeSet<Grant>,
    /// The grants that carry over to later turns of the session.
    for_session: BTreeSet<Grant>,
}

impl Turn {
    /// Creates a builder with the default capabilities and permissions, and no environment.
    pub fn builder() -> TurnBuilder {
        TurnBuilder::default()
    }

    /// Returns the Turn's number in its session. A successor has the same number.
    pub fn id(&self) -> u64 {
        self.baseline.id
    }

    /// Returns the key under which this Turn's changes to files are recorded. An agent that runs as
    /// a tool has its caller's key, so that the user undoes both together.
    pub fn key(&self) -> TurnKey {
        let own = || TurnKey { session: self.baseline.session.clone(), number: self.id() };
        self.baseline.parent_key.clone().unwrap_or_else(own)
    }

    /// Returns whether both values are the same Turn, apart from what the user has granted since it
    /// was built.
    pub fn shares_baseline_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.baseline, &other.baseline)
    }

    /// Returns the model's name.
    pub fn model(&self) -> &str {
        &self.baseline.model
    }

    /// Returns a copy of this turn that uses another model.
    #[must_use]
    pub fn with_model(&self, name: impl Into<String>, capabilities: Capabilities) -> Self {
        let baseline = TurnBuilder::clone(&self.baseline).model(name, capabilities).into();
        Self { baseline, ..self.clone() }
    }

    /// Returns what the model and its provider support.
    pub fn capabilities(&self) -> &Capabilities {
        &self.baseline.capabilities
    }

    /// Returns the working directory of the first environment. A Turn without an environment has no
    /// files, and returns `None`.
    pub fn cwd(&self) -> Option<&Path> {
        self.environments().next().map(|(_, cwd)| cwd)
    }

    /// Returns the Turn's environments, each with the working directory that it had when it was
    /// added.
    pub fn environments(&self) -> impl Iterator<Item = (&Arc<dyn Environment>, &Path)> {
        self.baseline.environments.iter().map(|(environment, cwd)| (environment, cwd.as_path()))
    }

    /// Returns the secrets of all the Turn's environments together, because a secret from one
    /// environment can appear in another.
    pub fn secrets(&self) -> Secrets {
        let machines = self.environments().filter_map(|(environment, _)| environment.machine());
        machines.fold(Secrets::default(), |all, machine| all.and(&machine.secrets()))
    }

    /// Returns the permissions that the Turn was built with, without any grants.
    pub fn permissions(&self) -> &Permissions {
        &self.baseline.permissions
    }

    /// Returns the baseline permissions plus the folders and commands that the user has granted.
    pub fn granted_permissions(&self) -> Permissions {
        let mut permissions = self.permissions().clone();
        for grant in self.sandbox_grants.for_turn.union(&self.sandbox_grants.for_session) {
            match grant {
                Grant::Folder(path) => permissions.writable_roots.push(path.clone()),
                Grant::Command(prefix) => permissions.allowed_commands.push(prefix.clone()),
                Grant::Network | Grant::Tool { .. } => {}
            }
        }
        permissions
    }

    /// Returns whether the user has granted `grant`, either for the turn or for the session.
    pub fn is_granted(&self, grant: &Grant) -> bool {
        self.sandbox_grants.for_turn.contains(grant)
            || self.sandbox_grants.for_session.contains(grant)
    }

    /// Returns what the user has granted for the session.
    pub fn session_grants(&self) -> &BTreeSet<Grant> {
        &self.sandbox_grants.for_session
    }

    /// Returns whether the user can be asked for approval. The policy must allow asking, and an
    /// approver must be available.
    pub fn can_ask(&self) -> bool {
        self.permissions().approval == ApprovalPolicy::OnRequest
            && self.approver().is_some_and(Approver::is_available)
    }

    /// Returns the limits on what the Turn may spend.
    pub fn budget(&self) -> &Budget {
        &self.baseline.budget
    }

    /// Returns the instructions for the model that apply only to this turn.
    pub fn instructions(&self) -> Option<&str> {
        self.baseline.instructions.as_deref()
    }

    /// Returns the names of the tools that the Turn is limited to, or `None` if it may offer any
    /// tool.
    pub fn only_tools(&self) -> Option<&BTreeSet<String>> {
        self.baseline.only_tools.as_ref()
    }

    /// Returns whether the Turn may offer `tool`, which is the name that the model sees.
    pub fn offers(&self, tool: &str) -> bool {
        self.only_tools().is_none_or(|names| names.contains(tool))
    }

    /// Returns whether the Turn's input comes from the operator. Only such input can require a
    /// server with `@name` or load a skill with `$name`.
    pub fn has_operator_input(&self) -> bool {
        self.baseline.has_operator_input
    }

    /// Returns a description of each approval that the user has granted for the rest of this turn.
    pub fn grants(&self) -> impl Iterator<Item = &str> {
        self.approvals.values().map(String::as_str)
    }

    /// Returns the value of type `T` that was attached with [`TurnBuilder::data`], if there is one.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.baseline.data.get()
    }

    /// Returns the commands of this and earlier turns that have outlived their calls.
    pub fn jobs(&self) -> &Jobs {
        &self.baseline.jobs
    }

    /// Returns the token that cancels the Turn. Cancelling it interrupts everything that the Turn
    /// is waiting for.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.baseline.cancellation
    }

    /// Runs `work` until it finishes or the Turn is cancelled.
    ///
    /// # Errors
    ///
    /// Returns [`Cancelled`] and drops `work` if the Turn is cancelled first. If the Turn is
    /// already cancelled, `work` is never polled.
    pub async fn unless_cancelled<F: Future>(&self, work: F) -> Result<F::Output, Cancelled> {
        match select(pin!(self.cancellation().cancelled()), pin!(work)).await {
            Either::Left(_) => Err(Cancelled),
            Either::Right((output, _)) => Ok(output),
        }
    }

    pub(crate) fn approver(&self) -> Option<&dyn Approver> {
        self.baseline.approver.as_deref()
    }

    /// Returns whether the user has already approved the subject of `request` for this turn.
    pub(crate) fn is_approved(&self, request: &ApprovalRequest) -> bool {
        let covers_request = |grant: &Grant| matches!(grant, Grant::Tool { subject, .. } if *subject == request.subject);
        self.approvals.contains_key(&request.subject)
            || self.session_grants().iter().any(covers_request)
    }

    /// Returns a successor in which `request` is approved for the rest of the turn.
    pub(crate) fn with_turn_approval(&self, request: &ApprovalRequest) -> Self {
        let mut successor = self.clone();
        Arc::make_mut(&mut successor.approvals)
            .insert(request.subject.clone(), request.grant.clone());
        Arc::make_mut(&mut successor.sandbox_grants)
            .for_turn
            .extend(request.for_turn.iter().cloned());
        successor
    }

    /// Returns a successor that also has the grants that `request` offers for the session.
    pub(crate) fn with_session_approval(&self, request: &ApprovalRequest) -> Self {
        let mut successor = self.clone();
        Arc::make_mut(&mut successor.sandbox_grants)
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

/// The error returned when a Turn is cancelled before some work has finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the turn was cancelled")]
pub struct Cancelled;

/// Identifies a turn among those of all sessions.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct TurnKey {
    /// The session's id.
    pub session: String,
    /// The turn's number in that session.
    pub number: u64,
}

/// Collects the settings of a [`Turn`]. Create one with [`Turn::builder`].
#[derive(Clone, Default)]
#[must_use]
pub struct TurnBuilder {
    id: u64,
    session: String,
    parent_key: Option<TurnKey>,
    model: String,
    capabilities: Capabilities,
    environments: Vec<(Arc<dyn Environment>, PathBuf)>,
    permissions: Permissions,
    session_grants: BTreeSet<Grant>,
    budget: Budget,
    instructions: Option<String>,
    only_tools: Option<BTreeSet<String>>,
    has_operator_input: bool,
    approver: Option<Arc<dyn Approver>>,
    data: Extensions,
    jobs: Jobs,
    cancellation: CancellationToken,
}

impl TurnBuilder {
    /// Sets the Turn's number.
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Sets the id of the session that the Turn belongs to.
    pub fn session(self, id: impl Into<String>) -> Self {
        Self { session: id.into(), ..self }
    }

    /// Sets the model's name and capabilities.
    pub fn model(self, name: impl Into<String>, capabilities: Capabilities) -> Self {
        Self { model: name.into(), capabilities, ..self }
    }

    /// Adds an environment, or replaces an earlier one that has the same name. The first
    /// environment determines the Turn's working directory.
    pub fn environment(mut self, environment: impl Environment) -> Self {
        let index = self
            .environments
            .iter()
            .position(|(existing, _)| existing.name() == environment.name());
        let cwd = environment.cwd().to_owned();
        match index {
            Some(index) => self.environments[index] = (Arc::new(environment), cwd),
            None => self.environments.push((Arc::new(environment), cwd)),
        }
        self
    }

    /// Sets the permissions that the Turn starts with.
    pub fn permissions(self, permissions: Permissions) -> Self {
        Self { permissions, ..self }
    }

    /// Adds the grants that the user made for the session in earlier turns. A read-only Turn
    /// ignores them.
    pub fn session_grants(mut self, grants: impl IntoIterator<Item = Grant>) -> Self {
        self.session_grants.extend(grants);
        self
    }

    /// Sets how much the Turn may spend.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Sets instructions for the model that apply only to this turn.
    pub fn instructions(self, text: impl Into<String>) -> Self {
        Self { instructions: Some(text.into()), ..self }
    }

    /// Limits the Turn to these tools, given by the names that the model sees.
    pub fn only_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { only_tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets whether the input comes from the operator. The default is `false`, which treats `@name`
    /// and `$name` in the input as plain text.
    pub fn operator_input(self, has_operator_input: bool) -> Self {
        Self { has_operator_input, ..self }
    }

    /// Makes this Turn a child of `parent`.
    ///
    /// The child inherits the parent's [data](Self::data), and its permissions are limited to the
    /// parent's. If any of its directories is outside the parent's directories, the child becomes
    /// read-only, unless the parent has full access.
    pub fn part_of(mut self, parent: &Turn) -> Self {
        let is_inside_parent = |(environment, cwd): &(Arc<dyn Environment>, PathBuf)| {
            parent.environments().any(|(parent_environment, parent_cwd)| {
                parent_environment.name() == environment.name() && cwd.starts_with(parent_cwd)
            })
        };
        self.permissions = self.permissions.within(parent.permissions());
        // In another working directory, a relative root would name a different folder than it does
        // for the parent.
        if self.environments.first().map(|(_, cwd)| cwd.as_path()) != parent.cwd() {
            self.permissions
                .writable_roots
                .retain(|root| root.is_absolute() || root.starts_with("~"));
        }
        if parent.permissions().sandbox != SandboxMode::DangerFullAccess
            && !self.environments.iter().all(is_inside_parent)
        {
            self.permissions.sandbox = SandboxMode::ReadOnly;
        }
        let mut data = parent.baseline.data.clone();
        data.extend(self.data);
        Self { data, parent_key: Some(parent.key()), jobs: Jobs::default(), ..self }
    }

    /// Sets the approver. Without one, every call that needs approval is refused.
    pub fn approver(self, approver: impl Approver) -> Self {
        Self { approver: Some(Arc::new(approver)), ..self }
    }

    /// Attaches a value that tools can look up by its type with [`Turn::data`].
    pub fn data(mut self, value: impl Any + Send + Sync) -> Self {
        self.data.insert(value);
        self
    }

    /// Sets the list that the Turn's jobs are added to. Pass the same list to all turns of a session,
    /// so that a later turn can use the jobs of an earlier one. Clones of a builder share its list.
    pub fn jobs(self, jobs: Jobs) -> Self {
        Self { jobs, ..self }
    }

    /// Sets the token that cancels the Turn.
    pub fn cancellation(self, cancellation: CancellationToken) -> Self {
        Self { cancellation, ..self }
    }

    /// Builds the immutable Turn.
    pub fn build(self) -> Turn {
        // A session grant was made to widen an earlier turn's sandbox. It must not widen the
        // sandbox of a read-only turn.
        let mut for_session = self.session_grants.clone();
        if self.permissions.sandbox == SandboxMode::ReadOnly {
            for_session.retain(|grant| matches!(grant, Grant::Tool { .. }));
        }
        let sandbox_grants = Arc::new(SandboxGrants { for_turn: BTreeSet::new(), for_session });
        Turn { baseline: Arc::new(self), approvals: Arc::default(), sandbox_grants }
    }
}
