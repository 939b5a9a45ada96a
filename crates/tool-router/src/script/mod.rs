//! Lets a script call the router's tools.
//!
//! This module knows no scripting language. A [`ScriptEngine`] runs the code, and makes its calls
//! through [`ScriptCalls`], which sends each one down the router's ordinary path or answers it from the
//! log of an earlier run.

mod calls;
mod log;
mod report;
mod tools;
mod value;

use turn_core::{CallContext, Content, ToolCall, ToolOutput, async_trait};

pub(crate) use self::value::{OfferedValue, take_value};
pub use self::{
    calls::{Completion, Interruption, ScriptCalls},
    log::{ScriptLog, ScriptOutcome, StoredValues},
    value::{ScriptValue, content_blocks},
};
use crate::run::Run;

/// Runs the code of a [script tool](crate::Tool::script).
///
/// An engine must be deterministic: given the same code and the same completions in the same order, it
/// must make the same calls. That is how another process continues a script.
#[async_trait]
pub trait ScriptEngine: Send + Sync + 'static {
    /// Runs `code` until it ends or is [interrupted](Interruption), and returns what the model should
    /// see. The router then waits for any calls that are still running, and adds which calls ran.
    async fn run(&self, code: String, calls: &mut ScriptCalls<'_>) -> ToolOutput;
}

/// Runs the script of the call `script`, which `outer` has admitted.
pub(crate) async fn run(
    outer: Run<'_>,
    engine: &dyn ScriptEngine,
    script: ToolCall,
    code: String,
    context: CallContext,
) -> ToolOutput {
    let log = outer.observer.script_log(&script).unwrap_or_default();
    // An earlier process masked those secrets, and this one must still refuse to write their masks.
    if log.has_a_mask() {
        outer.router.secrets.note_masked();
    }
    let scope = outer.scope.for_script();
    let mut calls = ScriptCalls::new(Run { scope: &scope, ..outer }, script, context, log);
    let mut output = engine.run(code, &mut calls).await;
    let report = calls.finish(output.is_error).await;
    output.content.extend(report.map(Content::text));
    output
}
