//! Classifies an `rmcp` error by what it means for a request and for its connection.

use std::io;

use rmcp::{ErrorData, ServiceError, transport::DynamicTransportError};

use crate::{
    config::ServerConfig,
    error::{RequestError, RequestOutcome, StartErrorKind, root_cause, truncate_message},
};

/// Classifies the error with which a request failed.
pub(crate) fn classify(config: &ServerConfig, error: &ServiceError) -> RequestError {
    let (outcome, is_fatal, reason) = match error {
        ServiceError::TransportSend(error) => return classify_transport(config, error),
        ServiceError::TransportClosed => {
            (RequestOutcome::Unknown, true, "the connection closed".into())
        }
        #[cfg(feature = "http")]
        ServiceError::McpError(error)
            if config.as_http().is_some()
                && let Some(outcome) = super::http::request_error::lost_session(error) =>
        {
            (outcome, true, describe(error))
        }
        ServiceError::McpError(error) => (RequestOutcome::ErrorResponse, false, describe(error)),
        ServiceError::ResponseTooLarge { max_line_length } => {
            let limit = max_line_length >> 20;
            (
                RequestOutcome::Unknown,
                false,
                format!("its response exceeds the limit of {limit} MiB"),
            )
        }
        other => (RequestOutcome::Unknown, false, root_cause(other)),
    };
    RequestError { kind: StartErrorKind::Transient, outcome, is_fatal, reason }
}

/// Classifies a failure to send a message.
#[cfg_attr(not(feature = "http"), expect(unused_variables))]
pub(crate) fn classify_transport(
    config: &ServerConfig,
    error: &DynamicTransportError,
) -> RequestError {
    #[cfg(feature = "http")]
    if let (Some(error), Some(http)) = (error.error.downcast_ref(), config.as_http()) {
        return super::http::request_error::classify(error, http);
    }
    let reason = match error.error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => "it closed the connection".to_owned(),
        _ => root_cause(error.error.as_ref()),
    };
    RequestError {
        kind: StartErrorKind::Transient,
        outcome: RequestOutcome::Unknown,
        is_fatal: true,
        reason,
    }
}

fn describe(error: &ErrorData) -> String {
    format!("{} (error {})", truncate_message(&error.message), error.code.0)
}
