//! Reads a model's name, however a gateway or a cloud spells it.

/// A major and a minor version.
pub(super) type Version = (u32, u32);

/// A larger number in a name is a size, a date, or Azure's `35` for 3.5.
const MAX_MAJOR_VERSION: u32 = 19;

/// A model's name in lower case.
pub(crate) struct ModelName(String);

impl ModelName {
    pub(crate) fn new(name: &str) -> Self {
        // OpenRouter starts an alias with a tilde.
        Self(name.trim().trim_start_matches('~').to_lowercase())
    }

    pub(super) fn full(&self) -> &str {
        &self.0
    }

    /// Returns the name without a prefix such as `anthropic/` or `us.anthropic.`.
    pub(crate) fn bare(&self) -> &str {
        let mut name = self.without_gateway();
        while let Some((prefix, rest)) = name.split_once('.')
            && !prefix.contains(|c: char| c.is_ascii_digit())
        {
            name = rest;
        }
        name
    }

    /// Returns the `deepseek` of `deepseek/deepseek-v4-flash`.
    pub(crate) fn vendor(&self) -> Option<&str> {
        self.0.split_once('/').map(|(vendor, _)| vendor)
    }

    /// Returns the names under which the model may be listed, from the most to the least exact.
    pub(super) fn spellings(&self) -> Vec<&str> {
        let names = [self.full(), self.without_gateway(), self.bare()];
        let mut spellings: Vec<_> =
            names.iter().flat_map(|it| [it, without_snapshot(it)]).collect();
        spellings.dedup();
        spellings
    }

    /// Returns the version in a name such as `gpt-5.6-sol` or `claude-opus-4-8`. An alias such as
    /// `gemini-flash-latest` counts as later than any version.
    pub(super) fn version(&self) -> Option<Version> {
        let name = self.bare();
        let Some(start) = name.find(|c: char| c.is_ascii_digit()) else {
            return name.ends_with("-latest").then_some((u32::MAX, 0));
        };
        let after_number =
            name[start..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        if after_number.starts_with('b') {
            // This is a size, as in `-6.7b`.
            return None;
        }
        let (major, rest) = split_digits(&name[start..]);
        let major = major.parse().ok().filter(|major| *major <= MAX_MAJOR_VERSION)?;
        let (minor, rest) = split_digits(rest.strip_prefix(['.', '-']).unwrap_or_default());
        // Other digits in that position are a date or a size, as in `-0613` and `-8b`.
        let is_minor = minor.len() <= 2 && !rest.starts_with(char::is_alphabetic);
        Some((major, if is_minor { minor.parse().unwrap_or(0) } else { 0 }))
    }

    fn without_gateway(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or(&self.0)
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

/// Removes Bedrock's revision, such as `-v1:0`, and a date, such as `@20260921` or `-2026-09-21`.
fn without_snapshot(name: &str) -> &str {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let name = match name.rsplit_once("-v") {
        Some((start, revision)) if revision.contains(':') && revision.split(':').all(is_number) => {
            start
        }
        _ => name,
    };
    let is_date = |text: &str| {
        let digits = text.replace('-', "");
        digits.len() == 8 && digits.starts_with("20") && is_number(&digits)
    };
    let mut separators = name.rmatch_indices(['-', '@']).take(3).map(|(index, _)| index);
    separators.find(|&index| is_date(&name[index + 1..])).map_or(name, |index| &name[..index])
}
