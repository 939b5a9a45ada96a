//! Reads a script as a list of plain commands, if it is nothing more.

const WORDS: [&str; 6] =
    ["command_name", "word", "number", "string", "raw_string", "concatenation"];

/// Each command's words, as they are written. There are none if the script has a substitution, an
/// expansion of a variable, a redirection, an assignment or any other construct.
pub(crate) fn plain_commands(script: &str) -> Option<Vec<Vec<&str>>> {
    let mut parser = tree_sitter::Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let tree = parser.parse(script, None).filter(|tree| !tree.root_node().has_error())?;

    // The grammar is laxer than bash about blanks, so every byte between two nodes is checked too.
    let (mut commands, mut end, mut is_mid_command) = (Vec::new(), 0, false);
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        let children: Vec<_> = node.children(&mut node.walk()).collect();
        let gap = |start: usize, end: usize| script.get(start..end);
        match node.kind() {
            "program" | "list" | "pipeline" => pending.extend(children.into_iter().rev()),
            "&&" | "||" | ";" | "|" if is_mid_command => {
                gap(end, node.start_byte()).filter(|it| is_blank(it))?;
                (end, is_mid_command) = (node.end_byte(), false);
            }
            "command" => {
                let before = gap(end, node.start_byte())?;
                let is_apart = !is_mid_command || before.replace(" \\\n", " ").contains('\n');
                (is_apart && is_space(before)).then_some(())?;
                let mut words = Vec::new();
                for (place, word) in children.into_iter().enumerate() {
                    if place > 0 {
                        gap(end, word.start_byte()).filter(|it| !it.is_empty() && is_blank(it))?;
                    }
                    let is_a_word = WORDS.contains(&word.kind());
                    words.push(
                        script.get(word.byte_range()).filter(|it| is_a_word && is_inert(it))?,
                    );
                    end = word.end_byte();
                }
                commands.push(words);
                is_mid_command = true;
            }
            _ => return None,
        }
    }
    (!commands.is_empty() && is_space(script.get(end..)?)).then_some(commands)
}

/// Whether it parts two words of one command.
fn is_blank(gap: &str) -> bool {
    gap.replace(" \\\n", " ").chars().all(|c| matches!(c, ' ' | '\t'))
}

fn is_space(gap: &str) -> bool {
    gap.replace(" \\\n", " ").split('\n').all(is_blank)
}

/// Whether bash takes it as one word, and does no more with it than to match names of files.
fn is_inert(word: &str) -> bool {
    let (mut characters, mut quote) = (word.chars(), None);
    while let Some(c) = characters.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') if characters.next().is_some_and(|next| next != '\n') => {}
            (_, '\\' | '$' | '`') => return false,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(c),
            (None, _) if c.is_control() || " ;&|<>()".contains(c) => return false,
            (None, _) => {}
        }
    }
    quote.is_none() && !word.is_empty() && !word.starts_with('#')
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn lists_of_plain_commands_are_read() {
        let script =
            "git add -A src/*.rs &&\n git commit \\\n -m \"a; \\$b\n\nc\" -m 'd $(e)'\nx | y;";
        let commit = vec!["git", "commit", "-m", "\"a; \\$b\n\nc\"", "-m", "'d $(e)'"];
        let expected = [vec!["git", "add", "-A", "src/*.rs"], commit, vec!["x"], vec!["y"]];
        assert_eq!(plain_commands(script).unwrap(), expected);
        assert_eq!(plain_commands(&"a && ".repeat(20_000)), None);
        assert_eq!(plain_commands(&("a && ".repeat(20_000) + "a")).unwrap().len(), 20_001);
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
            "a 2>&1",
            "a <<E\nb\nE",
            "a <<<b",
            "B=c a",
            "B=c; a",
            "a &",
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
            assert_eq!(plain_commands(script), None, "{script:?}");
        }
        assert_eq!(plain_commands(&"a $(".repeat(20_000)), None);
    }

    fn scripts() -> impl Strategy<Value = String> {
        let plain =
            prop::sample::select(&[" x", " x", "\nx", ";x", "&&x", " 'y'", " \"y\"", "y"][..]);
        let odd = r##"[ \t\r\n\\'"#$`;&|()=!{},é\x0b\x0c\u{a0}]|\\\n| \\\n"##;
        let piece = prop_oneof![3 => plain.prop_map(str::to_owned), 2 => odd];
        prop::collection::vec(piece, 0..7).prop_map(|pieces| format!("x{}", pieces.concat()))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(17),
            failure_persistence: None,
            cases: 1_500,
            ..ProptestConfig::default()
        })]

        #[test]
        fn bash_runs_just_the_commands_that_are_read(script in scripts()) {
            let only_x = |it: &Vec<Vec<&str>>| it.iter().all(|words| words[0] == "x");
            let commands = plain_commands(&script).filter(only_x);
            let Some(commands) = commands.filter(|_| !script.contains('|')) else { return Ok(()) };
            let mut bash = Command::new("bash");
            let Ok(ran) = bash.args(["+B", "-c", &format!("x() {{ echo $#; }}\n{script}")]).output() else {
                return Ok(());
            };
            let read: String = commands.iter().map(|it| format!("{}\n", it.len() - 1)).collect();
            let ran = [ran.stdout, ran.stderr].concat();
            prop_assert_eq!(String::from_utf8_lossy(&ran), read);
        }
    }
}
