//! One source of config, checked on its own so that an error can name its line.

use std::{cell::LazyCell, collections::BTreeMap, ops::Range};

use serde::Deserialize;
use serde_json::Value;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use turnstep::wire::{ModelProfiles, ProfileError};

use super::{codex, keys::Settings, typos};
use crate::error::{ConfigError, Result};

/// What serde and Rust say, and the same in a user's words.
const JARGON: [(&str, &str); 9] = [
    ("unknown variant", "unknown value"),
    ("a nonzero usize", "a whole number above 0"),
    ("a nonzero u64", "a whole number above 0"),
    ("expected usize", "expected a whole number"),
    ("expected u64", "expected a whole number"),
    ("expected f64", "expected a number"),
    ("a sequence", "a list"),
    ("struct PriceEntry", "a table with `input` and `output`"),
    ("missing field `input`", "it needs an `input`; if the model's name has a dot, quote it"),
];

/// A setting that wins over every file and needs no trust, such as one from a command line.
#[derive(Debug, Clone)]
pub struct Override(pub(crate) Layer);

impl Override {
    /// Sets a key to a text. `origin` says in errors where it came from.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](crate::ConfigErrorKind::Invalid) if `key` is not a
    /// valid TOML key, looks like a misspelled setting, or names a setting that does not accept
    /// `text` or that turnstep cannot honour. Any other unknown key only adds a
    /// [warning](crate::Config::warnings).
    pub fn text(origin: &str, key: &str, text: &str) -> Result<Self> {
        let layer = Layer { origin: origin.to_owned(), ..Layer::default() };
        layer.parsed(&format!("{key} = {}", toml::Value::from(text))).map(Self)
    }

