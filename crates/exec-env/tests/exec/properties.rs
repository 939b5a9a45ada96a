//! For random files and edits, a tool gives the expected bytes or changes nothing.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::bench::Bench;

#[derive(Debug, Clone)]
struct Case {
    /// Each line of a diff of the whole file, as its sign and its text.
    diff: Vec<(char, String)>,
    end: &'static str,
    has_final_newline: bool,
    encoding: &'static str,
}

/// With `distinct` lines an edit must apply. Without, it may be ambiguous.
fn case(distinct: bool) -> impl Strategy<Value = Case> {
    let texts = select(&["a", "b", " a", "\ta ", "é 😀", "-a", "@@", "*** End Patch", "}"]);
    let diff = vec((select(&[' ', ' ', ' ', '-', '+']), texts), 0..14);
    let encoding = select(&["plain", "marked", "little", "big"]);
    (diff, select(&["\n", "\r\n"]), any::<bool>(), encoding).prop_map(
        move |(diff, end, has_final_newline, encoding)| {
            let label = |place| if distinct { format!("<{place}>") } else { String::new() };
            let diff =
                diff.iter().enumerate().map(|(place, (sign, it))| (*sign, label(place) + it));
            // Two lines that stay show which line end the file has.
            let start = ["first", "second"].map(|text| (' ', text.to_owned()));
            Case { diff: start.into_iter().chain(diff).collect(), end, has_final_newline, encoding }
        },
    )
}

impl Case {
    fn file(&self, without: char) -> Vec<u8> {
        let text = side(&self.diff, without).join(self.end);
        let text = text + if self.has_final_newline { self.end } else { "" };
        let marked = format!("\u{feff}{text}");
        match self.encoding {
            "plain" => text.into(),
            "marked" => marked.into(),
            "little" => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    /// Each change with the line before it.
    fn hunks(&self) -> Vec<&[(char, String)]> {
        self.diff.chunk_by(|_, (sign, _)| *sign != ' ').filter(|hunk| hunk.len() > 1).collect()
    }

    fn patch(&self) -> String {
        let lines = |hunk: &&[(char, String)]| -> String {
            hunk.iter().map(|(sign, text)| format!("\n{sign}{text}")).collect()
        };
        let hunks: String =
            self.hunks().iter().map(|hunk| format!("\n@@{}", lines(hunk))).collect();
        format!("*** Update File: f{hunks}")
    }
}

fn side(diff: &[(char, String)], without: char) -> Vec<&str> {
    diff.iter().filter(|(sign, _)| *sign != without).map(|(_, text)| text.as_str()).collect()
}

/// Gives whether the edit succeeded, and the file after it.
fn run(before: &[u8], edit: impl AsyncFnOnce(&Bench) -> bool) -> (bool, Option<Vec<u8>>) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let bench = Bench::memory().await;
        bench.put("f", before);
        (edit(&bench).await, bench.bytes("f"))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_clear_patch_gives_the_expected_bytes(case in case(true)) {
        let (_, after) = run(&case.file('+'), async |it| it.patch(&case.patch()).await.is_ok());
        prop_assert_eq!(after, Some(case.file('-')));
    }

    #[test]
    fn any_patch_gives_the_expected_bytes_or_changes_nothing(case in case(false)) {
        let (is_ok, after) = run(&case.file('+'), async |it| it.patch(&case.patch()).await.is_ok());
        prop_assert_eq!(after, Some(case.file(if is_ok { '-' } else { '+' })));
    }

    #[test]
    fn replacements_give_the_expected_bytes(case in case(true)) {
        let (_, after) = run(&case.file('+'), async |bench| {
            for hunk in case.hunks() {
                let [old, new] = ['+', '-'].map(|without| side(hunk, without).join("\n"));
                bench.edit("f", &old, &new).await.unwrap();
            }
            true
        });
        prop_assert_eq!(after, Some(case.file('-')));
    }

    #[test]
    fn noise_is_refused_or_applied_and_never_panics(
        file in vec(select(&b"ab \r\n\n\xff\xfe"[..]), 0..12),
        lines in vec(select(&[
            "*** Update File: f", "*** Add File: g", "*** Delete File: f", "*** Move to: f",
            "*** Move to: g", "*** End of File", "*** End Patch", "*** ", "@@", "@@ a", "@@ -1", "",
            " a", "-a", "-b", "-", "+é", "+", " ", "é", "\\ No newline",
        ]), 0..8),
        old in "[ab \r\né]{1,4}",
    ) {
        let patch = format!("*** Update File: f\n{}", lines.join("\n"));
        for is_patch in [true, false] {
            let (is_ok, after) = run(&file, async |bench| {
                let result = if is_patch {
                    bench.patch(&patch).await
                } else {
                    bench.edit("f", &old, "b\n").await
                };
                // The router turns a panic into a result.
                assert!(!format!("{result:?}").contains("panicked"), "{result:?}");
                result.is_ok()
            });
            prop_assert!(is_ok || after.as_ref() == Some(&file));
        }
    }
}
