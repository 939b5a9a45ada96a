//! Converts call ids and tool names into forms that providers accept.
//!
//! Each conversion depends only on its input, so every request gives a call the same id.

use std::borrow::Cow;

use crate::profile::CallIds;

/// The limit on Chat, which is the lowest of all wires.
const MAX_ID_BYTES: usize = 40;
const MAX_NAME_BYTES: usize = 64;

/// Returns `id` if it has this `form`, and otherwise an id that is derived from it.
pub(crate) fn convert(id: &str, form: CallIds) -> Cow<'_, str> {
    match form {
        CallIds::Plain => plain(id, MAX_ID_BYTES),
        CallIds::NineCharacters
            if id.len() == 9 && id.bytes().all(|it| it.is_ascii_alphanumeric()) =>
        {
            id.into()
        }
        CallIds::NineCharacters => {
            let digits = std::iter::successors(Some(hash(id)), |rest| Some(rest / 36));
            let digits = digits.filter_map(|rest| char::from_digit((rest % 36) as u32, 36));
            digits.take(9).collect()
        }
    }
}

/// Returns `name` as up to 64 letters, digits, underscores and hyphens.
pub(crate) fn name(name: &str) -> Cow<'_, str> {
    plain(name, MAX_NAME_BYTES)
}

fn plain(text: &str, max_bytes: usize) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if (1..=max_bytes).contains(&text.len()) && text.chars().all(is_plain) {
        return text.into();
    }
    // The hash keeps two texts apart even if they differ only in what is replaced or cut.
    let suffix = format!("_{:016x}", hash(text));
    let start = text.chars().map(|c| if is_plain(c) { c } else { '_' });
    start.take(max_bytes - suffix.len()).chain(suffix.chars()).collect()
}

/// Computes FNV-1a. Unlike the standard library's hasher, it is the same in every release.
fn hash(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}
