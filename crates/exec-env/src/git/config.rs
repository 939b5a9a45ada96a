//! Git's config format, as `git help config` gives it.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt,
    iter::Peekable,
    path::Path,
    str::Chars,
};

use crate::files::folder::{MAX_SETTINGS_BYTES, read_small};

/// Git ignores the case of sections and keys, so those are in lower case.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Setting {
    pub(crate) section: String,
    pub(crate) subsection: Option<String>,
    pub(crate) key: String,
    pub(crate) value: String,
}

/// The settings up to the first mistake, and whether that is all of the file.
pub(crate) fn read(path: &Path) -> (Vec<Setting>, bool) {
    match read_small(path) {
        Some(bytes) => {
            let (settings, is_whole) = parse(&String::from_utf8_lossy(&bytes));
            (settings, is_whole && bytes.len() <= MAX_SETTINGS_BYTES)
        }
        None => (Vec::new(), false),
    }
}

pub(crate) fn parse(text: &str) -> (Vec<Setting>, bool) {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut settings = Vec::new();
    // A stray control character could mean one thing here and another to git.
    let is_plain = !text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'));
    let is_whole = Parser(text.chars().peekable()).all(&mut settings).is_some();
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

struct Parser<'a>(Peekable<Chars<'a>>);

impl Parser<'_> {
    fn all(mut self, settings: &mut Vec<Setting>) -> Option<()> {
        let mut header = None;
        loop {
            self.take(|c| c.is_ascii_whitespace());
            match self.0.peek() {
                None => return Some(()),
                Some('#' | ';') => drop(self.take(|c| c != '\n')),
                Some('[') => header = Some(self.header()?),
                Some(_) => {
                    let (section, subsection) = header.clone()?;
                    let (key, value) = (self.name(&['-'])?, self.value()?);
                    settings.push(Setting { section, subsection, key, value });
                }
            }
        }
    }

    fn header(&mut self) -> Option<(String, Option<String>)> {
        self.0.next();
        let section = self.name(&['-', '.'])?;
        if self.0.next_if_eq(&']').is_some() {
            return Some(match section.split_once('.') {
                Some((section, rest)) => (section.to_owned(), Some(rest.to_owned())),
                None => (section, None),
            });
        }
        self.take(is_blank);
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

    /// A key with no value is true.
    fn value(&mut self) -> Option<String> {
        self.take(is_blank);
        if self.0.next_if_eq(&'=').is_none() {
            return self.0.peek().is_none_or(|c| *c == '\n').then(|| "true".to_owned());
        }
        self.take(is_blank);
        let (mut value, mut length, mut is_quoted) = (String::new(), 0, false);
        while let Some(c) = self.0.next_if(|c| *c != '\n') {
            match c {
                '#' | ';' if !is_quoted => drop(self.take(|c| c != '\n')),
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
            // Blanks at the end do not count.
            if is_quoted || !(is_blank(c) || matches!(c, '#' | ';')) {
                length = value.len();
            }
        }
        value.truncate(length);
        (!is_quoted).then_some(value)
    }

    fn name(&mut self, signs: &[char]) -> Option<String> {
        let name = self.take(|c| c.is_ascii_alphanumeric() || signs.contains(&c));
        (!name.is_empty()).then(|| name.to_ascii_lowercase())
    }

    fn take(&mut self, is_wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.0.next_if(|c| is_wanted(*c))).collect()
    }
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t')
}

impl Setting {
    /// Its name without any subsection, as in `remote.url`.
    pub(crate) fn name(&self) -> String {
        format!("{}.{}", self.section, self.key)
    }
}

/// A section of its own, in which no value can pass for anything else.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| {
            let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            format!("\"{}\"", escaped.replace(|c: char| c.is_control() && c != '\t', ""))
        };
        let subsection = self.subsection.as_ref().map(|it| format!(" {}", quoted(it)));
        let (section, subsection) = (&self.section, subsection.unwrap_or_default());
        writeln!(f, "[{section}{subsection}]\n\t{} = {}", self.key, quoted(&self.value))
    }
}

/// New ways to run a program keep being added to git, so only what is known to run none stays.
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

pub(crate) fn is_harmless(setting: &Setting) -> bool {
    let names = [setting.name(), format!("{}.*", setting.section)];
    HARMLESS.split(' ').any(|it| names.iter().any(|name| name == it)) && !is_a_helper(setting)
}

/// An address such as `ext::sh` names a helper to run.
fn is_a_helper(setting: &Setting) -> bool {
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
