//! Tells a secret from a setting, by its name and by how it looks.

/// A word that ends like one of these names a password, as `PGPASSWORD` does.
const PASSWORD_ENDINGS: &[&str] = &["password", "passwd", "passphrase", "passcode", "secret"];
const PASSWORD_WORDS: &[&str] = &["pass", "pw", "pwd"];
const SECRET_ENDINGS: &[&str] = &["token", "key", "authorization", "credential", "signature", "cookie", "sessionid"];
const SECRET_WORDS: &[&str] = &["auth", "sig", "pat", "psk", "jwt", "bearer", "session", "sid"];
/// With one of these last, a name is about a secret or a connection, as `token_uri` is.
#[rustfmt::skip]
const ORDINARY_LAST_WORDS: &[&str] = &[
    "account", "address", "algorithm", "arn", "at", "audience", "bucket", "ca", "cert", "certificate", "cluster",
    "command", "context", "database", "db", "dbname", "dir", "directory", "domain", "email", "enabled", "encoding",
    "endpoint", "env", "expiration", "expires", "expiry", "file", "fingerprint", "format", "header", "host", "hostname",
    "id", "issuer", "kind", "location", "login", "mechanism", "method", "mode", "name", "namespace", "path", "plugin",
    "policy", "port", "prefix", "profile", "project", "protocol", "provider", "region", "role", "schema", "scheme",
    "scope", "server", "source", "tenant", "timeout", "ttl", "type", "uid", "uri", "url", "user", "username", "version",
    "org", "organization", "subscription", "team", "uuid", "workspace",
];
/// A key of one of these kinds opens nothing.
const ORDINARY_KEYS: &[&str] = &["public", "publishable", "project", "partition", "sort", "routing", "space", "host"];
/// Defaults and examples. They are no secret, and they are words that results are full of.
#[rustfmt::skip]
const PLACEHOLDERS: &[&str] = &[
    "password", "postgres", "postgresql", "changeme", "disabled", "required", "optional", "external", "kerberos",
    "anonymous", "undefined", "x-oauth-basic",
];
/// This many letters and digits in a row are seldom words.
const RANDOM_RUN: usize = 16;

/// What a name says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The value is secret, whatever it looks like.
    Password,
    /// The value is secret, unless it says where the secret is.
    Secret,
    /// The value is secret if it looks random.
    Unknown,
    Ordinary,
}

impl Meaning {
    pub fn of(name: &str) -> Self {
        let words = words(name);
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let any = |endings: &[&str], whole: &[&str]| {
            let matches = |word: &str| whole.contains(&word) || endings.iter().any(|ending| word.ends_with(ending));
            words.iter().any(|word| matches(word) || word.strip_suffix('s').is_some_and(matches))
        };
        match words[..] {
            [.., "secret" | "session", "id"] | ["code"] => Self::Secret,
            [.., "certificate" | "authority" | "cert" | "ca", "data"] => Self::Ordinary,
            [.., kind, "key"] if ORDINARY_KEYS.contains(&kind) => Self::Ordinary,
            [.., last] if ORDINARY_LAST_WORDS.contains(&last) => Self::Ordinary,
            _ if any(PASSWORD_ENDINGS, PASSWORD_WORDS) => Self::Password,
            _ if any(SECRET_ENDINGS, SECRET_WORDS) => Self::Secret,
            _ => Self::Unknown,
        }
    }

    pub fn is_secret(self, value: &str) -> bool {
        match self {
            Self::Password => true,
            Self::Secret => looks_random(value) || !is_location(value),
            Self::Unknown => looks_random(value) || is_uuid(value),
            Self::Ordinary => false,
        }
    }
}

/// Whether the members of an object with this name are secrets, whatever they are called.
pub fn is_list_of_secrets(name: &str) -> bool {
    words(name).last().is_some_and(|last| ["secrets", "passwords", "tokens", "keys"].contains(&last.as_str()))
}

pub fn is_placeholder(value: &str) -> bool {
    let is_reference = value.starts_with("${") && value.ends_with('}');
    is_reference || PLACEHOLDERS.iter().any(|known| value.eq_ignore_ascii_case(known))
}

/// Whether the value looks like a generated key.
pub fn looks_random(value: &str) -> bool {
    let is_random = |run: &str| {
        let count = |is_counted: fn(&u8) -> bool| run.bytes().filter(is_counted).count();
        let capitals = count(u8::is_ascii_uppercase);
        let mixes_digits = (1..run.len()).contains(&count(u8::is_ascii_digit));
        let mixes_cases = capitals < run.len() && capitals * 3 >= run.len();
        run.len() >= RANDOM_RUN && (mixes_digits || mixes_cases)
    };
    let unpadded = value.trim_end_matches('=');
    let is_token = unpadded.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/_-.~".contains(&byte));
    is_token && unpadded.split(['+', '/', '_', '-', '.', '~']).any(is_random)
}

fn is_uuid(value: &str) -> bool {
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && value.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

fn is_location(value: &str) -> bool {
    let is_path = ["/", "~/", "./", "../"]
        .iter()
        .filter_map(|start| value.strip_prefix(start))
        .any(|rest| rest.contains(['/', '.']));
    // A key in base64 can begin with a slash too.
    (is_path && !value.contains(['+', '='])) || value.contains("://")
}

/// The words of a name in lower case, whether punctuation, digits or capitals divide them.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for character in name.chars() {
        if follows_lower_case && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        follows_lower_case = character.is_ascii_lowercase();
        spaced.push(if character.is_ascii_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}
