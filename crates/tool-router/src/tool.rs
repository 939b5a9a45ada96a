use std::{fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use turn_core::{CallContext, ToolOutput, ToolSpec};

use crate::{Approval, IntoOutput, contract::Contract, name, text, typed};

/// A spec and the handler that answers it.
///
/// A tool never changes. Clones are cheap, and they share the wire form and the validator, each
/// made on first use. So does the tool that a modifier returns.
#[derive(Clone)]
pub struct Tool(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    contract: Arc<Contract>,
    handler: Arc<Handler>,
    alias: Arc<str>,
    namespace: Option<Arc<str>>,
    concurrent: bool,
    reads_masks: bool,
    is_restartable: bool,
    revision: Option<Arc<str>>,
    is_builtin: bool,
    needs_checkpoint: bool,
    handles_cancellation: bool,
    companion: Option<Tool>,
    approval: Option<Approval>,
}

/// Decodes the arguments or says why it cannot. The tool's own code runs only once the future is
/// polled, which leaves room to ask for approval in between.
type Handler = dyn Fn(Value, CallContext) -> Result<Work, String> + Send + Sync;
pub(crate) type Work = BoxFuture<'static, ToolOutput>;

impl Tool {
    /// A tool whose schema comes from its argument type, doc comments included. Take `()` for no
    /// arguments.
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
        Self::new(ToolSpec::new(name, description, schema), decode, handler)
    }

    /// A tool whose spec is known only at run time. The handler sees only arguments that fit it.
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
        Self::new(spec, decode, handler)
    }

    /// A copy that can be searched for but not called, and so keeps nothing of its handler alive.
    #[must_use]
    pub fn without_handler(&self) -> Self {
        let handler = Arc::new(|_, _| Err("it has no handler".to_owned()));
        Self(Arc::new(Parts { handler, ..Parts::clone(&self.0) }))
    }

    fn new<A, F, Fut>(spec: ToolSpec, decode: typed::Decode<A>, handler: F) -> Self
    where
        A: Send + 'static,
        F: Fn(A, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: IntoOutput> + Send + 'static,
    {
        let handler = Arc::new(handler);
        Self(Arc::new(Parts {
            alias: name::alias(None, &spec.name),
            contract: Arc::new(Contract::new(spec)),
            handler: Arc::new(move |arguments, context| {
                let (arguments, handler) = (decode(arguments)?, handler.clone());
                Ok(async move { handler(arguments, context).await.into_output() }.boxed())
            }),
            namespace: None,
            concurrent: false,
            reads_masks: false,
            is_restartable: false,
            revision: None,
            is_builtin: false,
            needs_checkpoint: true,
            handles_cancellation: false,
            companion: None,
            approval: None,
        }))
    }

    /// Advertises the tool as `{namespace}__{name}`, in the place of any earlier namespace.
    #[must_use]
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        let parts = Arc::make_mut(&mut self.0);
        parts.alias = name::alias(Some(namespace.as_ref()), &parts.contract.spec().name);
        parts.namespace = Some(namespace.as_ref().into());
        self
    }

    /// Says whether a call is safe beside other calls. By default it runs alone.
    #[must_use]
    pub fn concurrent(mut self, concurrent: bool) -> Self {
        Arc::make_mut(&mut self.0).concurrent = concurrent;
        self
    }

    /// Lets calls hold a secret's mask, which a router otherwise refuses. It is for a tool that
    /// matches quoted text against what was shown, and itself sees to it that no mask is written.
    #[must_use]
    pub fn reading_masks(mut self) -> Self {
        Arc::make_mut(&mut self.0).reads_masks = true;
        self
    }

    /// Says that its description and schema are a library's, not the embedder's. A recorded test
    /// then checks only that it is on offer, and so outlasts a release that rewords it.
    #[must_use]
    pub fn builtin(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_builtin = true;
        self
    }

    /// Says that the handler itself changes no file, so its calls need no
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

    /// Asks the user about each call, after its arguments are checked and before it runs.
    #[must_use]
    pub fn needs_approval(mut self, approval: Approval) -> Self {
        Arc::make_mut(&mut self.0).approval = Some(approval);
        self
    }

    /// Says that its handler has no effect until each [`CallContext::approve`] in it has passed. Such
    /// a question can then pause the turn, and the handler is run from its start when that goes on.
    #[must_use]
    pub fn restartable(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_restartable = true;
        self
    }

    /// Adds `revision` to its contract, beside its name, description and schema. A call that was
    /// written before a pause or a kill runs only under the same contract.
    #[must_use]
    pub fn revision(mut self, revision: impl Into<Arc<str>>) -> Self {
        Arc::make_mut(&mut self.0).revision = Some(revision.into());
        self
    }

    /// The spec as it was written. [`Router::specs`](crate::Router::specs) has the wire form.
    pub fn spec(&self) -> &ToolSpec {
        self.0.contract.spec()
    }

    /// The name that the model calls it by, which depends on no other tool.
    pub fn name(&self) -> &str {
        &self.0.alias
    }

    /// The namespace as it was written.
    pub fn namespace_name(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// Whether it was marked as [`builtin`](Self::builtin).
    pub fn is_builtin(&self) -> bool {
        self.0.is_builtin
    }

    /// The bytes of the advertised spec as JSON, or 0 if its schema keeps it out of every router.
    pub fn wire_size(&self) -> usize {
        self.0.contract.nameless_size().map_or(0, |size| size + self.name().len())
    }

    /// Whether both come from one call of a constructor and have equal modifiers.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        fn modifiers(it: &Parts) -> impl PartialEq {
            let flags = (it.concurrent, it.reads_masks, it.is_restartable, it.needs_checkpoint);
            let companion = it.companion.as_ref().map(|tool| Arc::as_ptr(&tool.0));
            (&it.namespace, flags, it.handles_cancellation, companion, &it.revision, &it.approval)
        }
        Arc::ptr_eq(&self.0, &other.0)
            || Arc::ptr_eq(&self.0.contract, &other.0.contract)
                && modifiers(&self.0) == modifiers(&other.0)
    }

    /// Its namespace, a colon and a digest of its contract. A journal keeps this, so it must not change.
    pub(crate) fn contract_id(&self) -> String {
        let digest = self.0.contract.digest();
        let revised = self.0.revision.as_ref().map(|it| text::digest([digest, it]));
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
        self.0.contract.wire_spec(self.0.alias.clone())
    }

    pub(crate) fn is_concurrent(&self) -> bool {
        self.0.concurrent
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

    pub(crate) fn prepare(&self, arguments: Value, context: CallContext) -> Result<Work, String> {
        (self.0.handler)(arguments, context)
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
