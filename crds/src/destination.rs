//! Where a call sends data or what it changes, in the one spelling in which destinations are compared.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// A destination is part of a key in the database, and has to fit on a card.
pub const MAX_BYTES: usize = 1024;
/// The name that stands for what a server keeps for itself. No argument can be spelled as it, since it has capitals.
pub const OWN_STATE: &str = "Its own state";
const WEB_SCHEMES: [&str; 4] = ["http", "https", "ws", "wss"];

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DestinationKind {
    Host,
    Folder,
    Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Destination {
    pub kind: DestinationKind,
    pub value: String,
}

impl Destination {
    /// The host of a URL that may lack its scheme. It gives nothing for one that two parsers could read differently.
    ///
    /// The ports 80 and 443 are left out. Another scheme than the web's stays, unless a port is given or known.
    pub fn host(text: &str) -> Option<Self> {
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme, rest)) if is_scheme(scheme) => (scheme, rest),
            _ => ("https", text.strip_prefix("//").unwrap_or(text)),
        };
        let before_path = rest.split('/').next()?;
        let authority = before_path.split(['?', '#']).next()?;
        // To a browser, `http:0` is the address 0.0.0.0, and not a port of the host `http`.
        let is_web_scheme = |name: &str| WEB_SCHEMES.iter().any(|scheme| scheme.eq_ignore_ascii_case(name));
        let is_ambiguous = before_path.contains(['@', '\\'])
            || authority.split_once(':').is_some_and(|(name, _)| is_web_scheme(name))
            || authority.contains(char::is_whitespace)
            || authority.ends_with(':')
            || text.contains(char::is_control);
        if is_ambiguous {
            return None;
        }
        let url = Url::parse(&format!("{scheme}://{authority}")).ok()?;
        // The hosts of unknown schemes come back as they were spelled.
        let name = match Host::parse(url.host_str()?).ok()? {
            Host::Domain(domain) => plain_domain(&domain)?.to_owned(),
            address => address.to_string(),
        };
        let value = match url.port_or_known_default() {
            Some(80 | 443) if WEB_SCHEMES.contains(&url.scheme()) => name,
            Some(port) => format!("{name}:{port}"),
            None => format!("{}://{name}", url.scheme()),
        };
        (value.len() <= MAX_BYTES).then_some(Self { kind: DestinationKind::Host, value })
    }

    /// It gives nothing for a value that could name several addresses, or another one than it seems to.
    pub fn name(text: &str) -> Option<Self> {
        let could_be_several = || text.contains(|it: char| it.is_whitespace() || ",;:<>()\"\\%!".contains(it));
        let is_ambiguous = text.is_empty()
            || text.len() > MAX_BYTES
            || text.trim() != text
            || text.contains(char::is_control)
            || text.matches('@').count() > 1
            || (text.contains('@') && could_be_several());
        (!is_ambiguous).then(|| Self { kind: DestinationKind::Name, value: text.to_ascii_lowercase() })
    }
}

pub fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

/// Browsers allow characters such as `;` in a domain, where other parsers end it.
pub(crate) fn plain_domain(domain: &str) -> Option<&str> {
    let domain = domain.strip_suffix('.').unwrap_or(domain);
    let is_plain = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    domain.split('.').all(is_plain).then_some(domain)
}

/// What a policy allows.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Exact(Destination),
    Folder(PathBuf),
    /// `*.example.com`. It holds the host without the wildcard.
    Subdomains(String),
    /// `*@example.com`. It holds the domain.
    Addresses(String),
}

