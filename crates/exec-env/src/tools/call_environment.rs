//! The environment that a tool call addresses, and the steps that all built-in tools share:
//! resolving paths, reading files and asking for approval.

use std::{
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use tool_router::Tool;
use turn_core::{
    Access, ApprovalRequest, CallContext, Environment, FileRead, Grant, Machine, MachineError,
    Permissions, Readiness, Secrets, ToolOutput,
};

/// The size in bytes of the largest file that a tool reads or writes.
pub(super) const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_PATH_BYTES: usize = 4096;
/// How many bytes of the model's text [`CallEnvironment::one_line`] keeps.
const MAX_ONE_LINE_BYTES: usize = 200;

/// Tells the user how to allow a read in advance.
const READ_REMEDY: &str = "To allow it ahead of time, set sandbox_mode = \"danger-full-access\".";

/// Tells the user how to allow in advance what would otherwise need a grant.
const GRANT_REMEDY: &str = "To allow it ahead of time, list the command in allowed_commands, or set \
    network_access or writable_roots under [sandbox_workspace_write].";

/// The result of a tool's handler. An error is a message for the model.
pub(super) type Outcome = Result<ToolOutput, String>;

/// Builds a tool that calls `handler` in the environment that the call addresses. The tool takes an
/// `environment` argument only if there are several `environments` to choose from.
pub(super) fn tool<A, Fut>(
    name: &'static str,
    description: &str,
    environments: &[&str],
    handler: fn(A, CallEnvironment) -> Fut,
) -> Tool
where
    A: DeserializeOwned + JsonSchema + Send + 'static,
    Fut: Future<Output = Outcome> + Send + 'static,
{
    let call = move |arguments: A, environment: Option<String>, context| async move {
        handler(arguments, CallEnvironment::find(name, environment.as_deref(), context).await?)
            .await
    };
    // These tools can be restarted, because each one asks for approval before it changes anything.
    let mark_builtin = |tool: Tool| tool.builtin().restartable();
    if environments.len() < 2 {
        return mark_builtin(Tool::typed(name, description, move |arguments: A, context| {
            call(arguments, None, context)
        }));
    }
    let description = format!("{description}\nEnvironments: {}.", environments.join(", "));
    mark_builtin(Tool::typed(name, description, move |addressed: Addressed<A>, context| {
        call(addressed.arguments, addressed.environment, context)
    }))
}

#[derive(Deserialize, JsonSchema)]
struct Addressed<A> {
    #[serde(flatten)]
    arguments: A,
    /// Where to do it. The default is the first environment.
    environment: Option<String>,
}

/// One tool call, together with the environment that it addresses.
pub(super) struct CallEnvironment {
    /// The name of the tool that was called.
    tool: &'static str,
    pub(super) context: CallContext,
    pub(super) environment: Arc<dyn Environment>,
    pub(super) cwd: PathBuf,
    /// The permissions at the start of the call.
    granted: Granted,
}

/// A snapshot of what a call may do, including everything that the user had granted when the
/// snapshot was taken.
#[derive(Default)]
pub(super) struct Granted {
    permissions: Permissions,
    has_network: bool,
    /// The reason that the user has just approved, if any.
    approved: Option<String>,
}

impl Granted {
    async fn current(context: &CallContext, approved: Option<String>) -> Self {
        let turn = context.successor().await;
        let has_network = turn.is_granted(&Grant::Network);
        Self { permissions: turn.granted_permissions(), has_network, approved }
    }
}

impl CallEnvironment {
    /// Looks up the environment called `name`, or the Turn's first if there is no name. Fails if
    /// the environment does not exist or is not ready.
    async fn find(
        tool: &'static str,
        name: Option<&str>,
        context: CallContext,
    ) -> Result<Self, String> {
        let granted = Granted::current(&context, None).await;
        let turn = context.turn();
        let environments = || turn.environments();
        let name = name.filter(|name| !name.is_empty());
        let Some((environment, cwd)) =
            environments().find(|(candidate, _)| name.is_none_or(|name| candidate.name() == name))
        else {
            let names: Vec<&str> =
                environments().map(|(environment, _)| environment.name()).collect();
            return Err(format!("There is no such environment. This turn has {names:?}."));
        };
        let name = environment.name();
        match environment.readiness() {
            Readiness::Ready => {}
            Readiness::Failed(why) => return Err(format!("{name} cannot be used: {why}.")),
            _ => return Err(format!("{name} is still starting. Wait for it, then call again.")),
        }
        let environment = environment.clone();
        let cwd = cwd.to_owned();
        Ok(Self { tool, context, environment, cwd, granted })
    }

    pub(super) fn machine(&self) -> Result<&dyn Machine, String> {
        let name = self.environment.name();
        self.environment.machine().ok_or_else(|| format!("Tools cannot be used in {name}."))
    }

    /// Returns the access that the call had when it started.
    pub(super) fn access(&self) -> Access<'_> {
        self.access_with(&self.granted)
    }

    fn access_with<'a>(&'a self, granted: &'a Granted) -> Access<'a> {
        let mut access = Access::new(&self.cwd, &granted.permissions);
        access.approved = granted.approved.as_deref();
        access.is_network_granted = granted.has_network;
        access.can_ask = self.context.turn().can_ask();
        access
    }

    /// Returns all the secrets that the Step masks, so that a tool can mask them before it
    /// truncates anything.
    pub(super) fn secrets(&self) -> Secrets {
        let step_secrets = self.context.extensions().get::<Secrets>().cloned();
        // The Turn's current secrets are added, because a key may have been rotated since the Step
        // was captured.
        step_secrets.unwrap_or_default().and(&self.context.turn().secrets())
    }

    /// Turns a path that the model wrote into an absolute path.
    ///
    /// A leading `~` or `$TMPDIR/` is expanded. `.` and `..` are resolved lexically, without
    /// looking at the file system.
    pub(super) fn resolve_path(&self, written: &str) -> Result<PathBuf, String> {
        if written.is_empty() || written.len() > MAX_PATH_BYTES || written.contains('\0') {
            return Err(format!("A path must have 1 to {MAX_PATH_BYTES} bytes, none of them NUL."));
        }
        let joined = match written.split_once('/') {
            Some(("~", rest)) => join_under(self.environment.home(), "home", rest)?,
            Some(("$TMPDIR" | "${TMPDIR}", rest)) => {
                join_under(self.environment.machine().and_then(Machine::temp_folder), "temp", rest)?
            }
            _ if written == "~" => join_under(self.environment.home(), "home", "")?,
            _ => self.cwd.join(written),
        };
        let mut path = PathBuf::new();
        for component in joined.components() {
            match component {
                Component::ParentDir => _ = path.pop(),
                _ => path.push(component),
            }
        }
        Ok(path)
    }

    /// Formats a path as the model and the user would write it: relative to the working directory
    /// if it is inside that directory.
    pub(super) fn display_path(&self, path: &Path) -> String {
        path.strip_prefix(&self.cwd).unwrap_or(path).display().to_string()
    }

    /// Like [`display_path`](Self::display_path), but [qualified](Self::qualified).
    pub(super) fn qualified_path(&self, path: &Path) -> String {
        self.qualified(&self.display_path(path))
    }

    /// Puts the environment's name before `text`, unless this is the Turn's first environment.
    pub(super) fn qualified(&self, text: &str) -> String {
        if self.is_default() {
            text.to_owned()
        } else {
            format!("{}:{text}", self.environment.name())
        }
    }

    /// Returns whether this is the Turn's first environment, which a call need not name.
    pub(super) fn is_default(&self) -> bool {
        let first = self.context.turn().environments().next();
        first.is_some_and(|(environment, _)| Arc::ptr_eq(environment, &self.environment))
    }

    /// Shortens the model's text to a single line, so that it cannot be mistaken for part of the
    /// message that quotes it. Secrets are masked.
    pub(super) fn one_line(&self, text: &str) -> String {
        let mut text = text.to_owned();
        // Masking comes before truncation, which could otherwise leave half of a secret.
        self.secrets().redact(&mut text);
        let words =
            text.split(|character: char| character.is_whitespace() || character.is_control());
        let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        let (kept, cut) = line.split_at(line.floor_char_boundary(MAX_ONE_LINE_BYTES));
        if cut.is_empty() { line } else { format!("{kept}...") }
    }

    /// Reads a file, and asks for the user's approval if the file stores credentials. Returns
    /// `None` if the file does not exist.
    pub(super) async fn read(&self, path: &Path) -> Result<Option<FileRead>, String> {
        let text = || {
            let detail = self.display_path(path);
            let grant = format!("reading {}", self.one_line(&detail));
            ApprovalText {
                detail,
                scope: String::new(),
                grant,
                justification: None,
                remedy: READ_REMEDY,
            }
        };
        let machine = self.machine()?;
        self.with_approval(text, &mut Granted::default(), |access| {
            machine.read(path, MAX_FILE_BYTES, access)
        })
        .await
    }

    /// Runs `action` with the call's current access. If the action needs approval, asks the user
    /// and then runs it once more.
    ///
    /// `granted_after_approval` only provides storage for the permissions of the second attempt,
    /// which the action's future borrows.
    pub(super) async fn with_approval<'a, T, Fut>(
        &'a self,
        text: impl FnOnce() -> ApprovalText,
        granted_after_approval: &'a mut Granted,
        action: impl Fn(Access<'a>) -> Fut,
    ) -> Result<T, String>
    where
        Fut: Future<Output = Result<T, MachineError>>,
    {
        let mut request = ApprovalRequest::new(self.tool, "");
        let reason = match action(self.access()).await {
            Err(MachineError::NeedsApproval(reason)) => reason,
            Err(MachineError::NeedsGrant { reason, for_turn, for_session }) => {
                request.for_turn = for_turn;
                request.for_session = for_session;
                reason
            }
            done => return done.map_err(|error| error.to_string()),
        };
        self.ask(request, text(), &reason).await?;
        *granted_after_approval = Granted::current(&self.context, Some(reason)).await;
        action(self.access_with(granted_after_approval)).await.map_err(|error| match error {
            MachineError::NeedsApproval(reason) | MachineError::NeedsGrant { reason, .. } => {
                format!("Nothing was done, because the action changed while the user was being asked. {reason}")
            }
            error => error.to_string(),
        })
    }

    /// Fills in `request` from `text` and `reason`, and asks the user. Returns the refusal as an
    /// error.
    async fn ask(
        &self,
        mut request: ApprovalRequest,
        text: ApprovalText,
        reason: &str,
    ) -> Result<(), String> {
        let ApprovalText { detail, scope, grant, justification, remedy } = text;
        let grant = match &request.for_turn[..] {
            [] => grant,
            grants => {
                request.for_turn_label = format!("{} for the turn", list_grants(grants));
                format!("with {}", list_grants(grants))
            }
        };
        request.for_session_label = session_label(&request.for_session);
        request.detail = detail;
        request.subject = format!("{:?}", (self.tool, self.environment.name(), reason, scope));
        let remedy = match (request.for_turn.is_empty(), request.for_session.is_empty()) {
            (true, true) => remedy,
            (true, false) => &format!(
                "{remedy} If the network and .git are enough, list it in allowed_commands."
            ),
            (false, _) => GRANT_REMEDY,
        };
        request.remedy = format!("{reason} {remedy}");
        request.reason = match justification {
            Some(justification) => format!("{reason} The model says: {justification}"),
            None => reason.to_owned(),
        };
        request.grant = match self.context.turn().environments().count() {
            1 => format!("{} {grant}", self.tool),
            _ => format!("{} {grant} in {}", self.tool, self.environment.name()),
        };
        self.context.approve(&request).await.map_err(|refusal| refusal.to_string())
    }
}

