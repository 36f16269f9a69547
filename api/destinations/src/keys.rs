//! What the name of an argument says about its value.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Url,
    /// It is a host only if its value looks like one. `domain` can also be "finance".
    PossibleHost,
    Path,
    /// What to look for, or to leave out. It opens no file.
    Search,
    Unknown,
}

/// These are the endings of a name in lower case and in the singular, so that they fit every style of naming.
const URL_ENDINGS: [&str; 3] = ["url", "uri", "href"];
const HOST_ENDINGS: [&str; 8] = ["link", "endpoint", "host", "hostname", "domain", "site", "webhook", "proxy"];
const PATH_ENDINGS: [&str; 8] = ["path", "file", "filename", "file_name", "dir", "directory", "directorie", "cwd"];
const SEARCH_WORDS: [&str; 3] = ["q", "query", "search"];
const EXCLUDING_WORDS: [&str; 2] = ["exclude", "ignore"];
const OTHER_WORDS: [&str; 2] = ["curl", "profile"];

/// `url_arguments` are those that the tool's schema gives the format of a URL or a host.
pub fn meaning(key: &str, url_arguments: &[String]) -> Meaning {
    if url_arguments.iter().any(|name| is_same_key(name, key)) {
        return Meaning::Url;
    }
    let lower = key.to_ascii_lowercase();
    let name = lower.trim_end_matches(|it: char| it.is_ascii_digit() || matches!(it, 's' | '_'));
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    if OTHER_WORDS.iter().any(|word| name.rsplit(['_', '-']).next() == Some(word)) {
        Meaning::Unknown
    } else if ends_with(&URL_ENDINGS) {
        Meaning::Url
    } else if ends_with(&HOST_ENDINGS) {
        Meaning::PossibleHost
    } else if SEARCH_WORDS.contains(&name) || EXCLUDING_WORDS.iter().any(|word| name.starts_with(word)) {
        Meaning::Search
    } else if ends_with(&PATH_ENDINGS) {
        Meaning::Path
    } else if name.contains("url") || name.starts_with("uri") {
        Meaning::PossibleHost
    } else {
        Meaning::Unknown
    }
}

/// Whether some server would take the one key for the other. Go's JSON decoder ignores case, and many libraries accept
/// both `repoPath` and `repo_path`.
pub fn is_same_key(one: &str, other: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = char> {
        key.chars().filter(|it| !matches!(it, '_' | '-')).flat_map(char::to_lowercase).flat_map(char::to_uppercase)
    }
    letters(one).eq(letters(other))
}
