//! Finds mentions of servers in the user's input.

/// Returns the names that `input` mentions as `@name` or `[$label](mcp://name)`.
pub(crate) fn mentions(input: &str) -> impl Iterator<Item = &str> {
    let in_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let handles = input.match_indices('@').filter_map(move |(at, _)| {
        let rest = &input[at + 1..];
        let (name, after) = rest.split_at(rest.find(|c| !in_name(c)).unwrap_or(rest.len()));
        // Neither `ann@bank.example` nor `@bank/package` mentions a server.
        let in_address = input[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
        (!in_address && !after.starts_with('/')).then(|| name.trim_end_matches('.'))
    });
    let links = input.split("](mcp://").skip(1).filter_map(|rest| {
        let (target, _) = rest.split_once(')')?;
        target.split('/').next()
    });
    handles.chain(links).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn finds_handles_and_links_but_no_addresses_or_packages() {
        let input = "Ask @bank. Then (@my-db.v2), [$Docs](mcp://team docs) and [$x](mcp://git/log), \
                     请问@天气 but not ann@mail.example, @types/node or a lone @.";
        let found: Vec<_> = mentions(input).collect();
        assert_eq!(found, ["bank", "my-db.v2", "天气", "team docs", "git"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_mention_is_found_amid_any_text(noise in r"(@|\]\(mcp://|\)|/|\.|\PC){0,30}") {
            let input = format!("{noise} @bank {noise}");
            prop_assert!(mentions(&input).any(|name| name == "bank"));
        }
    }
}
