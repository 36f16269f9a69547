//! Tells credentials from other settings where nobody has said which is which. A wrong yes only hides a value in a
//! Secret, while a wrong no shows it to every admin, so doubt counts as yes.

use std::borrow::Cow;

use url::Url;

/// A name whose last word ends in one of these holds a credential: `apiKey` does, `KEY_PATH` does not.
const ENDINGS: [&str; 17] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "pwd",
    "credential",
    "credentials",
    "authorization",
    "authentication",
    "cookie",
    "bearer",
    "jwt",
    "dsn",
    "connectionstring",
];
/// Too short to be looked for inside a word.
const LAST_WORDS: [&str; 5] = ["pat", "pass", "auth", "sig", "signature"];
/// Anywhere in a name these mark a credential, unless its last word says that the value is only about one.
const MARKS: [&str; 5] = ["secret", "password", "apikey", "accesstoken", "authtoken"];
const ABOUT: &str = "path file dir url uri name id mode type ttl length header enabled";
/// How the tokens of well-known services begin.
const PREFIXES: &str = "ghp_ gho_ ghs_ ghu_ github_pat_ glpat- sk- sk_ rk_ xoxb- xoxp- xapp- AKIA AIza hf_ ntn_ eyJ";
const MIN_PREFIXED: usize = 16;
const MIN_RANDOM: usize = 24;

pub fn is_secret_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let words = lower.split(|character: char| !character.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    let (joined, last) = (words.clone().collect::<String>(), words.clone().next_back().unwrap_or_default());
    ENDINGS.iter().any(|ending| joined.ends_with(ending))
        || LAST_WORDS.contains(&last)
        || (MARKS.iter().any(|mark| joined.contains(mark)) && !ABOUT.split(' ').any(|about| last.ends_with(about)))
}

/// Whether the value is a credential or has one inside, whatever it is called.
pub fn holds_credential(value: &str) -> bool {
    if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
        let is_secret = |(name, value): (Cow<str>, Cow<str>)| is_secret_name(&name) && !value.is_empty();
        return url.password().is_some()
            || url.query_pairs().any(is_secret)
            || value.split(['/', '?', '&', '=', '@', ':']).any(is_token);
    }
    let words = value.split(|character: char| character.is_whitespace() || "\"',;{}".contains(character));
    let assigns = |part: &str| {
        let assignment = part.split_once(['=', ':']);
        assignment.is_some_and(|(name, value)| is_secret_name(name) && !value.trim().is_empty())
    };
    // A URL with several hosts does not parse.
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    authority.is_some_and(|(user, _)| user.contains(':'))
        || words.into_iter().any(|word| word == "Bearer" || is_token(word))
        || value.split([';', ',', '{']).any(assigns)
}

/// A well-known kind of token, or a long run of letters and digits that nobody would type.
pub fn is_token(word: &str) -> bool {
    let count = |class: fn(&u8) -> bool| word.bytes().filter(class).count();
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+=".contains(&byte));
    let is_known = word.len() >= MIN_PREFIXED && PREFIXES.split(' ').any(|prefix| word.starts_with(prefix));
    let switches = word.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic());
    let is_random = count(u8::is_ascii_alphanumeric) >= MIN_RANDOM && switches.count() >= 3 && !word.contains('.');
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
    fn names() {
        for name in "API_KEY --apiKey X-Api-Key HF_TOKEN GH_PAT DB_PASS Authorization SECRET_KEY_BASE".split(' ') {
            assert!(is_secret_name(name), "{name}");
        }
        for name in "KEY_PATH AUTH_MODE TOKEN_TTL PASSWORD_FILE MAX_TOKENS COMPAT BYPASS LOG_LEVEL".split(' ') {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn values() {
        for value in [
            "postgresql://ann:hunter2@db/shop",
            "mongodb://ann:hunter2@a:1,b:2/shop",
            "https://example.com/mcp?api_key=x",
            "https://example.com/s/0f8e7d6c5b4a39281706f5e4d3c2b1a0/mcp",
            "Server=db;Password=hunter2",
            r#"{"Authorization": "Bearer x"}"#,
            "sk-made-up-for-this-test",
        ] {
            assert!(holds_credential(value), "{value}");
        }
        for value in ["info", "/home/ann/my-long-project-directory-2024", "http://db:5432/a?b=c", "C:\\keys", "a=b"] {
            assert!(!holds_credential(value), "{value}");
        }
    }
}
