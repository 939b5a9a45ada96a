//! Runs the calls of one reply.

use std::{any::Any, borrow::Cow, panic::AssertUnwindSafe};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tracing::{Instrument, Span, field::Empty, info_span};
use turn_core::{CallContext, CallScope, Content, Refusal, ToolCall, ToolOutput, ToolResult};

use crate::{
    Approval, CallObserver, EffectLog, Effects, FilesSeen, Review, Router, ScriptEngine, Tool,
    WholeResult, arguments,
    effects::Reported,
    images, mask,
    results::{self, LongText, MAX_RESULT_BYTES, READ_RESULT},
    script, text,
    tool::{CODE, Handler, Work},
    ui_data, unknown,
};

pub(crate) const MAX_CONCURRENT_CALLS: usize = 16;

impl Router {
    /// Runs the calls of one reply, and returns their results in the order of the calls.
    ///
    /// Consecutive calls of [concurrent](Tool::concurrent) tools run together, up to 16 at a time.
    /// Any other call runs alone, after the calls before it. No task is spawned.
    ///
    /// Every failure, including a panic, becomes the call's error result. Cancelling the Turn drops
    /// the running handlers, except those that [handle it](Tool::handling_cancellation), and each
    /// result then says whether its call had started.
    ///
    /// A call that the observer has [paused](CallObserver::is_paused) has no result, and nor have the
    /// calls that wait for it. Those are still checked, so that the user receives all questions at once.
    ///
    /// Dropping the future drops the handlers, and leaves their calls without a result.
    pub fn run<'a, 'c: 'a, I: IntoIterator<Item = &'c ToolCall>>(
        &'a self,
        calls: I,
        scope: &'a CallScope,
        observer: &'a dyn CallObserver,
    ) -> impl Future<Output = Vec<ToolResult>> + Send + use<'a, 'c, I> {
        // Collecting them here keeps the future `Send` whatever the iterator is.
        let calls: Vec<&ToolCall> = calls.into_iter().collect();
        let log: EffectLog = scope.extensions().get().cloned().unwrap_or_default();
        async move {
            let origin = Origin::Model(&log);
            Run { router: self, scope, observer, origin }.run_all(calls).await
        }
    }
}

/// What all calls of one reply share, or all calls of one script.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub(crate) router: &'a Router,
    pub(crate) scope: &'a CallScope,
    pub(crate) observer: &'a dyn CallObserver,
    pub(crate) origin: Origin<'a>,
}

/// Who made the calls, and so receives their results.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// The model, with the effects of its reply's calls so far.
    Model(&'a EffectLog),
    /// A script, with the files that it has seen.
    Script(Option<&'a FilesSeen>),
}

/// A call that the router has admitted, and that has had no side effects.
enum Admitted<'a> {
    Function(Work),
    Script { engine: &'a dyn ScriptEngine, code: String, context: CallContext },
    External,
}

/// One call on its way through the router.
struct Attempt<'a> {
    /// The call, with the arguments that the tool receives.
    call: Cow<'a, ToolCall>,
    /// Whether the handler has been polled, so that the call may have had side effects.
    has_started: bool,
    /// Text from the observer's review, which is added to the result.
    note: Option<String>,
    effects: Reported,
}

impl<'a> Attempt<'a> {
    fn new(call: &'a ToolCall) -> Self {
        let effects = Reported::default();
        Self { call: Cow::Borrowed(call), has_started: false, note: None, effects }
    }
}

impl<'a> Run<'a> {
    async fn run_all(self, calls: Vec<&'a ToolCall>) -> Vec<ToolResult> {
        let mut results = Vec::with_capacity(calls.len());
        let mut is_paused = false;
        for group in calls.chunk_by(|a, b| self.is_concurrent(a) && self.is_concurrent(b)) {
            if is_paused {
                Box::pin(self.ask_in_advance(group)).await;
                continue;
            }
            let expected_count = results.len() + group.len();
            match group {
                // A single call is faster without a set of futures.
                [call] => results.extend(self.run_for_model(call).await),
                _ => results.extend(self.run_together(group).await),
            }
            is_paused = results.len() < expected_count;
        }
        results
    }

