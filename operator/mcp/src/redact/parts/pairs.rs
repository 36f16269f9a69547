//! Names and values in text: dotenv, INI, TOML, YAML and XML files, headers, queries, options and connection strings.
//!
//! One lenient reader serves them all, since they differ only in what ends a value.

use percent_encoding::percent_decode_str;

use crate::json::scan;

const QUOTES: [char; 2] = ['"', '\''];

pub struct Pair {
    pub name: String,
    /// The value as it is written, and as each format that it could be in would read it.
    pub readings: Vec<String>,
}

pub fn all(text: &str) -> Vec<Pair> {
    let mut pairs: Vec<Pair> = Vec::new();
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let mut at = 0;
        while let Some(Assignment { name, lead, value_start }) = next_assignment(line, at) {
            let (mut readings, length) = value(&line[value_start..], lead);
            at = value_start + length;
            if matches!(line[value_start..].trim_end(), "|" | "|-" | "|+" | ">" | ">-" | ">+") {
                // In YAML the value is then the lines that are indented further.
                let block = std::iter::from_fn(|| lines.next_if(|next| indentation(next) > indentation(line)));
                readings = vec![Vec::from_iter(block.map(str::trim)).join("\n")];
            } else if value_start == line.len() && line.trim_end().ends_with(':') {
                // In YAML the value, or a list of values, may begin on the next line.
                let is_value =
                    |next: &&str| indentation(next) > indentation(line) && !next.contains(": ") && !next.ends_with(':');
                let items = std::iter::from_fn(|| lines.next_if(is_value));
                readings =
                    items.map(|item| item.trim().trim_start_matches("- ").trim_matches(QUOTES).to_owned()).collect();
            }
            // Variables are often listed as a `name` and then its `value`.
            let label = pairs.last().filter(|previous| name == "value" && previous.name == "name");
            let name = label.and_then(|label| label.readings.first()).map_or(name, String::as_str).to_owned();
            pairs.push(Pair { name, readings });
        }
    }
    pairs
}

/// What stands before a pair says which format it is in, and so what ends its value.
#[derive(Clone, Copy)]
enum Lead {
    Query,
    Semicolon,
    Comma,
    /// It follows another pair and a space, as in a connection string of PostgreSQL.
    Space,
    Tag,
    /// A space divides the name from the value, as in `.netrc` and on a command line.
    Word,
    Other,
}

struct Assignment<'a> {
    name: &'a str,
    lead: Lead,
    value_start: usize,
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.".contains(character)
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '-']).len()
}

fn next_assignment(line: &str, mut at: usize) -> Option<Assignment<'_>> {
    let follows_pair = at > 0;
    loop {
        let start = at + line[at..].find(is_in_name)?;
        let after = line[start..].trim_start_matches(is_in_name);
        at = line.len() - after.len();
        let name = &line[start..at];
        let operator = after.strip_prefix(QUOTES).unwrap_or(after).trim_start();
        let lead = match line[..start].trim_end_matches(QUOTES).trim_end().chars().next_back() {
            Some('?' | '&') => Lead::Query,
            Some(';') => Lead::Semicolon,
            Some(',' | '{') => Lead::Comma,
            Some('<') => Lead::Tag,
            _ if follows_pair => Lead::Space,
            _ => Lead::Other,
        };
        let (lead, value) = match (operator.split_at_checked(1), lead) {
            (Some(("=", value)), _) | (Some((">", value)), Lead::Tag) => (lead, value),
            // Without the space, a colon is more likely part of a URL or an address.
            (Some((":", value)), _) if value.is_empty() || value.starts_with([' ', '\t', '"', '\'']) => (lead, value),
            (Some((":", value)), _) if start == 0 && !value.contains(['/', '@', ':']) => (lead, value),
            _ if after.starts_with([' ', '\t']) && (name == "password" || name.starts_with("--")) => {
                (Lead::Word, after)
            }
            _ => continue,
        };
        return Some(Assignment { name, lead, value_start: line.len() - value.trim_start().len() });
    }
}

/// The readings of the value that this text begins with, and its length.
fn value(text: &str, lead: Lead) -> (Vec<String>, usize) {
    if let Some(quoted) = quoted(text) {
        return quoted;
    }
    let first_end =
        |separators: &[char]| text.match_indices(separators).map(|(at, _)| at).find(|at| ends_value(&text[*at..]));
    let end = match lead {
        Lead::Query => text.find(['&', '#', ' ', '"']),
        Lead::Semicolon => text.find(';'),
        Lead::Comma => text.find([',', '}']),
        Lead::Tag => text.find('<'),
        Lead::Word if text.starts_with("--") => Some(0),
        Lead::Word => text.find([' ', '\t']),
        Lead::Space => first_end(&[' ']),
        Lead::Other => first_end(&[' ', ';', ',', '&']),
    };
    let written = &text[..end.unwrap_or(text.len())];
    let mut readings = vec![written.to_owned()];
    match lead {
        Lead::Query => {
            let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
            readings.extend([decode(written), decode(&written.replace('+', " "))]);
        }
        Lead::Other => {
            // What looks like one more pair may be the end of a generated password.
            let word = text.split_whitespace().next().unwrap_or_default();
            if word.get(written.len()..).is_some_and(|rest| rest.matches('=').count() == 1) {
                readings.push(word.to_owned());
            }
        }
        _ => {}
    }
    (readings, written.len())
}

/// Whether the separator that this text begins with is followed by a comment, another pair or nothing.
fn ends_value(text: &str) -> bool {
    let (separator, rest) = text.split_at(1);
    // The names in a connection string of ADO.NET have spaces.
    let after_name = rest.trim_start_matches(|next| is_in_name(next) || (next == ' ' && separator != " "));
    let is_comment = separator == " " && rest.starts_with(['#', ';']);
    let is_option = separator == " " && rest.starts_with("--");
    let is_last = separator == ";" && rest.is_empty();
    is_comment || is_option || is_last || (after_name.len() < rest.len() && after_name.trim_start().starts_with('='))
}

/// Reads a value in quotes, or in the braces of ODBC. A backslash or doubling escapes the closing character.
fn quoted(text: &str) -> Option<(Vec<String>, usize)> {
    let close = match text.chars().next()? {
        '{' => '}',
        quote @ ('"' | '\'') => quote,
        _ => return None,
    };
    let mut characters = text.char_indices().skip(1).peekable();
    let end = loop {
        // A shell takes a backslash in single quotes as it is.
        let Some((at, character)) = characters.next() else { break text.rfind(close).filter(|at| *at > 0)? };
        if character == '\\' && close != '}' {
            characters.next();
        } else if character == close && characters.next_if(|(_, next)| *next == close).is_none() {
            break at;
        }
    };
    let written = &text[1..end];
    if close == '}' && (written.starts_with(QUOTES) || written.contains(": ")) {
        // These braces are JSON's or YAML's, so the pairs inside them come next.
        return Some((vec![text.to_owned()], 0));
    }
    let undoubled = written.replace(&format!("{close}{close}"), &close.to_string());
    Some((vec![written.to_owned(), scan::unescape(written).into_owned(), undoubled], end + 1))
}
