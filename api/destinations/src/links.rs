//! Finds the links in a text. A link has a scheme, starts with `//` or `www.`, or is a host followed by `/`.

use std::borrow::Cow;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use mcplane_crds::destination::{MAX_BYTES, is_scheme};
use percent_encoding::percent_decode_str;
use regex::Regex;
use url::quirks::domain_to_unicode;
use url::{Host, Url};

/// After these a browser finds the host behind any number of slashes, or none.
const SPECIAL_SCHEMES: [&str; 5] = ["http", "https", "ws", "wss", "ftp"];
/// These end file names and no domain, so `Node.js/Deno` is no link.
const FILE_EXTENSIONS: [&str; 20] = [
    "js", "ts", "jsx", "tsx", "mjs", "cjs", "json", "yaml", "yml", "toml", "xml", "html", "css", "txt", "csv", "lock",
    "log", "pdf", "png", "jpg",
];
/// Browsers take the last three for full stops.
const DOTS: [char; 4] = ['.', '\u{3002}', '\u{ff0e}', '\u{ff61}'];
const SLASHES: [char; 2] = ['/', '\\'];
/// No browser allows these in a host, so nothing after one can belong to it.
const NEVER_IN_HOST: [char; 6] = ['<', '>', '|', '^', '[', ']'];

/// Each word that holds a link matches this. Looking closely at every word of a long text would be several times slower.
static SIGN_OF_LINK: LazyLock<Regex> = LazyLock::new(|| {
    let schemes = SPECIAL_SCHEMES.join("|");
    let dots = String::from_iter(DOTS);
    let signs = [
        &format!("(?i-u:{schemes}|mailto):"),
        r"[/\\]{2}[^ ]",
        r"(?i-u:www\.|localhost)",
        // An escape of a URL or of HTML, which can hide any other sign.
        "%[[:xdigit:]]{2}|&[#[:alpha:]]",
        // A login, and a short address with its port.
        "@|:[0-9]{3}",
        // The end of a host, before a path or a query.
        &format!("[{dots}][-_.[:alnum:][:^ascii:]]*(:[0-9]*)?[/?]"),
    ];
    Regex::new(&signs.join("|")).expect("the pattern is valid")
});

#[derive(Debug, PartialEq)]
pub enum Link<'a> {
    /// Its scheme, if it has one, and its host and port.
    Web(&'a str),
    OtherScheme(&'a str),
    /// Programs could disagree on where its host ends.
    Unclear(&'a str),
    /// Such as `file:///etc` or `https://...`.
    WithoutHost,
}

/// Reports each link, until `report` returns false.
pub fn find(text: &str, report: &mut impl FnMut(Link) -> bool) {
    for word in words_with_signs(text) {
        // A link can be a parameter of another, as for a redirect. Mail and Markdown are shown as HTML.
        let decoded = [percent_decoded(word), htmlize::unescape(word)];
        let further = decoded.iter().filter(|decoded| *decoded != word).flat_map(|decoded| decoded.split_whitespace());
        if !std::iter::once(word).chain(further).all(|word| find_in_word(word, report)) {
            return;
        }
    }
    // A server may take the whole value for a URL. Browsers then skip tabs and line breaks, and a user may have spaces.
    if text.contains(':')
        && text.contains(|it: char| it.is_whitespace() || it.is_control())
        && has_special_scheme(text)
        && let Ok(url) = Url::parse(text)
        && let Some(host) = url.host_str()
    {
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        report(Link::Web(&format!("{}://{host}{port}", url.scheme())));
    }
}

/// Most texts have no percent sign, and a search for one is much quicker than the decoder.
pub fn percent_decoded(text: &str) -> Cow<'_, str> {
    if text.contains('%') { percent_decode_str(text).decode_utf8_lossy() } else { text.into() }
}

fn words_with_signs(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    let stretches = std::iter::from_fn(move || {
        let sign = SIGN_OF_LINK.find(rest)?;
        let is_in_word = |character: char| !character.is_whitespace();
        let start = rest[..sign.start()].trim_end_matches(is_in_word).len();
        let end = rest.len() - rest[sign.end()..].trim_start_matches(is_in_word).len();
        let stretch = &rest[start..end];
        rest = &rest[end..];
        Some(stretch)
    });
    stretches.flat_map(str::split_whitespace)
}

/// As a browser reads the start of the text.
fn has_special_scheme(text: &str) -> bool {
    let start = text.trim_start_matches(|it| it <= ' ').chars().filter(|it| !matches!(it, '\t' | '\r' | '\n'));
    let start = String::from_iter(start.take("https:".len())).to_ascii_lowercase();
    start.split_once(':').is_some_and(|(scheme, _)| SPECIAL_SCHEMES.contains(&scheme))
}

/// Whether it is a URI of a scheme that no browser dials, such as `memo://notes`.
pub fn has_other_scheme(text: &str) -> bool {
    let is_port = |rest: &str| rest.starts_with(|it: char| it.is_ascii_digit());
    let is_uri = |(start, rest)| is_scheme(start) && !(is_host_like(start) && is_port(rest));
    text.split_once(':').is_some_and(is_uri) && !has_special_scheme(text)
}

pub fn has_link_prefix(value: &str) -> bool {
    value.starts_with("//")
        || starts_with_www(value)
        || value.split_once("://").is_some_and(|(start, _)| is_scheme(start))
}

pub fn starts_with_link(value: &str) -> bool {
    has_link_prefix(value) || value.split_once('/').is_some_and(|(start, _)| is_host_like(start))
}

/// Whether it is an IP address, `localhost` or a name with a top-level domain, with or without a port.
pub fn is_host_like(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => text,
    };
    let host = host.trim_end_matches(DOTS);
    if host.eq_ignore_ascii_case("localhost") || host.parse::<Ipv4Addr>().is_ok() {
        return true;
    }
    if host.starts_with('[') && host.ends_with(']') {
        return host.contains(':');
    }
    let Some((name, top)) = host.rsplit_once(DOTS) else { return false };
    // In Chinese and Japanese, the other full stops end sentences.
    let is_word = top.chars().all(char::is_alphabetic) && (top.is_ascii() || host.contains('.'));
    let is_top_level = (is_word && top.len() > 1) || top.to_ascii_lowercase().starts_with("xn--");
    let is_extension = FILE_EXTENSIONS.iter().any(|extension| extension.eq_ignore_ascii_case(top));
    !name.is_empty() && name.chars().all(is_host_character) && is_top_level && !is_extension
}

