//! A transport with one message per line, which inspects each line before `rmcp` does.
//!
//! `rmcp` tries to parse a tool's result as fifteen other types first, and formats an error for
//! each. That adds a tenth to the work of a Step, so plain tool results are parsed here. Every
//! other line is [prepared](json::prepare) and forwarded to `rmcp` in its original order.

use std::{
    future::poll_fn,
    io::{self, Cursor},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use rmcp::{
    RoleClient,
    model::{
        CallToolResult, ClientJsonRpcMessage, ContentBlock, JsonRpcMessage, JsonRpcVersion2_0,
        MetaObject, RequestId, ResultType, ServerJsonRpcMessage, ServerResult,
    },
    transport::{Transport, async_rw::AsyncRwTransport},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufReader, ReadBuf};

use super::json;

/// The capacity of a pipe.
const BUFFER_SIZE: usize = 64 * 1024;

pub(crate) struct LineTransport<R: AsyncRead + Unpin, W: AsyncWrite> {
    inner: AsyncRwTransport<RoleClient, LineFilter<R>, W>,
    parsed_result: ResultSlot,
}

/// Passes a parsed result from the [`LineFilter`] to the transport, bypassing `rmcp`.
type ResultSlot = Arc<Mutex<Option<ServerJsonRpcMessage>>>;

impl<R: AsyncRead + Send + Unpin, W: AsyncWrite + Send + Unpin + 'static> LineTransport<R, W> {
    /// Creates a transport on which a request fails if its response is longer than `max_bytes`.
    pub(crate) fn new(output: R, input: W, max_bytes: usize) -> Self {
        let parsed_result = ResultSlot::default();
        let filter = LineFilter {
            source: BufReader::with_capacity(BUFFER_SIZE, output),
            max_bytes,
            line: Vec::new(),
            is_too_long: false,
            forwarded: Cursor::default(),
            parsed_result: parsed_result.clone(),
        };
        let inner = AsyncRwTransport::new(filter, input).with_max_line_length(max_bytes);
        Self { inner, parsed_result }
    }
}

impl<R, W> Transport<RoleClient> for LineTransport<R, W>
where
    R: AsyncRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    // This is cancel-safe: the inner `receive` is, and a result is taken in the poll that parsed
    // it.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let mut parsed = pin!(self.inner.receive());
        poll_fn(|context| match parsed.as_mut().poll(context) {
            Poll::Pending => {
                self.parsed_result.lock().take().map_or(Poll::Pending, |it| Some(it).into())
            }
            ready => ready,
        })
        .await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}

/// The reader that `rmcp` reads from. `rmcp` reads again only after it has handled every complete
/// line, so a result that is parsed here never overtakes an earlier message.
struct LineFilter<R> {
    source: BufReader<R>,
    max_bytes: usize,
    /// The incomplete line.
    line: Vec<u8>,
    /// Whether the current line exceeds `max_bytes`. It is then forwarded unchanged, and `rmcp`
    /// fails its request.
    is_too_long: bool,
    /// The bytes that are being forwarded to `rmcp`.
    forwarded: Cursor<Vec<u8>>,
    parsed_result: ResultSlot,
}

impl<R: AsyncRead + Unpin> AsyncRead for LineFilter<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { source, max_bytes, line, is_too_long, forwarded, parsed_result } =
            self.get_mut();
        while forwarded.position() == forwarded.get_ref().len() as u64 {
            *forwarded = Cursor::default();
            let bytes = ready!(Pin::new(&mut *source).poll_fill_buf(context))?;
            if bytes.is_empty() {
                break;
            }
            let end = memchr::memchr(b'\n', bytes);
            let length = end.map_or(bytes.len(), |end| end + 1);
            line.extend_from_slice(&bytes[..length]);
            Pin::new(&mut *source).consume(length);

            if *is_too_long || line.len() > *max_bytes {
                *forwarded = Cursor::new(std::mem::take(line));
                *is_too_long = end.is_none();
            } else if end.is_some() {
                let message =
                    json::prepare(&String::from_utf8_lossy(std::mem::take(line).trim_ascii_end()));
                if let Some(result) = parse_tool_result(&message) {
                    *parsed_result.lock() = Some(result);
                    return Poll::Pending;
                }
                *forwarded = Cursor::new((message + "\n").into_bytes());
            }
        }
        Pin::new(forwarded).poll_read(context, buffer)
    }
}

