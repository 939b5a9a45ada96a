//! Keeps the mask that the model was shown from being written over the secret that it stands for.

use std::{borrow::Cow, collections::HashSet, slice};

use bytes::Bytes;
use encoding_rs::UTF_8;
use turn_core::{FileWrite, Secrets};

/// The file in which a new line would gain the mask, if that stands for a secret: one has been
/// masked, or the edit takes one away. Both may be in any of the files, since deleting one and
/// adding another is a way to move a line.
pub(super) fn written<'a>(writes: &'a [FileWrite], secrets: &Secrets) -> Option<&'a FileWrite> {
    if secrets.is_empty() {
        return None;
    }
    let before: Vec<_> = writes.iter().map(|write| decode(&write.before)).collect();
    let after: Vec<_> = writes.iter().map(|write| decode(&write.after)).collect();
    let old_lines = masked_lines(&before);
    let gains = |text| !masked_lines(slice::from_ref(text)).is_subset(&old_lines);
    let gaining = writes.get(after.iter().position(gains)?);

    let count = |texts: &[Cow<'_, str>], sought: &str| -> usize {
        texts.iter().map(|text| text.matches(sought).count()).sum()
    };
    let has_more_masks = count(&after, Secrets::MASK) > count(&before, Secrets::MASK);
    let loses_a_secret = secrets.any_removed(&before, &after);
    gaining.filter(|_| loses_a_secret || has_more_masks && secrets.has_masked())
}

fn decode(content: &Option<Bytes>) -> Cow<'_, str> {
    UTF_8.decode(content.as_deref().unwrap_or_default()).0
}

fn masked_lines<'a>(texts: &'a [Cow<'_, str>]) -> HashSet<&'a str> {
    texts.iter().flat_map(|text| text.lines()).filter(|line| line.contains(Secrets::MASK)).collect()
}
