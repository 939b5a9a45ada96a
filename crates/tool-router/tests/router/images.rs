//! Every image in a result is converted to a form that all providers accept.

use std::io::Cursor;

use base64::{Engine, prelude::BASE64_STANDARD};
use image::{DynamicImage, ImageFormat, Rgba, RgbaImage};
use insta::assert_snapshot;
use turn_core::Content;

use crate::outputs::{fitted, image};

fn file(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let pixels = RgbaImage::from_fn(width, height, |x, y| Rgba([x as u8, y as u8, 0, 255]));
    let mut bytes = Vec::new();
    DynamicImage::from(pixels).to_rgb8().write_to(&mut Cursor::new(&mut bytes), format).unwrap();
    bytes
}

/// Describes what the model receives for this file. The tool always labels it as a BMP.
fn received(bytes: &[u8]) -> String {
    let content = fitted(vec![image("image/bmp", &BASE64_STANDARD.encode(bytes))], |_| {}).content;
    let describe = |content| match content {
        Content::Image { media_type, data } => {
            let sent = BASE64_STANDARD.decode(&*data).unwrap();
            let pixels = image::load_from_memory_with_format(
                &sent,
                ImageFormat::from_mime_type(&media_type).unwrap(),
            )
            .unwrap();
            let how = if sent == bytes { "unchanged" } else { "re-encoded" };
            format!("{media_type} {}x{} {how}", pixels.width(), pixels.height())
        }
        Content::Text { text } => text,
        other => panic!("{other:?}"),
    };
    content.into_iter().map(describe).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_type_is_detected_and_a_large_image_is_scaled() {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    let sizes = [
        (8, 2_000, Png),
        (8, 8, Jpeg),
        (8, 8, WebP),
        (8, 8, Gif),
        (18, 9_000, Png),
        (2_001, 1, Jpeg),
    ];
    assert_snapshot!(sizes.map(|(width, height, format)| received(&file(width, height, format))).join("\n"), @"
    image/png 8x2000 unchanged
    image/jpeg 8x8 unchanged
    image/webp 8x8 unchanged
    image/png 8x8 re-encoded
    [This image was scaled from 18x9000 to 4x2000.] image/png 4x2000 re-encoded
    [This image was scaled from 2001x1 to 2000x1.] image/jpeg 2000x1 re-encoded
    ");
}

#[test]
fn a_broken_image_is_repaired_or_becomes_a_note() {
    let (png, jpeg) = (file(64, 64, ImageFormat::Png), file(64, 64, ImageFormat::Jpeg));
    // This image's header claims 60,000 pixels a side.
    let mut huge = jpeg.clone();
    let sides = jpeg.windows(2).position(|marker| marker == b"\xff\xc0").unwrap() + 5;
    huge[sides..sides + 4].copy_from_slice(&[234, 96, 234, 96]);
    let files = [
        &png[..png.len() / 2],
        &png[..png.len() - 4],
        &jpeg[..40],
        &huge,
        b"RIFF....WAVE",
        b"<svg/>",
        b"",
    ];
    assert_snapshot!(files.map(received).join("\n"), @"
    [Image left out: it is damaged or cut short.]
    image/png 64x64 re-encoded
    [Image left out: it is damaged or cut short.]
    [Image left out: its pixels take more than 256 MiB.]
    [Image left out: it is damaged or cut short.]
    [Image left out: it is not a PNG, JPEG, GIF or WebP.]
    [Image left out: it is not a PNG, JPEG, GIF or WebP.]
    ");
}

#[test]
fn base64_may_be_wrapped_unpadded_or_a_url() {
    let data = BASE64_STANDARD.encode(file(1, 1, ImageFormat::WebP));
    let (start, rest) = data.split_at(10);
    let forms = [
        format!("{start}\r\n{rest}"),
        data.trim_end_matches('=').into(),
        format!("data:image/webp;base64,{data}"),
    ];
    assert_ne!(forms[1], data, "it had no padding");
    for form in forms {
        assert_eq!(
            fitted(vec![image("image/webp", &form)], |_| {}).content,
            [image("image/webp", &data)]
        );
    }
}

#[test]
fn an_unusable_image_becomes_a_note() {
    let png = image("image/png", &BASE64_STANDARD.encode(file(1, 1, ImageFormat::Png)));
    let output =
        fitted([vec![image("image/png", "not base64!")], vec![png.clone(); 9]].concat(), |_| {});
    assert_eq!(output.content[1..9], vec![png.clone(); 8]);
    assert_snapshot!(output.to_text(), @"
    [Image left out: its data is not base64.]
    [Image left out: a result holds at most 8.]
    ");
    assert_snapshot!(fitted(vec![png], |capabilities| capabilities.images = false).to_text(), @"[Image left out: this model cannot see images.]");
}
