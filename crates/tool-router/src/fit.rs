use base64::{Engine, prelude::BASE64_STANDARD};
use turn_core::{Capabilities, Content, Secrets, ToolOutput};

use crate::text;

const MAX_IMAGES: usize = 8;
/// Counted in base64, which is what a request carries.
const MAX_IMAGE_BYTES: usize = 5 * 1024 * 1024;
/// The types that every provider takes, each with the bytes that such a file starts with.
const IMAGE_TYPES: [(&str, &[u8]); 4] = [
    ("image/png", b"\x89PNG"),
    ("image/jpeg", b"\xff\xd8\xff"),
    ("image/gif", b"GIF8"),
    ("image/webp", b"RIFF"),
];

/// Makes an output fit to enter the history, where a part that the provider rejects would fail
/// every later request.
pub(crate) fn fit(output: &mut ToolOutput, capabilities: &Capabilities, secrets: &Secrets) {
    let mut images = 0;
    output.content.retain_mut(|content| {
        if let Content::Image { media_type, data } = content {
            match fit_image(media_type, data, images, capabilities) {
                Ok(()) => images += 1,
                Err(reason) => *content = Content::text(format!("[Image left out: {reason}.]")),
            }
        }
        let Content::Text { text } = content else { return true };
        // This comes before the cut, which could leave half of a secret that nothing would find.
        secrets.redact(text);
        !text.trim_start().is_empty()
    });

    if output.content.is_empty() {
        let verb = if output.is_error { "failed" } else { "succeeded" };
        output.content.push(Content::text(format!("The tool {verb} and gave no output.")));
    }
    bound(output, capabilities.max_result_bytes());
}

/// Text that is too long becomes one part, ahead of the images.
fn bound(output: &mut ToolOutput, room: usize) {
    // Some wires join the parts with newlines, so those count too.
    let lines = output.content.iter().map(|content| match content {
        Content::Text { text } => text.len() + 1,
        _ => 0,
    });
    if lines.sum::<usize>() > room + 1 {
        let text = Content::text(text::cut(&output.to_text(), room));
        output.content.retain(|content| !matches!(content, Content::Text { .. }));
        output.content.insert(0, text);
    }
}

fn fit_image(
    media_type: &mut String,
    data: &mut String,
    earlier: usize,
    capabilities: &Capabilities,
) -> Result<(), String> {
    if !capabilities.images {
        return Err("this model cannot see images".into());
    }
    let Some(declared) = IMAGE_TYPES.iter().find(|(name, _)| name.eq_ignore_ascii_case(media_type))
    else {
        return Err("its type is not PNG, JPEG, GIF or WebP".into());
    };
    if earlier == MAX_IMAGES {
        return Err(format!("a result holds at most {MAX_IMAGES}"));
    }
    if data.len() > MAX_IMAGE_BYTES {
        return Err(format!("it is over {} MiB in base64", MAX_IMAGE_BYTES >> 20));
    }
    if data.contains('\n') {
        data.retain(|c| !c.is_ascii_whitespace());
    }
    let bytes = BASE64_STANDARD.decode(&data).ok().filter(|bytes| !bytes.is_empty());
    let bytes = bytes.ok_or("its data is not base64")?;

    // Providers reject an image whose label and bytes disagree.
    let actual = IMAGE_TYPES.iter().find(|(_, signature)| bytes.starts_with(signature));
    actual.unwrap_or(declared).0.clone_into(media_type);
    Ok(())
}
