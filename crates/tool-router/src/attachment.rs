//! Converts a prompt's files into attachments that every provider accepts.

use base64::{Engine, prelude::BASE64_STANDARD};
use turn_core::Attachment;

use crate::{images, text};

const MAX_FILES: usize = 20;
const MAX_FILE_BYTES: usize = 48 << 20;
/// Anthropic accepts a request of 32 MB, which must also hold the history.
const MAX_TOTAL_BASE64_BYTES: usize = 28 << 20;
/// PDF readers search this many bytes at each end of a file for its header and its end marker.
const PDF_MARGIN: usize = 1024;

/// The error returned when a file cannot be attached.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{name}` cannot be attached: {reason}")]
#[non_exhaustive]
pub struct AttachmentError {
    /// The file's name.
    pub name: String,
    /// The reason, as a clause such as "it is damaged or cut short".
    pub reason: String,
}

impl AttachmentError {
    /// Creates the error for the file with this name.
    pub fn new(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { name: name.into(), reason: reason.into() }
    }
}

/// Checks each file, and scales down the images that are too large. Each entry of `files` is a name and
/// the file's bytes, from which its type is detected. This function blocks while it decodes images.
///
/// # Errors
///
/// Fails at the first file that is not a PNG, JPEG, GIF, WebP or PDF, is damaged, or is too large. A
/// prompt may have 20 files, each of at most 48 MiB, and 21 MiB in all once its images are scaled.
pub fn prepare_attachments(
    files: Vec<(String, Vec<u8>)>,
) -> Result<Vec<Attachment>, AttachmentError> {
    let mut attachments = Vec::new();
    let mut base64_bytes = 0;
    for (name, bytes) in files {
        let name = text::clip(&name.replace(char::is_control, " "), 200).into_owned();
        let error = |reason| AttachmentError { name: name.clone(), reason };
        if attachments.len() == MAX_FILES {
            return Err(error(format!("a prompt holds at most {MAX_FILES} files")));
        }
        let (media_type, bytes) = prepare_file(bytes).map_err(error)?;
        base64_bytes += bytes.len().div_ceil(3) * 4;
        if base64_bytes > MAX_TOTAL_BASE64_BYTES {
            let limit = (MAX_TOTAL_BASE64_BYTES / 4 * 3) >> 20;
            return Err(error(format!("a prompt's files may have {limit} MiB in all")));
        }
        attachments.push(Attachment::new(name, media_type, BASE64_STANDARD.encode(bytes)));
    }
    Ok(attachments)
}

/// Returns the file's media type and the bytes to send, or the reason that it cannot be attached.
fn prepare_file(bytes: Vec<u8>) -> Result<(&'static str, Vec<u8>), String> {
    let contains =
        |part: &[u8], marker: &[u8]| part.windows(marker.len()).any(|window| window == marker);
    let start = bytes.chunks(PDF_MARGIN).next().unwrap_or_default();
    let end = bytes.rchunks(PDF_MARGIN).next().unwrap_or_default();
    if bytes.len() > MAX_FILE_BYTES {
        Err(format!("it is over {} MiB", MAX_FILE_BYTES >> 20))
    } else if images::detect_media_type(&bytes).is_ok() {
        images::fit_bytes(bytes).map(|(media_type, image)| (media_type, image.bytes))
    } else if !contains(start, b"%PDF-") {
        Err("it is not a PNG, JPEG, GIF, WebP or PDF".to_owned())
    } else if !contains(end, b"%%EOF") {
        Err("it is damaged or cut short".to_owned())
    } else {
        Ok((Attachment::PDF, bytes))
    }
}
