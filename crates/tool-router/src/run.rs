use std::{any::Any, borrow::Cow, panic::AssertUnwindSafe};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tracing::{Instrument, Span, field::Empty, info_span};
use turn_core::{
    CallContext, CallScope, FileEdit, Refusal, ToolCall, ToolOutput, ToolResult, async_trait,
};

use crate::{Approval, Router, Tool, arguments, fit::fit, images, mask, text, tool::Work, unknown};

const MAX_AT_ONCE: usize = 16;

/// Takes part in calls, as a journal, a hook or a display does. `()` does nothing.
#[async_trait]
pub trait CallObserver: Sync {
    /// Looks at a call whose arguments fit its tool, before the user is asked. After `Err(reason)`
    /// the call is not run, and its result gives the reason. Cancelling the Turn drops the future.
    async fn review(&self, _call: &ToolCall) -> Result<Review, String> {
        Ok(Review::default())
    }

    /// The call's [key](CallContext::key), if that is not its id.
    fn key(&self, _call: &ToolCall) -> Option<String> {
        None
    }

    /// Whether the call is to be left without a result, as it waits in a turn that is being paused.
    fn is_paused(&self, _call: &ToolCall) -> bool {
        false
    }

    /// Called just before a call is run or refused, unless the Turn is already cancelled. Arguments
    /// that were read as they were meant, such as `20` for `"20"`, are given as the tool will get them.
    /// After `Err(reason)` the call is not run, and its result gives the reason.
    fn starting(&self, _call: &ToolCall) -> Result<(), String> {
        Ok(())
    }

    /// Awaited after [`starting`](Self::starting), by an observer that has to store the start before
    /// the call may run. An error counts as it does there. Cancelling the Turn drops the future.
    async fn stored(&self) -> Result<(), String> {
        Ok(())
    }

    /// Takes what a handler gave or panicked with, before that is masked and cut, and gives what the
    /// model is to get.
    async fn revise(&self, _call: &ToolCall, output: ToolOutput) -> ToolOutput {
        output
    }

    /// Called just before [`finished`](Self::finished), if the call has reported edits.
    fn edited(&self, _call: &ToolCall, _edits: Vec<FileEdit>) {}

    /// Called once for every call that gets a result, run or not, as it ends.
    fn finished(&self, _call: &ToolCall, _result: &ToolResult) {}
}

impl CallObserver for () {}

/// What an observer wants of a call before it runs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Review {
    /// Other arguments. They are checked as the model's were, and are what the user is shown.
    pub arguments: Option<String>,
    /// Why the user must be asked, whether or not the tool needs that.
    pub ask: Option<String>,
}

impl Router {
    /// Runs the calls of one reply, and gives a result for each in the calls' order.
    ///
    /// Neighbouring calls of [concurrent](Tool::concurrent) tools run together, 16 at most. Any
    /// other call waits for all before it and holds back all after it. No task is spawned.
    ///
    /// Whatever goes wrong with a call, a panic included, becomes its error result. Cancelling the
    /// Turn drops the running handlers, and each result then says whether its call had started.
    /// Once the observer has [paused](CallObserver::is_paused) a call, neither that nor those that it
    /// holds back have a result. These are still checked, so that all questions are put at once.
    ///
    /// Dropping the future drops the handlers too, but leaves their calls with no result.
    pub fn run<'a, 'c: 'a, I: IntoIterator<Item = &'c ToolCall>>(
        &'a self,
        calls: I,
        scope: &'a CallScope,
        observer: &'a dyn CallObserver,
    ) -> impl Future<Output = Vec<ToolResult>> + Send + use<'a, 'c, I> {
        // Collecting them here keeps the future `Send` whatever the iterator is.
        let calls: Vec<&ToolCall> = calls.into_iter().collect();
        Run { router: self, scope, observer }.all(calls)
    }
}

#[derive(Clone, Copy)]
struct Run<'a> {
    router: &'a Router,
    scope: &'a CallScope,
    observer: &'a dyn CallObserver,
}

impl<'a> Run<'a> {
    async fn all(self, calls: Vec<&'a ToolCall>) -> Vec<ToolResult> {
        let (mut results, mut reached) = (Vec::with_capacity(calls.len()), 0);
        for group in calls.chunk_by(|a, b| self.is_concurrent(a) && self.is_concurrent(b)) {
            match group {
                _ if results.len() < reached => Box::pin(self.look_ahead(group)).await,
                // Only for speed: a lone call needs no set of futures.
                [call] => results.extend(self.one(call).await),
                _ => results.extend(self.together(group).await),
            }
            reached += group.len();
        }
        results
    }

    fn is_concurrent(self, call: &ToolCall) -> bool {
        self.router.capabilities.parallel_calls
            && self.router.find(&call.name).is_some_and(Tool::is_concurrent)
    }

    /// Any call that ends frees its slot, so a slow one holds back no other.
    async fn together(self, calls: &[&ToolCall]) -> Vec<ToolResult> {
        let mut running = FuturesUnordered::new();
        let mut ended = Vec::with_capacity(calls.len());
        for (place, call) in calls.iter().enumerate() {
            if running.len() == MAX_AT_ONCE {
                ended.extend(running.next().await);
            }
            running.push(async move { (place, self.one(call).await) });
        }
        ended.extend(running.collect::<Vec<_>>().await);
        ended.sort_unstable_by_key(|(place, _)| *place);
        ended.into_iter().filter_map(|(_, result)| result).collect()
    }

