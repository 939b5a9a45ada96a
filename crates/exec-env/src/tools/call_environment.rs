//! The environment that a call addresses, and what all tools do there alike.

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

/// The largest file that a tool reads or writes.
pub(super) const MAX_FILE: usize = 16 << 20;
const MAX_PATH: usize = 4096;
/// How many bytes of the model's words go into one line of ours.
const MAX_BRIEF: usize = 200;

const READ_REMEDY: &str = "To allow it ahead of time, set sandbox_mode = \"danger-full-access\".";

const GRANT_REMEDY: &str = "To allow it ahead of time, list the command in allowed_commands, or set \
    network_access or writable_roots under [sandbox_workspace_write].";

/// What a handler gives. An error is a message for the model.
pub(super) type Outcome = Result<ToolOutput, String>;

/// A tool that takes an `environment` only if there is a choice.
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
    // Each asks before it changes anything.
    let ours = |tool: Tool| tool.builtin().restartable();
    if environments.len() < 2 {
        return ours(Tool::typed(name, description, move |it: A, context| call(it, None, context)));
    }
    let description = format!("{description}\nEnvironments: {}.", environments.join(", "));
    ours(Tool::typed(name, description, move |it: Addressed<A>, context| {
        call(it.arguments, it.environment, context)
    }))
}

#[derive(Deserialize, JsonSchema)]
struct Addressed<A> {
    #[serde(flatten)]
    arguments: A,
    /// Where to do it. The default is the first environment.
    environment: Option<String>,
}

/// One call, with the environment that it addresses.
pub(super) struct CallEnvironment {
    tool: &'static str,
    pub(super) context: CallContext,
    pub(super) environment: Arc<dyn Environment>,
    pub(super) cwd: PathBuf,
    granted: Granted,
}

/// What a call may do, with all that the user has granted by some moment.
#[derive(Default)]
pub(super) struct Granted {
    permissions: Permissions,
    has_network: bool,
    /// The reason that they have just agreed to.
    approved: Option<String>,
}

impl Granted {
    async fn by_now(context: &CallContext, approved: Option<String>) -> Self {
        let turn = context.successor().await;
        let has_network = turn.is_granted(&Grant::Network);
        Self { permissions: turn.granted_permissions(), has_network, approved }
    }
}

impl CallEnvironment {
    async fn find(
        tool: &'static str,
        name: Option<&str>,
        context: CallContext,
    ) -> Result<Self, String> {
        let (granted, turn) = (Granted::by_now(&context, None).await, context.turn());
        let all = || turn.environments();
        let name = name.filter(|name| !name.is_empty());
        let Some((environment, cwd)) =
            all().find(|(it, _)| name.is_none_or(|name| it.name() == name))
        else {
            let names: Vec<&str> = all().map(|(it, _)| it.name()).collect();
            return Err(format!("There is no such environment. This turn has {names:?}."));
        };
        let name = environment.name();
        match environment.readiness() {
            Readiness::Ready => {}
            Readiness::Failed(why) => return Err(format!("{name} cannot be used: {why}.")),
            _ => return Err(format!("{name} is still starting. Wait for it, then call again.")),
        }
        let (environment, cwd) = (environment.clone(), cwd.to_owned());
        Ok(Self { tool, context, environment, cwd, granted })
    }

    pub(super) fn machine(&self) -> Result<&dyn Machine, String> {
        let name = self.environment.name();
        self.environment.machine().ok_or_else(|| format!("Tools cannot be used in {name}."))
    }

