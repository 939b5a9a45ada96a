use serde_json::Value;

use crate::edit::{self, Change};

/// What a call is about, for a person to take in at a glance. It is the model's text, of any length.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outline {
    /// The shell runs this command.
    Run(String),
    /// This file is read.
    Read(String),
    /// These files are changed.
    Edit(Vec<String>),
    /// Another tool, or arguments that are not valid: the name and the arguments.
    Other(String),
}

impl Outline {
    /// The outline of a call of the tool `name`.
    pub fn of(name: &str, arguments: &str) -> Self {
        let known = || {
            let arguments: Value = serde_json::from_str(arguments).ok()?;
            let at = arguments["environment"].as_str().filter(|it| !it.is_empty());
            let at = |text: &str| at.map_or(text.to_owned(), |name| format!("{name}: {text}"));
            let path = |change: &Change<'_>| {
                let (Change::Add { path, .. }
                | Change::Delete { path }
                | Change::Update { path, .. }) = change;
                at(path)
            };
            Some(match name {
                "shell" => Self::Run(at(arguments["command"].as_str()?)),
                "read_file" => Self::Read(at(arguments["path"].as_str()?)),
                "edit_file" => Self::Edit(vec![at(arguments["path"].as_str()?)]),
                "apply_patch" => Self::Edit(
                    edit::parse(arguments["input"].as_str()?).ok()?.iter().map(path).collect(),
                ),
                _ => return None,
            })
        };
        known().unwrap_or_else(|| Self::Other(format!("{name} {arguments}")))
    }
}

impl std::fmt::Display for Outline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Run(command) => write!(f, "$ {command}"),
            Self::Read(path) => write!(f, "read {path}"),
            Self::Edit(paths) => write!(f, "edit {}", paths.join(", ")),
            Self::Other(call) => f.write_str(call),
        }
    }
}
