//! How a server or a remote is started, and the files that its command line names.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::languages::{JAVASCRIPT, Language, PYTHON, manifests};
use crate::dirs::from_home;

/// Flags whose value is the folder that the rest of the line starts from.
const MOVES: [&str; 5] = ["--directory", "--prefix", "--cwd", "--dir", "-C"];

/// These run a package, and prefer one that the project has installed.
const RUN_A_PACKAGE: [&str; 7] =
    ["bun x", "bunx", "npm exec", "npm x", "npx", "pnpm exec", "yarn exec"];

/// These fetch one, and leave the project alone.
const FETCH: [&str; 5] = ["cargo install", "go install", "pnpm dlx", "uv tool", "yarn dlx"];

/// How the keys of an `.npmrc` start that choose neither a registry nor a program.
const HARMLESS_TO_NPM: &str = "# ; audit auto-install- engine-strict fund hoist ignore-scripts \
    legacy-peer- link-workspace- loglevel node-linker package-lock progress public-hoist- \
    resolution-mode save shamefully-hoist strict-peer- update-notifier";

/// What servers keep their own state in.
const DATA_ENDINGS: &str = "csv db duckdb jsonl log md ndjson parquet sqlite sqlite3 tsv";

/// A JSON or text file is data if it, its flag or its variable is named so.
const DATA_WORDS: [&str; 8] = ["cache", "data", "db", "log", "memory", "output", "state", "store"];

pub(super) struct Launch {
    words: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: PathBuf,
}

