//! The user and password in a connection string.
//!
//! The `url` crate would refuse many that drivers accept, such as a list of hosts or a password that is not escaped. It
//! would also change their spelling.

pub struct Login<'a> {
    pub user: &'a str,
    pub password: &'a str,
}

pub struct Url<'a> {
    pub user: Option<&'a str>,
    /// There are two where the password can be read in two ways.
    pub logins: Vec<Login<'a>>,
    pub path: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(word: &'a str) -> Option<Self> {
        let (scheme, rest) = word.split_once("://")?;
        let authority = before(rest, &['/', '?', '#']);
        let user_info = authority.rsplit_once('@').map(|(user_info, _)| user_info);
        // A password that is not escaped may hold a character that would end the authority.
        let longest = rest.rsplit_once('@').map(|(user_info, _)| user_info);
        let unescaped = longest.filter(|longest| longest.len() > authority.len() && !is_address_in_url(longest));
        let logins = user_info.into_iter().chain(unescaped).filter_map(|user_info| split(user_info, ':')).collect();
        if let Some(password) = user_info.filter(|user_info| scheme.starts_with("redis") && !user_info.contains(':')) {
            // Redis takes a single word there for the password.
            return Some(Self { user: None, logins: vec![Login { user: "", password }], path: "" });
        }
        let after_login = &rest[unescaped.map_or(0, str::len)..];
        let path = before(after_login, &['?', '#', ';']).split_once('/').map_or("", |(_, path)| path);
        Some(Self { user: user_info.map(|user_info| before(user_info, &[':'])), logins, path })
    }
}

/// Whether the `@` after this start of a URL belongs to its path or query, as in `host:80/find?mail=a@b`.
fn is_address_in_url(start: &str) -> bool {
    let authority = before(start, &['/', '?', '#']);
    let is_in_query = start.split_once('?').is_some_and(|(_, query)| query.contains('='));
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    is_in_query || has_port || !authority.contains(':')
}

/// Reads `user:password@tcp(host)/db` of Go's MySQL driver, Oracle's `user/password@host`, and a line of `.pgpass`.
pub fn without_scheme(word: &str) -> Option<Login<'_>> {
    if let [_, port, _, user, password] = word.splitn(5, ':').collect::<Vec<_>>()[..]
        && (port == "*" || port.parse::<u16>().is_ok())
    {
        return Some(Login { user, password });
    }
    // A mail address or a version has no port or database after its `@`.
    let (user_info, _) = word.rsplit_once('@').filter(|(_, address)| address.contains([':', '/', '(']))?;
    let oracle = ["jdbc:oracle:thin:", "jdbc:oracle:oci:"].iter().find_map(|prefix| user_info.strip_prefix(prefix));
    let user_info = oracle.unwrap_or(user_info);
    split(user_info, ':').or_else(|| split(user_info, '/'))
}

/// Reads a value that is nothing but `user:password`.
pub fn user_and_password(value: &str) -> Option<Login<'_>> {
    let login = split(value, ':')?;
    let is_more = login.password.starts_with("//") || login.password.contains([':', ' ', '\n', ',', ';']);
    let is_address = ["mailto", "jdbc"].contains(&login.user) || login.user.starts_with("git@");
    (!is_more && !is_address).then_some(login)
}

pub fn is_one_url(text: &str) -> bool {
    let Some((scheme, rest)) = text.split_once("://") else { return false };
    !scheme.contains([' ', '=']) && !text.contains('\n') && !rest.contains("://")
}

pub fn is_user(text: &str) -> bool {
    text.chars().all(|character| character.is_alphanumeric() || "_-.@%+$\\".contains(character))
}

fn split(user_info: &str, separator: char) -> Option<Login<'_>> {
    let (user, password) = user_info.split_once(separator)?;
    is_user(user).then_some(Login { user, password })
}

fn before<'a>(text: &'a str, ends: &[char]) -> &'a str {
    &text[..text.find(ends).unwrap_or(text.len())]
}
