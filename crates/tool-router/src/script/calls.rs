//! Runs the calls of one script, or answers them from its log.

use std::{collections::VecDeque, fmt, future::pending, pin::pin};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Either, select},
    stream::FuturesUnordered,
};
use turn_core::{CallContext, ToolCall, ToolOutput, ToolSpec};

use super::{
    ScriptLog, ScriptOutcome, ScriptValue, StoredValues,
    report::{self, Ending},
    tools::{note_seen, offered_names, real_name},
};
use crate::{
    Effects, FilesSeen, Tool,
    run::{MAX_CONCURRENT_CALLS, Origin, Run},
};

/// How many waiting calls a paused script asks about at once. It asks about the rest when it gets there.
const MAX_QUESTIONS: usize = 100;

/// The calls of one running script.
///
/// An [engine](crate::ScriptEngine) alternates between two things. It lets the script compute until
/// that waits, and passes on each call with [`push`](Self::push). It then takes one completion from
/// [`next`](Self::next), and gives it to the script.
///
/// Calls start in the order that they were pushed. Consecutive calls of
/// [concurrent](crate::Tool::concurrent) tools run together, up to 16 at a time. No call starts while
/// a result is waiting for the script, so a script that fails on that result starts no more.
pub struct ScriptCalls<'a> {
    run: Run<'a>,
    script: ToolCall,
    context: CallContext,
    /// What earlier runs did, followed by what this run has done.
    log: ScriptLog,
    /// How many calls the script has pushed in this run.
    pushed: usize,
    /// How many of the log's outcomes the script has received in this run.
    delivered: usize,
    /// The calls that have not started, each with its index.
    queue: VecDeque<(usize, ToolCall)>,
    /// The calls that have started. One that is paused has no outcome.
    running: FuturesUnordered<BoxFuture<'a, Option<ScriptOutcome>>>,
    /// Whether the call that started last must run alone.
    is_exclusive: bool,
    /// Whether each call in the log had its outcome when this run began.
    is_answered: Vec<bool>,
    /// The files that the script has seen, if they are tracked.
    files_seen: Option<FilesSeen>,
    /// How many of the log's outcomes `files_seen` includes.
    outcomes_in_files_seen: usize,
    interruption: Option<Interruption>,
}

/// The result of one call, for its script.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Completion {
    /// The call's index: 0 for the first one that was pushed, and so on.
    pub index: usize,
    /// What the script receives.
    pub value: ScriptValue,
}

/// The reason that a script cannot go on. The message is for the model.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Interruption {
    /// The Turn was cancelled.
    #[error("the turn was cancelled")]
    Cancelled,
    /// The turn is being paused. The script runs again when the turn continues.
    #[error("a call waits for the user's approval")]
    Paused,
    /// A call was refused or failed after the user had sent a steer.
    #[error("the user has sent a message, and a call has failed since")]
    Steered,
    /// An earlier process died while a call was running.
    #[error("the session was interrupted during a call, whose outcome is unknown")]
    UnknownOutcome,
    /// The script did not make the same calls as before it was interrupted.
    #[error(
        "it was run again after an interruption, and took another path. It did not repeat this call, \
         which it had made before: {expected}"
    )]
    Diverged {
        /// The call that the log has.
        expected: String,
    },
}

impl<'a> ScriptCalls<'a> {
    pub(super) fn new(
        run: Run<'a>,
        script: ToolCall,
        context: CallContext,
        log: ScriptLog,
    ) -> Self {
        let mut is_answered = vec![false; log.calls.len()];
        for outcome in &log.outcomes {
            if let Some(is_answered) = is_answered.get_mut(outcome.index) {
                *is_answered = true;
            }
        }
        Self {
            run: Run { origin: Origin::Script(None), ..run },
            files_seen: context.extensions().get().cloned(),
            outcomes_in_files_seen: 0,
            script,
            context,
            log,
            pushed: 0,
            delivered: 0,
            queue: VecDeque::new(),
            running: FuturesUnordered::new(),
            is_exclusive: false,
            is_answered,
            interruption: None,
        }
    }

    /// Returns the context of the script's own call. Its key is the same in every run of the script.
    pub fn context(&self) -> &CallContext {
        &self.context
    }

    /// Returns when the script first started, in milliseconds since 1970.
    pub fn started_at(&self) -> u64 {
        self.log.started_at
    }

