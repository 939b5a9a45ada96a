//! Converts a tool's namespace and name into a name that every provider accepts.

use std::sync::Arc;

use crate::text;

const MAX_LENGTH: usize = 64;
const DIGEST_LENGTH: usize = 12;
/// How many bytes of the namespace are kept, however long the name is.
const MIN_NAMESPACE_LENGTH: usize = 20;
const SEPARATOR: &str = "__";

/// Returns the name under which a tool is advertised.
///
/// The result does not depend on other tools, so a name in the history keeps its meaning when tools
/// are added or removed.
pub(crate) fn wire_name(namespace: Option<&str>, name: &Arc<str>) -> Arc<str> {
    let plain = match namespace {
        None => Some(name.clone()),
        Some(namespace) => {
            // Several pairs can join to the same string. Only the pair that results from splitting it
            // at the last separator may use it.
            let joined = [namespace, SEPARATOR, name].concat();
            (joined.rsplit_once(SEPARATOR) == Some((namespace, name))).then(|| joined.into())
        }
    };
    match plain {
        Some(plain) if is_legal(&plain) => plain,
        _ => with_digest(namespace, name).into(),
    }
}

/// Returns a legal name that ends with a digest of the original, which keeps it unique.
fn with_digest(namespace: Option<&str>, name: &str) -> String {
    let max_length = MAX_LENGTH - 1 - DIGEST_LENGTH;
    let mut readable = sanitise(name, max_length);
    if let Some(namespace) = namespace {
        let unused = max_length.saturating_sub(readable.len() + SEPARATOR.len());
        let namespace = sanitise(namespace, unused.max(MIN_NAMESPACE_LENGTH));
        readable = [&namespace, SEPARATOR, &readable].concat();
        readable.truncate(max_length);
    }
    let digest = text::digest(namespace.into_iter().chain([name]));
    format!("{readable}_{}", &digest[..DIGEST_LENGTH])
}

/// Joins the runs of legal characters with underscores, and truncates the result.
fn sanitise(name: &str, max_length: usize) -> String {
    let runs = name.split(|c| !is_legal_char(c)).filter(|run| !run.is_empty());
    let mut legal = runs.take(max_length).collect::<Vec<_>>().join("_");
    legal.truncate(max_length);
    if legal.is_empty() { "tool".to_owned() } else { legal }
}

fn is_legal(name: &str) -> bool {
    (1..=MAX_LENGTH).contains(&name.len()) && name.chars().all(is_legal_char)
}

pub(crate) fn is_legal_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}
