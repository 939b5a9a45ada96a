//! Keeps the model from overwriting a secret with the mask that it was shown in place of the
//! secret.

use std::{borrow::Cow, collections::HashSet, slice};

use bytes::Bytes;
use encoding_rs::UTF_8;
use turn_core::{FileWrite, Secrets};

/// Returns the first write that adds a line containing the mask, if that mask probably replaces a
/// secret.
///
/// That is the case if the edit removes a secret, or if it increases the number of masks after a
/// secret has been masked. All the files are considered together, because deleting one file and
/// adding another is a way to move a line.
pub(super) fn written<'a>(writes: &'a [FileWrite], secrets: &Secrets) -> Option<&'a FileWrite> {
    if secrets.is_empty() {
        return None;
    }
    let before: Vec<_> = writes.iter().map(|write| decode(&write.before)).collect();
    let after: Vec<_> = writes.iter().map(|write| decode(&write.after)).collect();
    let old_lines = masked_lines(&before);
    let adds_masked_line = |text| !masked_lines(slice::from_ref(text)).is_subset(&old_lines);
    let suspect_write = writes.get(after.iter().position(adds_masked_line)?);

    let count = |texts: &[Cow<'_, str>], pattern: &str| -> usize {
        texts.iter().map(|text| text.matches(pattern).count()).sum()
    };
    let has_more_masks = count(&after, Secrets::MASK) > count(&before, Secrets::MASK);
    let loses_a_secret = secrets.any_removed(&before, &after);
    suspect_write.filter(|_| loses_a_secret || has_more_masks && secrets.has_masked())
}

fn decode(content: &Option<Bytes>) -> Cow<'_, str> {
    UTF_8.decode(content.as_deref().unwrap_or_default()).0
}

fn masked_lines<'a>(texts: &'a [Cow<'_, str>]) -> HashSet<&'a str> {
    texts.iter().flat_map(|text| text.lines()).filter(|line| line.contains(Secrets::MASK)).collect()
}