/// The parts of an approval request that depend on the tool.
pub(super) struct ApprovalText {
    /// The action to approve, such as a command or a diff.
    pub(super) detail: String,
    /// Narrows what a standing approval covers, in addition to the tool, the environment and the
    /// reason.
    pub(super) scope: String,
    /// Describes what a standing approval covers, in words that follow the tool's name.
    pub(super) grant: String,
    /// The model's explanation of why it asks. This does not affect what an approval covers.
    pub(super) justification: Option<String>,
    /// Tells the user how to allow the action in advance.
    pub(super) remedy: &'static str,
}

/// Describes what the user can allow for the session, in words to follow "allow".
fn session_label(grants: &[Grant]) -> String {
    let has_commands = grants.iter().any(|grant| matches!(grant, Grant::Command(_)));
    let how = if has_commands { ", in a sandbox with the network and .git" } else { "" };
    format!("{} for the session{how}", list_grants(grants))
}

fn list_grants(grants: &[Grant]) -> String {
    grants.iter().map(Grant::to_string).collect::<Vec<_>>().join(" and ")
}

/// Joins `rest` to `folder`. If the folder is unknown, the error calls it the `kind` folder.
fn join_under(folder: Option<PathBuf>, kind: &str, rest: &str) -> Result<PathBuf, String> {
    let folder =
        folder.ok_or_else(|| format!("The {kind} folder is unknown. Give a full path."))?;
    Ok(folder.join(rest.trim_start_matches('/')))
}
