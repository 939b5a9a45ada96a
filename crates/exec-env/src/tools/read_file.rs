//! The `read_file` tool, which shows a page of a text file, or an image.

use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};
use encoding_rs::UTF_8;
use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::{FileView, Tool};
use turn_core::{Content, FileRead, ToolOutput};

use super::{
    call_environment::{self, CallEnvironment, Outcome},
    seen::version_of,
};
use crate::edit::is_binary;

/// Returns the tool `read_file {path, offset?, limit?}`. See [`tools`](crate::tools()) for the
/// meaning of `environments`.
///
/// The tool also accepts the argument name `file_path`.
pub fn read_file(environments: &[&str]) -> Tool {
    call_environment::tool("read_file", DESCRIPTION, environments, run)
        .argument_alias("file_path", "path")
        .concurrent(true)
        .without_checkpoint()
}

const DESCRIPTION: &str = "Reads a text file, a page at a time, or shows an image.";
const DEFAULT_LINES: usize = 2000;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// Absolute or relative. May start with $TMPDIR/.
    path: String,
    /// The first line, counted from 1.
    offset: Option<usize>,
    /// Default: 2000 lines.
    limit: Option<usize>,
}

async fn run(Arguments { path: name, offset, limit }: Arguments, env: CallEnvironment) -> Outcome {
    let path = env.resolve_path(&name)?;
    let Some(FileRead { bytes, is_censored, .. }) = env.read(&path).await? else {
        if env.known(&path).is_some() {
            env.note_read(&path, FileView::default());
        }
        return Err(env.explain_missing(&name, &path).await);
    };
    let mut view = version_of(&bytes);
    let capabilities = env.context.turn().capabilities();
    let output = match image_type(&bytes) {
        Some(media_type) if capabilities.images || env.context.is_from_script() => {
            let media_type = media_type.to_owned();
            let data = BASE64_STANDARD.encode(&bytes).into();
            ToolOutput { content: vec![Content::Image { media_type, data }], is_error: false }
        }
        Some(_) => ToolOutput::text(format!("{name} is an image, which this model cannot see.")),
        None if is_binary(&bytes) => {
            let message = format!("{name} is a binary file of {} bytes.", bytes.len());
            // A script would take the message for the file's text.
            if env.context.is_from_script() {
                return Err(message);
            }
            ToolOutput::text(message)
        }
        None => {
            let mut text = UTF_8.decode(&bytes).0.into_owned();
            // Masking comes before paging, which could otherwise leave half of a secret.
            env.secrets().redact(&mut text);
            let (first, limit) = (offset.unwrap_or(1).max(1), limit.filter(|limit| *limit > 0));
            let Page { text, lines, total } = if env.context.is_from_script() {
                exact_lines(&text, first, limit.unwrap_or(usize::MAX))
            } else {
                page(&text, first, limit.unwrap_or(DEFAULT_LINES), page_bytes(&env))?
            };
            view = view.with_lines(lines, total);
            ToolOutput::text(text)
        }
    };
    if !is_censored {
        env.note_read(&path, view);
    }
    Ok(output)
}

/// Returns how many bytes of a file's text fit in one result, beside the note that ends a page.
pub(super) fn page_bytes(env: &CallEnvironment) -> usize {
    env.context.turn().capabilities().max_result_bytes().saturating_sub(200)
}

/// Returns the media type of an image, judging by the signature at the start of `bytes`.
fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// The part of a text file that one call returns.
struct Page {
    text: String,
    /// The lines that the page shows in full, counted from 0.
    lines: Range<usize>,
    /// The number of lines in the whole file.
    total: usize,
}

/// Returns up to `limit` lines of `text`, starting at line `first`, with their own line endings and
/// without any note. This is what a script receives.
fn exact_lines(text: &str, first: usize, limit: usize) -> Page {
    let total = text.lines().count();
    let start = (first - 1).min(total);
    let lines = start..start.saturating_add(limit).min(total);
    let text = text.split_inclusive('\n').skip(start).take(lines.len()).collect();
    Page { text, lines, total }
}

/// Returns up to `limit` lines of `text` that fit in about `room` bytes, starting at line `first`,
/// which is counted from 1. A line is truncated only if it does not fit on a page by itself.
fn page(text: &str, first: usize, limit: usize, room: usize) -> Result<Page, String> {
    let total = text.lines().count();
    if total == 0 {
        return Ok(Page { text: "[The file is empty.]".to_owned(), lines: 0..0, total });
    }
    if first > total {
        return Err(format!("The offset is past the end: the last line is {total}."));
    }
    let mut page = String::new();
    let mut start = first - 1;
    let mut last = first - 1;
    for line in text.lines().skip(last).take(limit) {
        if page.len() + line.len() < room {
            page += line;
        } else if page.is_empty() {
            let shown = line.floor_char_boundary(room);
            page = format!("{} [... {} bytes cut]", &line[..shown], line.len() - shown);
            start += 1;
        } else {
            break;
        }
        page.push('\n');
        last += 1;
    }
    if last < total {
        page +=
            &format!("[Lines {first} to {last} of {total}. Continue with offset {}.]", last + 1);
    } else if first > 1 || page.trim().is_empty() {
        page += &format!("[Lines {first} to {last} of {total}.]");
    }
    Ok(Page { text: page, lines: start..last, total })
}
