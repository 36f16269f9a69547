//! Guesses which settings are credentials. A false positive only hides a value in a Secret, while a false negative
//! shows it to every admin, so a doubtful setting counts as a credential.

use std::borrow::Cow;

use heck::ToSnakeCase;
use url::Url;

use crate::names::is_name_character;

/// A name whose last word ends in one of these holds a credential: `apiKey` does, `KEY_PATH` does not.
const ENDINGS: [&str; 26] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "pwd",
    "pw",
    "psw",
    "pswd",
    "pword",
    "psk",
    "creds",
    "credential",
    "credentials",
    "authorization",
    "authentication",
    "cookie",
    "bearer",
    "jwt",
    "dsn",
    "connectionstring",
    "mnemonic",
    "seedphrase",
    "apihash",
];
/// These are too short to look for inside a word, so they count only as the whole last word.
const LAST_WORDS: [&str; 6] = ["pat", "pass", "cred", "auth", "sig", "signature"];
/// Anywhere in a name these mark a credential, unless its last word says that the value is only about one.
const MARKERS: [&str; 5] = ["secret", "password", "apikey", "accesstoken", "authtoken"];
/// Like `MARKERS`, but only as whole words.
const MARKER_WORDS: [&str; 6] = ["token", "key", "pat", "pw", "pwd", "passwd"];
/// Any other word that ends in "pass" is short for a password, as in `PGPASS`. `GIT_ASKPASS` names a program.
const NOT_PASSWORDS: [&str; 7] = ["bypass", "compass", "overpass", "surpass", "trespass", "multipass", "askpass"];
const METADATA_WORDS: &str = "path file dir directory url uri endpoint name id mode type ttl length header enabled \
    limit count size budget expiry seconds prefix format address symbol";
/// What comes before the colon in `npm:name@1` and its like, which name no user.
const SCHEMES: [&str; 6] = ["npm", "jsr", "github", "gitlab", "mailto", "file"];
/// How the tokens of well-known services begin.
const PREFIXES: &str =
    "ghp_ gho_ ghs_ ghu_ github_pat_ glpat- sk- sk_ rk_ xoxb- xoxc- xoxd- xoxe- xoxp- xapp- AKIA AIza hf_ ntn_ eyJ";
const MIN_PREFIXED: usize = 16;
const MIN_RANDOM: usize = 24;

pub fn is_secret_name(name: &str) -> bool {
    let lower = name.to_snake_case();
    let words = lower.split(|character: char| !character.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    let joined = words.clone().collect::<String>();
    let last = words.clone().next_back().unwrap_or_default();
    let is_marked = MARKERS.iter().any(|mark| joined.contains(mark))
        || words.clone().any(|word| MARKER_WORDS.contains(&word))
        || words.clone().enumerate().any(|(position, word)| is_short_for_password(position, word));
    ENDINGS.iter().any(|ending| joined.ends_with(ending))
        || LAST_WORDS.contains(&last)
        || (is_marked && !METADATA_WORDS.split(' ').any(|about| last.ends_with(about)))
}

fn is_short_for_password(position: usize, word: &str) -> bool {
    // At the start it is the verb, as in `--pass-env`.
    let is_verb = position == 0 && word == "pass";
    word.ends_with("pass") && !is_verb && !NOT_PASSWORDS.iter().any(|other| word.ends_with(other))
}

/// Whether the value is a credential or has one inside, whatever it is called.
pub fn holds_credential(value: &str) -> bool {
    let words = value.split(|character: char| character.is_whitespace() || "\"',;{}".contains(character));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let is_secret_label = |part: &str| {
        let labelled = part.split_once(':').filter(|(name, _)| !name.contains(['/', '=']));
        labelled.is_some_and(|(name, value)| is_secret_name(name) && !value.trim().is_empty())
    };
    let is_secret_assignment = |(at, _): (usize, &str)| {
        let name = value[..at].trim_end().rsplit(|character| !is_name_character(character)).next();
        name.is_some_and(is_secret_name) && value[at + 1..].trim_start().starts_with(|next| !"&;".contains(next))
    };
    // A URL with several hosts does not parse.
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    authority.is_some_and(|(user, _)| user.contains(':'))
        || value.contains("PRIVATE KEY-----")
        || words.iter().any(|word| is_oracle_login(word))
        || words.iter().any(|word| *word == "Bearer" || is_token(word) || is_secret_url(word) || is_login(word))
        || words.windows(2).any(|pair| is_secret_flag(pair[0]) && !pair[1].starts_with('-'))
        || value.match_indices('=').any(is_secret_assignment)
        || value.split([';', ',', '{']).any(is_secret_label)
}

/// An option such as `--token`, whose value is the next word.
pub(crate) fn is_secret_flag(word: &str) -> bool {
    word.starts_with('-') && word.chars().all(is_name_character) && is_secret_name(word)
}

fn is_secret_url(word: &str) -> bool {
    let is_secret = |(name, value): (Cow<str>, Cow<str>)| is_secret_name(&name) && !value.is_empty();
    Url::parse(word).ok().filter(Url::has_host).is_some_and(|url| {
        // A webhook's address is its credential.
        url.host_str() == Some("hooks.slack.com")
            || url.path().starts_with("/api/webhooks/")
            || url.password().is_some()
            || url.query_pairs().any(is_secret)
            || word.split(['/', '?', '&', '=', '@', ':']).any(is_token)
    })
}

/// Whether a field of the URL's query is named like a credential, or has a token.
pub fn has_key_in_query(url: &str) -> bool {
    let is_key = |(name, value): (Cow<str>, Cow<str>)| {
        (is_secret_name(&name) && !value.is_empty()) || is_token(&name) || is_token(&value)
    };
    Url::parse(url).is_ok_and(|url| url.query_pairs().any(is_key))
}

/// `user:password@host` with no scheme, as the drivers of MySQL take it.
fn is_login(word: &str) -> bool {
    let Some((login, host)) = word.rsplit_once('@') else { return false };
    login.split_once(':').is_some_and(|(user, password)| {
        user.chars().all(is_name_character)
            && !SCHEMES.contains(&user)
            && password.starts_with(|first| !"/\\".contains(first))
            && !password.ends_with(':')
            && !host.starts_with("sha256:")
    })
}

/// `user/password@host:port/service`. The port tells it from a package's name and version.
fn is_oracle_login(word: &str) -> bool {
    let Some((login, address)) = word.rsplit_once('@') else { return false };
    let has_password =
        login.split_once('/').is_some_and(|(user, _)| !user.is_empty() && user.chars().all(is_name_character));
    let port = address.trim_start_matches('/').split([':', '/']).nth(1);
    has_password && address.contains(':') && port.is_some_and(|port| port.parse::<u16>().is_ok())
}

/// A well-known kind of token, or a long run of letters and digits that nobody would type.
pub fn is_token(word: &str) -> bool {
    let count = |class: fn(&u8) -> bool| word.bytes().filter(class).count();
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+=".contains(&byte));
    let is_known = word.len() >= MIN_PREFIXED && PREFIXES.split(' ').any(|prefix| word.starts_with(prefix));
    let changes = word.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic());
    let is_random = count(u8::is_ascii_alphanumeric) >= MIN_RANDOM && changes.count() >= 3 && !word.contains('.');
    is_plain && !word.starts_with('-') && (is_known || is_random)
}

