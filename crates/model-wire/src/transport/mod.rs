//! Sends requests over HTTP, and reads the responses within limits on size and time.

mod body;
mod endpoint;
pub(crate) mod headers;
mod local_server;
pub(crate) mod stream;

pub(crate) use self::{
    body::Body,
    endpoint::{Endpoint, host},
    local_server::LocalServer,
};
