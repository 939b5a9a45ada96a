//! Reads the flags with which a skill says that only the user may invoke it.

/// Each flag, with the value that restricts a skill. The first is from Claude Code's front matter,
/// and the second from Codex's `agents/openai.yaml`.
const FLAGS: [(&str, bool); 2] =
    [("disable-model-invocation", true), ("allow_implicit_invocation", false)];

/// Returns whether a flag in `yaml` restricts the skill to the user, or an error if a flag's value
/// is not a boolean.
///
/// This looks at each line instead of parsing the YAML, so that a flag also counts if it is at the
/// wrong depth or if another line has a syntax error.
pub(super) fn is_user_only(yaml: &str) -> Result<bool, String> {
    let mut is_user_only = false;
    for (key, value) in entries(yaml) {
        let key = normalize(key);
        if let Some((flag, restricting)) = FLAGS.iter().find(|(flag, _)| normalize(flag) == key) {
            let value =
                parse_bool(value).ok_or_else(|| format!("`{flag}` is neither true nor false"))?;
            is_user_only |= value == *restricting;
        }
    }
    Ok(is_user_only)
}

/// Returns each `key: value` in `yaml`, including those in a flow mapping such as `{ a: 1, b: 2 }`.
/// A line without a colon is a key with an empty value.
fn entries(yaml: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = yaml.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default());
    let entries = lines.flat_map(|line| {
        let is_flow = line.contains(['{', '}']);
        line.split(move |c| is_flow && matches!(c, '{' | '}' | ','))
    });
    entries.map(|entry| entry.split_once([':', '=']).unwrap_or((entry, "")))
}

/// Removes quotes, punctuation, spaces and differences of case.
fn normalize(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn parse_bool(value: &str) -> Option<bool> {
    match normalize(value).as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}