/// The token in the value of an `Authorization: Bearer` header.
pub fn bearer_token(value: &str) -> Option<&str> {
    let (scheme, token) = value.trim_start().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_credentials_are_told_from_other_names() {
        for name in "API_KEY --apiKey X-Api-Key HF_TOKEN GH_PAT DB_PASS Authorization SECRET_KEY_BASE mysqlPass DB_CREDS MNEMONIC".split(' ') {
            assert!(is_secret_name(name), "{name}");
        }
        assert!(is_secret_name("GITHUB_TOKEN_WORK") && is_secret_name("DB_PW") && !is_secret_name("TOKEN_LIMIT"));
        for name in "KEY_PATH AUTH_MODE TOKEN_TTL PASSWORD_FILE MAX_TOKENS COMPAT BYPASS LOG_LEVEL".split(' ') {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn short_forms_of_password_are_credentials() {
        for name in
            "PGPASS SSHPASS dbpass --storepass PASS DB_PASS DB_PASS_PROD PGPASS2 MYSQL_PWD ROOTPW DB_PSWD".split(' ')
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in "PGPASSFILE DB_PASS_FILE GIT_ASKPASS PROXY_BYPASS OVERPASS_URL --pass-env PASSIVE".split(' ') {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn values_that_hold_a_credential_are_told_from_other_values() {
        for value in [
            "postgresql://ann:hunter2@db/shop",
            "mongodb://ann:hunter2@a:1,b:2/shop",
            "https://example.com/mcp?api_key=x",
            "https://example.com/s/0f8e7d6c5b4a39281706f5e4d3c2b1a0/mcp",
            "Server=db;Password=hunter2",
            r#"{"Authorization": "Bearer x"}"#,
            "sk-made-up-for-this-test",
            "xoxc-made-up-for-this-test",
            "scott/tiger@db:1521/shop",
            r#""{\"mysqlPass\":\"x\"}""#,
            "-----BEGIN OPENSSH PRIVATE KEY-----",
        ] {
            assert!(holds_credential(value), "{value}");
        }
        for value in [
            "info",
            "/home/ann/my-long-project-directory-2024",
            "http://db:5432/a?b=c",
            "C:\\keys",
            "a=b",
            "acme/notes@1.2.3",
            "acme/notes@sha256:0f",
        ] {
            assert!(!holds_credential(value), "{value}");
        }
    }
}
