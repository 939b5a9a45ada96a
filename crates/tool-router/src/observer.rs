//! The hooks through which a loop takes part in each call.

use std::sync::Arc;

use turn_core::{CallContext, CallScope, ToolCall, ToolOutput, ToolResult, async_trait};

use crate::{Effects, ScriptLog};

/// Takes part in calls, as a journal, a hook or a display does. `()` does nothing.
///
/// The methods are listed in the order that a call passes through them. The calls that a
/// [script](crate::Tool::script) makes pass through the same ones. The last four concern only scripts.
#[async_trait]
pub trait CallObserver: Sync {
    /// Returns the result of an [external](crate::Tool::external) call, if one has been supplied. The
    /// call has run by then, so it goes straight to [`revise`](Self::revise), whatever has become of
    /// its tool.
    fn supplied_result(&self, _call: &ToolCall) -> Option<ToolOutput> {
        None
    }

    /// Inspects a call whose arguments fit its tool, before the user is asked. Cancelling the Turn
    /// drops the future.
    ///
    /// # Errors
    ///
    /// Return a reason to refuse the call. The model receives it as the call's result.
    async fn review(&self, _call: &ToolCall) -> Result<Review, String> {
        Ok(Review::default())
    }

    /// Adjusts the context that the call's handler receives, for example to set its
    /// [key](CallContext::with_key).
    fn context(&self, _call: &ToolCall, context: CallContext) -> CallContext {
        context
    }

    /// Whether the call must be left without a result, because its turn is being paused. If this is
    /// true of a call that a script made, it must be true of the script's own call too.
    fn is_paused(&self, _call: &ToolCall) -> bool {
        false
    }

    /// Called just before a call is run or refused, unless the Turn is already cancelled. The call has
    /// the arguments that the tool will receive, such as `20` where the model wrote `"20"`.
    ///
    /// # Errors
    ///
    /// Return a reason to refuse the call.
    fn starting(&self, _call: &ToolCall) -> Result<(), String> {
        Ok(())
    }

    /// Called in place of [`starting`](Self::starting) for a call of an [external](crate::Tool::external)
    /// tool. The call must be [paused](Self::is_paused) from now on, until its result is supplied.
    ///
    /// # Errors
    ///
    /// Return a reason to refuse the call.
    fn hand_out(&self, _call: &ToolCall) -> Result<(), String> {
        Err("its tool runs elsewhere, and only a session can wait for that".to_owned())
    }

    /// Waits until the call's start has been stored. Cancelling the Turn drops the future.
    ///
    /// # Errors
    ///
    /// Return a reason to refuse the call.
    async fn stored(&self) -> Result<(), String> {
        Ok(())
    }

    /// Receives a message for the user, such as that a call's changes cannot be undone.
    fn warn(&self, _message: String) {}

    /// Receives what the handler returned or panicked with, before it is masked and cut, and returns
    /// what the model should see. If that no longer contains the handler's text, the call's
    /// [result counts as withheld](Effects::withhold_result).
    async fn revise(&self, _call: &ToolCall, output: ToolOutput) -> ToolOutput {
        output
    }

    /// Receives the masked text of a result that is too long to show. To let the model
    /// [read the rest](crate::read_result), keep the text and return a key for it. The key comes back
    /// in the call's [effects](Effects::whole_result).
    fn keep_whole_text(&self, _text: Arc<String>) -> Option<u64> {
        None
    }

    /// Called once for every call that gets a result, whether or not it ran.
    fn finished(&self, _call: &ToolCall, _result: &ToolResult, _effects: Effects) {}

    /// Called each time that a script is about to run, just before [`starting`](Self::starting).
    fn script_starting(&self, _script: &ToolCall) {}

    /// Returns what the script of this call has done so far, if it has started in this process or in an
    /// earlier one. The calls in the log are answered from it, and not run again.
    fn script_log(&self, _script: &ToolCall) -> Option<ScriptLog> {
        None
    }

    /// Receives a call that `script` has made and that is not in its log, before anything else is done
    /// with it. The call's id is the script's, a slash, and its number, which is counted from 1.
    fn script_called(&self, _script: &ToolCall, _call: &ToolCall) {}

    /// Waits until a script may receive the result of its call, which has
    /// [`finished`](Self::finished). To ask the user, use the script's `scope`.
    ///
    /// # Errors
    ///
    /// Return the message that the script receives instead. If the call is now
    /// [paused](Self::is_paused), the script receives nothing.
    async fn release(&self, _call: &ToolCall, _scope: &CallScope) -> Result<(), String> {
        Ok(())
    }
}

impl CallObserver for () {}

/// An observer's decision about a call that is about to run. The default lets it run unchanged.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Review {
    /// Replacement arguments. They are validated like the model's, and an approval shows them.
    pub arguments: Option<String>,
    /// A reason to ask the user, whether or not the tool needs approval.
    pub ask: Option<String>,
    /// Text to add to the call's result if it runs.
    pub note: Option<String>,
}
