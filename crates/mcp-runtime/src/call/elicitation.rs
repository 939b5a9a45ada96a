//! Passes a server's questions to the user during a call. MCP calls this elicitation.

use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::{Map, Value};
use turn_core::{CallContext, async_trait};

use super::connection::Link;
use crate::transport::declined;

/// Answers the questions that servers ask during a call.
#[async_trait]
pub trait Elicitor: Send + Sync + 'static {
    /// Returns the user's answer to `question`.
    ///
    /// `context` belongs to the call that caused the question, so its Turn's data can identify the
    /// session. The call's timeout is paused meanwhile. The future is dropped if the call or the
    /// question is cancelled.
    async fn answer(&self, question: Question, context: &CallContext) -> Answer;
}

/// A form that a server asks the user to fill in.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Question {
    /// The server's name.
    pub server: String,
    /// The question. It comes from the server, so display it only as plain text.
    pub message: String,
    /// The JSON Schema of the answer, which is an object of simple values.
    pub schema: Value,
}

/// The user's answer to a [`Question`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The user entered these values. An omitted field gets the schema's default, if it has one.
    Accept(Map<String, Value>),
    /// The user declined to answer.
    Decline,
    /// The user dismissed the question.
    Cancel,
}

/// Asks the user a server's question. It is declined if there is no [`Elicitor`], or if it is not a
/// form.
pub(super) async fn elicit(
    link: &Link,
    params: ElicitRequestParams,
    context: &CallContext,
) -> ElicitResult {
    let Some(elicitor) = &link.elicitor else { return declined() };
    let ElicitRequestParams::FormElicitationParams { message, requested_schema, .. } = params
    else {
        return declined();
    };
    let schema = serde_json::to_value(requested_schema).unwrap_or_default();
    let question = Question { server: link.name.to_string(), message, schema: schema.clone() };
    match elicitor.answer(question, context).await {
        Answer::Accept(mut values) => {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = field.get("default") {
                    values.entry(name).or_insert_with(|| default.clone());
                }
            }
            ElicitResult::new(ElicitationAction::Accept).with_content(values.into())
        }
        Answer::Decline => declined(),
        Answer::Cancel => ElicitResult::new(ElicitationAction::Cancel),
    }
}
