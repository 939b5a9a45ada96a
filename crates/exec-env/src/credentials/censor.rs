//! Removes secrets from settings files in any common syntax: INI, TOML, YAML, JSON, XML or shell.

use encoding_rs::UTF_8;
use turn_core::names_a_secret;

use super::Kind;

/// The text of the comment that replaces a secret.
const NOTE: &str = "a secret is left out here";

/// Returns the text of a file with its secrets removed, or `None` if it has no secrets. A line that
/// sets a secret is replaced by a comment.
pub(crate) fn censored(bytes: &[u8], kind: Kind) -> Option<String> {
    let text = UTF_8.decode(bytes).0;
    let mut shown = String::new();
    let mut lines = text.split_inclusive('\n');
    while let Some(line) = lines.next() {
        let is_xml = line.trim_start().starts_with('<');
        let line = &if is_xml { without_secret_elements(line) } else { line.to_owned() };
        if !holds_a_secret(line) {
            shown += &without_logins(line);
            continue;
        }
        // The remaining lines of a multi-line value are skipped too.
        if let Some(closer) = closing_delimiter(line) {
            lines.find(|line| line.contains(closer));
        }
        shown += &match kind {
            _ if is_xml => format!("<!-- {NOTE} -->\n"),
            // The no-op `:` keeps the enclosing block from being empty, which is a syntax error.
            Kind::Script => format!(": # {NOTE}\n"),
            _ => format!("# {NOTE}\n"),
        };
    }
    (shown != text).then_some(shown)
}

/// Removes the XML elements that are named like secrets from `line`. The other tags are kept, so
/// that the document stays well-formed.
fn without_secret_elements(line: &str) -> String {
    let mut parts = line.split('<').peekable();
    let mut kept = parts.next().unwrap_or_default().to_owned();
    while let Some(part) = parts.next() {
        let name = part.split_once('>').map(|(name, _)| name).filter(|name| names_a_secret(name));
        match name.and_then(|name| parts.next_if(|next| next.starts_with(&format!("/{name}>")))) {
            Some(closer) => kept += closer.split_once('>').unwrap_or_default().1,
            None => kept.extend(["<", part]),
        }
    }
    kept
}

/// If the value that starts on `line` continues on later lines, returns the text that ends it. An
/// empty text means that the value is on the next line.
fn closing_delimiter(line: &str) -> Option<&'static str> {
    let is_open = |(opener, closer): &(&str, &str)| {
        line.split_once(opener).is_some_and(|(_, rest)| !rest.contains(closer))
    };
    let pairs = [("-----BEGIN", "-----END"), ("\"\"\"", "\"\"\""), ("'''", "'''")];
    let element = line.trim_end().ends_with('>').then_some(("<", "/"));
    let next_line = words(line).last().is_some_and(is_a_secrets_flag).then_some("");
    pairs.into_iter().chain(element).find(is_open).map(|(_, closer)| closer).or(next_line)
}

/// Returns whether `text` contains a private key, or assigns a value to a name that suggests a
/// secret.
pub(crate) fn holds_a_secret(text: &str) -> bool {
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let sets_a_secret = |(at, separator): (usize, &str)| {
        let before = text[..at].trim_end();
        let value = &text[at + 1..];
        let unquoted = before.trim_end_matches(['"', '\'']);
        let (lead, name) = unquoted.split_at(unquoted.trim_end_matches(is_name_char).len());
        let first_word =
            value.trim_start().split([' ', '\r', '\n', ',', '<']).next().unwrap_or_default();
        let is_setting = match separator {
            // Any other colon separates the folders in a search path, or a host from its port.
            ":" => value.starts_with(char::is_whitespace) || unquoted != before,
            ">" => lead.ends_with('<'),
            "\"" => value.starts_with(' ') && (lead.ends_with([':', '"']) || lead.is_empty()),
            _ => true,
        };
        // Bundler names each login after its host, as in `BUNDLE_GEMS__EXAMPLE__COM`.
        let is_login =
            name.starts_with("BUNDLE_") && name.contains("__") && !first_word.contains('/');
        // Outside a URL, a bare `key` is most often the name of another setting.
        let is_secret = names_a_secret(name) && (name != "key" || lead.ends_with(['?', '&']));
        let is_boolean = ["true", "false"].contains(&first_word.trim_matches(['"', '\'']));
        is_setting && (is_secret || is_login && separator == ":") && !is_boolean
    };
    text.contains("PRIVATE KEY-----")
        || text.match_indices(['=', ':', '>', '"']).any(sets_a_secret)
        || passes_a_secret(text)
}

/// Returns whether `text` passes a secret as an argument, either after a flag or to a command that
/// sets variables.
fn passes_a_secret(text: &str) -> bool {
    let takes_password_flag = words(text).any(|word| ["mysql", "sshpass"].contains(&word));
    let is_secret_name = |word: &str| names_a_secret(word.split(':').next().unwrap_or(word));
    words(text).any(is_a_secrets_flag)
        || words(text).next().is_some_and(|command| ["set", "setenv", "SETUVAR"].contains(&command))
            && words(text).any(is_secret_name)
        || takes_password_flag && words(text).any(|word| word.starts_with("-p"))
}

