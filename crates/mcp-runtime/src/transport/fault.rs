//! What an error of `rmcp` means for a request and for its connection.

use std::io;

use rmcp::{ErrorData, ServiceError, transport::DynamicTransportError};

use crate::{
    config::ServerConfig,
    error::{Fate, Fault, StartErrorKind, clip, root_cause},
};

pub(crate) fn of(config: &ServerConfig, error: &ServiceError) -> Fault {
    let (fate, is_fatal, reason) = match error {
        ServiceError::TransportSend(error) => return of_transport(config, error),
        ServiceError::TransportClosed => (Fate::Unknown, true, "the connection closed".into()),
        #[cfg(feature = "http")]
        ServiceError::McpError(error)
            if config.as_http().is_some()
                && let Some(fate) = super::http::fault::lost_session(error) =>
        {
            (fate, true, describe(error))
        }
        ServiceError::McpError(error) => (Fate::Answered, false, describe(error)),
        ServiceError::ResponseTooLarge { max_line_length } => {
            let limit = max_line_length >> 20;
            (Fate::Unknown, false, format!("its answer is past the limit of {limit} MiB"))
        }
        other => (Fate::Unknown, false, root_cause(other)),
    };
    Fault { kind: StartErrorKind::Passing, fate, is_fatal, reason }
}

#[cfg_attr(not(feature = "http"), expect(unused_variables))]
pub(crate) fn of_transport(config: &ServerConfig, error: &DynamicTransportError) -> Fault {
    #[cfg(feature = "http")]
    if let (Some(error), Some(http)) = (error.error.downcast_ref(), config.as_http()) {
        return super::http::fault::of(error, http);
    }
    let reason = match error.error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => "it closed the connection".to_owned(),
        _ => root_cause(error.error.as_ref()),
    };
    Fault { kind: StartErrorKind::Passing, fate: Fate::Unknown, is_fatal: true, reason }
}

fn describe(error: &ErrorData) -> String {
    format!("{} (error {})", clip(&error.message), error.code.0)
}
