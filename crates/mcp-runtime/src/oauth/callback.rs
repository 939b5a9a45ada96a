//! Serves the loopback page to which the authorization server redirects the user's browser.

use std::{io, net::Ipv4Addr, pin::pin, time::Duration};

use futures::{StreamExt, stream};
use rmcp::transport::auth::AuthorizationCallback;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use url::Url;

use super::error::LoginError;
use crate::error::truncate_message;

/// Browsers open connections that they never use, so several are served at once, each with a
/// timeout.
const MAX_CONNECTIONS: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: u64 = 64 * 1024;

pub(super) struct Callback {
    listener: TcpListener,
    url: Url,
}

impl Callback {
    pub(super) async fn listen(port: u16) -> Result<Self, LoginError> {
        let listen = async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
            let url = format!("http://{}/callback", listener.local_addr()?);
            Ok(Self { listener, url: url.parse().map_err(io::Error::other)? })
        };
        listen.await.map_err(LoginError::Listen)
    }

    pub(super) fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Waits for the redirect that carries the `state` of the authorization `request`. Any web page
    /// can send the browser here, so other requests are rejected and do not end the wait.
    pub(super) async fn wait_for_response(
        self,
        request: &str,
    ) -> Result<AuthorizationCallback, LoginError> {
        let state = Url::parse(request).ok().and_then(|url| parameter(&url, "state"));
        let state = state.ok_or(LoginError::Exchange("the request has no state".to_owned()))?;
        let requests = stream::poll_fn(|context| self.listener.poll_accept(context).map(Some));
        let requests = requests.map(async |accepted| {
            let (socket, _) = accepted.map_err(LoginError::Listen)?;
            Ok(timeout(REQUEST_TIMEOUT, self.serve(socket, &state)).await.ok().flatten())
        });
        let mut requests = pin!(requests.buffer_unordered(MAX_CONNECTIONS));
        let url = loop {
            match requests.next().await {
                Some(Ok(Some(url))) => break url,
                Some(Err(error)) => return Err(error),
                _ => {}
            }
        };
        if let Some(error) = parameter(&url, "error") {
            let reason = parameter(&url, "error_description").unwrap_or(error);
            return Err(LoginError::Denied(truncate_message(
                &reason.replace(char::is_control, " "),
            )));
        }
        AuthorizationCallback::from_redirect_url(url.as_str())
            .map_err(|error| LoginError::Exchange(error.to_string()))
    }

    /// Responds to one request, and returns its URL if it carries the expected `state`.
    async fn serve(&self, mut socket: TcpStream, state: &str) -> Option<Url> {
        let mut lines = BufReader::new((&mut socket).take(MAX_BYTES)).lines();
        let first = lines.next_line().await.ok()??;
        // Closing a socket with unread headers would reset it before the page is shown.
        while !lines.next_line().await.ok()??.is_empty() {}

        let target = first.strip_prefix("GET ").and_then(|rest| rest.split(' ').next());
        let url = target.and_then(|target| self.url.join(target).ok()).filter(|url| {
            url.path() == self.url.path() && parameter(url, "state").as_deref() == Some(state)
        });
        let (status, text) = match url {
            Some(_) => ("200 OK", "You can close this page and go back to the program."),
            None => ("400 Bad Request", "This is not the answer to the login that is under way."),
        };
        let page = format!(
            "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\n\
             cache-control: no-store\r\nconnection: close\r\n\r\n{text}",
            text.len()
        );
        let _ = socket.write_all(page.as_bytes()).await;
        url
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
