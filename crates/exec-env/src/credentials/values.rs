//! Extracts the values of secrets from settings in any common syntax, so that they can be masked.

use turn_core::{SecretList, Secrets, names_a_secret};

use super::censor::{is_a_secrets_flag, logins, words};

/// The longest line that is searched.
const MAX_LINE_BYTES: usize = 16 * 1024;

/// A name that ends in one of these describes a secret or says where it is, as `TOKEN_TTL` and
/// `KEY_FILE` do.
const DESCRIPTIVE_WORDS: &str = "ALG ALGORITHM AUDIENCE DAYS DIR DOMAIN ENDPOINT EXPIRATION EXPIRY \
    FILE HEADER HELPER HOST ID IN ISSUER LENGTH LIFETIME MINUTES NAME PATH PREFIX SAMESITE SECONDS \
    SECURE SIZE TTL TYPE URI URL USER USERNAME VERSION";

/// A value that consists only of these words, with at most a few digits, protects nothing.
const PLACEHOLDER_WORDS: &str = "a access admin api app change changeme default demo dev \
    development dummy empty example fake false goes guest here in insecure insert is it jwt key \
    local localhost me minioadmin my mysql needed no none not null pass password placeholder \
    please postgres prod production redis replace root sample secret sk some staging test testing \
    this todo token true undefined unused value yes your";

/// A name that ends in `KEY` and has none of these words may well name a column or a cache entry, as
/// `PARTITION_KEY` does.
const WORDS_OF_REAL_KEYS: [&str; 8] =
    ["ACCESS", "API", "AUTH", "CRYPT", "MASTER", "PRIVATE", "SECRET", "SIGN"];

/// Adds the secrets in `text` to `list`.
pub(crate) fn find_secrets(text: &str, list: &SecretList) {
    let lines = text.split(['\n', '\r']).filter(|line| !line.is_empty());
    // A long line is usually minified JSON, whose parts can be searched one by one.
    let mut lines = lines.flat_map(|line| line.split(|c| c == ',' && line.len() > MAX_LINE_BYTES));
    let mut previous_word = "";
    while let Some(line) = lines.next() {
        if line.len() > MAX_LINE_BYTES {
            continue;
        }
        find_in_line(line, previous_word, list);
        previous_word = words(line).last().unwrap_or_default();
        if let Some(end) = continues_until(line) {
            for line in lines.by_ref() {
                add_value(list, "", line.split(end).next().unwrap_or_default());
                if line.contains(end) {
                    break;
                }
            }
        }
    }
}

