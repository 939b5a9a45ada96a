use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    decode_text,
    text::{clip, one_line},
};

const LONGEST_NAME: usize = 64;
const LONGEST_FRONT_MATTER: usize = 64 * 1024;

/// A skill: instructions that the model reads when it needs them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skill {
    /// Its name, or its folder's. A plugin's skill is `plugin:name`.
    pub name: String,
    /// When to use it.
    pub description: String,
    /// Its `SKILL.md`.
    pub path: PathBuf,
    /// What follows the front matter.
    pub body: Arc<str>,
}

impl Skill {
    /// No error quotes the file, which a link could make any file.
    pub(super) fn parse(path: &Path, bytes: &[u8], plugin: Option<&str>) -> Result<Self, String> {
        let text = decode_text(bytes).replace('\r', "\n");
        let (front, body) =
            split(&text).ok_or("it does not begin with front matter between `---` lines")?;
        if front.len() > LONGEST_FRONT_MATTER {
            return Err(format!(
                "its front matter is larger than {} KiB",
                LONGEST_FRONT_MATTER / 1024
            ));
        }
        let description =
            field(front, "description").ok_or("its front matter has no `description`")?;
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
        let name = field(front, "name").unwrap_or_else(|| one_line(&folder.to_string_lossy()));
        if name.chars().count() > LONGEST_NAME {
            return Err(format!("its name is longer than {LONGEST_NAME} characters"));
        }
        Ok(Self {
            name: plugin.map_or_else(|| name.clone(), |plugin| format!("{plugin}:{name}")),
            description: clip(&description, 4096),
            path: path.to_owned(),
            body: body.trim().into(),
        })
    }
}

fn split(text: &str) -> Option<(&str, &str)> {
    let (fence, rest) = text.trim_start().split_once('\n')?;
    let mut end = 0;
    for line in rest.split_inclusive('\n').take_while(|_| fence.trim_end() == "---") {
        if line.trim_end() == "---" {
            return Some((&rest[..end], &rest[end + line.len()..]));
        }
        end += line.len();
    }
    None
}

/// The text of one key. Authors write sentences that YAML would reject, such as `Use when: asked`,
/// so an entry is read on its own, and as YAML only if it is quoted or a block.
fn field(front: &str, key: &str) -> Option<String> {
    let as_yaml = |text: &str| match serde_saphyr::from_str::<Value>(text).ok()?.get(key)? {
        Value::String(text) => Some(text.clone()),
        _ => None,
    };
    let mut lines = front.lines();
    let text = match lines.find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix(':')) {
        None => as_yaml(front)?,
        Some(first) => {
            let more = lines.take_while(|line| line.chars().next().is_none_or(char::is_whitespace));
            let value = [first].into_iter().chain(more).collect::<Vec<_>>().join("\n");
            let is_marked = value.trim_start().starts_with(['"', '\'', '|', '>']);
            let parsed =
                is_marked.then(|| as_yaml(&format!("{key}: {}", value.trim_start()))).flatten();
            parsed.unwrap_or_else(|| {
                value
                    .lines()
                    .flat_map(|line| [line.split(" # ").next().unwrap_or(""), " "])
                    .collect()
            })
        }
    };
    Some(one_line(&text)).filter(|text| !text.is_empty())
}

/// The skills that `input` names as `$name`. A plugin's answers to its short name too.
pub(crate) fn mentioned_skills<'a>(
    input: &'a str,
    skills: &'a [Skill],
) -> impl Iterator<Item = &'a Skill> {
    let after_signs = input.split('$').skip(1);
    after_signs.filter_map(|rest| {
        let named = |name: &str| {
            let goes_on = |after: &str| {
                after.starts_with(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c))
            };
            rest.strip_prefix(name).is_some_and(|after| !goes_on(after))
        };
        let in_full = skills.iter().filter(|it| named(&it.name)).max_by_key(|it| it.name.len());
        in_full.or_else(|| {
            skills.iter().find(|it| it.name.split_once(':').is_some_and(|(_, short)| named(short)))
        })
    })
}