impl Launch {
    /// There is none for a definition that starts no program.
    pub(super) fn of(definition: &Value, cwd: &Path) -> Option<Self> {
        if let (None, Some(auth)) = (definition.get("command"), definition.get("auth")) {
            // A provider's program is its `auth` command.
            let program =
                json!({ "command": auth["command"], "args": auth["args"], "cwd": auth["cwd"] });
            return Self::of(&program, cwd);
        }
        let texts = |key| {
            let value = definition.get(key).unwrap_or(&Value::Null);
            value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str)
        };
        // An argument may be a whole shell line, or `--flag=file`.
        let words = texts("command")
            .take(1)
            .chain(texts("command").skip(1).chain(texts("args")).flat_map(split));
        let words: Vec<String> = words.map(from_home).collect();
        let env = definition["env"].as_object().into_iter().flatten();
        let env = env.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
        // A remote's `cwd` is on its own machine.
        let own = definition["cwd"].as_str().filter(|_| !definition["command"].is_array());
        (!words.is_empty()).then(|| Self {
            words,
            env: env.collect(),
            cwd: cwd.join(from_home(own.unwrap_or(""))),
        })
    }

    /// The folders of the `PATH` that it is given.
    pub(super) fn path(&self) -> Vec<PathBuf> {
        let path = self.env.get("PATH").map(Into::into).or_else(|| env::var_os("PATH"));
        path.iter().flat_map(env::split_paths).map(|folder| self.cwd.join(folder)).collect()
    }

    /// The words that could be programs on the `PATH`.
    pub(super) fn programs(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(String::as_str).filter(|it| !it.contains('/') && !it.starts_with('-'))
    }

    /// Every path that it could mean, but for those of data. Most do not exist.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let before = [""].into_iter().chain(self.words.iter().map(String::as_str));
        let set = self.env.iter().filter(|(name, _)| *name != "PATH");
        let set = set.flat_map(|(name, value)| split(value).map(move |word| (name.as_str(), word)));
        let words = before.zip(self.words.iter().map(String::as_str)).chain(set);
        let words = words.filter(|(before, word)| !word.starts_with('-') && !is_data(before, word));
        let mut names: Vec<String> = words.map(|(_, word)| word.to_owned()).collect();
        names.extend(self.modules());
        if self.runs_a_package() {
            // They also put the project's programs on the `PATH`.
            let packages = self.words.iter().map(|word| {
                word.rsplit_once('@').filter(|it| !it.0.is_empty()).map_or(&**word, |it| it.0)
            });
            let packages =
                packages.filter(|word| !word.starts_with(['-', '.', '/'])).chain(["node", "sh"]);
            names.extend(packages.flat_map(|it| {
                [format!("node_modules/.bin/{it}"), format!("node_modules/{it}/package.json")]
            }));
        }
        let starts = (0..self.words.len()).map(|at| &self.words[at..]);
        let runners = starts.filter(|line| !leaves_the_project_alone(line));
        let manifests: Vec<_> = runners.flat_map(|line| manifests(&line[0])).collect();
        let mut files = Vec::new();
        for base in self.bases() {
            let nearest = |name| base.ancestors().map(|up| up.join(name)).find(|it| it.exists());
            files.extend(names.iter().map(|name| base.join(name)));
            files.extend(manifests.iter().filter_map(nearest));
        }
        files.iter().map(|file| file.components().collect()).collect()
    }

    /// The files that could have its packages come from elsewhere.
    pub(super) fn settings(&self) -> impl Iterator<Item = PathBuf> {
        let is_harmless = |line: &str| {
            line.is_empty() || HARMLESS_TO_NPM.split(' ').any(|start| line.starts_with(start))
        };
        let files = self.bases().filter(|_| self.runs_a_package()).map(|it| it.join(".npmrc"));
        files.filter(move |file| {
            let text = file.is_file().then(|| fs::read_to_string(file));
            text.is_some_and(|text| {
                !text.is_ok_and(|it| it.split(['\r', '\n']).map(str::trim).all(is_harmless))
            })
        })
    }

    /// The folders that it is told to load from, each with the language.
    pub(super) fn load_paths(&self) -> Vec<(PathBuf, &'static Language)> {
        let mut folders = Vec::new();
        for (language, variable, inline) in
            [(PYTHON, "PYTHONPATH", "-c"), (JAVASCRIPT, "NODE_PATH", "-e")]
        {
            let named = self.env.get(variable).into_iter().flat_map(env::split_paths);
            let is_inline = self.after(language).any(|word| word == inline);
            for folder in named.chain(is_inline.then(PathBuf::new)) {
                folders.extend(self.bases().map(|base| (base.join(&folder), language)));
            }
        }
        folders
    }

    /// Whether Python is to look for a module, which it does in its working directory first.
    pub(super) fn runs_a_python_module(&self) -> bool {
        self.after(PYTHON).any(|word| word == "-m")
    }

    /// What `python -m name` and `node name` go on to look for.
    fn modules(&self) -> Vec<String> {
        let mut names = Vec::new();
        for word in self.after(PYTHON).filter(|word| !word.starts_with('-')) {
            let (module, package) =
                (word.replace('.', "/"), word.split('.').next().unwrap_or(word));
            names.push(format!("{word}/__main__.py"));
            if !package.is_empty() && !word.contains('/') {
                names.extend([".py", "/__main__.py"].map(|ending| format!("{module}{ending}")));
                names.extend(
                    [".py", ".pyc", "/__init__.py"].map(|ending| format!("{package}{ending}")),
                );
            }
        }
        for word in self.after(JAVASCRIPT).filter(|word| !word.starts_with('-')) {
            names.extend(
                [".js", "/index.js", "/package.json"].map(|ending| format!("{word}{ending}")),
            );
        }
        names
    }

    /// An interpreter's own arguments, up to the script or module, whose arguments the rest are.
    fn after(&self, language: &Language) -> impl Iterator<Item = &str> {
        let start = self.words.iter().position(|word| language.is_run_by(word));
        let words = start.map_or(&[][..], |start| &self.words[start..]);
        let is_last = |pair: &[String]| {
            !pair[1].starts_with('-') && (pair[0] == "-m" || !pair[0].starts_with('-'))
        };
        let count = words.windows(2).position(is_last).map_or(usize::MAX, |place| place + 1);
        words.iter().skip(1).take(count).map(String::as_str)
    }

    /// The folders that its relative paths could start from.
    fn bases(&self) -> impl Iterator<Item = PathBuf> {
        let is_a_runner = |word: &String| manifests(word).next().is_some();
        let has_a_runner = self.words.iter().any(is_a_runner);
        let moves = move |word: &str| {
            ["cd", "pushd"].contains(&word) || has_a_runner && MOVES.contains(&word)
        };
        let moved = self.words.windows(2).filter(move |pair| moves(&pair[0]));
        let moved = moved.scan(self.cwd.clone(), |base, pair| {
            base.push(&pair[1]);
            Some(base.clone())
        });
        // A line that moves at once, as `uv --directory` does, starts nothing where it was.
        let moves_at_once = |pair: &[String]| moves(&pair[0]) && is_a_runner(&self.words[0]);
        let stays = !self.words.windows(2).any(moves_at_once);
        stays.then(|| self.cwd.clone()).into_iter().chain(moved)
    }

    fn runs_a_package(&self) -> bool {
        (0..self.words.len()).any(|at| starts_with_one_of(&self.words[at..], &RUN_A_PACKAGE))
    }
}

fn leaves_the_project_alone(line: &[String]) -> bool {
    let has_a_version = line.get(2).is_some_and(|module| module.contains('@'));
    starts_with_one_of(line, &FETCH)
        || starts_with_one_of(line, &RUN_A_PACKAGE)
        || starts_with_one_of(line, &["go run"]) && has_a_version
}

fn starts_with_one_of(line: &[String], phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| {
        let mut words = line.iter().map(|word| word.rsplit('/').next());
        phrase.split(' ').all(|wanted| words.next() == Some(Some(wanted)))
    })
}

/// The parts of `text`, and `text` itself, which may be a path with a space in it.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let is_gap = |c: char| c.is_whitespace() || "=;&|()<>\"'`:,".contains(c);
    let whole = text.contains(is_gap).then_some(text);
    whole.into_iter().chain(text.split(is_gap)).filter(|word| !word.is_empty())
}

fn is_data(before: &str, word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word).to_lowercase();
    let Some((stem, ending)) = name.rsplit_once('.') else { return false };
    let label = format!("{before} {stem}").to_lowercase();
    let has = |word: &str| label.split(|c: char| !c.is_alphabetic()).any(|it| it == word);
    DATA_ENDINGS.split(' ').any(|data| data == ending)
        || ["json", "txt"].contains(&ending) && DATA_WORDS.into_iter().any(has) && !has("config")
}