/// Returns whether `value` is a single word with a long random part.
pub(super) fn looks_like_a_token(value: &str) -> bool {
    let has_random_part = value.split(['-', '_', '.']).any(|part| {
        part.len() >= 12
            && part.contains(|c: char| c.is_ascii_digit())
            && part.contains(char::is_alphabetic)
    });
    has_random_part && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Adds the value of a variable that is withheld from commands, or the secrets inside that value.
pub(crate) fn find_in_variable(name: &str, value: &str, list: &SecretList) {
    if holds_the_secret_itself(name) {
        for line in value.lines() {
            add_value(list, &format!("{name}="), line);
        }
    }
    find_secrets(value, list);
}

/// Adds a value that is known to be secret, unless it is a placeholder.
///
/// A value that could be ordinary text, such as `hunter2`, is masked only after `label`, which is
/// the text that precedes it in its setting.
pub(crate) fn add_value(list: &SecretList, label: &str, value: &str) {
    let value = value.trim();
    // The first line of a private key is public, and programs that parse keys contain it.
    if is_placeholder(value)
        || value.starts_with("-----") && value.ends_with("-----") && value.len() < 50
    {
        return;
    }
    if !could_be_ordinary(label, value) {
        list.add(value);
    } else if !label.is_empty() {
        list.add_after(label, value);
    }
}

/// Returns whether `value` could also be a word, a number or an identifier in the project's source.
fn could_be_ordinary(label: &str, value: &str) -> bool {
    let is_word = |part: &str| part.len() <= 2 || part.chars().all(char::is_alphabetic);
    let parts = || value.split(['-', '_', '.', '/', ':']);
    let is_identifier = parts().all(is_word);
    let name = label.trim_end_matches(|c: char| !c.is_alphabetic()).to_ascii_uppercase();
    let may_be_no_secret =
        name.ends_with("KEY") && !WORDS_OF_REAL_KEYS.iter().any(|word| name.contains(word));
    value.len() < Secrets::MIN_LENGTH
        || value.len() < 16 && (is_identifier || value.chars().all(char::is_numeric))
        || may_be_no_secret && is_identifier && parts().all(|part| part.len() < 16)
}

/// `previous_word` is the end of the line before, where formatted JSON puts an argument's flag.
fn find_in_line(line: &str, previous_word: &str, list: &SecretList) {
    for (label, value) in assignments(line) {
        add_value(list, label, value);
        // A private key on one line has `\n` in place of its line breaks, a header such as
        // `Bearer X` may be shown without its first word, and a shell's `${NAME:-X}` has a default.
        let after_scheme = value.trim().split_once(char::is_whitespace);
        let after_scheme =
            after_scheme.filter(|(scheme, _)| ["Basic", "Bearer", "token"].contains(scheme));
        let default =
            value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')?.split_once(":-"));
        let lines = value.split("\\n").filter(|part| part.len() < value.len());
        for part in lines.chain(after_scheme.or(default).map(|(_, rest)| rest)) {
            add_value(list, "", part);
        }
    }
    // Some files hold nothing but a token, and some services take theirs as a part of the URL.
    let url_paths = words(line).filter_map(|word| word.split_once("://")?.1.split_once('/'));
    let segments = url_paths.flat_map(|(_, path)| path.split(['/', '?', '&']));
    let segments = segments.filter(|segment| segment.len() >= 20 && !segment.contains('.'));
    for token in segments.chain([line.trim()]).filter(|word| looks_like_a_token(word)) {
        add_value(list, "", token);
    }
    for login in logins(line) {
        match login.split_once(':') {
            Some((user, password)) => {
                add_value(list, &format!("//{user}:"), password);
                add_token_given_as_user(list, user);
            }
            None => add_token_given_as_user(list, login),
        }
    }
    let flag = Some(previous_word).filter(|word| is_a_secrets_flag(word));
    let words: Vec<&str> = flag.into_iter().chain(words(line)).collect();
    let sets_variables = words.first().is_some_and(|word| ["set", "setenv"].contains(word));
    for &[name, value] in words.array_windows() {
        // A `.netrc` has `password X`. The same words in a comment are only a sentence.
        let is_login = name == "password" && !line.trim_start().starts_with('#');
        if is_a_secrets_flag(name) || is_login || sets_variables && holds_the_secret_itself(name) {
            add_value(list, "", value);
        }
    }
    // A `.pgpass` has `host:port:database:user:password`.
    if let [_, port, _, user, password] = line.split(':').collect::<Vec<_>>()[..]
        && (port == "*" || port.parse::<u16>().is_ok())
    {
        add_value(list, &format!(":{user}:"), password);
    }
}

/// Forges accept a token in place of a URL's user name. People's names are shorter.
fn add_token_given_as_user(list: &SecretList, user: &str) {
    if user.len() >= 20 {
        add_value(list, "", user);
    }
}

/// Returns each value that `line` assigns to a secret's name, with the label that leads up to it.
fn assignments(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.match_indices(['=', ':', '>']).filter_map(|(index, sign)| {
        let before = line[..index].trim_end().trim_end_matches(['"', '\'']);
        let lead =
            before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let name = &before[lead.len()..];
        let rest = &line[index + 1..];
        let is_assignment = match sign {
            // Otherwise, a colon separates a host from its port, or a user from a password.
            ":" => rest.starts_with([' ', '"']),
            ">" => lead.ends_with('<'),
            _ => true,
        };
        // Outside a URL, a bare `key` is usually the name of another setting.
        let is_secret =
            holds_the_secret_itself(name) && (name != "key" || lead.ends_with(['?', '&']));
        if !is_assignment || !is_secret {
            return None;
        }
        let is_whole_line = ["", "export", "#"].contains(&lead.trim());
        let (from_value, length) = value_at(rest.trim_start(), is_whole_line);
        Some((&line[lead.len()..line.len() - from_value.len()], &from_value[..length]))
    })
}

/// Returns `text` from the start of its value, after any opening quote, and the value's length.
fn value_at(text: &str, is_whole_line: bool) -> (&str, usize) {
    if let Some(quote) = text.chars().next().filter(|c| "\"'`".contains(*c)) {
        let inside = &text[1..];
        let mut quotes = inside.match_indices(quote).map(|(index, _)| index);
        let end = quotes.find(|index| !inside[..*index].ends_with('\\'));
        return (inside, end.unwrap_or(inside.len()));
    }
    let value = if is_whole_line {
        text.split(" #").next()
    } else if text.starts_with("Bearer ") {
        text.split(['"', '\'']).next()
    } else {
        text.split([' ', ';', '&', ',', '<', '"', '\'']).next()
    };
    (text, value.unwrap_or_default().trim_end().len())
}

/// If a secret continues after `line`, returns the text that ends it.
fn continues_until(line: &str) -> Option<&'static str> {
    if line.contains("-----BEGIN") && line.contains("PRIVATE KEY") && !line.contains("-----END") {
        return Some("-----END");
    }
    let (name, value) = line.split_once('=')?;
    let is_open = |quote: &&str| value.starts_with(quote) && value.matches(quote).count() == 1;
    let name = name.trim().trim_start_matches("export ");
    let is_secret = !name.contains(' ') && holds_the_secret_itself(name);
    ["\"", "'"].into_iter().find(is_open).filter(|_| is_secret)
}

