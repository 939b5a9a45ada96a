//! Decodes an image to check that it is intact, and scales it down if it is too large.

use std::io::Cursor;

use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits, Rgb,
    RgbImage, codecs::jpeg::JpegEncoder,
};

use super::{Image, MAX_SENT_BYTES};

/// Anthropic's limit in pixels for a request with more than 20 images. It is applied from the first
/// image on, because scaling earlier images later would invalidate the prompt cache.
const MAX_SIDE: u32 = 2_000;
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// A PNG that is larger than this is probably a photograph, which loses little as a JPEG.
const MAX_PNG_BYTES: usize = 1 << 20;

/// Returns the image unchanged if every provider accepts it, and otherwise encodes it again.
pub(super) fn fit(bytes: Vec<u8>) -> Result<Image, String> {
    try_fit(bytes).map_err(|error| match error {
        ImageError::Limits(_) => {
            format!("its pixels take more than {} MiB", MAX_DECODED_BYTES >> 20)
        }
        _ => "it is damaged or cut short".to_owned(),
    })
}

fn try_fit(bytes: Vec<u8>) -> ImageResult<Image> {
    let format = image::guess_format(&bytes)?;
    let pixels = decode(&bytes, format)?;
    let (width, height) = (pixels.width(), pixels.height());
    if width.max(height) > MAX_SIDE {
        let scaled = pixels.thumbnail(MAX_SIDE, MAX_SIDE);
        let (new_width, new_height) = (scaled.width(), scaled.height());
        let note =
            format!("[This image was scaled from {width}x{height} to {new_width}x{new_height}.]");
        return Ok(Image { bytes: encode(&scaled, format)?, note: Some(note) });
    }
    // Our decoders accept a file whose end marker is missing, but a provider may not. OpenAI also
    // rejects animated GIFs.
    let is_acceptable = match format {
        ImageFormat::Png => bytes.ends_with(b"IEND\xae\x42\x60\x82"),
        ImageFormat::Jpeg => bytes.ends_with(b"\xff\xd9"),
        other => other != ImageFormat::Gif,
    };
    let bytes = if is_acceptable && bytes.len() <= MAX_SENT_BYTES {
        bytes
    } else {
        encode(&pixels, format)?
    };
    Ok(Image { bytes, note: None })
}

fn decode(bytes: &[u8], format: ImageFormat) -> ImageResult<DynamicImage> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut pixels = DynamicImage::from_decoder(decoder)?;
    pixels.apply_orientation(orientation);
    Ok(pixels)
}

/// Encodes `pixels` as a PNG, or as a JPEG if the original was one or the PNG is too large.
fn encode(pixels: &DynamicImage, original: ImageFormat) -> ImageResult<Vec<u8>> {
    if original != ImageFormat::Jpeg {
        let mut png = Vec::new();
        pixels.write_to(Cursor::new(&mut png), ImageFormat::Png)?;
        if png.len() <= MAX_PNG_BYTES {
            return Ok(png);
        }
    }
    let jpeg = encode_jpeg(pixels, 85)?;
    // Only an image that is close to noise needs the lower quality.
    if jpeg.len() <= MAX_SENT_BYTES { Ok(jpeg) } else { encode_jpeg(pixels, 40) }
}

fn encode_jpeg(pixels: &DynamicImage, quality: u8) -> ImageResult<Vec<u8>> {
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, quality).encode_image(&on_white(pixels))?;
    Ok(jpeg)
}

/// Blends the image onto a white background, because a JPEG has no transparency.
fn on_white(pixels: &DynamicImage) -> RgbImage {
    let pixels = pixels.to_rgba8();
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels.get_pixel(x, y).0.map(u16::from);
        Rgb([red, green, blue].map(|channel| (255 - (255 - channel) * alpha / 255) as u8))
    })
}
