//! Passes calls and results between a script's thread and the router.

use std::sync::Arc;

use tool_router::{Effects, Interruption, ScriptCalls, ScriptEngine};
use turn_core::{Content, ToolOutput, async_trait};

use crate::{
    Limits,
    host::Host,
    limits::{MAX_CODE_BYTES, size},
    vm::Status,
    worker::Worker,
};

const NEVER_SETTLES: &str = "it waits for a promise that nothing will settle";

pub(crate) struct JavaScript {
    pub(crate) limits: Limits,
}

#[async_trait]
impl ScriptEngine for JavaScript {
    async fn run(&self, code: String, calls: &mut ScriptCalls<'_>) -> ToolOutput {
        let host = Arc::new(Host::new(self.limits, calls));
        let outcome = run_to_end(code, &host, calls).await;
        let mut content = host.take_output();
        match &outcome {
            Ok(()) => {
                Effects::report(calls.context(), |effects| effects.stored = host.take_stored());
                if content.is_empty() {
                    content.push(Content::text("The script finished, and printed nothing."));
                }
            }
            // The failure comes first, since the first line of a result is what people are shown.
            Err(failure) => {
                // A full stop ends the first line, unless that ends with its own punctuation.
                let (first_line, rest) =
                    failure.split_at(failure.find('\n').unwrap_or(failure.len()));
                let full_stop = if first_line.ends_with(['.', '?', '!', ':']) { "" } else { "." };
                let heading = if content.is_empty() { "" } else { "\nIts output so far:" };
                content.insert(
                    0,
                    Content::text(format!(
                        "The script failed: {first_line}{full_stop}{rest}{heading}"
                    )),
                );
            }
        }
        ToolOutput { content, is_error: outcome.is_err() }
    }
}

/// Runs the script until it has returned and every call has finished, even one that it did not await.
///
/// The script receives one result at a time, and computes until it waits again. So what it does depends
/// only on the order of the results, which the journal records.
async fn run_to_end(
    code: String,
    host: &Arc<Host>,
    calls: &mut ScriptCalls<'_>,
) -> Result<(), String> {
    if code.len() > MAX_CODE_BYTES {
        return Err(format!("its code is longer than the limit of {}", size(MAX_CODE_BYTES)));
    }
    let mut worker = Worker::start(code, host.clone())?;
    let explain = |interruption: Interruption| interruption.to_string();
    loop {
        let status = calls.wait_for(worker.status()).await.map_err(explain)??;
        for (name, arguments) in host.take_calls() {
            calls.push(&name, arguments);
        }
        match (calls.next().await.map_err(explain)?, status) {
            (Some(completion), _) => worker.send(completion),
            (None, Status { unhandled: Some(error), .. }) => {
                return Err(format!("a promise that it did not await was rejected: {error}"));
            }
            (None, Status { has_returned: true, .. }) => return Ok(()),
            (None, _) => return Err(NEVER_SETTLES.to_owned()),
        }
    }
}
