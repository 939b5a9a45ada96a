//! A tool: its spec, its handler, and the settings that tell a router how to run it.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use futures::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use turn_core::{CallContext, FreeForm, ToolOutput, ToolSpec};

use crate::{
    Approval, IntoOutput, ScriptEngine, alias::Aliases, contract::Contract, name, text, typed,
};

/// The size of the largest grammar that is sent to a model.
const MAX_GRAMMAR_BYTES: usize = 32 * 1024;

/// A spec and the handler that runs its calls.
///
/// A tool is immutable, so each modifier returns a new one. Clones are cheap. Clones and modified
/// copies share the advertised schema and the validator, which are built on first use.
#[derive(Clone)]
pub struct Tool(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    contract: Arc<Contract>,
    handler: Handler,
    wire_name: Arc<str>,
    namespace: Option<Arc<str>>,
    argument_aliases: Aliases,
    free_form: Option<FreeForm>,
    concurrent: bool,
    reads_masks: bool,
    is_restartable: bool,
    revision: Option<Arc<str>>,
    /// This is computed on first use, and depends on `namespace` and `revision`.
    contract_id: OnceLock<String>,
    is_builtin: bool,
    needs_checkpoint: bool,
    handles_cancellation: bool,
    companion: Option<Tool>,
    approval: Option<Approval>,
}

/// What runs a tool's calls.
#[derive(Clone)]
pub(crate) enum Handler {
    Function(Arc<Prepare>),
    Script(Arc<dyn ScriptEngine>),
    /// The call runs outside this process, and its result is supplied later.
    External,
}

/// Decodes the arguments, or returns the reason that it cannot. The tool's own code runs only once
/// the future is polled, so the router can ask for approval in between.
type Prepare = dyn Fn(Value, CallContext) -> Result<Work, String> + Send + Sync;
/// A call whose arguments are decoded, and whose handler has not started.
pub(crate) type Work = BoxFuture<'static, ToolOutput>;

/// The only argument of a [script](Tool::script) tool.
pub(crate) const CODE: &str = "code";

