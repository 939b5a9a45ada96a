use std::sync::Arc;

use crate::text;

const MAX_LENGTH: usize = 64;
const DIGEST_LENGTH: usize = 12;
/// What a long name must leave of its namespace.
const NAMESPACE_SHARE: usize = 20;
const SEPARATOR: &str = "__";

/// A name that every provider accepts.
///
/// It depends on no other tool, so it means the same in the history whoever comes or goes.
pub(crate) fn alias(namespace: Option<&str>, name: &Arc<str>) -> Arc<str> {
    let plain = match namespace {
        None => Some(name.clone()),
        Some(namespace) => {
            // Of all the pairs that join to one string, only one is its split at the last separator.
            let joined = [namespace, SEPARATOR, name].concat();
            (joined.rsplit_once(SEPARATOR) == Some((namespace, name))).then(|| joined.into())
        }
    };
    plain.filter(|plain| is_legal(plain)).unwrap_or_else(|| with_digest(namespace, name).into())
}

fn with_digest(namespace: Option<&str>, name: &str) -> String {
    let room = MAX_LENGTH - 1 - DIGEST_LENGTH;
    let mut readable = sanitise(name, room);
    if let Some(namespace) = namespace {
        let share = room.saturating_sub(readable.len() + SEPARATOR.len()).max(NAMESPACE_SHARE);
        readable = [&sanitise(namespace, share), SEPARATOR, &readable].concat();
        readable.truncate(room);
    }
    let digest = text::digest(namespace.into_iter().chain([name]));
    format!("{readable}_{}", &digest[..DIGEST_LENGTH])
}

fn sanitise(name: &str, room: usize) -> String {
    let runs = name.split(|c| !is_legal_char(c)).filter(|run| !run.is_empty());
    let mut legal = runs.take(room).collect::<Vec<_>>().join("_");
    legal.truncate(room);
    if legal.is_empty() { "tool".to_owned() } else { legal }
}

fn is_legal(name: &str) -> bool {
    (1..=MAX_LENGTH).contains(&name.len()) && name.chars().all(is_legal_char)
}

pub(crate) fn is_legal_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}