fn starts_with_www(text: &str) -> bool {
    text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("www."))
}

fn is_host_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '-' | '_') || DOTS.contains(&character)
}

/// Whether a browser drops the character from a host, as it does a soft hyphen, or makes letters of it, as of `™`.
fn joins_host(character: char) -> bool {
    if character.is_ascii() {
        return false;
    }
    let read = domain_to_unicode(&format!("a{character}"));
    !read.is_empty() && read.chars().all(is_host_character)
}

/// Goes through the runs of characters that a host or a scheme can have, and looks at what is around each.
fn find_in_word(word: &str, report: &mut impl FnMut(Link) -> bool) -> bool {
    let mut position = 0;
    while let Some(offset) = word[position..].find(char::is_alphanumeric) {
        let start = position + offset;
        let end = word[start..].find(|it| !is_host_character(it)).map_or(word.len(), |length| start + length);
        position = end;
        if let Some((link, link_end)) = link_at(word, start, end) {
            position = position.max(link_end);
            if !report(link) {
                return false;
            }
        }
    }
    // A bracketed address has no run of its own, so one with no scheme is looked for here.
    word.match_indices("//[")
        .all(|(start, _)| word[..start].ends_with(':') || report(authority(word, start, start + 2).0))
}

/// The link that the run from `start` to `end` begins, and where its host ends.
fn link_at(word: &str, start: usize, end: usize) -> Option<(Link<'_>, usize)> {
    let before = &word[..start];
    let run = &word[start..end];
    let after = &word[end..];
    if let Some(rest) = after.strip_prefix(':')
        && let Some(found) = link_with_scheme(word, run, end, rest)
    {
        return Some(found);
    }

    let port = after.strip_prefix(':').map_or(0, |rest| 1 + rest.bytes().take_while(u8::is_ascii_digit).count());
    let has_path = after[port..].starts_with('/');
    let query = after[port..].strip_prefix('?').unwrap_or_default();
    let has_port = port > 1;
    let has_query = query.trim_start_matches(char::is_alphanumeric).starts_with('=') || (has_port && !query.is_empty());
    // `127.1:8080` is an address. With a shorter port, it could be a ratio or a time.
    let is_short_address = port > 3 && run.len() > 2 && matches!(Host::parse(run), Ok(Host::Ipv4(_)));
    // Git and scp take `user@host:path`.
    let is_login = before.ends_with('@') && !has_port && after.len() > 1 && after.starts_with(':');
    if is_login && is_host_like(run) {
        return Some((Link::Web(run), end));
    }
    let before_slashes = before.trim_end_matches(SLASHES);
    let slashes = before.len() - before_slashes.len();
    let is_after_double_slash = slashes > 1 && !before_slashes.ends_with(|it: char| it.is_alphanumeric() || it == ':');
    // Text in a script with no spaces can run into a link.
    let www = run.match_indices('.').filter_map(|(dot, _)| dot.checked_sub("www".len())).find(|index| {
        run.get(*index..).is_some_and(starts_with_www)
            && !run[..*index].ends_with(|it: char| it.is_ascii_alphanumeric() || it == '.')
    });
    let is_in_path = slashes > 0 && word.starts_with(['/', '.', '~']);
    let host_start = if is_after_double_slash && (has_path || is_host_like(run)) {
        start
    } else if let Some(index) = www.filter(|_| !is_in_path) {
        start + index
    } else if slashes == 0 && (has_path || has_query) && (is_host_like(run) || is_short_address) {
        start
    } else {
        return None;
    };
    Some(authority(word, host_start, host_start))
}

