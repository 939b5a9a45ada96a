//! Reads and writes git's config format, as described in `git help config`.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt,
    iter::Peekable,
    path::Path,
    str::Chars,
};

use crate::files::folder::{MAX_SETTINGS_BYTES, read_small};

/// One setting in a config file. The section and the key are stored in lower case, because git
/// ignores their case.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Setting {
    pub(crate) section: String,
    pub(crate) subsection: Option<String>,
    pub(crate) key: String,
    pub(crate) value: String,
}

/// Reads a config file. Returns the settings before the first syntax error, and whether the whole
/// file was understood.
pub(crate) fn read(path: &Path) -> (Vec<Setting>, bool) {
    match read_small(path) {
        Some(bytes) => {
            let (settings, is_whole) = parse(&String::from_utf8_lossy(&bytes));
            (settings, is_whole && bytes.len() <= MAX_SETTINGS_BYTES)
        }
        None => (Vec::new(), false),
    }
}

/// Parses the text of a config file. The result is the same as for [`read`].
pub(crate) fn parse(text: &str) -> (Vec<Setting>, bool) {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut settings = Vec::new();
    // Git might interpret a stray control character differently from this parser.
    let is_plain = !text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'));
    let is_whole = Parser(text.chars().peekable()).parse_all(&mut settings).is_some();
    (settings, is_whole && is_plain)
}

/// Returns `text` without the lines that hold exactly one of `settings`. Git writes each setting on
/// a line of its own, under its section's header.
pub(crate) fn without<'a>(text: &'a str, settings: &[&Setting]) -> String {
    let mut header = "";
    let is_kept = |line: &&'a str| {
        if line.trim_start().starts_with('[') {
            header = line;
            return true;
        }
        !matches!(&parse(&format!("{header}{line}")).0[..], [only] if settings.contains(&only))
    };
    text.split_inclusive('\n').filter(is_kept).collect()
}

/// Adds `settings` to the end of `text`. Neighbours in the same section share its header.
pub(crate) fn append(text: &mut String, settings: &[&Setting]) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    for setting in settings {
        let written = setting.to_string();
        let (header, line) = written.split_once('\n').unwrap_or_default();
        let last_header = text.lines().rfind(|line| line.trim_start().starts_with('['));
        text.push_str(if last_header == Some(header) { line } else { &written });
    }
}

/// Adds a setting to those that git reads from a command's variables, which override its files.
pub(crate) fn set_in_variables(
    variables: &mut BTreeMap<OsString, OsString>,
    name: &str,
    value: OsString,
) {
    let count = variables.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str());
    let index: u32 = count.and_then(|count| count.parse().ok()).unwrap_or(0);
    variables.insert(format!("GIT_CONFIG_KEY_{index}").into(), name.into());
    variables.insert(format!("GIT_CONFIG_VALUE_{index}").into(), value);
    variables.insert("GIT_CONFIG_COUNT".into(), index.saturating_add(1).to_string().into());
}

/// A parser whose methods return `None` on a syntax error.
struct Parser<'a>(Peekable<Chars<'a>>);

impl Parser<'_> {
    fn parse_all(mut self, settings: &mut Vec<Setting>) -> Option<()> {
        let mut header = None;
        loop {
            self.take_while(|c| c.is_ascii_whitespace());
            match self.0.peek() {
                None => return Some(()),
                Some('#' | ';') => drop(self.take_while(|c| c != '\n')),
                Some('[') => header = Some(self.header()?),
                Some(_) => {
                    let (section, subsection) = header.clone()?;
                    let key = self.name(&['-'])?;
                    let value = self.value()?;
                    settings.push(Setting { section, subsection, key, value });
                }
            }
        }
    }

    /// Parses a section header, and returns the section and the subsection.
    fn header(&mut self) -> Option<(String, Option<String>)> {
        self.0.next();
        let section = self.name(&['-', '.'])?;
        if self.0.next_if_eq(&']').is_some() {
            return Some(match section.split_once('.') {
                Some((section, rest)) => (section.to_owned(), Some(rest.to_owned())),
                None => (section, None),
            });
        }
        self.take_while(is_blank);
        self.0.next_if_eq(&'"')?;
        let mut subsection = String::new();
        loop {
            match self.0.next().filter(|c| *c != '\n')? {
                '"' => return self.0.next_if_eq(&']').map(|_| (section, Some(subsection))),
                '\\' => subsection.push(self.0.next().filter(|c| *c != '\n')?),
                c => subsection.push(c),
            }
        }
    }

    /// Parses the rest of the line after a key. A key without a value means `true`.
    fn value(&mut self) -> Option<String> {
        self.take_while(is_blank);
        if self.0.next_if_eq(&'=').is_none() {
            return self.0.peek().is_none_or(|c| *c == '\n').then(|| "true".to_owned());
        }
        self.take_while(is_blank);
        let mut value = String::new();
        let mut trimmed_length = 0;
        let mut is_quoted = false;
        while let Some(c) = self.0.next_if(|c| *c != '\n') {
            match c {
                '#' | ';' if !is_quoted => drop(self.take_while(|c| c != '\n')),
                '"' => is_quoted = !is_quoted,
                '\\' => match self.0.next()? {
                    '\n' => {}
                    'n' => value.push('\n'),
                    't' => value.push('\t'),
                    'b' => value.push('\u{8}'),
                    c @ ('"' | '\\') => value.push(c),
                    _ => return None,
                },
                c => value.push(c),
            }
            // Trailing whitespace is not part of the value, unless it is quoted.
            if is_quoted || !(is_blank(c) || matches!(c, '#' | ';')) {
                trimmed_length = value.len();
            }
        }
        value.truncate(trimmed_length);
        (!is_quoted).then_some(value)
    }

    /// Parses a name made of letters, digits and `punctuation`, and returns it in lower case.
    fn name(&mut self, punctuation: &[char]) -> Option<String> {
        let name = self.take_while(|c| c.is_ascii_alphanumeric() || punctuation.contains(&c));
        (!name.is_empty()).then(|| name.to_ascii_lowercase())
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.0.next_if(|c| is_wanted(*c))).collect()
    }
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t')
}

