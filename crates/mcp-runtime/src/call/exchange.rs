//! Takes one request of the model to its result, through any questions that the server asks.

use std::{pin::pin, time::Duration};

use rmcp::{
    ServiceError,
    model::{ClientRequest, ErrorCode, InputRequest, InputResponses, ServerResult},
};
use tokio::time::{Instant, sleep, sleep_until};
use turn_core::CallContext;

use super::{connection::Link, elicitation::elicit};
use crate::{
    error::{RequestError, RequestOutcome},
    transport::{SendPermit, request_error},
};

/// How often a server may send one request back for more input.
const MAX_ROUNDS: usize = 16;

/// The pause before repeating a request that came back with no question, only state.
const POLL: Duration = Duration::from_millis(100);

/// The answers and the state to repeat a request with.
pub(crate) type Continuation = (Option<InputResponses>, Option<String>);

/// Why there is no result, in words for the model.
pub(crate) struct CallError {
    pub(crate) message: String,
    pub(crate) may_indicate_change: bool,
}

/// `admit` runs before each sending. A request is repeated only when the server asks for that.
pub(crate) async fn exchange<Admitted: Future<Output = Result<SendPermit, String>>>(
    link: &Link,
    context: &CallContext,
    admit: impl Fn() -> Admitted,
    request: impl Fn(Continuation) -> ClientRequest,
) -> Result<ServerResult, CallError> {
    let mut continuation = (None, None);
    for round in 0..MAX_ROUNDS {
        let what = if round == 0 { "was not sent" } else { "was not completed" };
        let refused = |reason| CallError::new(format!("The call {what}: {reason}"));
        let permit = admit().await.map_err(refused)?;
        // The box keeps the calls that wait for a permit small.
        let sending = Box::pin(send(link, context, permit.attach_to(request(continuation))));
        let wanted = match sending.await? {
            ServerResult::InputRequiredResult(wanted) => wanted,
            result => return Ok(result),
        };
        let mut answers = InputResponses::new();
        for (key, question) in wanted.input_requests.unwrap_or_default() {
            let InputRequest::Elicitation(question) = question else {
                return Err(CallError::unfinished(link, "asked for input that we do not offer"));
            };
            let answer =
                elicit((&link.name, link.elicitor.as_deref()), question.params, context).await;
            answers.insert(key, serde_json::to_value(answer).unwrap_or_default());
        }
        if answers.is_empty() {
            sleep(POLL).await;
        }
        continuation = (Some(answers).filter(|it| !it.is_empty()), wanted.request_state);
    }
    Err(CallError::unfinished(link, "kept asking for more input"))
}

/// Sends once, and meanwhile answers the questions that older servers ask as requests.
async fn send(
    link: &Link,
    context: &CallContext,
    request: ClientRequest,
) -> Result<ServerResult, CallError> {
    let limit = link.config.tool_timeout;
    let mut deadline = Instant::now() + limit;
    let (call, mut questions) = link.in_flight.register(context.clone());
    let mut response = pin!(link.request(request, Some(&call)));
    let response = loop {
        let (question, mut reply) = tokio::select! {
            biased;
            response = &mut response => break response,
            Some(asked) = questions.recv() => asked,
            () = sleep_until(deadline) => {
                return Err(CallError::unknown(link, &format!("no answer came within {limit:?}")));
            }
        };
        let asked_at = Instant::now();
        tokio::select! {
            response = &mut response => break response,
            answer = elicit((&link.name, link.elicitor.as_deref()), *question, context) => drop(reply.send(answer)),
            () = reply.closed() => {}
        }
        deadline += asked_at.elapsed();
    };
    response.map_err(|error| CallError::from_service_error(link, &error))
}

impl CallError {
    fn new(message: String) -> Self {
        Self { message, may_indicate_change: false }
    }

    fn from_service_error(link: &Link, error: &ServiceError) -> Self {
        let (server, RequestError { outcome, reason, .. }) =
            (&link.name, request_error::classify(&link.config, error));
        match (outcome, error) {
            (RequestOutcome::NotRun, _) => {
                Self::new(format!("The call was not run by the MCP server `{server}`: {reason}."))
            }
            (RequestOutcome::ErrorResponse, ServiceError::McpError(error)) => Self {
                message: format!("The MCP server `{server}` answered with an error: {reason}"),
                may_indicate_change: [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND]
                    .contains(&error.code),
            },
            (_, ServiceError::ResponseTooLarge { max_line_length }) => Self::new(format!(
                "The call ran, but its result is past the limit of {} MiB and was dropped.",
                max_line_length >> 20
            )),
            _ => Self::unknown(link, &reason),
        }
    }

    fn unknown(link: &Link, reason: &str) -> Self {
        Self::new(format!(
            "The call went to the MCP server `{}`, but {reason}. Its outcome is unknown: it may \
             have run. Check before you repeat it.",
            link.name
        ))
    }

    fn unfinished(link: &Link, reason: &str) -> Self {
        Self::new(format!("The call was not completed: the MCP server `{}` {reason}.", link.name))
    }
}
