//! Every image that enters a result is one that any provider takes.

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

/// What the model gets for this file, which is always labelled as a BMP.
fn given(bytes: &[u8]) -> String {
    let content = fitted(vec![image("image/bmp", &BASE64_STANDARD.encode(bytes))], |_| {}).content;
    let describe = |content| match content {
        Content::Image { media_type, data } => {
            let sent = BASE64_STANDARD.decode(&*data).unwrap();
            let pixels = image::load_from_memory_with_format(
                &sent,
                ImageFormat::from_mime_type(&media_type).unwrap(),
            )
            .unwrap();
            let how = if sent == bytes { "as it was" } else { "anew" };
            format!("{media_type} {}x{} {how}", pixels.width(), pixels.height())
        }
        Content::Text { text } => text,
        other => panic!("{other:?}"),
    };
    content.into_iter().map(describe).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_bytes_decide_and_a_large_image_is_scaled() {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    let sizes = [
        (8, 2_000, Png),
        (8, 8, Jpeg),
        (8, 8, WebP),
        (8, 8, Gif),
        (18, 9_000, Png),
        (2_001, 1, Jpeg),
    ];
    assert_snapshot!(sizes.map(|(width, height, format)| given(&file(width, height, format))).join("\n"), @"
    image/png 8x2000 as it was
    image/jpeg 8x8 as it was
    image/webp 8x8 as it was
    image/png 8x8 anew
    [This image was scaled from 18x9000 to 4x2000.] image/png 4x2000 anew
    [This image was scaled from 2001x1 to 2000x1.] image/jpeg 2000x1 anew
    ");
}

#[test]
fn a_broken_image_is_mended_or_becomes_a_note() {
    let (png, jpeg) = (file(64, 64, ImageFormat::Png), file(64, 64, ImageFormat::Jpeg));
    // Its header claims 60,000 pixels a side.
    let (mut vast, sides) =
        (jpeg.clone(), jpeg.windows(2).position(|it| it == b"\xff\xc0").unwrap() + 5);
    vast[sides..sides + 4].copy_from_slice(&[234, 96, 234, 96]);
    let files = [
        &png[..png.len() / 2],
        &png[..png.len() - 4],
        &jpeg[..40],
        &vast,
        b"RIFF....WAVE",
        b"<svg/>",
        b"",
    ];
    assert_snapshot!(files.map(given).join("\n"), @"
    [Image left out: it is damaged or cut short.]
    image/png 64x64 anew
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
fn what_the_model_cannot_take_becomes_a_note() {
    let png = image("image/png", &BASE64_STANDARD.encode(file(1, 1, ImageFormat::Png)));
    let output =
        fitted([vec![image("image/png", "not base64!")], vec![png.clone(); 9]].concat(), |_| {});
    assert_eq!(output.content[1..9], vec![png.clone(); 8]);
    assert_snapshot!(output.to_text(), @"
    [Image left out: its data is not base64.]
    [Image left out: a result holds at most 8.]
    ");
    assert_snapshot!(fitted(vec![png], |it| it.images = false).to_text(), @"[Image left out: this model cannot see images.]");
}