/// Parses `line` if it is a complete tool result with only the usual fields.
fn parse_tool_result(line: &str) -> Option<ServerJsonRpcMessage> {
    // `serde` would also accept an array as a struct.
    if !line.starts_with('{') {
        return None;
    }
    let Response { id, result, .. } = serde_json::from_str(line).ok()?;
    let mut tool_result = CallToolResult::success(result.content);
    tool_result.result_type = result.result_type;
    tool_result.structured_content = result.structured_content;
    tool_result.is_error = result.is_error;
    tool_result.meta = result.meta;
    let is_complete = tool_result.result_type.as_ref().is_none_or(|kind| kind.is_complete());
    is_complete.then(|| JsonRpcMessage::response(ServerResult::CallToolResult(tool_result), id))
}

/// A response with no other fields. With any other field, it might be another type of message.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Response {
    #[serde(rename = "jsonrpc")]
    _version: JsonRpcVersion2_0,
    id: RequestId,
    result: PlainToolResult,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PlainToolResult {
    content: Vec<ContentBlock>,
    result_type: Option<ResultType>,
    structured_content: Option<Value>,
    is_error: Option<bool>,
    #[serde(rename = "_meta")]
    meta: Option<MetaObject>,
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};
    use tokio::io::{AsyncWriteExt, duplex, sink};

    use super::*;

    const TEXT: &str = r#""content":[{"type":"text","text":"é\n"}]"#;

    fn response(id: u8, fields: &str) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{{fields}}}}}"#)
    }

    fn line() -> impl Strategy<Value = String> {
        let fields = select(
            &[
                r#""content":[{"type":"odd"}]"#,
                r#""isError":true"#,
                r#""structuredContent":{"n":1.5}"#,
                r#""resultType":"complete""#,
                r#""resultType":"input_required""#,
                r#""_meta":{"a":1}"#,
                r#""tools":[]"#,
                r#""action":"accept""#,
            ][..],
        );
        let fields = prop::collection::vec(prop_oneof![Just(TEXT), fields], 0..4);
        let result = (any::<u8>(), fields).prop_map(|(id, it)| response(id, &it.join(",")));
        let other = select(vec![
            r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#.to_owned(),
            r#"{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":""}}"#.to_owned(),
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping","result":{{{TEXT}}}}}"#),
            format!(r#"{{"jsonrpc":"1.0","id":1,"result":{{{TEXT}}}}}"#),
            format!(r#"["2.0",1,{{{TEXT}}}]"#),
            "junk".to_owned(),
        ]);
        let ending = select(&["\n", "\n", "\r\n", "\n\n", ""][..]);
        (prop_oneof![result, other], ending).prop_map(|(line, ending)| line + ending)
    }

    /// Returns the messages that arrive from `writes`. Each pending `receive` is dropped, as
    /// `rmcp`'s loop may do.
    fn messages<T: Transport<RoleClient>>(
        open: impl FnOnce(tokio::io::DuplexStream) -> T,
        writes: &[&[u8]],
    ) -> Vec<String> {
        let (mut server, client) = duplex(BUFFER_SIZE);
        let (mut transport, mut messages) = (open(client), Vec::new());
        for bytes in writes {
            server.write_all(bytes).now_or_never().unwrap().unwrap();
            while let Some(message) = transport.receive().now_or_never() {
                messages.push(format!("{message:?}"));
            }
        }
        messages
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn yields_the_same_messages_as_rmcp_in_the_same_order(
            lines in prop::collection::vec(line(), 0..12),
            size in prop_oneof![1..8usize, 8..600usize],
        ) {
            let text = lines.concat();
            let writes: Vec<_> = text.as_bytes().chunks(size).collect();
            prop_assert_eq!(
                messages(|output| LineTransport::new(output, sink(), BUFFER_SIZE), &writes),
                messages(|output| AsyncRwTransport::new(output, sink()), &writes)
            );
        }
    }

    #[test]
    fn the_results_of_both_eras_never_reach_rmcp() {
        for fields in [TEXT.to_owned(), format!(r#"{TEXT},"resultType":"complete","_meta":{{}}"#)] {
            let mut lines =
                LineTransport::new(Cursor::new(response(1, &fields) + "\n"), sink(), BUFFER_SIZE);
            assert!(lines.inner.receive().now_or_never().is_none(), "{fields}");
            assert!(lines.parsed_result.lock().is_some(), "{fields}");
        }
    }
}