/// Returns whether `word` is a flag that takes a secret, such as `--api-key`.
pub(super) fn is_a_secrets_flag(word: &str) -> bool {
    word.starts_with("--")
        && !word.starts_with("--no-")
        && word.rsplit('-').next().is_some_and(names_a_secret)
}

/// Splits `text` into words at whitespace, quotes, commas, equals signs and square brackets.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"',=[]".contains(c)).filter(|word| !word.is_empty())
}

/// Returns `text` without the password of any URL in it. An HTTP URL loses its user name too, because
/// tokens are passed there.
pub(crate) fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_http = is_http(&kept);
        let login = login_of(&kept, part);
        kept += "://";
        match login.map(|login| (login, &part[login.len()..])) {
            Some((_, rest)) if is_http => kept += &rest[1..],
            Some((login, rest)) => kept.extend([login.split(':').next().unwrap_or(login), rest]),
            None => kept += part,
        }
    }
    kept
}

/// Returns the `user:password` or `user` of each URL in `text` that has one.
pub(super) fn logins(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split("://");
    parts.clone().zip(parts.skip(1)).filter_map(|(before, after)| login_of(before, after))
}

/// Returns the login of a URL, given the text `before` and `after` its `://`.
fn login_of<'a>(before: &str, after: &'a str) -> Option<&'a str> {
    let url = after.split(char::is_whitespace).next().unwrap_or_default();
    let host = url.split('/').next().unwrap_or_default();
    // People leave slashes in passwords unescaped. If what follows the colon is not a port, the
    // login continues past the first slash.
    let port = host.rsplit_once(':').map(|(_, port)| port);
    let continues = port.is_some_and(|port| !port.bytes().all(|byte| byte.is_ascii_digit()));
    // With these schemes, the path may contain an `@`. With any other, the last one ends the login.
    let has_path = is_http(before)
        || ["docker", "file", "git", "oci", "ssh"].iter().any(|scheme| before.ends_with(scheme));
    let searched = if has_path { host } else { url.split('?').next().unwrap_or_default() };
    let end = searched.rfind('@').or_else(|| url.find('@').filter(|_| continues))?;
    Some(&url[..end])
}

fn is_http(before: &str) -> bool {
    before.ends_with("http") || before.ends_with("https")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_lose_their_secrets_in_any_syntax() {
        let secret_lines = [
            "//registry.test/:_authToken=hush",
            "_auth = hush",
            r#""//registry.test/:_authToken" "hush""#,
            "  npmAuthToken: hush",
            r#"{"ANTHROPIC_API_KEY":"hush"}"#,
            "token = \"\"\"\nhush\n\"\"\"",
            "\textraheader = Authorization: Bearer hush",
            "export OPENAI_API_KEY=hush",
            "  <password>hush</password>",
            "<password>\nhush\n</password>",
            r#"<add key="ClearTextPassword" value="hush" />"#,
            r#"BUNDLE_GEMS__TEST: "me:hush""#,
            "key = -----BEGIN PRIVATE KEY-----\nhush\n-----END PRIVATE KEY-----",
            "index-url = https://me:hush@pypi.test/simple",
            "[url \"https://hush@git.test/\"]",
            "db = postgres://app:hu/sh-hush@db/app",
            "url = https://maps.test/?key=hush",
            "db = postgres://app:12/hush@db/app",
            "db = postgres://app:p@hush/x@db/app",
            "set -gx GH_TOKEN hush",
            "SETUVAR --export GH_TOKEN:hush",
            r#"args = ["--api-key", "hush"]"#,
            "  \"--token\",\n  \"hush\",",
            "alias db='mysql -uroot -phush'",
        ];
        let settings = "registry=https://npm.test:8443/@scope/\r\nalways-auth=true\nPATH=/a/key:/b\n\
            url = ssh://git@git.test/a\n<add key=\"a\" value=\"b\" />\n[credential \"https://a.test\"]\n\
            BUNDLE_PATH__SYSTEM: \"true\"\nset -o vi\ndocker login --password-stdin\n\
            db = postgres://db:5432/app?user=a@b.test\nurl = git+ssh://git@git.test:22/a@v1\n";
        assert_eq!(censored(settings.as_bytes(), Kind::Settings), None);
        for line in secret_lines {
            let shown =
                censored(format!("{settings}{line}\n{settings}").as_bytes(), Kind::Settings);
            let rest =
                shown.as_ref().and_then(|text| text.strip_prefix(settings)?.strip_suffix(settings));
            assert!(rest.is_some_and(|rest| !rest.contains("hush")), "{line}: {shown:?}");
        }
    }

    #[test]
    fn what_is_left_still_parses() {
        let xml = b"<server><password>hush</password></server>\n";
        assert_eq!(censored(xml, Kind::Settings).unwrap(), "<server></server>\n");
        let script = censored(b"if true; then\n  export A_KEY=hush\nfi\necho on\n", Kind::Script);
        let output = std::process::Command::new("sh").args(["-c", &script.unwrap()]).output();
        assert_eq!(output.unwrap().stdout, b"on\n");
    }
}
