//! Finds where tokens and values end, and decodes and encodes strings.

use std::borrow::Cow;
use std::ops::Range;

/// Each string, number, literal and punctuation mark.
pub fn tokens(json: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = json.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|byte| !byte.is_ascii_whitespace())?;
        at = token_end(bytes, start);
        Some(start..at)
    })
}

fn token_end(bytes: &[u8], start: usize) -> usize {
    let ends = |byte: &u8| is_punctuation(*byte) || byte.is_ascii_whitespace();
    match bytes[start] {
        b'"' => string_end(bytes, start),
        byte if is_punctuation(byte) => start + 1,
        _ => bytes[start..].iter().position(ends).map_or(bytes.len(), |length| start + length),
    }
}

fn is_punctuation(byte: u8) -> bool {
    matches!(byte, b'{' | b'}' | b'[' | b']' | b',' | b':')
}

fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(quote) = memchr::memchr(b'"', &bytes[at..]).map(|offset| at + offset) {
        if bytes[start..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0 {
            return quote + 1;
        }
        // Text with one escaped quote tends to have many, and a search would stop at each.
        at = quote + 1;
        while bytes[at - 2..].first_chunk().is_some_and(|block| !may_end(block)) {
            at += BLOCK;
        }
    }
    bytes.len()
}

const BLOCK: usize = 64;

/// Whether a quote in the block, which comes with the two bytes before it, may be unescaped. With no branch inside, this
/// compiles to vector instructions.
fn may_end(block: &[u8; BLOCK + 2]) -> bool {
    (0..BLOCK)
        .fold(false, |found, at| found | ((block[at + 2] == b'"') & ((block[at + 1] != b'\\') | (block[at] == b'\\'))))
}

/// The end of the object or array that begins at `start`.
fn container_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    let mut depth = 0usize;
    loop {
        match bytes.get(at)? {
            b'"' => {
                at = string_end(bytes, at);
                continue;
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// Where the values directly inside an array are, or the keys and values directly inside an object.
pub fn child_ranges(json: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = json.as_bytes();
    let mut at = 1;
    std::iter::from_fn(move || {
        let is_between = |byte: &u8| matches!(byte, b',' | b':') || byte.is_ascii_whitespace();
        let start = at + bytes.get(at..)?.iter().position(|byte| !is_between(byte))?;
        at = match bytes[start] {
            b'}' | b']' => return None,
            b'{' | b'[' => container_end(bytes, start)?,
            _ => token_end(bytes, start),
        };
        Some(start..at)
    })
}

pub fn children(json: &str) -> impl Iterator<Item = &str> {
    child_ranges(json).map(|range| &json[range])
}

/// Each escape inside a string: where it is, and the character that it stands for.
pub fn escapes(inner: &str) -> impl Iterator<Item = (Range<usize>, char)> {
    let unit = |at: usize| u16::from_str_radix(inner.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + memchr::memchr(b'\\', &inner.as_bytes()[at..])?;
        let (length, character) = match (unit(start), inner[start + 1..].chars().next()?) {
            (Some(first), _) => match char::decode_utf16([first, unit(start + 6).unwrap_or(0)]).next()? {
                Ok(character) => (6 * character.len_utf16(), character),
                Err(_) => (6, char::REPLACEMENT_CHARACTER),
            },
            (None, 'b') => (2, '\u{8}'),
            (None, 'f') => (2, '\u{c}'),
            (None, 'n') => (2, '\n'),
            (None, 'r') => (2, '\r'),
            (None, 't') => (2, '\t'),
            (None, other) => (1 + other.len_utf8(), other),
        };
        at = start + length;
        Some((start..at, character))
    })
}

pub fn unescape(inner: &str) -> Cow<'_, str> {
    if !inner.contains('\\') {
        return inner.into();
    }
    let mut text = String::with_capacity(inner.len());
    let mut copied = 0;
    for (escape, character) in escapes(inner) {
        text.push_str(&inner[copied..escape.start]);
        text.push(character);
        copied = escape.end;
    }
    (text + &inner[copied..]).into()
}

/// The text of a JSON string. Half a surrogate pair becomes U+FFFD.
pub fn text(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    Some(unescape(inner))
}

/// Text as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string always serialises")
}

/// Text as it is spelled between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    let quoted = quote(text);
    quoted[1..quoted.len() - 1].to_owned()
}

/// At least the first `count` characters of a JSON string's text, without decoding the rest of a long one.
pub fn start_of_text(json: &str, count: usize) -> Option<Cow<'_, str>> {
    // The longest spelling of a character is a pair of escapes, and the cut may spoil one more.
    const LONGEST: usize = r"\ud83d\ude00".len();
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    Some(unescape(&inner[..inner.floor_char_boundary(count.saturating_add(1).saturating_mul(LONGEST))]))
}

/// The items of a JSON array.
pub fn items(json: &str) -> Option<impl Iterator<Item = &str>> {
    json.starts_with('[').then(|| children(json))
}
