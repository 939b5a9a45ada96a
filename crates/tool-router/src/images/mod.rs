//! Makes a tool's images into ones that every provider takes, or leaves a note in their place.

#[cfg(feature = "images")]
mod pixels;

use std::sync::Arc;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use futures::channel::oneshot;
use turn_core::{Capabilities, Content, ToolOutput, Turn};

const MAX_IMAGES: usize = 8;
/// What is 5 MiB in base64, which is what a request carries.
const MAX_SENT_BYTES: usize = 5 * 1024 * 1024 / 4 * 3;
const MAX_GIVEN_BASE64: usize = 64 * 1024 * 1024;
/// Each type, with the bytes that such a file starts with.
const TYPES: [(&str, &[u8]); 4] = [
    ("image/png", b"\x89PNG"),
    ("image/jpeg", b"\xff\xd8\xff"),
    ("image/gif", b"GIF8"),
    ("image/webp", b"RIFF"),
];
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(crate) struct Image {
    pub(crate) bytes: Vec<u8>,
    /// What the model should know of how it was changed.
    note: Option<String>,
}

pub(crate) async fn fit_all(output: &mut ToolOutput, capabilities: &Capabilities, turn: &Turn) {
    let mut kept = 0;
    for content in std::mem::take(&mut output.content) {
        let Content::Image { data, .. } = content else {
            output.content.push(content);
            continue;
        };
        let fitted = match kept {
            _ if !capabilities.images => Err("this model cannot see images".to_owned()),
            MAX_IMAGES => Err(format!("a result holds at most {MAX_IMAGES}")),
            _ => turn
                .unless_cancelled(on_a_thread(data))
                .await
                .unwrap_or_else(|it| Err(it.to_string())),
        };
        kept += usize::from(fitted.is_ok());
        let left_out = |reason| vec![Content::text(format!("[Image left out: {reason}.]"))];
        output.content.extend(fitted.unwrap_or_else(left_out));
    }
}

/// Decoding takes long enough to hold up other calls, and a decoder's panic must stay its own.
async fn on_a_thread(data: Arc<str>) -> Result<Vec<Content>, String> {
    let (tell, fitted) = oneshot::channel();
    let _ = std::thread::Builder::new().spawn(move || tell.send(fit(&data)));
    fitted.await.unwrap_or_else(|_| Err("it could not be read".to_owned()))
}

fn fit(data: &str) -> Result<Vec<Content>, String> {
    if data.len() > MAX_GIVEN_BASE64 {
        return Err(format!("it is over {} MiB in base64", MAX_GIVEN_BASE64 >> 20));
    }
    let data: String = data.split_ascii_whitespace().collect();
    let data =
        data.strip_prefix("data:").and_then(|it| it.split_once(',')).map_or(&*data, |it| it.1);
    let bytes = LENIENT.decode(data).map_err(|_| "its data is not base64")?;
    let (media_type, Image { bytes, note }) = fit_bytes(bytes)?;
    let (media_type, data) = (media_type.into(), BASE64_STANDARD.encode(bytes).into());
    Ok(note.map(Content::text).into_iter().chain([Content::Image { media_type, data }]).collect())
}

pub(crate) fn fit_bytes(bytes: Vec<u8>) -> Result<(&'static str, Image), String> {
    type_of(&bytes)?;
    let image = Image { bytes, note: None };
    #[cfg(feature = "images")]
    let image = pixels::fit(image.bytes)?;
    if image.bytes.len() > MAX_SENT_BYTES {
        return Err("it is over 5 MiB in base64".to_owned());
    }
    Ok((type_of(&image.bytes)?, image))
}

/// Its label counts for nothing, since a provider rejects one that the bytes contradict.
pub(crate) fn type_of(bytes: &[u8]) -> Result<&'static str, &'static str> {
    let found = TYPES.iter().find(|(_, signature)| bytes.starts_with(signature));
    found.map(|(name, _)| *name).ok_or("it is not a PNG, JPEG, GIF or WebP")
}