    /// Returns the values that earlier scripts stored.
    pub fn stored(&self) -> &StoredValues {
        &self.log.stored
    }

    /// Returns the names of the tools that the script was offered, sorted. They are the same in every
    /// run, so a continued script may find that one has changed or is gone.
    pub fn tool_names(&self) -> Vec<String> {
        let mut names: Vec<_> = offered_names(self.run.router).map(str::to_owned).collect();
        names.sort_unstable();
        names
    }

    /// Returns a function that looks up a tool's spec for the script, from any thread.
    ///
    /// The model may learn a deferred tool's definition this way, so each lookup is
    /// [reported](Effects::tools_seen). A later Step then tells the model if that tool has changed.
    pub fn spec_lookup(&self) -> impl Fn(&str) -> Option<ToolSpec> + Send + Sync + use<> {
        let (router, context) = (self.run.router.clone(), self.context.clone());
        move |name| {
            note_seen(&router, name, &context);
            router.current_spec(name)
        }
    }

    /// Adds a call with these JSON `arguments`. It starts during a later [`next`](Self::next).
    ///
    /// The name may have `_` in place of `-`, which few languages allow, if that can mean only one tool.
    pub fn push(&mut self, name: &str, arguments: String) {
        let index = self.pushed;
        self.pushed += 1;
        let name = real_name(self.run.router, name);
        note_seen(self.run.router, name, &self.context);
        let call = ToolCall::new(format!("{}/{}", self.script.id, index + 1), name, arguments);
        if self.log.calls.get(index).is_some_and(|logged| !self.is_same_call(logged, &call)) {
            self.diverge_at(index);
        } else if self.is_answered.get(index) != Some(&true) {
            self.queue.push_back((index, call));
        }
    }

    /// Returns the next result for the script, or `None` if it has received one for every call.
    ///
    /// # Errors
    ///
    /// Returns an [`Interruption`] if the script must stop.
    pub async fn next(&mut self) -> Result<Option<Completion>, Interruption> {
        loop {
            if self.context.turn().cancellation().is_cancelled() {
                return Err(Interruption::Cancelled);
            }
            if let Some(interruption) = &self.interruption {
                return Err(interruption.clone());
            }
            match self.log.outcomes.get(self.delivered) {
                Some(outcome) if outcome.index < self.pushed => {
                    self.delivered += 1;
                    return Ok(Some(Completion {
                        index: outcome.index,
                        value: outcome.value.clone(),
                    }));
                }
                // The log has a call that the script should have made by now.
                _ if self.pushed < self.log.calls.len() => self.diverge_at(self.pushed),
                _ if !self.log.unknown.is_empty() => return Err(Interruption::UnknownOutcome),
                _ if self.must_yield_to_the_user() => return Err(Interruption::Steered),
                _ => {
                    self.start_queued_calls();
                    let Some(outcome) = self.running.next().await else { return Ok(None) };
                    self.add_outcome(outcome);
                }
            }
        }
    }