impl Tool {
    /// Creates a tool whose schema is derived from its argument type, including the doc comments.
    /// For a tool with no arguments, use `()` as the type.
    ///
    /// The handler's future is dropped if the Turn is cancelled.
    pub fn typed<A, F, Fut>(
        name: impl Into<Arc<str>>,
        description: impl Into<Arc<str>>,
        handler: F,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        F: Fn(A, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: IntoOutput> + Send + 'static,
    {
        let (schema, decode) = typed::describe::<A>();
        Self::new(Contract::derived(ToolSpec::new(name, description, schema)), decode, handler)
    }

    /// Creates a tool whose spec is known only at run time. The handler receives only arguments that
    /// match the spec's schema.
    ///
    /// The handler's future is dropped if the Turn is cancelled.
    pub fn dynamic<F, Fut>(spec: ToolSpec, handler: F) -> Self
    where
        F: Fn(Map<String, Value>, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: IntoOutput> + Send + 'static,
    {
        let decode = |arguments| match arguments {
            Value::Object(arguments) => Ok(arguments),
            _ => Err("they must be a JSON object".to_owned()),
        };
        let free_form = spec.free_form.clone();
        let tool = Self::new(Contract::new(spec), decode, handler);
        match free_form {
            Some(format) => tool.free_form(format),
            None => tool,
        }
    }

    /// Creates a tool that runs elsewhere, such as in the user's browser, or that asks the user a
    /// question. Its schema is derived from `A`, as for a [typed](Self::typed) tool.
    ///
    /// A call is validated, reviewed and approved like any other. A session then pauses its turn until
    /// the result is supplied, in this process or in any other. Consecutive calls wait together.
    pub fn external<A: DeserializeOwned + JsonSchema>(
        name: impl Into<Arc<str>>,
        description: impl Into<Arc<str>>,
    ) -> Self {
        let (schema, _) = typed::describe::<A>();
        Self::external_with(Contract::derived(ToolSpec::new(name, description, schema)))
    }

    /// Creates an [external](Self::external) tool whose spec is known only at run time.
    pub fn dynamic_external(spec: ToolSpec) -> Self {
        Self::external_with(Contract::new(spec))
    }

    fn external_with(contract: Contract) -> Self {
        Self::with_handler(contract, Handler::External).concurrent(true).without_checkpoint()
    }

    /// Creates a tool whose argument, `code`, is a script that calls the router's other tools.
    ///
    /// A script's calls are ordinary calls. They are validated, reviewed, approved and recorded like
    /// the model's, and may also go to [deferred](crate::Router::with_deferred) tools.
    ///
    /// The description is not part of this tool's contract, so that rewording it does not end a paused
    /// script. Set a new [`revision`](Self::revision) when the same code would behave differently.
    pub fn script(
        name: impl Into<Arc<str>>,
        description: impl Into<Arc<str>>,
        engine: impl ScriptEngine,
    ) -> Self {
        let properties = json!({ CODE: { "type": "string" } });
        let schema = json!({ "type": "object", "properties": properties, "required": [CODE] });
        let contract = Contract::new(ToolSpec::new(name, description, schema));
        // Each of the script's calls takes its own checkpoint.
        Self::with_handler(contract, Handler::Script(Arc::new(engine)))
            .free_form(FreeForm::default())
            .without_checkpoint()
            .handling_cancellation()
    }

    /// Returns a copy that can be searched for but not called. It does not keep the handler alive.
    #[must_use]
    pub fn without_handler(&self) -> Self {
        let handler = Handler::Function(Arc::new(|_, _| Err("it has no handler".to_owned())));
        Self(Arc::new(Parts { handler, ..Parts::clone(&self.0) }))
    }

    fn new<A, F, Fut>(contract: Contract, decode: typed::Decode<A>, handler: F) -> Self
    where
        A: Send + 'static,
        F: Fn(A, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: IntoOutput> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let prepare = move |arguments, context| {
            let arguments = decode(arguments)?;
            let handler = handler.clone();
            Ok(async move { handler(arguments, context).await.into_output() }.boxed())
        };
        Self::with_handler(contract, Handler::Function(Arc::new(prepare)))
    }

    fn with_handler(contract: Contract, handler: Handler) -> Self {
        Self(Arc::new(Parts {
            wire_name: name::wire_name(None, &contract.spec().name),
            contract: Arc::new(contract),
            handler,
            namespace: None,
            argument_aliases: Aliases::new(),
            free_form: None,
            concurrent: false,
            reads_masks: false,
            is_restartable: false,
            revision: None,
            contract_id: OnceLock::new(),
            is_builtin: false,
            needs_checkpoint: true,
            handles_cancellation: false,
            companion: None,
            approval: None,
        }))
    }

    /// Advertises the tool as `{namespace}__{name}`. This replaces any earlier namespace.
    #[must_use]
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        let parts = Arc::make_mut(&mut self.0);
        parts.wire_name = name::wire_name(Some(namespace.as_ref()), &parts.contract.spec().name);
        parts.namespace = Some(namespace.as_ref().into());
        parts.contract_id = OnceLock::new();
        self
    }

    /// Accepts `alias` as another name for the top-level argument `name`, without advertising it.
    ///
    /// The router renames the argument before validation, so observers, approvals and the handler see
    /// only `name`. A call that has different values under both names is refused.
    #[must_use]
    pub fn argument_alias(mut self, alias: impl Into<String>, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).argument_aliases.insert(alias.into(), name.into());
        self
    }

    /// Lets a model send the tool's only argument as raw text, if the model supports that. Observers,
    /// approvals and the handler still see JSON, and a JSON call still works.
    ///
    /// The schema must have exactly one property, which is a string, and a grammar may have up to
    /// 32 KiB. Otherwise this has no effect, and the tool takes JSON.
    #[must_use]
    pub fn free_form(mut self, format: FreeForm) -> Self {
        let grammar_bytes = format.grammar.as_deref().map_or(0, str::len);
        match self.0.contract.only_string_argument() {
            Some(argument) if grammar_bytes <= MAX_GRAMMAR_BYTES => {
                Arc::make_mut(&mut self.0).free_form = Some(format);
                self.argument_alias(FreeForm::KEY, argument)
            }
            _ => self,
        }
    }

    /// Sets whether a call may run at the same time as other calls. By default, it runs alone.
    #[must_use]
    pub fn concurrent(mut self, concurrent: bool) -> Self {
        Arc::make_mut(&mut self.0).concurrent = concurrent;
        self
    }

    /// Allows calls that contain a secret's mask, which a router otherwise refuses.
    ///
    /// Use this for a tool that matches quoted text against what the model was shown. The tool itself
    /// must then make sure that it never writes a mask.
    #[must_use]
    pub fn reading_masks(mut self) -> Self {
        Arc::make_mut(&mut self.0).reads_masks = true;
        self
    }

    /// Marks the description and schema as a library's, and not the embedder's.
    ///
    /// A recorded test then checks only that the tool is offered, so it still passes after a release
    /// that rewords the tool.
    #[must_use]
    pub fn builtin(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_builtin = true;
        self
    }

    /// Declares that the handler itself changes no file, so its calls need no
    /// [checkpoint](turn_core::Environment::checkpoint). Whatever changes during such a call counts
    /// as the user's work, and is not undone.
    #[must_use]
    pub fn without_checkpoint(mut self) -> Self {
        Arc::make_mut(&mut self.0).needs_checkpoint = false;
        self
    }

    /// Lets the handler finish after the Turn is cancelled, instead of being dropped, so that it can
    /// return what it has so far. The handler must watch the Turn's
    /// [token](turn_core::Turn::cancellation) and return promptly, because the turn waits for it.
    #[must_use]
    pub fn handling_cancellation(mut self) -> Self {
        Arc::make_mut(&mut self.0).handles_cancellation = true;
        self
    }

    /// Makes every router that offers this tool also offer `companion`. Use this if the tool's
    /// results tell the model to call another tool.
    #[must_use]
    pub fn with_companion(mut self, companion: Self) -> Self {
        Arc::make_mut(&mut self.0).companion = Some(companion);
        self
    }

    /// Returns the tool that is [offered together with](Self::with_companion) this one.
    pub fn companion(&self) -> Option<&Self> {
        self.0.companion.as_ref()
    }

    /// Requires the user's approval for each call. The user is asked after the arguments are validated.
    #[must_use]
    pub fn needs_approval(mut self, approval: Approval) -> Self {
        Arc::make_mut(&mut self.0).approval = Some(approval);
        self
    }

    /// Declares that the handler has no side effects until all of its [`CallContext::approve`] calls
    /// have succeeded. Such a request can then pause the turn. When the turn continues, the handler
    /// runs again from the start.
    #[must_use]
    pub fn restartable(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_restartable = true;
        self
    }

    /// Adds `revision` to the tool's contract, which also covers its name, description and schema. A
    /// call from before a pause or a crash runs only if the contract is still the same.
    #[must_use]
    pub fn revision(mut self, revision: impl Into<Arc<str>>) -> Self {
        let parts = Arc::make_mut(&mut self.0);
        parts.revision = Some(revision.into());
        parts.contract_id = OnceLock::new();
        self
    }

    /// Returns the spec as it was written. [`Router::specs`](crate::Router::specs) returns the form
    /// that the model sees.
    pub fn spec(&self) -> &ToolSpec {
        self.0.contract.spec()
    }

    /// Returns the name that the model uses to call the tool. It does not depend on other tools.
    pub fn name(&self) -> &str {
        &self.0.wire_name
    }

    /// Returns the namespace as it was written.
    pub fn namespace_name(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// Returns whether the tool was marked as [`builtin`](Self::builtin).
    pub fn is_builtin(&self) -> bool {
        self.0.is_builtin
    }

    /// Returns whether the tool runs [scripts](Self::script).
    pub fn is_script(&self) -> bool {
        matches!(self.0.handler, Handler::Script(_))
    }

    /// Returns the size in bytes of the advertised name, description and schema as JSON. Returns 0 if
    /// the schema is unusable, in which case every router drops the tool.
    pub fn wire_size(&self) -> usize {
        self.0.contract.nameless_size().map_or(0, |size| size + self.name().len())
    }

    /// Returns whether both tools come from the same call of a constructor, and have equal modifiers.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        fn modifiers(parts: &Parts) -> impl PartialEq {
            (
                &parts.namespace,
                &parts.argument_aliases,
                &parts.free_form,
                parts.concurrent,
                parts.reads_masks,
                parts.is_restartable,
                &parts.revision,
                parts.needs_checkpoint,
                parts.handles_cancellation,
                parts.companion.as_ref().map(|tool| Arc::as_ptr(&tool.0)),
                &parts.approval,
            )
        }
        Arc::ptr_eq(&self.0, &other.0)
            || Arc::ptr_eq(&self.0.contract, &other.0.contract)
                && modifiers(&self.0) == modifiers(&other.0)
    }