    fn is_concurrent(self, call: &ToolCall) -> bool {
        self.router.capabilities.parallel_calls
            && self.router.find(&call.name).is_some_and(Tool::is_concurrent)
    }

    fn is_from_script(self) -> bool {
        matches!(self.origin, Origin::Script(_))
    }

    /// Returns the tool with this name, if the caller may call it.
    pub(crate) fn find(self, name: &str) -> Option<&'a Tool> {
        match self.origin {
            Origin::Model(_) => self.router.find(name),
            Origin::Script(_) => self.router.find_for_script(name).filter(|it| !it.is_script()),
        }
    }

    /// Runs the calls concurrently. Each call that ends frees its slot, so a slow one delays no other.
    async fn run_together(self, calls: &[&ToolCall]) -> Vec<ToolResult> {
        let mut running = FuturesUnordered::new();
        let mut ended = Vec::with_capacity(calls.len());
        for (index, call) in calls.iter().enumerate() {
            if running.len() == MAX_CONCURRENT_CALLS {
                ended.extend(running.next().await);
            }
            running.push(async move { (index, self.run_for_model(call).await) });
        }
        ended.extend(running.collect::<Vec<_>>().await);
        ended.sort_unstable_by_key(|(index, _)| *index);
        ended.into_iter().filter_map(|(_, result)| result).collect()
    }

    /// Asks for the approvals of calls that wait behind a paused one, and runs none of them.
    pub(crate) async fn ask_in_advance(self, calls: &[&ToolCall]) {
        for call in calls {
            let _ = AssertUnwindSafe(self.admit(&mut Attempt::new(call))).catch_unwind().await;
        }
    }

    /// Runs one of the model's calls. Returns `None` if the call is paused.
    async fn run_for_model(self, call: &ToolCall) -> Option<ToolResult> {
        let (result, effects) = self.run_one(call).await?;
        if let Origin::Model(log) = self.origin {
            log.push(&effects);
        }
        self.observer.finished(call, &result, effects);
        Some(result)
    }

    /// Runs a call as its caller has `written` it. Returns `None` if the call is paused.
    pub(crate) async fn run_one(self, written: &ToolCall) -> Option<(ToolResult, Effects)> {
        let mut attempt = Attempt::new(written);
        let span = span_of(written);
        let running = self.attempt(&mut attempt).instrument(span.clone());
        let outcome = AssertUnwindSafe(running).catch_unwind().await;
        let Attempt { call, has_started, note, effects: reported } = attempt;
        if self.observer.is_paused(&call) {
            self.finish_checkpoints(&call).await;
            return None;
        }
        let mut effects = reported.take();
        effects.edits = self.scope.take_edits(&call.id);
        let is_from_the_handler = has_started && !matches!(outcome, Ok(Err(_)));
        let mut output = match outcome {
            Ok(Ok(output)) => output,
            Ok(Err(reason)) => {
                effects.withhold_result();
                ToolOutput::error(reason)
            }
            Err(panic) => {
                effects.withhold_result();
                ToolOutput::error(describe_panic(&*panic, has_started))
            }
        };
        let mut offered = reported.value.lock().take().filter(|_| is_from_the_handler);
        if is_from_the_handler {
            let original = offered.is_some().then(|| output.clone());
            output = self.revise(&call, output, &mut effects).instrument(span.clone()).await;
            if original.is_some_and(|original| original != output) {
                offered = offered.and_then(|value| value.after_revision(&output));
            }
        } else if let Some(log) = self.observer.script_log(&call) {
            output.content.extend(log.describe_earlier_calls().map(Content::text));
        }
        effects.ui_data = ui_data::take(&mut output, &self.router.secrets, |problem| {
            self.observer.warn(format!("`{}` returned {problem}", call.name));
        });
        let note = note.filter(|_| is_from_the_handler);
        // This comes after the observer's revision, so that a hook's formatting is undone with the call.
        let observed_edits = self.finish_checkpoints(&call).await;
        // A tool that reports its own edits knows them better than a checkpoint does.
        if effects.edits.is_empty() {
            effects.edits = observed_edits;
        }
        if self.is_from_script() {
            script::take_value(self, &call.id, &mut output, offered, note, &mut effects);
        } else {
            output.content.extend(note.map(Content::text));
            self.fit_for_the_model(&call, &mut output, &mut effects).await;
        }
        if output.is_error {
            span.record("error.type", if has_started { "tool_error" } else { "not_run" });
            span.record("otel.status_code", "error");
        }
        Some((ToolResult::new(&call.id, output), effects))
    }

    /// Scales the output's images, masks its text, and shortens that if it is too long.
    async fn fit_for_the_model(
        self,
        call: &ToolCall,
        output: &mut ToolOutput,
        effects: &mut Effects,
    ) {
        images::fit_all(output, &self.router.capabilities, self.scope.turn()).await;
        results::mask_text(output, &self.router.secrets);
        let room = self.router.capabilities.max_result_bytes();
        if let Some(long) = results::take_long_text(output, room) {
            let view = self.keep_and_shorten(call, long, room, effects);
            output.content.insert(0, Content::text(view));
        }
    }

    /// Passes a long text to the observer to keep, and returns the part that the model is shown.
    fn keep_and_shorten(
        self,
        call: &ToolCall,
        long: LongText,
        room: usize,
        effects: &mut Effects,
    ) -> String {
        if !long.is_whole {
            let (name, limit) = (&call.name, MAX_RESULT_BYTES >> 20);
            self.observer.warn(format!(
                "a result of `{name}` is past the limit of {limit} MiB, so its middle is lost"
            ));
        }
        effects.files_read.clear();
        let key = self.observer.keep_whole_text(long.text.clone());
        effects.whole_result = key.map(|key| WholeResult { key, bytes: long.text.len() });
        if key.is_some() && self.router.find(READ_RESULT).is_some() {
            long.view(&call.id, room)
        } else {
            text::cut(&long.text, room).into_owned()
        }
    }

    /// Passes on the checkpoints' warnings, and returns the edits that they saw.
    async fn finish_checkpoints(self, call: &ToolCall) -> Vec<turn_core::FileEdit> {
        let changes = self.scope.finish_checkpoints(&call.id).await;
        for warning in changes.warnings {
            self.observer.warn(warning);
        }
        changes.edits
    }

    /// Lets the observer change the output. The effects that depend on the model seeing the handler's
    /// text are kept only if the revised output still contains all of that text.
    async fn revise(
        self,
        call: &ToolCall,
        output: ToolOutput,
        effects: &mut Effects,
    ) -> ToolOutput {
        let depends_on_text = !effects.files_read.is_empty() || !effects.tools_loaded.is_empty();
        let original = depends_on_text.then(|| output.to_text());
        let revised = self.observer.revise(call, output).await;
        if original.is_some_and(|original| !revised.to_text().contains(&original)) {
            effects.withhold_result();
        }
        revised
    }

    /// Admits, records and runs a call. An error explains why there is no output from the handler.
    async fn attempt(self, attempt: &mut Attempt<'_>) -> Result<ToolOutput, String> {
        if let Some(output) = self.observer.supplied_result(&attempt.call) {
            attempt.has_started = true;
            return Ok(output);
        }
        let turn = self.scope.turn();
        let cancelled = |_| Refusal::Cancelled.to_string();
        let admitted = turn.unless_cancelled(self.admit(attempt)).await.map_err(cancelled)?;
        let Attempt { call, has_started, .. } = attempt;
        if self.observer.is_paused(call) {
            return Err(Refusal::Paused.to_string());
        }
        let tool = self.find(&call.name);
        if admitted.is_ok() && tool.is_some_and(Tool::needs_checkpoint) {
            let taking = self.scope.take_checkpoints(&call.id);
            for warning in turn.unless_cancelled(taking).await.map_err(cancelled)? {
                self.observer.warn(warning);
            }
        }
        let work = match admitted {
            Ok(Admitted::Function(work)) => Ok(work),
            Ok(Admitted::Script { engine, code, context }) => {
                self.observer.script_starting(call);
                Ok(script::run(self, engine, call.clone().into_owned(), code, context).boxed())
            }
            Ok(Admitted::External) => {
                self.observer.hand_out(call).map_err(not_run)?;
                return Err(Refusal::Paused.to_string());
            }
            Err(refusal) => Err(refusal),
        };
        self.observer.starting(call).map_err(not_run)?;
        turn.unless_cancelled(self.observer.stored()).await.map_err(cancelled)?.map_err(not_run)?;

        let work = work?;
        if tool.is_some_and(Tool::handles_cancellation) && !turn.cancellation().is_cancelled() {
            *has_started = true;
            return Ok(work.await);
        }
        let work = async {
            *has_started = true;
            work.await
        };
        match turn.unless_cancelled(work).await {
            Ok(output) => Ok(output),
            Err(_) if *has_started && !self.scope.is_asking(&call.id) => {
                Err(INTERRUPTED.to_owned())
            }
            Err(error) => Err(cancelled(error)),
        }
    }

    /// Does everything that comes before any side effect: validation, review and approval.
    async fn admit(self, attempt: &mut Attempt<'_>) -> Result<Admitted<'a>, String> {
        // A script has been told of its unfinished call, and decides for itself how to go on.
        if self.scope.has_unfinished_call() && !self.is_from_script() {
            return Err(not_run("an earlier call of this reply has not finished its work"));
        }
        let call = &mut attempt.call;
        let explain = || not_run(unknown::explain(self.router, &call.name, self.is_from_script()));
        let tool = self.find(&call.name).ok_or_else(explain)?;
        let mut arguments = self.read_arguments(tool, call).map_err(not_run)?;
        let review = self.observer.review(call).await.map_err(not_run)?;
        let Review { arguments: replacement, ask, note } = review;
        attempt.note = note;
        if let Some(replacement) = replacement {
            call.to_mut().arguments = replacement;
            let blame_hook = |why| not_run(format!("a hook changed it, and now {why}"));
            arguments = self.read_arguments(tool, call).map_err(blame_hook)?;
        }

        let mut context = self.scope.context(&call.id).with_extension(attempt.effects.clone());
        if let Some(files) = self.files_seen() {
            context = context.with_extension(files);
        }
        let context = self.observer.context(call, context);

        // A hook can ask about a tool that needs no approval of its own.
        let default_approval = ask.is_some().then(Approval::new);
        let approval = tool.approval().or(default_approval.as_ref());
        let hook_reason = ask.unwrap_or_default();
        let request = approval.map(|approval| approval.request(tool, &arguments, &hook_reason));
        let handler_context =
            if tool.is_restartable() { context.clone().pausable() } else { context.clone() };
        let admitted = match tool.handler() {
            Handler::Function(prepare) => {
                Admitted::Function(prepare(arguments, handler_context).map_err(|error| {
                    let error = text::clip(&error, 400);
                    not_run(format!("the tool cannot take these arguments: {error}"))
                })?)
            }
            Handler::Script(engine) => {
                let code = arguments[CODE].as_str().unwrap_or_default().to_owned();
                Admitted::Script { engine: &**engine, code, context: handler_context }
            }
            Handler::External => Admitted::External,
        };
        if let Some(request) = request {
            let answer = context.pausable().approve(&request).await;
            answer.map_err(|refusal| refusal.to_string().trim_end().to_owned())?;
        }
        Ok(admitted)
    }

    /// Returns the files that the caller has seen, if they are tracked.
    fn files_seen(self) -> Option<FilesSeen> {
        match self.origin {
            Origin::Model(log) => Some(log.with_writes(self.scope.extensions().get()?)),
            Origin::Script(files) => files.cloned(),
        }
    }

    /// Validates the call's arguments. If they had to be corrected, the call is updated too.
    fn read_arguments(
        self,
        tool: &Tool,
        call: &mut Cow<'_, ToolCall>,
    ) -> Result<serde_json::Value, String> {
        let arguments = arguments::read(tool, &call.arguments)?;
        if arguments.were_corrected {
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
    let full_stop = if reason.ends_with(['.', '?']) || reason.contains('\n') { "" } else { "." };
    format!("The call was not run: {reason}{full_stop}")
}

fn describe_panic(panic: &(dyn Any + Send), has_started: bool) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    if has_started {
        format!("The tool panicked, and may have done part of its work: {message}")
    } else {
        not_run(format!("preparing it panicked: {message}"))
    }
}
