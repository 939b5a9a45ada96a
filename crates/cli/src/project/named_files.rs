//! The workspace files that a definition's command names. Trust covers what they hold.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::stamps::Stamp;
use crate::home::Dirs;

/// What `python -m name` and `node name` go on to look for.
const ENDINGS: [&str; 6] = ["", ".py", ".js", "/__main__.py", "/index.js", "/package.json"];

pub(crate) struct NamedFile {
    pub(crate) path: PathBuf,
    /// There is none while there is no such file. Its coming is a change too.
    pub(crate) digest: Option<String>,
    pub(super) stamp: Stamp,
}

pub(super) fn of(definition: &Value, dirs: &Dirs) -> Vec<NamedFile> {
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
    // An argument may be a whole shell line, or `--flag=file`.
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
    let paths: BTreeSet<_> =
        names.map(|name| base.join(name).components().collect()).filter(is_ours).collect();
    let named = |path: PathBuf| {
        // The stamp comes first, so that a write during the reading shows as a change.
        let stamp = Stamp::of(&path);
        let digest =
            path.is_file().then(|| digest(&path).unwrap_or_else(|error| error.to_string()));
        NamedFile { path, digest, stamp }
    };
    paths.into_iter().map(named).collect()
}

fn digest(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) =
        (BufReader::with_capacity(1 << 16, File::open(path)?), Sha256::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}
