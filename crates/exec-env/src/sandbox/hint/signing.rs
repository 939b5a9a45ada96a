//! Recognises a commit or a tag that failed because the user's signing key is hidden.

use super::{Hints, Obstacle};
use crate::git;

/// What git prints when its signing program fails.
const FAILURES: [&str; 3] = ["failed to write commit object", "failed to sign", "unable to sign"];

pub(super) fn obstacle(hints: &Hints, output: &str) -> Option<Obstacle> {
    FAILURES.iter().find(|failure| output.contains(*failure))?;
    let settings = git::settings_in(&hints.cwd, hints.home.as_deref());
    let value_of = |name: &str| {
        settings.iter().find(|setting| setting.name() == name).map(|setting| setting.value.as_str())
    };
    let key = value_of("user.signingkey");
    key.or(value_of("commit.gpgsign")).or(value_of("tag.gpgsign"))?;
    let description = match (value_of("gpg.format"), key) {
        (Some("ssh"), Some(key)) if key.starts_with(['/', '~']) => format!("the key {key:?}"),
        (Some("ssh"), _) => "a key in the user's ssh agent".to_owned(),
        (_, Some(key)) => format!("the key {key:?} in ~/.gnupg"),
        (_, None) => "a key in ~/.gnupg".to_owned(),
    };
    Some(Obstacle::SigningKey(description))
}
