//! Finds a file whose name looks the same as a path that does not exist.
//!
//! A model cannot tell such names apart. For example, macOS puts a narrow no-break space in the name
//! of a screenshot, and some programs store `é` as an `e` followed by an accent.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use icu_normalizer::DecomposingNormalizerBorrowed;
use serde_json::Value;

use super::call_environment::{CallEnvironment, MAX_FILE_BYTES};

/// The maximum number of names in a path that are looked up. Each costs a remote one round trip.
const MAX_LISTINGS: usize = 16;
/// The maximum number of entries that are compared in one folder.
const MAX_ENTRIES: usize = 20_000;

impl CallEnvironment {
    /// Returns the error message for a missing file at `path`, which the model called `name`.
    pub(super) async fn explain_missing(&self, name: &str, path: &Path) -> String {
        match self.find_lookalike(path).await {
            Some(other) => format!("{name} does not exist. {}", self.describe_lookalike(&other)),
            None => format!("{name} does not exist."),
        }
    }

    /// Returns a file whose path differs from `path` only in Unicode form or in kinds of space or
    /// apostrophe. Only a file that the model may read without approval is returned.
    pub(super) async fn find_lookalike(&self, path: &Path) -> Option<PathBuf> {
        let machine = self.machine().ok()?;
        let (mut found, rest) = match path.strip_prefix(&self.cwd) {
            Ok(rest) => (self.cwd.clone(), rest),
            Err(_) => (PathBuf::new(), path),
        };
        if rest.iter().filter(|name| may_have_lookalike(name)).count() > MAX_LISTINGS {
            return None;
        }
        for name in rest {
            if !may_have_lookalike(name) {
                found.push(name);
                continue;
            }
            let wanted = normalize(name);
            let entries = machine.list(&found, MAX_ENTRIES, self.access()).await;
            let matches = entries.iter().filter(|entry| normalize(entry) == wanted);
            // The exact name wins, and sorting makes the choice among the others repeatable.
            found.push(matches.min_by_key(|entry| (*entry != name, *entry))?);
        }
        if found == path {
            return None;
        }
        // This read applies every rule about protected files, so a hidden name is never revealed.
        machine.read(&found, MAX_FILE_BYTES, self.access()).await.ok()??;
        Some(found)
    }

    /// Returns sentences that name the lookalike at `path`, and show how to spell it.
    pub(super) fn describe_lookalike(&self, path: &Path) -> String {
        let name = self.display_path(path);
        format!(
            "Did you mean {name}? That name looks the same, but has different Unicode characters. \
             In JSON, it is {}.",
            to_ascii_json(&name)
        )
    }
}

/// Most names are plain ASCII with no space, and need no listing of their folder.
fn may_have_lookalike(name: &OsStr) -> bool {
    name.as_encoded_bytes().iter().any(|byte| !byte.is_ascii_graphic() || *byte == b'\'')
}

/// Returns a string that is equal for names that look the same.
fn normalize(name: &OsStr) -> String {
    let name = name.to_string_lossy();
    let decomposed = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(name.chars());
    let plain = decomposed.map(|character| match character {
        '\u{2018}' | '\u{2019}' => '\'',
        _ if character.is_whitespace() => ' ',
        _ => character,
    });
    plain.collect()
}

/// Returns `text` as a JSON string in which every character outside ASCII is escaped.
fn to_ascii_json(text: &str) -> String {
    let mut json = String::new();
    for unit in Value::from(text).to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => json.push(byte.into()),
            _ => json += &format!("\\u{unit:04x}"),
        }
    }
    json
}