fn holds_the_secret_itself(name: &str) -> bool {
    let last_word = name.rsplit(['_', '-', '.']).next().unwrap_or(name);
    let is_descriptive =
        DESCRIPTIVE_WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(last_word));
    // Whoever knows the URL of a webhook can call it, and an authorization header is the login itself.
    let upper = name.to_ascii_uppercase();
    names_a_secret(name)
        && (!is_descriptive || upper.contains("WEBHOOK") || upper.ends_with("AUTHORIZATION_HEADER"))
}

/// Returns whether `value` stands in for a secret: a dummy, a template, a reference or a path.
fn is_placeholder(value: &str) -> bool {
    let lower = value.to_lowercase();
    let is_known =
        |word: &str| word.is_empty() || PLACEHOLDER_WORDS.split(' ').any(|it| it == word);
    let is_dummy = lower.split(|c: char| !c.is_alphabetic()).all(is_known)
        && lower.chars().filter(char::is_ascii_digit).count() <= 3;
    let is_template =
        ["your-", "your_", "<", "{{", Secrets::MASK].iter().any(|it| lower.starts_with(it))
            || ["xxxx", "****", "...", "changeme", "change-me"].iter().any(|it| lower.contains(it));
    let is_variable = |name: &str| name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let is_reference = value.starts_with("${")
        || value.starts_with("$(")
        || value.strip_prefix('$').is_some_and(is_variable);
    let is_path = value.starts_with("./")
        || value.starts_with("~/")
        || value.starts_with('/') && (value == lower || std::path::Path::new(value).exists());
    is_dummy || is_template || is_reference || is_path
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(settings: &str, text: &str) -> String {
        let list = SecretList::default();
        find_secrets(settings, &list);
        let mut text = text.to_owned();
        list.secrets().redact(&mut text);
        text
    }

    #[test]
    fn a_secret_in_any_syntax_is_masked_wherever_it_appears() {
        let forms = [
            "STRIPE_SECRET_KEY=@",
            "export GH_TOKEN='@' # rotated in May",
            "API_KEY = \"@\"",
            "# OLD_TOKEN=@",
            "PRIVATE_KEY=\"-----BEGIN PRIVATE KEY-----\n@\n-----END PRIVATE KEY-----\"",
            "PRIVATE_KEY=\"-----BEGIN PRIVATE KEY-----\\n@\\n-----END PRIVATE KEY-----\"",
            "CREDENTIALS='first line\n@'",
            "DATABASE_URL=postgres://app:@@db/app",
            "\turl = https://@@git.test/a",
            "\turl = https://@:x-oauth-basic@git.test/a",
            "\textraheader = Authorization: Bearer @",
            r#"{"env": {"GITHUB_TOKEN": "@"}}"#,
            r#""headers": {"Authorization": "Bearer @"},"#,
            r#""args": ["--api-key", "@"]"#,
            r#""url": "https://mcp.test/?a=b&api_key=@&c=d""#,
            "CONNECTION=Server=db;Password=@;Port=1",
            "//registry.test/:_authToken=@",
            "  <password>@</password>",
            "machine git.test login me password @",
            "db:5432:app:me:@",
            "set -gx GH_TOKEN @",
            "\"args\": [\n  \"--api-key\",\n  \"@\"\n]",
            "\"Authorization\": \" Bearer\u{a0}@ \"",
            "AUTHORIZATION_HEADER=Bearer @",
            "PORT=1\rAPI_KEY=@\rDEBUG=1",
            "API_TOKEN=${API_TOKEN:-@}",
            "NONCE_SALT=@",
            "RPC_URL=https://rpc.test/v2/@",
            "@",
        ];
        let secret = "hush-0123456789abcdef";
        for form in forms {
            let settings = form.replacen('@', secret, 1);
            assert_eq!(masked(&settings, &format!("a {secret} b")), "a [redacted] b", "{form}");
        }
    }

    #[test]
    fn a_value_that_could_be_a_word_is_masked_only_in_its_setting() {
        let settings = "DB_PASSWORD=\"sunflowers\"\nURL=postgres://app:hunter2@db/app";
        let shown = masked(settings, &format!("{settings}\nsunflowers hunter2"));
        let expected = "DB_PASSWORD=\"[redacted]\"\nURL=postgres://app:[redacted]@db/app";
        assert_eq!(shown, format!("{expected}\nsunflowers hunter2"));
    }

    #[test]
    fn identifiers_and_the_public_part_of_a_key_stay_readable_in_source() {
        let settings = "PARTITION_KEY=customer_id\nS3_KEY=uploads/avatars/original\nCACHE_KEY=user-profile-v2\n\
            PRIVATE_KEY=\"-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END PRIVATE KEY-----\"";
        let source =
            "customer_id uploads/avatars/original user-profile-v2 -----BEGIN PRIVATE KEY-----";
        assert_eq!(masked(settings, source), source);
        assert_eq!(
            masked("SECRET_KEY=correct-horse-battery", "correct-horse-battery"),
            "[redacted]"
        );
    }

    #[test]
    fn placeholders_and_ordinary_settings_are_never_masked() {
        let settings = "SECRET_KEY=development\nAPI_KEY=your-api-key-here\nTOKEN=<paste it here>\n\
            POSTGRES_PASSWORD=postgres\nJWT_SECRET=dev-secret-change-me\nKEY=${OTHER_KEY}\n\
            STRIPE_KEY=sk_test_xxxxxxxxxxxx\nTOKEN_TTL=3600000000\nKEY_FILE=certs/server-2027.pem\n\
            JWT_EXPIRES_IN=15m\nCOOKIE_SECURE=true\nSSH_KEY=~/.ssh/id_ed25519\nAPI_TOKEN=\n\
            PORT=3000\nBUILD_ID=0123456789abcdef\nREPO=ssh://git@git.test/a\n# the password resets daily";
        assert_eq!(masked(settings, settings), settings);
    }
}