/// `rest` is what follows the colon at `end`.
fn link_with_scheme<'a>(word: &'a str, run: &str, end: usize, rest: &str) -> Option<(Link<'a>, usize)> {
    let scheme = run.rsplit(|it: char| !it.is_ascii_alphanumeric()).next()?.to_ascii_lowercase();
    let host_start = word.len() - rest.trim_start_matches(SLASHES).len();
    if SPECIAL_SCHEMES.contains(&&*scheme) {
        // With anything but two slashes, the host is read as if it had no scheme.
        let has_two_slashes = rest.starts_with("//") && host_start == end + 3;
        return Some(authority(word, if has_two_slashes { end - scheme.len() } else { host_start }, host_start));
    }
    if scheme == "mailto" {
        let domain = end + 2 + rest.get(..MAX_BYTES).unwrap_or(rest).find('@')?;
        return Some(authority(word, domain, domain));
    }
    rest.strip_prefix("//")?;
    Some(match authority(word, end - scheme.len(), end + 3) {
        (Link::Web(url), link_end) => (Link::OtherScheme(url), link_end),
        other => other,
    })
}

/// The link from `start` to the end of the host and port that begin at `host_start`.
fn authority(word: &str, start: usize, host_start: usize) -> (Link<'_>, usize) {
    let rest = &word[host_start..];
    let within_limit = &rest[..rest.floor_char_boundary(MAX_BYTES)];
    let length = within_limit.find(['/', '?', '#']).unwrap_or(within_limit.len());
    let bracketed = if rest.starts_with('[') { rest[..length].find(']').map_or(0, |index| index + 1) } else { 0 };
    let plain = rest[bracketed..length]
        .find(|it| !is_host_character(it) && it != ':')
        .map_or(length, |index| bracketed + index);

    // Punctuation ends a link in prose, but a browser may go on through it to another domain.
    let tail = &rest[plain..length];
    let possible_host = tail.split(NEVER_IN_HOST).next().unwrap_or_default();
    let inner = possible_host.trim_end_matches(|it: char| !it.is_alphanumeric());
    let is_unclear = tail.contains('@')
        || tail.starts_with(joins_host)
        || inner.contains(|it: char| DOTS.contains(&it) || matches!(it, '%' | '\\'))
        || (tail.starts_with('&') && (rest[plain..].starts_with("&#") || tail.contains(';')))
        || (length == within_limit.len() && length < rest.len());
    let host = rest[..plain].trim_end_matches(|it: char| !it.is_alphanumeric() && it != ']');
    let link = if is_unclear {
        Link::Unclear(&word[start..host_start + length])
    } else if host.is_empty() {
        Link::WithoutHost
    } else {
        Link::Web(&word[start..host_start + host.len()])
    };
    (link, host_start + plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_that_holds_a_link_has_a_sign() {
        let pieces = [
            "a",
            "é",
            "ex.org",
            "ex\u{3002}org",
            "LocalHost",
            "wWw",
            "2130706433",
            "HTTP",
            "ws",
            "mailto",
            "8080",
            "[::1]",
            ".",
            ":",
            "/",
            "\\",
            "@",
            "?q=",
            "-",
            "(",
        ];
        let mut words = vec![String::new()];
        let mut with_links = 0;
        for _ in 0..4 {
            words = words.iter().flat_map(|word| pieces.map(|piece| format!("{word}{piece}"))).collect();
            for word in words.iter().filter(|word| !find_in_word(word, &mut |_| false)) {
                let text = format!("before\u{a0}{word}\tafter");
                assert!(words_with_signs(&text).any(|found| found == word), "{word}");
                with_links += 1;
            }
        }
        assert!(with_links > 10_000, "{with_links}");
    }
}
