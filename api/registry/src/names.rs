//! Turns outside names into valid names of servers and inputs.

const MAX_SLUG: usize = 32;
const MAX_KEY: usize = 64;
/// Words that say nothing among MCP servers.
const GENERIC_WORDS: [&str; 2] = ["mcp", "server"];

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

/// A valid name for an `McpServer`, as close to this one as can be.
pub fn slug(name: &str) -> String {
    let mut slug = words(name).collect::<Vec<_>>().join("-").to_ascii_lowercase();
    slug.truncate(MAX_SLUG);
    if slug.is_empty() { "server".into() } else { slug.trim_end_matches('-').into() }
}

/// The slug, then `slug-2`, `slug-3` and so on.
pub fn numbered(slug: &str) -> impl Iterator<Item = String> {
    let later = (2..).map(move |number| {
        let suffix = format!("-{number}");
        format!("{}{suffix}", slug[..slug.len().min(MAX_SLUG - suffix.len())].trim_end_matches('-'))
    });
    std::iter::once(slug.to_owned()).chain(later)
}

/// Splits an entry's name into who publishes it and what they call it: `io.github.acme/notes` is `acme` and `notes`.
pub fn publisher_and_name(entry: &str) -> (&str, &str) {
    let (namespace, name) = entry.rsplit_once('/').unwrap_or(("", entry));
    let domain = || namespace.split_once('.').map(|(_, domain)| domain);
    (namespace.strip_prefix("io.github.").or_else(domain).unwrap_or(namespace), name)
}

/// A short name for the server that an entry becomes. It is part of the name of each of its tools.
pub fn for_entry(entry: &str) -> String {
    let distinctive = |text| {
        let is_generic = |word: &str| GENERIC_WORDS.iter().any(|generic| generic.eq_ignore_ascii_case(word));
        words(text).filter(|word| !is_generic(word)).collect::<Vec<_>>().join("-")
    };
    let (publisher, name) = publisher_and_name(entry);
    let name = distinctive(name);
    slug(&if name.is_empty() { distinctive(publisher) } else { name })
}

pub(crate) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

/// A name for an input, which is also a valid key of a Secret.
pub fn key(name: &str) -> String {
    let plain = name.replace(|character| !is_name_character(character), "_");
    let key: String = plain.trim_matches(['-', '_', '.']).chars().take(MAX_KEY).collect();
    if key.is_empty() { "value".into() } else { key }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_named_by_its_distinctive_words() {
        for (entry, expected) in [
            ("io.github.acme/Notes-MCP-Server", "notes"),
            ("com.acme/mcp", "acme"),
            ("@acme/mcp", "acme"),
            ("exa", "exa"),
            ("日本/語", "server"),
            ("a.b/abcdefghij-abcdefghij-abcdefghi-j", "abcdefghij-abcdefghij-abcdefghi"),
        ] {
            assert_eq!(for_entry(entry), expected);
        }
        assert_eq!(numbered(&"a".repeat(32)).nth(1).unwrap(), "a".repeat(30) + "-2");
    }
}