    /// Returns the namespace, a colon and a digest of the contract.
    pub fn contract_id(&self) -> &str {
        self.0.contract_id.get_or_init(|| self.compute_contract_id())
    }

    /// Journals store this value, so the way that it is computed must not change.
    fn compute_contract_id(&self) -> String {
        let of_name = self.is_script().then(|| text::digest([self.name()]));
        let digest = of_name.as_deref().unwrap_or_else(|| self.0.contract.digest());
        let revised = self.0.revision.as_ref().map(|revision| text::digest([digest, revision]));
        let digest = &revised.as_deref().unwrap_or(digest)[..32];
        format!("{}:{digest}", self.namespace_name().unwrap_or_default())
    }

    pub(crate) fn is_restartable(&self) -> bool {
        self.0.is_restartable
    }

    pub(crate) fn contract(&self) -> &Contract {
        &self.0.contract
    }

    pub(crate) fn wire_spec(&self) -> Result<ToolSpec, &str> {
        let mut spec = self.0.contract.wire_spec(self.0.wire_name.clone())?;
        spec.free_form.clone_from(&self.0.free_form);
        Ok(spec)
    }

    pub(crate) fn argument_aliases(&self) -> &Aliases {
        &self.0.argument_aliases
    }

    pub(crate) fn is_concurrent(&self) -> bool {
        self.0.concurrent && !self.is_script()
    }

    pub(crate) fn needs_checkpoint(&self) -> bool {
        self.0.needs_checkpoint
    }

    pub(crate) fn handles_cancellation(&self) -> bool {
        self.0.handles_cancellation
    }

    pub(crate) fn reads_masks(&self) -> bool {
        self.0.reads_masks
    }

    pub(crate) fn approval(&self) -> Option<&Approval> {
        self.0.approval.as_ref()
    }

    pub(crate) fn handler(&self) -> &Handler {
        &self.0.handler
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool")
            .field("name", &self.name())
            .field("concurrent", &self.0.concurrent)
            .field("approval", &self.0.approval)
            .finish_non_exhaustive()
    }
}