    /// Waits for `work`, such as the script's computing, and lets the running calls go on meanwhile.
    ///
    /// # Errors
    ///
    /// Returns [`Interruption::Cancelled`] and drops `work` if the Turn is cancelled first.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Interruption> {
        let turn = self.context.turn().clone();
        let work = pin!(turn.unless_cancelled(work));
        let run_calls = pin!(async {
            self.wait_for_running_calls().await;
            pending::<T>().await
        });
        match select(work, run_calls).await {
            Either::Left((outcome, _)) => outcome.map_err(|_| Interruption::Cancelled),
            Either::Right((never, _)) => Ok(never),
        }
    }

    /// Ends the script. Returns what the model should be told about its calls.
    pub(super) async fn finish(mut self, has_failed: bool) -> Option<String> {
        self.wait_for_running_calls().await;
        if self.interruption == Some(Interruption::Paused) {
            self.ask_in_advance().await;
        }
        Effects::report(&self.context, |effects| {
            for outcome in &self.log.outcomes {
                effects.tools_loaded.extend_from_slice(&outcome.effects.tools_loaded);
                // The model knows that its script wrote these files, but has not seen their text.
                for mut file in outcome.effects.files_written.iter().cloned() {
                    file.view.forget_text();
                    effects.files_written.push(file);
                }
            }
        });
        let ending = if self.context.turn().cancellation().is_cancelled() {
            Ending::Cancelled
        } else if has_failed {
            Ending::Failed
        } else {
            Ending::Succeeded
        };
        report::report(&self.log, ending)
    }

    /// A log holds arguments with their secrets masked.
    fn is_same_call(&self, logged: &ToolCall, call: &ToolCall) -> bool {
        let masked = || {
            let mut arguments = call.arguments.clone();
            self.run.router.secrets.redact_json(&mut arguments);
            arguments
        };
        logged.name == call.name
            && (logged.arguments == call.arguments || logged.arguments == masked())
    }

    fn diverge_at(&mut self, index: usize) {
        let expected = self.log.calls.get(index).map(report::describe).unwrap_or_default();
        self.interruption.get_or_insert(Interruption::Diverged { expected });
    }

    /// Whether the script must stop before its next call, because the user has sent a steer and the
    /// last call failed.
    ///
    /// A user who refuses a call and says why does not want to be asked about the next hundred. A
    /// steer also ends the wait for a slow command, so later ones would fail in the same way.
    fn must_yield_to_the_user(&self) -> bool {
        self.context.is_steered()
            && !self.queue.is_empty()
            && self.log.outcomes.last().is_some_and(|outcome| outcome.value.is_error)
    }

    fn start_queued_calls(&mut self) {
        if self.running.is_empty() {
            self.update_files_seen();
        }
        while let Some((_, call)) = self.queue.front() {
            let is_concurrent = self.run.find(&call.name).is_some_and(Tool::is_concurrent);
            let may_join =
                is_concurrent && !self.is_exclusive && self.running.len() < MAX_CONCURRENT_CALLS;
            if !self.running.is_empty() && !may_join {
                return;
            }
            self.is_exclusive = !is_concurrent;
            if let Some((index, call)) = self.take_queued_call() {
                self.running.push(run_call(self.run, self.files_seen.clone(), index, call).boxed());
            }
        }
    }

    /// Takes the next call from the queue, and adds it to the log if it is new.
    fn take_queued_call(&mut self) -> Option<(usize, ToolCall)> {
        let (index, call) = self.queue.pop_front()?;
        if index == self.log.calls.len() {
            self.run.observer.script_called(&self.script, &call);
            self.log.calls.push(call.clone());
        }
        Some((index, call))
    }

    /// Adds the files of the outcomes so far. Running calls share the value, and updating it while they
    /// do would copy all of it.
    fn update_files_seen(&mut self) {
        if let Some(files) = &mut self.files_seen {
            for outcome in &self.log.outcomes[self.outcomes_in_files_seen..] {
                files.apply(&outcome.effects);
            }
            self.outcomes_in_files_seen = self.log.outcomes.len();
        }
    }

    fn add_outcome(&mut self, outcome: Option<ScriptOutcome>) {
        match outcome {
            Some(outcome) => self.log.outcomes.push(outcome),
            None => self.interruption = Some(Interruption::Paused),
        }
    }

    async fn wait_for_running_calls(&mut self) {
        while let Some(outcome) = self.running.next().await {
            self.add_outcome(outcome);
        }
    }

    /// Asks for the approvals of the calls that wait behind a paused one, and runs none of them.
    async fn ask_in_advance(&mut self) {
        for _ in 0..MAX_QUESTIONS {
            let Some((_, call)) = self.take_queued_call() else { return };
            self.run.ask_in_advance(&[&call]).await;
        }
    }
}

impl fmt::Debug for ScriptCalls<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptCalls").field("script", &self.script.id).finish_non_exhaustive()
    }
}

/// Runs one call down the ordinary path. Returns `None` if it is paused.
async fn run_call(
    run: Run<'_>,
    files: Option<FilesSeen>,
    index: usize,
    call: ToolCall,
) -> Option<ScriptOutcome> {
    let run = Run { origin: Origin::Script(files.as_ref()), ..run };
    let (result, mut effects) = run.run_one(&call).await?;
    run.observer.finished(&call, &result, effects.clone());
    // Nothing is awaited once the result is final, so outcomes keep the order of their records.
    match run.observer.release(&call, run.scope).await {
        Ok(()) => Some(ScriptOutcome::new(index, &result.output, effects)),
        Err(_) if run.observer.is_paused(&call) => None,
        Err(message) => {
            effects.withhold_result();
            Some(ScriptOutcome::new(index, &ToolOutput::error(message), effects))
        }
    }
}
