//! Summarizes a tool call for display to a person.

use serde_json::Value;

use super::job::show_keys;
use crate::edit::{self, Change};

/// A summary of a tool call that a person can read at a glance.
///
/// The strings come from the model, and can be of any length.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outline {
    /// The call runs this shell command.
    Run(String),
    /// The call continues a job, as this phrase describes.
    Job(String),
    /// The call reads this file.
    Read(String),
    /// The call changes these files.
    Edit(Vec<String>),
    /// The call runs this script, which calls other tools.
    Script(String),
    /// The call is for another tool, or its arguments are not valid. This holds the tool's name and
    /// the arguments.
    Other(String),
}

impl Outline {
    /// Returns the outline of a call to the tool `name` with these JSON `arguments`.
    pub fn of(name: &str, arguments: &str) -> Self {
        Self::of_builtin(name, arguments)
            .unwrap_or_else(|| Self::Other(format!("{name} {arguments}")))
    }

    /// Returns `None` if `name` is not a built-in tool, or if the arguments are not valid.
    fn of_builtin(name: &str, arguments: &str) -> Option<Self> {
        let arguments: Value = serde_json::from_str(arguments).ok()?;
        let environment = arguments["environment"].as_str().filter(|name| !name.is_empty());
        let with_environment = |text: &str| match environment {
            Some(environment) => format!("{environment}: {text}"),
            None => text.to_owned(),
        };
        let changed_path = |change: &Change<'_>| {
            let (Change::Add { path, .. } | Change::Delete { path } | Change::Update { path, .. }) =
                change;
            with_environment(path)
        };
        // A journal holds the arguments as the model wrote them, which may be under an alias.
        let path = || arguments["path"].as_str().or(arguments["file_path"].as_str());
        Some(match name {
            "shell" => Self::Run(with_environment(arguments["command"].as_str()?)),
            "job" => {
                let id = arguments["id"].as_u64()?;
                let input = arguments["input"].as_str().filter(|input| !input.is_empty());
                let input = input.map(|input| show_keys(input).replace('\n', " "));
                Self::Job(match (input, arguments["stop"] == true) {
                    (Some(input), true) => format!("type into job {id}, and stop it: {input}"),
                    (Some(input), false) => format!("type into job {id}: {input}"),
                    (None, true) => format!("stop job {id}"),
                    (None, false) => format!("wait for job {id}"),
                })
            }
            // A free-form call has its text under `input`.
            "exec" => {
                Self::Script(arguments["code"].as_str().or(arguments["input"].as_str())?.into())
            }
            "read_file" => Self::Read(with_environment(path()?)),
            "edit_file" => Self::Edit(vec![with_environment(path()?)]),
            "apply_patch" => {
                let changes = edit::parse(arguments["input"].as_str()?).ok()?;
                Self::Edit(changes.iter().map(changed_path).collect())
            }
            _ => return None,
        })
    }
}

impl std::fmt::Display for Outline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Run(command) => write!(f, "$ {command}"),
            Self::Read(path) => write!(f, "read {path}"),
            Self::Edit(paths) => write!(f, "edit {}", paths.join(", ")),
            Self::Script(code) => write!(f, "script: {}", code.trim()),
            Self::Job(call) | Self::Other(call) => f.write_str(call),
        }
    }
}
