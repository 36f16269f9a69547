//! The characters that the secrets consist of. No secret contains any other, so a long text is decoded and
//! searched only around the offsets where one may be.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use memchr::memmem::Finder;

const BLOCK: usize = 256;
/// The ASCII characters that some common JSON encoder escapes although it need not.
const OFTEN_ESCAPED: [char; 9] = ['/', '<', '>', '&', '\'', '+', '`', '=', '"'];
/// A shorter part of a secret would turn up too often by chance, and a longer one be no quicker to look for.
const PART_BYTES: RangeInclusive<usize> = 5..=48;

static ESCAPES: LazyLock<[Finder; 2]> = LazyLock::new(|| ["\\/", "\\u"].map(Finder::new));

#[derive(Clone, Copy, Default)]
pub struct Alphabet {
    /// A bit for each ASCII character.
    ascii: u128,
    has_non_ascii: bool,
}

/// The part of a pattern to look for. If no encoder escapes it, a text's escapes need not be decoded.
pub fn seldom_escaped_part(pattern: &str) -> &str {
    let runs = pattern.split(|character: char| !character.is_ascii() || OFTEN_ESCAPED.contains(&character));
    let part = runs.max_by_key(|run| run.len()).filter(|run| run.len() >= *PART_BYTES.start()).unwrap_or(pattern);
    // Keys and URLs of one kind begin alike.
    &part[part.floor_char_boundary(part.len().saturating_sub(*PART_BYTES.end()))..]
}

/// How much of the text, at least, escapes no ASCII character by number but `<`, `>` and `&`, as Go does. With no branch
/// in the inner loop, that compiles to vector instructions.
fn without_unusual_escapes(bytes: &[u8]) -> usize {
    let is_free = |block: &[u8; BLOCK + 5]| {
        let are = |at: usize, first: u8, second: u8| (block[at] == first) & (block[at + 1] == second);
        let is_usual = |at: usize| are(at, b'3', b'c') | are(at, b'3', b'e') | are(at, b'2', b'6');
        let is_ascii = |at: usize| are(at, b'\\', b'u') & are(at + 2, b'0', b'0') & (block[at + 4] < b'8');
        !(0..BLOCK).fold(false, |found, at| found | (is_ascii(at) & !is_usual(at + 4)))
    };
    (0..).step_by(BLOCK).find(|start| !bytes[*start..].first_chunk().is_some_and(is_free)).unwrap_or(0)
}

impl Alphabet {
    pub fn of(characters: impl Iterator<Item = char>) -> Self {
        let one = |character: char| Self {
            ascii: 1u128.checked_shl(character.into()).unwrap_or(0),
            has_non_ascii: !character.is_ascii(),
        };
        characters.map(one).fold(Self::default(), Self::and)
    }

    pub fn and(self, other: Self) -> Self {
        Self { ascii: self.ascii | other.ascii, has_non_ascii: self.has_non_ascii || other.has_non_ascii }
    }

    fn has(self, code: u32) -> bool {
        self.ascii.checked_shr(code).map_or(self.has_non_ascii, |bits| bits & 1 == 1)
    }

    /// Where this JSON may spell one of the characters with an escape that it need not use, which hides it from a
    /// prefilter. Python and Go write many escapes, but seldom of these characters.
    pub fn optional_escapes(self, json: &str) -> impl Iterator<Item = usize> {
        let [slash, number] = &*ESCAPES;
        let bytes = json.as_bytes();
        let slashes = self.has('/'.into()).then(|| slash.find_iter(bytes));
        let first = number.find(bytes).unwrap_or(bytes.len());
        let has_usual = self.has_non_ascii || "<>&".chars().any(|character| self.has(character.into()));
        let first = first + if has_usual { 0 } else { without_unusual_escapes(&bytes[first..]) };
        let numbers = number.find_iter(&bytes[first..]).map(move |at| first + at);
        let is_in_alphabet = move |at: &usize| {
            let digits = bytes[at + 2..].first_chunk::<4>().unwrap_or(&[0; 4]);
            self.has(digits.iter().fold(0, |code, digit| code << 4 | char::from(*digit).to_digit(16).unwrap_or(0)))
        };
        slashes.into_iter().flatten().chain(numbers.filter(is_in_alphabet))
    }

    /// Whether it can be part of a secret, of an escape, of a number, or of the break between two lines of base64.
    fn may_join(self, character: char) -> bool {
        character.is_ascii_alphanumeric()
            || character.is_ascii_whitespace()
            || matches!(character, '\\' | '"' | '/' | '+' | '-' | '.')
            || self.has(character.into())
    }

    /// The parts of a token that a secret which covers one of the offsets can lie in. None cuts an escape.
    pub fn spans(self, json: &str, token: Range<usize>, offsets: &[usize]) -> impl Iterator<Item = Range<usize>> {
        let mut rest = token;
        offsets.iter().filter_map(move |offset| {
            let offset = json.floor_char_boundary(*offset);
            if !rest.contains(&offset) {
                return None;
            }
            let joins = |character| self.may_join(character);
            let start = rest.start + json[rest.start..offset].trim_end_matches(joins).len();
            rest.start = rest.end - json[offset..rest.end].trim_start_matches(joins).len();
            Some(start..rest.start)
        })
    }
}
