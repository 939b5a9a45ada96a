//! Makes the files of a prompt into attachments that every provider takes.

use base64::{Engine, prelude::BASE64_STANDARD};
use turn_core::Attachment;

use crate::{images, text};

const MOST_FILES: usize = 20;
const MAX_FILE_BYTES: usize = 48 << 20;
/// Anthropic takes 32 MB in a request, which has to hold the history too.
const MAX_BASE64_IN_ALL: usize = 28 << 20;
/// Readers look this far for a PDF's first line, and for its last.
const PDF_MARGIN: usize = 1024;

/// Why a file cannot be attached.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{name}` cannot be attached: {reason}")]
#[non_exhaustive]
pub struct AttachmentError {
    /// The file's name.
    pub name: String,
    /// Why, as a clause.
    pub reason: String,
}

impl AttachmentError {
    /// Creates the error for the file with this name.
    pub fn new(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { name: name.into(), reason: reason.into() }
    }
}

/// Checks each file, given by its name and bytes, and scales the images that are too large. The type
/// comes from the bytes. This blocks while it decodes.
///
/// # Errors
///
/// Fails at the first file that is not a PNG, JPEG, GIF, WebP or PDF, is damaged, or is too large. A
/// prompt may have 20 files, each of at most 48 MiB, and 21 MiB in all once its images are scaled.
pub fn prepare_attachments(
    files: Vec<(String, Vec<u8>)>,
) -> Result<Vec<Attachment>, AttachmentError> {
    let (mut all, mut size) = (Vec::new(), 0);
    for (name, bytes) in files {
        let name = text::clip(&name.replace(char::is_control, " "), 200).into_owned();
        let refused = |reason| AttachmentError { name: name.clone(), reason };
        if all.len() == MOST_FILES {
            return Err(refused(format!("a prompt holds at most {MOST_FILES} files")));
        }
        let (media_type, bytes) = checked(bytes).map_err(refused)?;
        size += bytes.len().div_ceil(3) * 4;
        if size > MAX_BASE64_IN_ALL {
            let most = (MAX_BASE64_IN_ALL / 4 * 3) >> 20;
            return Err(refused(format!("a prompt's files may have {most} MiB in all")));
        }
        all.push(Attachment::new(name, media_type, BASE64_STANDARD.encode(bytes)));
    }
    Ok(all)
}

fn checked(bytes: Vec<u8>) -> Result<(&'static str, Vec<u8>), String> {
    let holds = |part: &[u8], mark: &[u8]| part.windows(mark.len()).any(|it| it == mark);
    let (start, end) = (bytes.chunks(PDF_MARGIN).next(), bytes.rchunks(PDF_MARGIN).next());
    if bytes.len() > MAX_FILE_BYTES {
        Err(format!("it is over {} MiB", MAX_FILE_BYTES >> 20))
    } else if images::type_of(&bytes).is_ok() {
        images::fit_bytes(bytes).map(|(media_type, image)| (media_type, image.bytes))
    } else if !holds(start.unwrap_or_default(), b"%PDF-") {
        Err("it is not a PNG, JPEG, GIF, WebP or PDF".to_owned())
    } else if !holds(end.unwrap_or_default(), b"%%EOF") {
        Err("it is damaged or cut short".to_owned())
    } else {
        Ok((Attachment::PDF, bytes))
    }
}
