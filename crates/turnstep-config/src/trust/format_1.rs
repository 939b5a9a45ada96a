//! Format 1 of the trust file has one digest for a definition and every file that it names.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::program::sha256;
use crate::Dirs;

const ENDINGS: [&str; 6] = ["", ".py", ".js", "/__main__.py", "/index.js", "/package.json"];

/// `definition` is what is `written`, with its variables filled in.
pub(super) fn digest(written: &Value, definition: &Value, dirs: &Dirs) -> String {
    let strings = |key| {
        let value = definition.get(key).unwrap_or(&Value::Null);
        let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
        value
            .as_array()
            .into_iter()
            .flatten()
            .chain(fields)
            .chain([value])
            .filter_map(Value::as_str)
    };
    let words = ["command", "args", "env"].into_iter().flat_map(strings).flat_map(|text| {
        text.split(|c: char| c.is_whitespace() || "=;&|()<>\"'`:,".contains(c)).chain([text])
    });
    let base = definition["cwd"].as_str().filter(|_| !definition["command"].is_array());
    let (base, root) = (dirs.cwd.join(base.unwrap_or("")), dirs.project_root());
    let is_ours = |path: &PathBuf| {
        path.starts_with(root) || path.canonicalize().is_ok_and(|it| it.starts_with(root))
    };

    let words = words.filter(|word| !word.is_empty() && !word.starts_with('-'));
    let names = words.flat_map(|word| {
        let as_module = (!word.contains('/')).then(|| format!("{}.py", word.replace('.', "/")));
        ENDINGS.iter().map(move |ending| format!("{word}{ending}")).chain(as_module)
    });
    let paths = names.map(|name| base.join(name).components().collect()).filter(is_ours);
    let contents: BTreeMap<PathBuf, String> = (paths.filter(|path| path.is_file()))
        .map(|path| (path.clone(), sha256(&path).unwrap_or_else(|error| error.to_string())))
        .collect();
    hex::encode(Sha256::digest(format!("{written} {contents:?}")))
}
