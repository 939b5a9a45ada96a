//! Parses the small subset of bash that an allowed command may be written in.
//!
//! The subset is a list of simple commands, joined by `&&`, `||`, `;`, `|` or newlines. Words may be
//! quoted, but nothing in them may expand to anything other than file names. A command may also
//! discard or merge its output, and may take literal text from a quoted heredoc. Anything else makes
//! the whole script unparseable, so that it gets the ordinary sandbox.

/// Redirections that cannot write a file.
const HARMLESS_REDIRECTIONS: [&str; 8] = [
    "2>&1",
    "1>&2",
    ">&2",
    "2>/dev/null",
    "2> /dev/null",
    "&>/dev/null",
    ">/dev/null",
    "> /dev/null",
];

/// Words that start a compound command, or another construct, when they come first.
const RESERVED_WORDS: &str =
    "! [[ { } case coproc do done elif else esac fi for function if select then time until while";

/// One simple command of a script.
#[derive(Debug, Default, PartialEq)]
pub(super) struct SimpleCommand<'a> {
    /// The words as they are written, including their quotes.
    pub(super) words: Vec<&'a str>,
    /// Whether the command only passes text along, as `| tail -3` does. The user need not list it.
    pub(super) is_filter: bool,
}

/// Returns the commands that `script` runs, or `None` if it is not in the subset.
pub(super) fn parse(script: &str) -> Option<Vec<SimpleCommand<'_>>> {
    let mut parser = Parser { rest: script, commands: Vec::new(), open_heredoc: None };
    parser.list()?;
    Some(parser.commands)
}

struct Parser<'a> {
    rest: &'a str,
    commands: Vec<SimpleCommand<'a>>,
    /// The delimiter of a heredoc whose body starts after the current line.
    open_heredoc: Option<&'a str>,
}

impl<'a> Parser<'a> {
    fn list(&mut self) -> Option<()> {
        let mut reads_a_pipe = false;
        self.skip_blank_lines()?;
        loop {
            self.command(reads_a_pipe)?;
            let operator = ["&&", "||", "|", ";"].into_iter().find(|operator| self.eat(operator));
            reads_a_pipe = operator == Some("|");
            let is_at_line_end = self.rest.is_empty() || self.rest.starts_with('\n');
            if operator.is_none() && !is_at_line_end {
                return None;
            }
            self.skip_blank_lines()?;
            if self.rest.is_empty() && matches!(operator, None | Some(";")) {
                return self.open_heredoc.is_none().then_some(());
            }
        }
    }

    fn command(&mut self, reads_a_pipe: bool) -> Option<()> {
        let program = self.word()?;
        if program.contains('=') || RESERVED_WORDS.split(' ').any(|word| word == program) {
            return None;
        }
        let mut words = vec![program];
        while self.skip_blanks() && !self.is_at_operator() {
            if HARMLESS_REDIRECTIONS.iter().any(|redirection| self.eat(redirection)) {
                continue;
            }
            if self.rest.starts_with("<<") && self.open_heredoc.is_none() {
                self.open_heredoc = Some(self.heredoc_delimiter()?);
            } else if self.rest.starts_with("\"$(") {
                words.push(self.heredoc_as_word()?);
            } else {
                words.push(self.word()?);
            }
        }
        let is_filter = reads_a_pipe && is_filter(&words);
        self.commands.push(SimpleCommand { words, is_filter });
        Some(())
    }

