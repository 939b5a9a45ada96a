/// Whether a variable or a setting of this name holds a secret, going by its words.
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
    let has = |list: &[&str]| words.iter().any(|word| list.contains(word));
    let ends_secretly = |word: &&str| {
        ENDINGS.iter().any(|end| word.strip_suffix('S').unwrap_or(word).ends_with(end))
            || word.ends_with("PASS") && !LOOKALIKES.iter().any(|it| word.ends_with(it))
    };
    // Git refuses to run if one of its numbered settings is missing.
    let is_setting =
        name == "PWD" || name.starts_with("GIT_CONFIG_KEY_") || has(&["TOKENS"]) && has(&AMOUNTS);
    let is_special = name.ends_with("AUTH") || SPECIAL.iter().any(|it| name.starts_with(it));
    !is_setting && (has(&WORDS) || words.iter().any(ends_secretly) || is_special)
}

const WORDS: [&str; 11] =
    ["AUTHORIZATION", "BEARER", "COOKIE", "CREDS", "JWT", "KEY", "KEYS", "PAT", "PSK", "PW", "PWD"];

/// Each also counts in the plural, and at the end of a longer word.
const ENDINGS: [&str; 16] = [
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

const LOOKALIKES: [&str; 3] = ["ASKPASS", "BYPASS", "COMPASS"];

/// These make tokens a model's, as in `MAX_OUTPUT_TOKENS`.
const AMOUNTS: [&str; 7] = ["BUDGET", "INPUT", "LIMIT", "MAX", "MIN", "NUM", "OUTPUT"];

/// Password managers' sessions and registries' logins, by how the name starts.
const SPECIAL: [&str; 4] = ["BW_SESSION", "DOCKER_AUTH", "OP_SESSION", "SENTRY_DSN"];