    /// Reads `KEY=VALUE`, where the key may have dots. A value that is not TOML is a text, so that
    /// a shell's quotes are enough.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](crate::ConfigErrorKind::Invalid) if `setting` has no
    /// `=`, if [`text`](Self::text) would reject the key, or if the setting accepts the value
    /// neither as TOML nor as text.
    pub fn parse(origin: &str, setting: &str) -> Result<Self> {
        let hint = format!(
            "write it as {origin} KEY=VALUE, such as {origin} mcp_servers.files.enabled=false"
        );
        let Some((key, value)) = setting.split_once('=') else {
            return Err(ConfigError::invalid(format!("{origin} {setting} has no value")).hint(hint));
        };
        if toml::from_str::<toml::Table>(&format!("{key} = 0")).is_err() {
            return Err(ConfigError::invalid(format!("{origin}: `{key}` is not a key")).hint(hint));
        }
        let (layer, as_text) =
            (Layer::of_value(origin.into(), Value::Null), || Self::text(origin, key, value.trim()));
        match value.trim().parse::<toml::Value>() {
            Ok(_) => layer.parsed(setting).map(Self).or_else(|error| as_text().map_err(|_| error)),
            Err(_) => as_text(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Layer {
    /// A file's path, or an override's origin.
    pub(crate) origin: String,
    /// The TOML of a file, to find lines in. Other layers have none.
    text: String,
    pub(crate) value: Value,
    pub(crate) warnings: Vec<String>,
}

impl Layer {
    pub(super) fn of_file(origin: String, text: String) -> Result<Self> {
        Self { origin, text: text.clone(), ..Self::default() }.parsed(&text)
    }

    pub(crate) fn of_value(origin: String, value: Value) -> Self {
        Self { origin, value, ..Self::default() }
    }

    pub(crate) fn get(&self, path: &[&str]) -> Option<&Value> {
        path.iter().try_fold(&self.value, |value, key| value.get(key))
    }

    /// Where the key at `path` is written, as `file:line`.
    pub(crate) fn place_of(&self, path: &[&str]) -> String {
        let path: Vec<_> = path.iter().map(ToString::to_string).collect();
        self.place_at(spans(&self.text).get(&path).map(|span| span.start))
    }

    fn place_at(&self, offset: Option<usize>) -> String {
        match offset.and_then(|offset| self.text.get(..offset)).filter(|_| !self.text.is_empty()) {
            Some(before) => format!("{}:{}", self.origin, before.matches('\n').count() + 1),
            None => self.origin.clone(),
        }
    }

    fn parsed(mut self, text: &str) -> Result<Self> {
        let syntax = "mend the TOML there; text needs quotes, and a key may come only once";
        self.value = toml::from_str(text).map_err(|it| self.locate(&it, text).hint(syntax))?;
        codex::translate(&mut self.value).map_err(|codex::Refused { path, why }| {
            let path: Vec<&str> = path.iter().map(String::as_str).collect();
            let (place, key) = (self.place_of(&path), path.join("."));
            ConfigError::invalid(format!("{place}: `{key}` cannot be honoured: {why}"))
                .hint("remove it if you can do without what it restricts")
        })?;
        self.warnings = self.check_keys()?;
        let keys = "`turnstep schema config` describes every key";
        toml::from_str::<Settings>(text).map_err(|it| self.locate(&it, text).hint(keys))?;
        // What came from a profile has not been checked yet.
        let settings = Settings::deserialize(&self.value).map_err(|error| {
            ConfigError::invalid(format!("{}: {error}", self.place_of(&["profile"]))).hint(keys)
        })?;
        ModelProfiles::new(settings.model_profiles)
            .map_err(|error| self.locate_in_profiles(&error))?;
        Ok(self)
    }

    fn locate_in_profiles(&self, error: &ProfileError) -> ConfigError {
        let place = match error {
            ProfileError::Key { row, key, .. } => {
                self.place_at(row_key_offset(&self.text, *row, key))
            }
            _ => self.place_of(&["model_profiles"]),
        };
        ConfigError::invalid(format!("{place}: `model_profiles` {error}"))
            .hint("crates/model-wire/profiles.toml, in turnstep's source, explains every key")
    }

    /// Fails on a typo, and gives a warning for each other unknown key, in the order of the file.
    fn check_keys(&self) -> Result<Vec<String>> {
        let spans = LazyCell::new(|| spans(&self.text));
        let offset = |path: &Vec<String>| spans.get(path).map(|span| span.start);
        let mut strays = typos::strays(&self.value);
        strays.sort_by_key(|stray| offset(&stray.path));
        let check = |typos::Stray { path, advice }| {
            let message =
                format!("{}: unknown key `{}`", self.place_at(offset(&path)), path.join("."));
            match advice {
                Some(advice) => Err(ConfigError::invalid(message).hint(advice)),
                None => Ok(format!("{message} is ignored")),
            }
        };
        strays.into_iter().map(check).collect()
    }

    /// Names the file, line and key of `error`. It does not quote the line, which may hold a token.
    fn locate(&self, error: &toml::de::Error, text: &str) -> ConfigError {
        let offset = error.span().map(|span| span.start);
        let holds =
            |span: &Range<usize>| offset.is_some_and(|at| span.start <= at && at <= span.end);
        let holding = spans(text).into_iter().filter(|(_, span)| holds(span));
        let innermost = holding.max_by_key(|(keys, _)| keys.len());
        let repeated = error.span().filter(|_| error.message() == "duplicate key");
        let key = match repeated.and_then(|span| text.get(span)) {
            Some(key) => format!("`{key}`: "),
            None => {
                innermost.map(|(keys, _)| format!("`{}`: ", keys.join("."))).unwrap_or_default()
            }
        };
        let why = JARGON.iter().fold(error.message().to_owned(), |why, (a, b)| why.replace(a, b));
        ConfigError::invalid(format!("{}: {key}{why}", self.place_at(offset)))
    }
}

/// Returns where `key` is written in a `row` of `model_profiles`, which is counted from 1.
fn row_key_offset(text: &str, row: usize, key: &str) -> Option<usize> {
    let file = DeTable::parse(text).ok()?;
    let rows = file.get_ref().get("model_profiles")?.get_ref().as_array()?;
    let (key, _) = rows.get(row - 1)?.get_ref().as_table()?.get_key_value(key)?;
    Some(key.span().start)
}

/// Every key's path, with the span from the key to the end of its value.
type Spans = BTreeMap<Vec<String>, Range<usize>>;

/// This works on a file with errors too.
fn spans(text: &str) -> Spans {
    fn collect(table: &DeTable<'_>, path: &[String], spans: &mut Spans) {
        for (key, value) in table {
            let path = [path, &[key.get_ref().to_string()]].concat();
            if let DeValue::Table(inner) = Spanned::get_ref(value) {
                collect(inner, &path, spans);
            }
            spans.insert(path, key.span().start..value.span().end);
        }
    }
    let mut spans = Spans::new();
    collect(DeTable::parse_recoverable(text).0.get_ref(), &[], &mut spans);
    spans
}
