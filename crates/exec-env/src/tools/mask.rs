//! Keeps the mask that the model was shown from being written over the secret that it stands for.

use std::{borrow::Cow, collections::HashSet};

use bytes::Bytes;
use encoding_rs::UTF_8;
use turn_core::{FileWrite, Secrets};

/// The file that would lose a secret while a new line gains the mask. That line may be in any of
/// the files, since deleting one and adding another is a way to move it.
pub(super) fn overwritten<'a>(writes: &'a [FileWrite], secrets: &Secrets) -> Option<&'a FileWrite> {
    secrets.iter().next()?;
    let before: Vec<_> = writes.iter().map(|write| decode(&write.before)).collect();
    let after: Vec<_> = writes.iter().map(|write| decode(&write.after)).collect();
    if masked_lines(&after).is_subset(&masked_lines(&before)) {
        return None;
    }
    let count = |texts: &[Cow<'_, str>], secret| -> usize {
        texts.iter().map(|text| text.matches(secret).count()).sum()
    };
    let lost = secrets.iter().find(|secret| count(&after, *secret) < count(&before, *secret))?;
    let loses = |place: &usize| {
        count(&after[*place..=*place], lost) < count(&before[*place..=*place], lost)
    };
    writes.get((0..writes.len()).find(loses)?)
}

fn decode(content: &Option<Bytes>) -> Cow<'_, str> {
    UTF_8.decode(content.as_deref().unwrap_or_default()).0
}

fn masked_lines<'a>(texts: &'a [Cow<'_, str>]) -> HashSet<&'a str> {
    texts.iter().flat_map(|text| text.lines()).filter(|line| line.contains(Secrets::MASK)).collect()
}
