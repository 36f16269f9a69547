//! Cuts the middle out of long strings before parsing, because the JSON parser is slow at each escape.
//!
//! Only parts that are certainly valid string content are left out, so the rest is JSON exactly if the whole is.

use std::borrow::Cow;

use super::scan;

/// Together with the escape before it, a block fills a whole number of vectors.
const BLOCK: usize = 256 - ESCAPE;
/// The length of the longest escape, `\uXXXX`.
const ESCAPE: usize = 6;
/// An escape that begins before a block can reach into it, and the two bytes before it tell whether it is one.
const BEFORE: usize = 2 + ESCAPE;
const WINDOW: usize = BEFORE + BLOCK + ESCAPE - 1;
const MIN_BYTES: usize = 1024;

pub struct Abridged<'a> {
    whole: &'a str,
    pub text: Cow<'a, str>,
    /// For each cut, where it is in `text`, and how many bytes are missing up to its end.
    cuts: Vec<(usize, usize)>,
}

/// Whether it is certainly the inside of a string. With no branch in the loops, they compile to vector instructions.
fn is_content(window: &[u8; WINDOW]) -> bool {
    let is = |at: usize, byte: u8| window[at] == byte;
    let is_unescaped = |at: usize| (window[at] < b' ') | (is(at, b'"') & !is(at - 1, b'\\'));
    let is_common = |at: usize| is(at, b'"') | is(at, b'n') | is(at, b'r') | is(at, b't');
    let is_hex = |at: usize| (window[at].wrapping_sub(b'0') < 10) | ((window[at] | 0x20).wrapping_sub(b'a') < 6);
    let is_number = |at: usize| is(at, b'u') & is_hex(at + 1) & is_hex(at + 2) & is_hex(at + 3) & is_hex(at + 4);
    // Three backslashes in a row are left to the parser.
    let is_valid_backslash = |at: usize| {
        let begins_escape = is_common(at + 1) | is_number(at + 1) | is(at + 1, b'/') | is(at + 1, b'\\');
        (!is(at - 1, b'\\') & begins_escape) | (is(at - 1, b'\\') & !is(at - 2, b'\\'))
    };
    !anywhere(is_unescaped)
        && (!anywhere(|at| is(at, b'\\') & !is_common(at + 1))
            || !anywhere(|at| is(at, b'\\') & !is_valid_backslash(at)))
}

fn anywhere(holds: impl Fn(usize) -> bool) -> bool {
    (BEFORE - ESCAPE..BEFORE + BLOCK).fold(false, |found, at| found | holds(at))
}

/// Whether this place is inside no character and no escape, given that the escapes before it are valid.
fn is_cut_point(text: &str, place: usize) -> bool {
    let before = &text.as_bytes()[place + 1 - ESCAPE..place];
    match text.as_bytes()[place] {
        b'\\' => before.last() != Some(&b'\\'),
        _ => text.is_char_boundary(place) && before.iter().all(|byte| *byte != b'\\'),
    }
}

impl<'a> Abridged<'a> {
    pub fn of(whole: &'a str) -> Self {
        let mut cuts = Vec::new();
        if whole.len() < MIN_BYTES {
            return Self { whole, text: whole.into(), cuts };
        }
        let bytes = whole.as_bytes();
        let mut tokens = scan::tokens(whole);
        let mut token = 0..0;
        let mut kept = String::new();
        let mut copied = 0;
        let mut start = BEFORE;
        while let Some(window) = bytes[start - BEFORE..].first_chunk() {
            let cut_point = (start + BLOCK - ESCAPE..=start + BLOCK).rfind(|place| is_cut_point(whole, *place));
            let end = cut_point.unwrap_or(start + BLOCK);
            if cut_point.is_some() && is_cut_point(whole, start) && is_content(window) {
                if token.end <= start {
                    token = tokens.find(|token| token.end > start).unwrap_or(bytes.len()..bytes.len());
                }
                if token.start < start && end < token.end && bytes[token.start] == b'"' {
                    kept.push_str(&whole[copied..start]);
                    cuts.pop_if(|(place, _)| *place == kept.len());
                    cuts.push((kept.len(), end - kept.len()));
                    copied = end;
                }
            }
            start = end;
        }
        let text = if copied == 0 { whole.into() } else { (kept + &whole[copied..]).into() };
        Self { whole, text, cuts }
    }

    /// The whole of a value that was read from `text`.
    pub fn restore(&self, value: &str) -> &'a str {
        let in_whole = |place: usize| {
            let earlier = &self.cuts[..self.cuts.partition_point(|(cut, _)| *cut < place)];
            place + earlier.last().map_or(0, |(_, missing)| *missing)
        };
        let start = value.as_ptr().addr() - self.text.as_ptr().addr();
        &self.whole[in_whole(start)..in_whole(start + value.len())]
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn the_parser_finds_the_same_faults_and_the_same_values() {
        let good = ["a", "word ", "é", "😀", r"\n", r#"\""#, r"\t", "1,", " ", r"\u00eF", r"\/", r"\\u", r"\\ "];
        let rare = [r"\\", r"\u00g9", r"\b", r#"",""#, r#"\\","#, r"\u12", r"\x", "\"", "\\", "\n", "\0", r#"", 1,"#];
        let mut random = StdRng::seed_from_u64(1);
        let mut counts = [0; 2];
        for _ in 0..5000 {
            let mut pieces: Vec<_> = (0..600).map(|_| *good.choose(&mut random).unwrap()).collect();
            for _ in 0..random.random_range(0..4) {
                pieces.insert(random.random_range(0..600), rare.choose(&mut random).unwrap());
            }
            let whole = format!(r#"[1, "{}", [{}1]]"#, pieces.concat(), "1, ".repeat(random.random_range(0..200)));
            let abridged = Abridged::of(&whole);
            let read =
                |json| serde_json::from_str::<Vec<&RawValue>>(json).ok().map(|all| all.into_iter().map(RawValue::get));
            let restored =
                read(&abridged.text).map(|values| Vec::from_iter(values.map(|value| abridged.restore(value))));
            assert_eq!(restored, read(&whole).map(Vec::from_iter), "{whole}");
            counts[usize::from(restored.is_some())] += usize::from(abridged.text.len() < whole.len());
        }
        assert!(counts.iter().all(|count| *count > 1000), "both valid and broken texts were cut: {counts:?}");
    }

    #[test]
    fn text_that_is_all_escapes_is_cut_too() {
        for escape in [r"\u4e16", r"\n", r"C:\\", r"\/a"] {
            let whole = format!(r#""{}""#, escape.repeat(5000));
            let abridged = Abridged::of(&whole);
            assert!(abridged.text.len() < 3 * BLOCK, "{escape}");
            assert!(serde_json::from_str::<String>(&abridged.text).is_ok(), "{escape}");
        }
    }

    #[test]
    fn a_fault_is_found_wherever_a_block_ends() {
        for (offset, fault) in
            (0..2 * BLOCK).flat_map(|offset| [r"\u123", r"\", r"\\\", "\t"].map(|fault| (offset, fault)))
        {
            let whole = format!(r#""{}{fault}{}{}""#, "x".repeat(BLOCK + offset), "x".repeat(BLOCK), "0n".repeat(600));
            assert!(serde_json::from_str::<&RawValue>(&Abridged::of(&whole).text).is_err(), "{offset} {fault}");
        }
    }
}
