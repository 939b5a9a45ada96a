//! Converts a tool's images into a form that every provider accepts, or replaces them with a note.

#[cfg(feature = "images")]
mod pixels;

use std::sync::Arc;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use turn_core::{Capabilities, Content, ToolOutput, Turn};

const MAX_IMAGES: usize = 8;
/// The size of the largest image that is sent. In base64, it takes 5 MiB.
const MAX_SENT_BYTES: usize = 5 * 1024 * 1024 / 4 * 3;
/// The size of the largest image that a tool may return, in base64.
const MAX_INPUT_BASE64_BYTES: usize = 64 * 1024 * 1024;
/// The supported media types, each with the signature at the start of its files.
const TYPES: [(&str, &[u8]); 4] = [
    ("image/png", b"\x89PNG"),
    ("image/jpeg", b"\xff\xd8\xff"),
    ("image/gif", b"GIF8"),
    ("image/webp", b"RIFF"),
];
/// Decodes base64 with or without padding.
const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// An encoded image that is ready to send.
pub(crate) struct Image {
    pub(crate) bytes: Vec<u8>,
    /// A note for the model about how the image was changed.
    note: Option<String>,
}

/// Fits each image in `output` to the providers' limits. An unusable image is replaced with a note.
pub(crate) async fn fit_all(output: &mut ToolOutput, capabilities: &Capabilities, turn: &Turn) {
    let mut kept = 0;
    for content in std::mem::take(&mut output.content) {
        let Content::Image { data, .. } = content else {
            output.content.push(content);
            continue;
        };
        let fitted = if !capabilities.images {
            Err("this model cannot see images".to_owned())
        } else if kept == MAX_IMAGES {
            Err(format!("a result holds at most {MAX_IMAGES}"))
        } else {
            let outcome = turn.unless_cancelled(fit_on_a_thread(data)).await;
            outcome.unwrap_or_else(|cancelled| Err(cancelled.to_string()))
        };
        match fitted {
            Ok(parts) => {
                kept += 1;
                output.content.extend(parts);
            }
            Err(reason) => {
                output.content.push(Content::text(format!("[Image left out: {reason}.]")))
            }
        }
    }
}

/// Runs [`fit_base64`] on its own thread. Decoding is slow enough to delay other calls, and a panic in
/// a decoder must affect only this image.
async fn fit_on_a_thread(data: Arc<str>) -> Result<Vec<Content>, String> {
    let fitted = crate::thread::run(move || fit_base64(&data)).await;
    fitted.unwrap_or_else(|| Err("it could not be read".to_owned()))
}

/// Returns the fitted image, preceded by a note if it was scaled. `data` is base64 or a data URL.
fn fit_base64(data: &str) -> Result<Vec<Content>, String> {
    if data.len() > MAX_INPUT_BASE64_BYTES {
        return Err(format!("it is over {} MiB in base64", MAX_INPUT_BASE64_BYTES >> 20));
    }
    let data: String = data.split_ascii_whitespace().collect();
    let data = match data.strip_prefix("data:").and_then(|url| url.split_once(',')) {
        Some((_, payload)) => payload,
        None => &data,
    };
    let bytes = LENIENT_BASE64.decode(data).map_err(|_| "its data is not base64")?;
    let (media_type, Image { bytes, note }) = fit_bytes(bytes)?;
    let mut parts = Vec::from_iter(note.map(Content::text));
    let data = BASE64_STANDARD.encode(bytes).into();
    parts.push(Content::Image { media_type: media_type.into(), data });
    Ok(parts)
}

/// Fits an image file to the providers' limits, and returns it with its media type.
pub(crate) fn fit_bytes(bytes: Vec<u8>) -> Result<(&'static str, Image), String> {
    detect_media_type(&bytes)?;
    let image = Image { bytes, note: None };
    #[cfg(feature = "images")]
    let image = pixels::fit(image.bytes)?;
    if image.bytes.len() > MAX_SENT_BYTES {
        return Err("it is over 5 MiB in base64".to_owned());
    }
    Ok((detect_media_type(&image.bytes)?, image))
}

/// Returns the media type that the file's signature shows. The declared type is ignored, because a
/// provider rejects an image whose type does not match its bytes.
pub(crate) fn detect_media_type(bytes: &[u8]) -> Result<&'static str, &'static str> {
    let found = TYPES.iter().find(|(_, signature)| bytes.starts_with(signature));
    found.map(|(name, _)| *name).ok_or("it is not a PNG, JPEG, GIF or WebP")
}