    async fn look_ahead(self, calls: &[&ToolCall]) {
        for call in calls {
            let _ = AssertUnwindSafe(self.admit(&mut Cow::Borrowed(call))).catch_unwind().await;
        }
    }

    async fn one(self, written: &ToolCall) -> Option<ToolResult> {
        let (mut call, mut started, span) = (Cow::Borrowed(written), false, span_of(written));
        let attempt = self.attempt(&mut call, &mut started).instrument(span.clone());
        let outcome = AssertUnwindSafe(attempt).catch_unwind().await;
        if self.observer.is_paused(&call) {
            return None;
        }
        let is_the_handlers = started && !matches!(outcome, Ok(Err(_)));
        let mut output = match outcome {
            Ok(Ok(output)) => output,
            Ok(Err(reason)) => ToolOutput::error(reason),
            Err(panic) => ToolOutput::error(describe_panic(&*panic, started)),
        };
        if is_the_handlers {
            output = self.observer.revise(&call, output).instrument(span.clone()).await;
        }
        images::fit_all(&mut output, &self.router.capabilities, self.scope.turn()).await;
        fit(&mut output, &self.router.capabilities, &self.router.secrets);
        if output.is_error {
            span.record("error.type", if started { "tool_error" } else { "not_run" });
            span.record("otel.status_code", "error");
        }

        let edits = self.scope.take_edits(&call.id);
        if !edits.is_empty() {
            self.observer.edited(written, edits);
        }
        let result = ToolResult { call_id: call.id.clone(), output };
        self.observer.finished(written, &result);
        Some(result)
    }

    /// Sets `started` just before the handler's first line, which is where effects may begin.
    async fn attempt(
        self,
        call: &mut Cow<'_, ToolCall>,
        started: &mut bool,
    ) -> Result<ToolOutput, String> {
        let (turn, cancelled) = (self.scope.turn(), |_| Refusal::Cancelled.to_string());
        let admitted = turn.unless_cancelled(self.admit(call)).await.map_err(cancelled)?;
        if self.observer.is_paused(call) {
            return Err(Refusal::Paused.to_string());
        }
        self.observer.starting(call).map_err(not_run)?;
        turn.unless_cancelled(self.observer.stored()).await.map_err(cancelled)?.map_err(not_run)?;

        let work = admitted?;
        let work = async {
            *started = true;
            work.await
        };
        match turn.unless_cancelled(work).await {
            Ok(output) => Ok(output),
            Err(_) if *started && !self.scope.is_asking(&call.id) => Err(INTERRUPTED.to_owned()),
            Err(it) => Err(cancelled(it)),
        }
    }

    /// All that comes before any effect. It leaves in `call` the arguments that the tool will get.
    async fn admit(self, call: &mut Cow<'_, ToolCall>) -> Result<Work, String> {
        let tool = self.router.find(&call.name);
        let tool = tool.ok_or_else(|| not_run(unknown::explain(self.router, &call.name)))?;
        let mut arguments = self.read(tool, call).map_err(not_run)?;
        let Review { arguments: other, ask } = self.observer.review(call).await.map_err(not_run)?;
        if let Some(other) = other {
            call.to_mut().arguments = other;
            let not_the_models = |why| not_run(format!("a hook changed it, and now {why}"));
            arguments = self.read(tool, call).map_err(not_the_models)?;
        }

        let (context, usual) = (self.scope.context(&call.id), Approval::new());
        let context = self.observer.key(call).into_iter().fold(context, CallContext::with_key);
        let approval = tool.approval().or(ask.as_ref().map(|_| &usual));
        let request = approval.map(|it| it.request(tool, &arguments, &ask.unwrap_or_default()));
        let its_own =
            if tool.is_restartable() { context.clone().pausable() } else { context.clone() };
        let work = tool.prepare(arguments, its_own).map_err(|error| {
            not_run(format!("the tool cannot take these arguments: {}", text::clip(&error, 400)))
        })?;
        if let Some(request) = request {
            let answer = context.pausable().approve(&request).await;
            answer.map_err(|no| no.to_string().trim_end().to_owned())?;
        }
        Ok(work)
    }

    fn read(self, tool: &Tool, call: &mut Cow<'_, ToolCall>) -> Result<serde_json::Value, String> {
        let arguments = arguments::read(tool.contract(), &call.arguments)?;
        if arguments.are_mended {
            call.to_mut().arguments = arguments.value.to_string();
        }
        if !tool.reads_masks() {
            mask::check(&arguments.value, &self.router.secrets)?;
        }
        Ok(arguments.value)
    }
}

fn span_of(call: &ToolCall) -> Span {
    info_span!(
        "execute_tool",
        otel.name = format!("execute_tool {}", call.name),
        otel.status_code = Empty,
        "error.type" = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = call.name,
        "gen_ai.tool.type" = "function",
        gen_ai.tool.call.id = call.id,
    )
}

const INTERRUPTED: &str = "The turn was cancelled while the call ran, so its outcome is unknown. \
    Check what it did before you repeat it.";

fn not_run(reason: impl AsRef<str>) -> String {
    let reason = reason.as_ref();
    let stop = if reason.ends_with(['.', '?']) || reason.contains('\n') { "" } else { "." };
    format!("The call was not run: {reason}{stop}")
}

fn describe_panic(panic: &(dyn Any + Send), started: bool) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    if started {
        format!("The tool panicked, and may have done part of its work: {message}")
    } else {
        not_run(format!("preparing it panicked: {message}"))
    }
}