    pub(super) fn access(&self) -> Access<'_> {
        self.access_with(&self.granted)
    }

    fn access_with<'a>(&'a self, granted: &'a Granted) -> Access<'a> {
        let mut access = Access::new(&self.cwd, &granted.permissions);
        (access.approved, access.is_network_granted) =
            (granted.approved.as_deref(), granted.has_network);
        access.can_ask = self.context.turn().can_ask();
        access
    }

    /// All that the Step masks, so that a tool can do so before it cuts anything.
    pub(super) fn secrets(&self) -> Secrets {
        let of_step = self.context.extensions().get::<Secrets>().cloned();
        // A key may have rotated since the Step was captured.
        of_step.unwrap_or_default().and(&self.context.turn().secrets())
    }

    /// The absolute path, with `.` and `..` taken by their spelling alone.
    pub(super) fn path(&self, written: &str) -> Result<PathBuf, String> {
        if written.is_empty() || written.len() > MAX_PATH || written.contains('\0') {
            return Err(format!("A path must have 1 to {MAX_PATH} bytes, none of them NUL."));
        }
        let joined = match written.split_once('/') {
            Some(("~", rest)) => beneath(self.environment.home(), "home", rest)?,
            Some(("$TMPDIR" | "${TMPDIR}", rest)) => {
                beneath(self.environment.machine().and_then(Machine::temp_folder), "temp", rest)?
            }
            _ if written == "~" => beneath(self.environment.home(), "home", "")?,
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

    /// The path as the model and the user would write it.
    pub(super) fn show(&self, path: &Path) -> String {
        path.strip_prefix(&self.cwd).unwrap_or(path).display().to_string()
    }

    /// The same, after the environment's name if that is not the Turn's first.
    pub(super) fn locate(&self, path: &Path) -> String {
        let first = self.context.turn().environments().next();
        if first.is_some_and(|(it, _)| Arc::ptr_eq(it, &self.environment)) {
            self.show(path)
        } else {
            format!("{}:{}", self.environment.name(), self.show(path))
        }
    }

    /// The model's text on one short line, so that it cannot pass for more of ours.
    pub(super) fn brief(&self, text: &str) -> String {
        let mut text = text.to_owned();
        // This comes before the cut, which could leave half of a secret.
        self.secrets().redact(&mut text);
        let words = text.split(|it: char| it.is_whitespace() || it.is_control());
        let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        let (kept, cut) = line.split_at(line.floor_char_boundary(MAX_BRIEF));
        if cut.is_empty() { line } else { format!("{kept}...") }
    }

    /// Reads a file, with the user's approval if it is a store of credentials.
    pub(super) async fn read(&self, path: &Path) -> Result<Option<FileRead>, String> {
        let text = || {
            let (detail, remedy) = (self.show(path), READ_REMEDY);
            let grant = format!("reading {}", self.brief(&detail));
            ApprovalText { detail, scope: String::new(), grant, motive: None, remedy }
        };
        let machine = self.machine()?;
        self.with_approval(text, &mut Granted::default(), |it| machine.read(path, MAX_FILE, it))
            .await
    }

    /// Does `act` within the baseline. If that needs approval, asks and then does it once more.
    pub(super) async fn with_approval<'a, T, Fut>(
        &'a self,
        text: impl FnOnce() -> ApprovalText,
        later: &'a mut Granted,
        act: impl Fn(Access<'a>) -> Fut,
    ) -> Result<T, String>
    where
        Fut: Future<Output = Result<T, MachineError>>,
    {
        let mut request = ApprovalRequest::new(self.tool, "");
        let reason = match act(self.access()).await {
            Err(MachineError::NeedsApproval(reason)) => reason,
            Err(MachineError::NeedsGrant { reason, for_turn, for_session }) => {
                (request.for_turn, request.for_session) = (for_turn, for_session);
                reason
            }
            done => return done.map_err(|error| error.to_string()),
        };
        self.ask(request, text(), &reason).await?;
        *later = Granted::by_now(&self.context, Some(reason)).await;
        act(self.access_with(later)).await.map_err(|error| match error {
            MachineError::NeedsApproval(reason) | MachineError::NeedsGrant { reason, .. } => {
                format!("Nothing was done, as the approval no longer fits. {reason}")
            }
            error => error.to_string(),
        })
    }

    async fn ask(
        &self,
        mut request: ApprovalRequest,
        text: ApprovalText,
        reason: &str,
    ) -> Result<(), String> {
        let ApprovalText { detail, scope, grant, motive, remedy } = text;
        let grant = match &request.for_turn[..] {
            [] => grant,
            grants => {
                request.for_turn_label = format!("{} for the turn", list(grants));
                format!("with {}", list(grants))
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
        request.reason = match motive {
            Some(motive) => format!("{reason} The model says: {motive}"),
            None => reason.to_owned(),
        };
        request.grant = match self.context.turn().environments().count() {
            1 => format!("{} {grant}", self.tool),
            _ => format!("{} {grant} in {}", self.tool, self.environment.name()),
        };
        self.context.approve(&request).await.map_err(|refusal| refusal.to_string())
    }
}

/// What a tool asks the user.
pub(super) struct ApprovalText {
    pub(super) detail: String,
    /// What narrows a standing approval, beside the tool, the environment and the reason.
    pub(super) scope: String,
    /// What a standing approval covers, in words to follow the tool's name.
    pub(super) grant: String,
    /// Why the model asks. It plays no part in what an approval covers.
    pub(super) motive: Option<String>,
    pub(super) remedy: &'static str,
}

/// Describes what the user can allow for the session, in words to follow "allow".
fn session_label(grants: &[Grant]) -> String {
    let has_commands = grants.iter().any(|grant| matches!(grant, Grant::Command(_)));
    let how = if has_commands { ", in a sandbox with the network and .git" } else { "" };
    format!("{} for the session{how}", list(grants))
}

fn list(grants: &[Grant]) -> String {
    grants.iter().map(Grant::to_string).collect::<Vec<_>>().join(" and ")
}

fn beneath(folder: Option<PathBuf>, kind: &str, rest: &str) -> Result<PathBuf, String> {
    let folder =
        folder.ok_or_else(|| format!("The {kind} folder is unknown. Give a full path."))?;
    Ok(folder.join(rest.trim_start_matches('/')))
}
