//! What is known about each model, from `profiles.toml` and from the user.
//!
//! A [`Profile`] is the result of applying every row that selects a model, in order. The user's
//! rows come after the built-in ones, so they win.

mod keys;
mod listing;
mod name;
mod rows;

use std::sync::LazyLock;

pub use self::rows::ModelProfiles;
pub(crate) use self::{
    keys::{Breakpoint, CallIds, Keys, MAX_OUTPUT_KEYS, Profile, RESERVED_BODY_KEYS},
    listing::{ANY_SELLER, Listing},
    name::ModelName,
    rows::Selection,
};

/// The data file has the rows first, and then the listings.
const DATA: &str = include_str!("../../profiles.toml");
const LISTINGS_HEADER: &str = "\n[listings]";

/// Returns the built-in rows.
pub(crate) fn builtin_rows() -> &'static ModelProfiles {
    static ROWS: LazyLock<ModelProfiles> = LazyLock::new(|| {
        ModelProfiles::from_toml(sections().0)
            .unwrap_or_else(|error| panic!("profiles.toml: {error}"))
    });
    &ROWS
}

/// Returns the model's price and context window, if they are listed.
pub(crate) fn listing(name: &ModelName, sellers: &[&str]) -> Option<Listing> {
    Listing::find(sections().1, name, sellers)
}

/// Returns whether `name` is a known seller.
///
/// Rows are checked at every start, so this does not search the listings. It reads the `# Sellers:`
/// line that `scripts/update_prices.py` writes above them.
fn is_a_seller(name: &str) -> bool {
    let mut lines = sections().1.lines();
    let sellers = lines.find_map(|line| line.strip_prefix("# Sellers: ")).unwrap_or_default();
    sellers.split(' ').any(|seller| seller == name)
}

fn sections() -> (&'static str, &'static str) {
    DATA.split_once(LISTINGS_HEADER).unwrap_or((DATA, ""))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use super::*;

    #[test]
    fn the_whole_data_file_is_valid_and_each_listing_can_be_found() {
        #[derive(Deserialize)]
        struct File {
            listings: BTreeMap<String, BTreeMap<String, Listing>>,
        }
        let file: File = toml::from_str(DATA).expect("the file is valid");
        assert!(file.listings.values().map(BTreeMap::len).sum::<usize>() > 1_000);
        for (seller, models) in &file.listings {
            // Searching the text is slow in a debug build, so only a sample is looked up.
            for (name, expected) in models.iter().step_by(10) {
                let found = listing(&ModelName::new(name), &[seller]);
                assert_eq!(found.as_ref(), Some(expected), "{seller} {name}");
            }
        }
    }

    #[test]
    fn the_data_file_explains_every_key() {
        let error = serde_json::from_str::<Profile>(r#"{"?":0}"#).expect_err("the key is unknown");
        let message = error.to_string();
        let keys: Vec<_> = message.split('`').skip(3).step_by(2).collect();
        assert!(keys.len() > 20, "{message}");
        let first_row = sections().0.split("\n[[model_profiles]]").nth(1).unwrap_or_default();
        for key in keys {
            assert!(first_row.contains(&format!("{key} = ")), "{key}");
        }
    }
}