    /// Reads a word that bash does not expand, except to match file names.
    fn word(&mut self) -> Option<&'a str> {
        let mut characters = self.rest.char_indices();
        let mut open_quote = None;
        let length = loop {
            let Some((index, character)) = characters.next() else { break self.rest.len() };
            match (open_quote, character) {
                (Some(quote), _) if character == quote => open_quote = None,
                (Some('\''), _) => {}
                (_, '\\') if characters.next().is_some_and(|(_, next)| next != '\n') => {}
                (_, '\\' | '$' | '`') => return None,
                (Some(_), _) => {}
                (None, '\'' | '"') => open_quote = Some(character),
                (None, ' ' | '\t' | '\n' | ';' | '&' | '|') => break index,
                (None, _) if character.is_control() || "<>()".contains(character) => return None,
                (None, _) => {}
            }
        };
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest;
        (open_quote.is_none() && !word.is_empty() && !word.starts_with('#')).then_some(word)
    }

    /// Reads `"$(cat <<'END' … END)"`, which is how models pass a message of several lines.
    fn heredoc_as_word(&mut self) -> Option<&'a str> {
        let start = self.rest;
        // If another heredoc were open, its body would start in the middle of this word.
        if self.open_heredoc.is_some() || !self.eat("\"$(cat ") {
            return None;
        }
        let delimiter = self.heredoc_delimiter()?;
        self.eat("\n").then_some(())?;
        self.skip_heredoc_body(delimiter)?;
        self.rest = self.rest.trim_start_matches(' ').strip_prefix(")\"")?;
        self.commands.push(SimpleCommand { words: vec!["cat"], is_filter: true });
        Some(&start[..start.len() - self.rest.len()])
    }

    /// Reads `<<'END'`. Without the quotes, bash would expand the heredoc's body.
    fn heredoc_delimiter(&mut self) -> Option<&'a str> {
        let quoted = self.rest.strip_prefix("<<")?.trim_start_matches(' ');
        let quote = quoted.chars().next().filter(|quote| matches!(quote, '\'' | '"'))?;
        let (delimiter, rest) = quoted[1..].split_once(quote)?;
        self.rest = rest;
        let is_a_name = delimiter.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        (is_a_name && !delimiter.is_empty()).then_some(delimiter)
    }

    fn skip_heredoc_body(&mut self, delimiter: &str) -> Option<()> {
        while !self.rest.is_empty() {
            let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
            self.rest = rest;
            if line == delimiter {
                return Some(());
            }
            // Inside `$(…)`, bash also ends a heredoc at `END)`, and some versions join lines that
            // end in a backslash. Either would make it run the lines that follow.
            let has_controls = line.contains(|c: char| c.is_control() && c != '\t');
            if line.starts_with(delimiter) || line.ends_with('\\') || has_controls {
                return None;
            }
        }
        None
    }

    /// Skips blanks and line continuations, and returns whether there were any.
    fn skip_blanks(&mut self) -> bool {
        let length = self.rest.len();
        while self.eat(" \\\n") || self.eat(" ") || self.eat("\t") {}
        self.rest.len() < length
    }

    /// Also skips newlines, and the body of an open heredoc after the first of them.
    fn skip_blank_lines(&mut self) -> Option<()> {
        self.skip_blanks();
        while self.eat("\n") {
            if let Some(delimiter) = self.open_heredoc.take() {
                self.skip_heredoc_body(delimiter)?;
            }
            self.skip_blanks();
        }
        Some(())
    }

    fn is_at_operator(&self) -> bool {
        self.rest.is_empty()
            || self.rest.starts_with(['\n', ';', '|'])
            || self.rest.starts_with("&&")
    }

    /// Skips `prefix` if the rest starts with it, and returns whether it did.
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }
}

