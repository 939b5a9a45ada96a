//! Parses `SKILL.md` files, and finds mentions of skills in the input.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;
use turnstep_text::decode_text;

use super::invocation;
use crate::text::{clip, one_line};

const MAX_NAME_CHARS: usize = 64;
const MAX_FRONT_MATTER_BYTES: usize = 64 * 1024;
const MAX_DESCRIPTION_BYTES: usize = 4096;

/// A skill: instructions that the model reads when it needs them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skill {
    /// The name from the front matter, or else the name of the skill's folder. A plugin's skill is
    /// named `plugin:name`.
    pub name: String,
    /// The description that tells the model when to use the skill.
    pub description: String,
    /// The path of the skill's `SKILL.md`.
    pub path: PathBuf,
    /// The text that follows the front matter.
    pub body: Arc<str>,
    /// Whether only the user may invoke the skill. The model is not told about such a skill until
    /// the user mentions it.
    pub is_user_only: bool,
}

impl Skill {
    /// Parses a `SKILL.md`. `plugin` is the name of the plugin that contains the skill, if any.
    ///
    /// An error never quotes the file's contents, because `SKILL.md` could be a link to any file.
    pub(super) fn parse(path: &Path, bytes: &[u8], plugin: Option<&str>) -> Result<Self, String> {
        let text = decode_text(bytes).replace('\r', "\n");
        let (front_matter, body) = split_front_matter(&text)
            .ok_or("it does not begin with front matter between `---` lines")?;
        if front_matter.len() > MAX_FRONT_MATTER_BYTES {
            return Err(format!(
                "its front matter is larger than {} KiB",
                MAX_FRONT_MATTER_BYTES / 1024
            ));
        }
        let description = read_field(front_matter, "description")
            .ok_or("its front matter has no `description`")?;
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
        let name =
            read_field(front_matter, "name").unwrap_or_else(|| one_line(&folder.to_string_lossy()));
        if name.chars().count() > MAX_NAME_CHARS {
            return Err(format!("its name is longer than {MAX_NAME_CHARS} characters"));
        }
        Ok(Self {
            name: plugin.map_or_else(|| name.clone(), |plugin| format!("{plugin}:{name}")),
            description: clip(&description, MAX_DESCRIPTION_BYTES),
            path: path.to_owned(),
            body: body.trim().into(),
            is_user_only: invocation::is_user_only(front_matter)?,
        })
    }
}

/// Splits `text` into the front matter between two `---` lines, and the body that follows.
fn split_front_matter(text: &str) -> Option<(&str, &str)> {
    let (fence, rest) = text.trim_start().split_once('\n')?;
    if fence.trim_end() != "---" {
        return None;
    }
    let mut end = 0;
    for line in rest.split_inclusive('\n') {
        if line.trim_end() == "---" {
            return Some((&rest[..end], &rest[end + line.len()..]));
        }
        end += line.len();
    }
    None
}

/// Returns the value of `key` as one line, or `None` if it is missing or empty.
///
/// Authors write sentences that YAML would reject, such as `Use when: asked`. Each entry is
/// therefore read on its own, and is parsed as YAML only if it is quoted or a block scalar. If no
/// line starts with `key`, the whole front matter is parsed as YAML.
fn read_field(front_matter: &str, key: &str) -> Option<String> {
    let as_yaml = |text: &str| match serde_saphyr::from_str::<Value>(text).ok()?.get(key)? {
        Value::String(text) => Some(text.clone()),
        _ => None,
    };
    let mut lines = front_matter.lines();
    let text = match lines.find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':')) {
        None => as_yaml(front_matter)?,
        Some(first) => {
            let continuation =
                lines.take_while(|line| line.chars().next().is_none_or(char::is_whitespace));
            let value = [first].into_iter().chain(continuation).collect::<Vec<_>>().join("\n");
            let is_quoted_or_block = value.trim_start().starts_with(['"', '\'', '|', '>']);
            let parsed = if is_quoted_or_block {
                as_yaml(&format!("{key}: {}", value.trim_start()))
            } else {
                None
            };
            parsed.unwrap_or_else(|| {
                // Treat the value as plain text: remove its comments and join its lines.
                value
                    .lines()
                    .flat_map(|line| [line.split(" # ").next().unwrap_or(""), " "])
                    .collect()
            })
        }
    };
    Some(one_line(&text)).filter(|text| !text.is_empty())
}

/// Returns the skills that `input` mentions as `$name`. A plugin's skill can also be mentioned
/// without its `plugin:` prefix.
pub(crate) fn mentioned_skills<'a>(
    input: &'a str,
    skills: &'a [Skill],
) -> impl Iterator<Item = &'a Skill> {
    let after_dollar_signs = input.split('$').skip(1);
    after_dollar_signs.filter_map(|rest| {
        let is_mentioned = |name: &str| {
            let continues_name = |after: &str| {
                after.starts_with(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c))
            };
            rest.strip_prefix(name).is_some_and(|after| !continues_name(after))
        };
        let by_full_name = skills
            .iter()
            .filter(|skill| is_mentioned(&skill.name))
            .max_by_key(|skill| skill.name.len());
        by_full_name.or_else(|| {
            skills.iter().find(|skill| {
                skill.name.split_once(':').is_some_and(|(_, short)| is_mentioned(short))
            })
        })
    })
}
