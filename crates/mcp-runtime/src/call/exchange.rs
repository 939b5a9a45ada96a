//! Sends one request for the model, and answers the server's questions until there is a result.

use std::{pin::pin, time::Duration};

use rmcp::{
    ErrorData, ServiceError,
    model::{ClientRequest, ErrorCode, InputRequest, InputResponses, ServerResult},
};
use tokio::time::{Instant, sleep, sleep_until};
use turn_core::CallContext;

use super::{connection::Link, deadline::Deadline, elicitation::elicit};
use crate::{
    error::{RequestError, RequestOutcome},
    transport::{SendPermit, json::numbers, request_error},
};

/// How many times a server may answer one request by asking for more input.
const MAX_ROUNDS: usize = 16;

/// The delay before a request is repeated, if the server returned only state and no question.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The answers and the server's state, with which a request is repeated.
pub(crate) type Continuation = (Option<InputResponses>, Option<String>);

/// The reason that a request has no result.
pub(crate) struct CallError {
    /// The explanation for the model.
    pub(crate) message: String,
    /// Whether the server rejected the tool's name or arguments, as it would after a change.
    pub(crate) may_indicate_change: bool,
}

/// Sends the request that `build_request` returns, and repeats it only if the server asks for more
/// input. `acquire_permit` runs before each send, and can refuse it.
pub(crate) async fn exchange<Permit: Future<Output = Result<SendPermit, String>>>(
    link: &Link,
    context: &CallContext,
    acquire_permit: impl Fn() -> Permit,
    build_request: impl Fn(Continuation) -> ClientRequest,
) -> Result<ServerResult, CallError> {
    let mut continuation = (None, None);
    for round in 0..MAX_ROUNDS {
        let status = if round == 0 { "was not sent" } else { "was not completed" };
        let refused = |reason| CallError::new(format!("The call {status}: {reason}"));
        let permit = acquire_permit().await.map_err(refused)?;
        // Boxing keeps the futures small while many calls wait for a permit.
        let sending = Box::pin(send(link, context, permit.attach_to(build_request(continuation))));
        let required = match sending.await? {
            ServerResult::InputRequiredResult(required) => required,
            result => return Ok(result),
        };
        let mut answers = InputResponses::new();
        for (key, question) in required.input_requests.unwrap_or_default() {
            let InputRequest::Elicitation(question) = question else {
                let reason = "asked for a kind of input that this client does not support";
                return Err(CallError::incomplete(link, reason));
            };
            let answer = elicit(link, question.params, context).await;
            answers.insert(key, serde_json::to_value(answer).unwrap_or_default());
        }
        if answers.is_empty() {
            sleep(POLL_INTERVAL).await;
        }
        let answers = if answers.is_empty() { None } else { Some(answers) };
        continuation = (answers, required.request_state);
    }
    Err(CallError::incomplete(link, "kept asking for more input"))
}

/// Sends `request` once, and waits for its response. Meanwhile, this answers the questions that
/// servers before 2026-07-28 send as requests of their own.
async fn send(
    link: &Link,
    context: &CallContext,
    request: ClientRequest,
) -> Result<ServerResult, CallError> {
    let mut deadline = Deadline::start(link.config.tool_timeout);
    let (call, mut questions) = link.in_flight.register(context.clone());
    let mut response = pin!(link.request(request, Some(&call)));
    let response = loop {
        let (question, mut reply) = tokio::select! {
            biased;
            response = &mut response => break response,
            Some(question) = questions.recv() => question,
            // The deadline is checked first, so that a flood of progress cannot outlast the cap.
            () = sleep_until(deadline.instant()) => {
                return Err(CallError::timed_out(link, &deadline));
            }
            () = call.progress_reported() => {
                deadline.record_progress();
                continue;
            }
        };
        let asked_at = Instant::now();
        tokio::select! {
            response = &mut response => break response,
            answer = elicit(link, *question, context) => drop(reply.send(answer)),
            () = reply.closed() => {}
        }
        deadline.exclude(asked_at.elapsed());
    };
    response.map_err(|error| CallError::from_service_error(link, &error))
}

impl CallError {
    fn new(message: String) -> Self {
        Self { message, may_indicate_change: false }
    }

    fn from_service_error(link: &Link, error: &ServiceError) -> Self {
        let server = &link.name;
        let RequestError { outcome, reason, .. } = request_error::classify(&link.config, error);
        match (outcome, error) {
            (RequestOutcome::NotRun, _) => {
                Self::new(format!("The call was not run by the MCP server `{server}`: {reason}."))
            }
            (RequestOutcome::ErrorResponse, ServiceError::McpError(error)) => {
                Self::error_response(link, error)
            }
            (_, ServiceError::ResponseTooLarge { max_line_length }) => Self::new(format!(
                "The call ran, but its result exceeds the limit of {} MiB and was discarded.",
                max_line_length >> 20
            )),
            _ => Self::unknown_outcome(link, &reason),
        }
    }

    /// An error response is the call's result, so the model receives all of it.
    fn error_response(link: &Link, ErrorData { code, message, data, .. }: &ErrorData) -> Self {
        let mut message = format!(
            "The MCP server `{}` answered with an error: {message} (error {})",
            link.name, code.0
        );
        if let Some(data) = data {
            message.extend(["\n", &numbers::to_string(data)]);
        }
        let may_indicate_change =
            [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND].contains(code);
        Self { message, may_indicate_change }
    }

    fn timed_out(link: &Link, deadline: &Deadline) -> Self {
        let mut error = Self::unknown_outcome(link, &deadline.describe_timeout());
        error.message +=
            " To allow more time, the user can raise `tool_timeout_sec` for this server.";
        error
    }

    fn unknown_outcome(link: &Link, reason: &str) -> Self {
        Self::new(format!(
            "The call was sent to the MCP server `{}`, but {reason}. Its outcome is unknown: it \
             may have run. Check before you repeat it.",
            link.name
        ))
    }

    fn incomplete(link: &Link, reason: &str) -> Self {
        Self::new(format!("The call was not completed: the MCP server `{}` {reason}.", link.name))
    }
}
