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

/// Adds the secrets in `text` to `list`.
pub(crate) fn find_secrets(text: &str, list: &SecretList) {
    let mut lines = text.lines().filter(|line| line.len() <= MAX_LINE_BYTES);
    while let Some(line) = lines.next() {
        find_in_line(line, list);
        if let Some(end) = continues_until(line) {
            for line in lines.by_ref() {
                let body = line.split(end).next().unwrap_or_default().trim();
                add_value(list, "", body);
                if line.contains(end) {
                    break;
                }
            }
        }
    }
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
    if is_placeholder(value) {
        return;
    }
    let is_one_word = value.chars().all(char::is_alphabetic) || value.chars().all(char::is_numeric);
    let could_be_ordinary = value.len() < Secrets::MIN_LENGTH || is_one_word && value.len() < 16;
    if !could_be_ordinary {
        list.add(value);
    } else if !label.is_empty() {
        list.add_after(label, value);
    }
}

fn find_in_line(line: &str, list: &SecretList) {
    for (label, value) in assignments(line) {
        add_value(list, label, value);
        // A private key on one line has `\n` in place of its line breaks, and a header such as
        // `Bearer X` may be shown without its first word.
        for part in value.split("\\n").filter(|part| !part.starts_with("-----")) {
            add_value(list, "", part.strip_prefix("Bearer ").unwrap_or(part));
        }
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
    let words: Vec<&str> = words(line).collect();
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
    // Whoever knows the URL of a webhook can call it.
    names_a_secret(name) && (!is_descriptive || name.to_ascii_uppercase().contains("WEBHOOK"))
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
    fn placeholders_and_ordinary_settings_are_never_masked() {
        let settings = "SECRET_KEY=development\nAPI_KEY=your-api-key-here\nTOKEN=<paste it here>\n\
            POSTGRES_PASSWORD=postgres\nJWT_SECRET=dev-secret-change-me\nKEY=${OTHER_KEY}\n\
            STRIPE_KEY=sk_test_xxxxxxxxxxxx\nTOKEN_TTL=3600000000\nKEY_FILE=certs/server-2027.pem\n\
            JWT_EXPIRES_IN=15m\nCOOKIE_SECURE=true\nSSH_KEY=~/.ssh/id_ed25519\nAPI_TOKEN=\n\
            PORT=3000\nBUILD_ID=0123456789abcdef\nREPO=ssh://git@git.test/a\n# the password resets daily";
        assert_eq!(masked(settings, settings), settings);
    }
}
