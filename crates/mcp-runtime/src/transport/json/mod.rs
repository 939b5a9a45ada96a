//! Rewrites the JSON text of a message, so that `rmcp` can parse it without losing anything.

pub(crate) mod numbers;
mod repair;
pub(crate) mod task_support;
mod tokens;

/// Applies every rewrite in this module to a message from a server.
pub(super) fn prepare(message: &str) -> String {
    let message = repair::repair(message);
    // Numbers must be protected first, because the last step may parse the message.
    let message = numbers::protect_in_message(message);
    task_support::mark_task_only_tools(message)
}
