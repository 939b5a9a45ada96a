//! Guesses from the name of a variable or a setting whether its value is a secret.

/// Returns whether a variable or a setting with this name probably holds a secret, judging by the
/// words in the name.
///
/// ```
/// use turn_core::names_a_secret;
///
/// assert!(["DB_PASS", "MYSQL_PWD", "SSHPASS", "API_TOKENS", "_authToken"].iter().all(names_a_secret));
/// assert!(!["PWD", "SSH_AUTH_SOCK", "GIT_ASKPASS", "MAX_TOKENS", "KEYBOARD"].iter().any(names_a_secret));
/// ```
pub fn names_a_secret(name: impl AsRef<str>) -> bool {
    let name = name.as_ref().to_ascii_uppercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphabetic()).collect();
    let has_any_word = |list: &[&str]| words.iter().any(|word| list.contains(word));
    let has_secret_suffix = |word: &&str| {
        SECRET_SUFFIXES
            .iter()
            .any(|suffix| word.strip_suffix('S').unwrap_or(word).ends_with(suffix))
            || word.ends_with("PASS")
                && !HARMLESS_PASS_SUFFIXES.iter().any(|suffix| word.ends_with(suffix))
    };
    // `GIT_CONFIG_KEY_<n>` holds the name of a git setting, and git refuses to run if one of these
    // variables is missing.
    let is_harmless = name == "PWD"
        || name.starts_with("GIT_CONFIG_KEY_")
        || has_any_word(&["TOKENS"]) && has_any_word(&QUANTITY_WORDS);
    let is_login = name.ends_with("AUTH")
        || name.ends_with("_SALT")
        || SECRET_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    !is_harmless && (has_any_word(&SECRET_WORDS) || words.iter().any(has_secret_suffix) || is_login)
}

/// Words that indicate a secret only when they are a whole word of the name.
const SECRET_WORDS: [&str; 12] = [
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "CREDS",
    "JWT",
    "KEY",
    "KEYS",
    "MNEMONIC",
    "PAT",
    "PSK",
    "PW",
    "PWD",
];

/// Words that indicate a secret even in the plural, or at the end of a longer word.
const SECRET_SUFFIXES: [&str; 16] = [
    "ACCESSKEY",
    "ACCOUNTKEY",
    "APIKEY",
    "AUTHIDENT",
    "AUTHKEY",
    "CREDENTIAL",
    "MASTERKEY",
    "PASSCODE",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "PRIVATEKEY",
    "SECRET",
    "SECRETKEY",
    "TOKEN",
    "WEBHOOK",
];

/// Words that end in `PASS` but do not mean a password.
const HARMLESS_PASS_SUFFIXES: [&str; 3] = ["ASKPASS", "BYPASS", "COMPASS"];

/// Words which show that `TOKENS` means a number of model tokens, as in `MAX_OUTPUT_TOKENS`.
const QUANTITY_WORDS: [&str; 7] = ["BUDGET", "INPUT", "LIMIT", "MAX", "MIN", "NUM", "OUTPUT"];

/// Prefixes of the variables that hold a password manager's session or the login for a service.
const SECRET_PREFIXES: [&str; 4] = ["BW_SESSION", "DOCKER_AUTH", "OP_SESSION", "SENTRY_DSN"];