/// Returns whether the command shows some of its input, and opens no file.
fn is_filter(words: &[&str]) -> bool {
    let is_a_count = |word: &&str| {
        let digits = ["-n", "-c", "-", "+"].iter().find_map(|flag| word.strip_prefix(flag));
        digits.unwrap_or(word).bytes().all(|byte| byte.is_ascii_digit())
    };
    match words {
        ["cat"] | ["head" | "tail"] => true,
        ["head" | "tail", count] => count.starts_with('-') && is_a_count(count),
        ["head" | "tail", "-n" | "-c", count] => is_a_count(count),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Returns the words of each command that the user has to list.
    fn commands_to_list(script: &str) -> Option<Vec<Vec<&str>>> {
        let commands = parse(script)?.into_iter().filter(|command| !command.is_filter);
        Some(commands.map(|command| command.words).collect())
    }

    #[test]
    fn lists_of_simple_commands_are_parsed() {
        let script =
            "git add -A src/*.rs &&\n git commit \\\n -m \"a; \\$b\n\nc\" -m 'd $(e)'\nx | y;";
        let commit = vec!["git", "commit", "-m", "\"a; \\$b\n\nc\"", "-m", "'d $(e)'"];
        let expected = [vec!["git", "add", "-A", "src/*.rs"], commit, vec!["x"], vec!["y"]];
        assert_eq!(commands_to_list(script).unwrap(), expected);
        assert_eq!(parse(&"a && ".repeat(20_000)), None);
        assert_eq!(parse(&("a && ".repeat(20_000) + "a")).unwrap().len(), 20_001);
    }

    #[test]
    fn redirections_filters_and_quoted_heredocs_need_no_listing() {
        let scripts = [
            "a 2>&1",
            "a >/dev/null 2>&1",
            "a 2>&1 | tail -3",
            "a | head -n 20 | cat",
            "a -F - <<'E'\n$(b) `c`\nE",
            "a -F - <<'E' 2>&1 | tail -1\nit's; b\nE\n",
            "a -m \"$(cat <<'E'\nit's $(b) \")\"\n\nc\nE\n)\" 2>&1",
        ];
        for script in scripts {
            let programs = commands_to_list(script).map(|all| all.iter().map(|it| it[0]).collect());
            assert_eq!(programs, Some(vec!["a"]), "{script:?}");
        }
        for script in ["a | tail b", "a | tail 3", "a | tail -f", "a; tail -3", "a | cat b"] {
            assert_eq!(commands_to_list(script).unwrap().len(), 2, "{script:?}");
        }
    }

    #[test]
    fn nothing_rides_along() {
        let riders = [
            "a $(b)",
            "a `b`",
            "a \"$(b)\"",
            "a \"`b`\"",
            "a $b",
            "a ${b:=c}",
            "a $((1))",
            "a $'b'",
            "a <(b)",
            "a >b",
            "a 2>&1b",
            "a >/dev/null/../../b",
            "a <<E\nb\nE",
            "a <<'E'\nb",
            "a <<'E'x\nb\nE",
            "a \"$(cat <<E\n$(b)\nE\n)\"",
            "a \"$(cat <<'E'\nb\nE\nc\n)\"",
            "a \"$(cat <<'E'; b\nE\n)\"",
            "a \"$(cat <<'E'\nE)\"; b \"$(\nE\n)\"",
            "a \"$(cat <<'E'\nb\nE\n)\"$(c)",
            "a \"$(cat b <<'E'\nE\n)\"",
            "a <<<b",
            "B=c a",
            "B=c; a",
            "a &",
            "a & b",
            "a |& b",
            "(a)",
            "{ a; }",
            "! a",
            "a() { b; }",
            "if a; then b; fi",
            "a\r#; b",
            "a\\\nb",
            "a 'b",
            "",
        ];
        for script in riders {
            assert_eq!(parse(script), None, "{script:?}");
        }
        assert_eq!(parse(&"a $(".repeat(20_000)), None);
    }

    fn scripts() -> impl Strategy<Value = String> {
        let common = prop::sample::select(
            &[
                " x",
                "\nx",
                ";x",
                "&&x",
                " 'y'",
                " \"y\"",
                "y",
                " 2>&1",
                " <<'E'",
                "\nE",
                "\nE\n",
                " \"$(cat <<'E'\n",
                "\nE\n)\"",
            ][..],
        );
        let odd = r##"[ \t\r\n\\'"#$`;&|()=!{},é\x0b\x0c\u{a0}]|\\\n| \\\n"##;
        let piece = prop_oneof![3 => common.prop_map(str::to_owned), 1 => odd];
        prop::collection::vec(piece, 0..7).prop_map(|pieces| format!("x{}", pieces.concat()))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(17),
            failure_persistence: None,
            cases: 4_000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn bash_runs_just_the_commands_that_are_parsed(script in scripts()) {
            let only_x = |commands: &Vec<Vec<&str>>| commands.iter().all(|words| words[0] == "x");
            let commands = commands_to_list(&script).filter(only_x);
            let Some(commands) = commands.filter(|_| !script.contains('|')) else { return Ok(()) };
            let mut bash = Command::new("bash");
            let Ok(ran) = bash.args(["+B", "-c", &format!("x() {{ echo $#; }}\n{script}")]).output() else {
                return Ok(());
            };
            let parsed: String = commands.iter().map(|words| format!("{}\n", words.len() - 1)).collect();
            let ran = [ran.stdout, ran.stderr].concat();
            prop_assert_eq!(String::from_utf8_lossy(&ran), parsed);
        }
    }
}