impl Setting {
    /// Returns the setting's name without any subsection, as in `remote.url`.
    pub(crate) fn name(&self) -> String {
        format!("{}.{}", self.section, self.key)
    }
}

/// Writes the setting under its own section header. The subsection and the value are quoted, so
/// that they cannot be read as other settings.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| {
            let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            format!("\"{}\"", escaped.replace(|c: char| c.is_control() && c != '\t', ""))
        };
        let section = &self.section;
        let subsection = self.subsection.as_ref().map(|name| format!(" {}", quoted(name)));
        let subsection = subsection.unwrap_or_default();
        writeln!(f, "[{section}{subsection}]\n\t{} = {}", self.key, quoted(&self.value))
    }
}

/// The settings that are known not to run a program. This is an allowlist, because git keeps adding
/// new ways to run programs.
const HARMLESS: &str = "advice.* branch.* color.* commit.gpgsign commit.verbose core.autocrlf \
    core.bare core.eol core.filemode core.ignorecase core.logallrefupdates core.longpaths \
    core.precomposeunicode core.quotepath core.repositoryformatversion core.safecrlf \
    core.sparsecheckout core.sparsecheckoutcone core.symlinks core.whitespace diff.algorithm \
    diff.renames extensions.* fetch.prune fetch.prunetags gc.auto index.* init.defaultbranch \
    lfs.repositoryformatversion log.date maintenance.auto merge.conflictstyle merge.ff pull.ff \
    pull.rebase push.autosetupremote push.default push.followtags rebase.autosquash \
    rebase.autostash remote.fetch remote.mirror remote.partialclonefilter remote.promisor \
    remote.prune remote.push remote.pushurl remote.tagopt remote.url rerere.enabled status.* \
    submodule.active submodule.branch submodule.url tag.gpgsign user.email user.name";

/// Returns whether `setting` is known not to make git run a program.
pub(crate) fn is_harmless(setting: &Setting) -> bool {
    let names = [setting.name(), format!("{}.*", setting.section)];
    HARMLESS.split(' ').any(|harmless| names.iter().any(|name| name == harmless))
        && !names_remote_helper(setting)
}

/// Returns whether the value is an address such as `ext::sh`, which makes git run a remote helper.
fn names_remote_helper(setting: &Setting) -> bool {
    let helper = setting.value.split_once("::").map(|(helper, _)| helper);
    helper.is_some_and(|name| !name.contains(['/', '[', ' ']))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_spelling_of_a_setting_is_found() {
        for text in [
            "[core]\n\thooksPath = a b\n",
            "\u{feff}[CORE] HooksPath=a b ; comment\r\n",
            "[core]\n# comment \\\nhookspath = \"a \"\\\nb  ",
            "[other \"]\\\"\"]\nflag\n[core]hookspath = a\" \"b#",
        ] {
            let (mut settings, is_whole) = parse(text);
            let last = settings.pop().unwrap();
            assert_eq!((&*last.name(), &*last.value, is_whole), ("core.hookspath", "a b", true));
        }
        for text in ["a = b", "[a]\nb = \"c", "[a]\nb = \\c", "[a\n]", "[a]\nb = c\rd = e"] {
            assert!(!parse(text).1, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(11),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_written_reads_back_as_one_setting(
            subsection in prop::option::of(r#"[a\[\]"\\ #=]{0,6}"#),
            value in r#"[a\[\]"\\ #;=\n\t]{0,12}"#,
        ) {
            let setting = Setting { section: "a".into(), subsection, key: "b".into(), value };
            prop_assert_eq!(parse(&setting.to_string()), (vec![setting], true));
        }
    }
}