impl Pattern {
    /// An entry such as `docs.python.org` gives two patterns, since it is both a host and a name.
    pub fn parse(entry: &str) -> Result<Vec<Self>, &'static str> {
        let is_bare = |host: &&str| !host.contains(['/', '?', '#']);
        if let Some(rest) = entry.strip_prefix("*.") {
            let host = Some(rest).filter(is_bare).and_then(Destination::host).ok_or("must have a host after *.")?;
            return Ok(vec![Self::Subdomains(host.value)]);
        }
        if let Some(rest) = entry.strip_prefix("*@") {
            let domain = plain_domain(rest).ok_or("must have a domain, in ASCII, after *@")?;
            return Ok(vec![Self::Addresses(domain.to_ascii_lowercase())]);
        }
        if entry.contains('*') {
            return Err("can have a * only as in *.example.com and *@example.com; a folder covers what is beneath it");
        }
        if entry.starts_with('/') || entry.starts_with("~/") || entry.starts_with("./") || entry.starts_with("../") {
            let path = Path::new(entry);
            if !path.has_root() || path.components().any(|part| part == Component::ParentDir) {
                return Err("must be a folder's absolute path, with no ~ or ..");
            }
            return Ok(vec![Self::Folder(path.into())]);
        }
        if let Some((_, rest)) = entry.split_once("://") {
            let host = Destination::host(entry).filter(|_| is_bare(&rest.strip_suffix('/').unwrap_or(rest)));
            return Ok(vec![Self::Exact(host.ok_or("must be a host with no path, since all of a host is allowed")?)]);
        }
        let name = Destination::name(entry).ok_or("must be one host, folder or name")?;
        let mut patterns = vec![Self::Exact(name)];
        if is_bare(&entry) && (entry.contains(['.', ':']) || entry == "localhost") {
            patterns.extend(Destination::host(entry).map(Self::Exact));
        }
        Ok(patterns)
    }

    /// Whether it covers a host or a name. What a folder covers also depends on the files beneath it.
    pub fn covers(&self, destination: &Destination) -> bool {
        let value = &destination.value;
        match (self, destination.kind) {
            (Self::Exact(allowed), _) => allowed == destination,
            (Self::Subdomains(host), DestinationKind::Host) => {
                !value.contains('/') && value.strip_suffix(host).is_some_and(|labels| labels.ends_with('.'))
            }
            // Other characters could make a path, a URL or a route to another domain of the same text.
            (Self::Addresses(domain), DestinationKind::Name) => value.split_once('@').is_some_and(|(local, rest)| {
                let is_plain = local.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+-'".contains(&byte));
                rest == domain && is_plain && local.starts_with(|first: char| first.is_ascii_alphanumeric())
            }),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_read_as_a_browser_reads_it() {
        let rows = [
            ("https://Example.COM./a b?c=d", "example.com"),
            ("example.com", "example.com"),
            ("//example.com/x", "example.com"),
            ("example.com:8080/x", "example.com:8080"),
            ("http://example.com:80", "example.com"),
            ("example.com/?next=https://other.test", "example.com"),
            ("https://example.com/@ann", "example.com"),
            ("https://example.com%2eevil.test/", "example.com.evil.test"),
            ("https://example\u{3002}com", "example.com"),
            ("https://ex\u{430}mple.com", "xn--exmple-4nf.com"),
            ("http://0x7f.1:81/", "127.0.0.1:81"),
            ("http://[0:0::1]/", "[::1]"),
            ("ftp://example.com", "example.com:21"),
            ("gopher://EXAMPLE.com/x", "gopher://example.com"),
            ("gopher://example.com:80/x", "example.com:80"),
        ];
        for (text, expected) in rows {
            assert_eq!(Destination::host(text).map(|host| host.value).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn a_host_that_parsers_disagree_on_is_none() {
        let rows = [
            "https://example.com@evil.test",
            r"https://example.com\@evil.test",
            r"https://example.com\.evil.test",
            "https://example.com#@evil.test",
            "https://example.com\t.evil.test",
            "https://example.com/\r\nHost: evil.test",
            " https://example.com",
            "https://evil.test;.example.com",
            "https:///example.com",
            "https:/example.com",
            "https:example.com",
            "http:0/x",
            "/example.com",
            "file:///etc/passwd",
            "javascript:alert(1)",
            "view-source:https://example.com",
            "https://example..com",
            "",
        ];
        for text in rows {
            assert_eq!(Destination::host(text), None, "{text:?}");
        }
    }

    #[test]
    fn patterns_cover_only_what_they_name() {
        let host = |text| Destination::host(text);
        let name = |text| Destination::name(text);
        let rows = [
            ("*.example.com", host("a.b.example.com"), true),
            ("*.example.com", host("example.com"), false),
            ("*.example.com", host("evilexample.com"), false),
            ("*.example.com", host("a.example.com:8443"), false),
            ("*.example.com", host("ssh://a.example.com"), false),
            ("*.example.com", name("a.example.com"), false),
            ("*.example.com:8443", host("a.example.com:8443"), true),
            ("*@Example.com", name("Ann+x@example.COM"), true),
            ("*@example.com", name("ann@mail.example.com"), false),
            ("*@example.com", name("eve@evil.test,ann@example.com"), false),
            ("*@example.com", name("eve%evil.test@example.com"), false),
            ("*@example.com", name("../x@example.com"), false),
            ("*@example.com", name("evil.test?x@example.com"), false),
            ("docs.python.org", host("https://docs.python.org/3/"), true),
            ("https://docs.python.org/", host("docs.python.org"), true),
            ("ann.lee", name("Ann.Lee"), true),
            ("general", host("http://general/"), false),
            ("acme/site", host("acme"), false),
            ("kate", name("\u{212a}ate"), false),
        ];
        for (entry, destination, expected) in rows {
            let patterns = Pattern::parse(entry).unwrap();
            let is_covered = destination.as_ref().is_some_and(|it| patterns.iter().any(|pattern| pattern.covers(it)));
            assert_eq!(is_covered, expected, "{entry} and {destination:?}");
        }
        for entry in ["*", "", "a*", "*.", "/srv/*", "~/site", "./site", "/srv/../etc", "https://example.com/docs"] {
            assert!(Pattern::parse(entry).is_err(), "{entry}");
        }
    }
}
