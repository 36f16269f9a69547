//! The ways in which programs write a value out.

use std::collections::BTreeSet;
use std::fmt::Write;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};

/// Shorter values are left alone: they turn up by chance, and replacing them would garble results.
pub const MIN_CHARS: usize = 8;

/// Encodings of every JSON spelling would be a thousand copies of a longer value. Its parts get them.
const MAX_BYTES_FOR_ALL_SPELLINGS: usize = 1024;
/// This is enough for hundreds of ordinary parts. It bounds what one user's key can cost.
const MAX_ENCODINGS_PER_SECRET: usize = 8192;

/// The punctuation that each common URL encoder leaves as it is.
const URL_STYLES: [&str; 8] = ["", "-_.", "-_.~", "-_.*", "-_.~/", "-_.~!*'()", "-_.~$&+=:@", "-_.~!*'();/?:@&=+$,#"];

/// The characters that each common JSON encoder writes as `\uXXXX` although it need not.
const JSON_STYLES: [fn(char) -> bool; 5] = [
    |_| false,
    // Python and PHP
    |character| character > '~',
    // Go
    |character| "<>&\u{2028}\u{2029}".contains(character),
    // Gson
    |character| "<>&='\u{2028}\u{2029}".contains(character),
    // .NET
    |character| character > '~' || "<>&'+`\"".contains(character),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Plain,
    Hex,
    Base64,
}

impl Kind {
    /// Whether encoders break this into lines.
    pub fn may_be_folded(self) -> bool {
        self != Self::Plain
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Encoding {
    pub text: String,
    pub kind: Kind,
}

/// The encodings of a secret and of its parts. Beyond the limit, a part is looked for only as it is.
pub fn of_secret(secret: &str, parts: &BTreeSet<String>) -> Vec<Encoding> {
    let mut all = Vec::from_iter(BTreeSet::from([secret, secret.trim()]).into_iter().flat_map(of));
    for part in parts.iter().filter(|part| part.chars().count() >= MIN_CHARS && *part != secret.trim()) {
        if all.len() < MAX_ENCODINGS_PER_SECRET {
            all.extend(of(part));
        } else {
            all.push(Encoding { text: part.clone(), kind: Kind::Plain });
        }
    }
    all
}

/// Each encoding of the value, and of the value as it stands in JSON.
fn of(value: &str) -> Vec<Encoding> {
    if value.chars().count() < MIN_CHARS {
        return Vec::new();
    }
    let is_short = value.len() <= MAX_BYTES_FOR_ALL_SPELLINGS;
    let mut spellings = if is_short { json_forms(value, &JSON_STYLES) } else { [crate::json::escape(value)].into() };
    spellings.insert(value.to_owned());
    let all_escaped = json_forms(value, &[|_| true]).into_iter().map(|text| Encoding { text, kind: Kind::Plain });
    spellings.iter().flat_map(|spelling| direct(spelling)).chain(all_escaped).chain(utf_16_forms(value)).collect()
}

/// The value in UTF-16, as Windows programs write it: read as if it were UTF-8, and in base64.
fn utf_16_forms(value: &str) -> impl Iterator<Item = Encoding> {
    let mut bytes = Vec::from_iter(value.encode_utf16().flat_map(u16::to_le_bytes));
    // Without its last zero, ASCII in one byte order is also found in the other.
    bytes.pop_if(|last| *last == 0);
    let misread = String::from_utf8(bytes.clone()).ok().map(|text| Encoding { text, kind: Kind::Plain });
    let base64 = BTreeSet::from_iter(base64_forms(&bytes));
    base64.into_iter().map(|text| Encoding { text, kind: Kind::Base64 }).chain(misread)
}

/// The value, and each encoding of it.
pub fn direct(value: &str) -> impl Iterator<Item = Encoding> + use<> {
    let base64 = BTreeSet::from_iter(base64_forms(value.as_bytes()));
    let in_query = base64.iter().filter(|form| form.contains(['+', '/'])).flat_map(|form| {
        [("%2B", "%2F"), ("%2b", "%2f"), ("%2B", "/")].map(|(plus, slash)| form.replace('+', plus).replace('/', slash))
    });
    let mut plain = json_forms(value, &JSON_STYLES);
    plain.insert(value.to_owned());
    plain.extend(url_forms(value));
    plain.extend(in_query.filter(|form| form.contains('%')));
    let hex = BTreeSet::from([hex::encode(value), hex::encode_upper(value)]);
    let kinds = [(plain, Kind::Plain), (hex, Kind::Hex), (base64, Kind::Base64)];
    kinds.into_iter().flat_map(|(forms, kind)| forms.into_iter().map(move |text| Encoding { text, kind }))
}

/// The inside of a JSON string, in each style, with either case of hex digits, and with slashes escaped or not.
fn json_forms(value: &str, styles: &[fn(char) -> bool]) -> BTreeSet<String> {
    let characters = BTreeSet::from_iter(value.chars());
    let has_no_short_escape = |character: char| character < ' ' && !"\u{8}\u{c}\n\r\t".contains(character);
    // Most styles treat most values alike.
    let choices = BTreeSet::from_iter(styles.iter().map(|style| {
        Vec::from_iter(
            characters.iter().copied().filter(|character| style(*character) || has_no_short_escape(*character)),
        )
    }));
    let mut forms = BTreeSet::new();
    for (numbered, upper) in choices.iter().flat_map(|numbered| [(&numbered[..], false), (&numbered[..], true)]) {
        let mut form = String::new();
        for run in value.split_inclusive(numbered) {
            let plain = run.strip_suffix(numbered).unwrap_or(run);
            form += &crate::json::escape(plain);
            for unit in run[plain.len()..].encode_utf16() {
                let _ = if upper { write!(form, "\\u{unit:04X}") } else { write!(form, "\\u{unit:04x}") };
            }
        }
        forms.extend([form.replace('/', "\\/"), form]);
    }
    forms
}

fn url_forms(value: &str) -> impl Iterator<Item = String> {
    let choices = BTreeSet::from(URL_STYLES.map(|kept| kept.replace(|character| !value.contains(character), "")));
    choices.into_iter().flat_map(move |kept| {
        let encode = |upper: bool| {
            let mut form = String::new();
            for byte in value.bytes() {
                if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) {
                    form.push(byte.into());
                } else {
                    let _ = if upper { write!(form, "%{byte:02X}") } else { write!(form, "%{byte:02x}") };
                }
            }
            form
        };
        // A URL in the query of another is encoded twice.
        let forms = [true, false].map(encode);
        forms.into_iter().flat_map(|form| [form.replace("%20", "+"), form.replace('%', "%25"), form])
    })
}

/// At each of the three alignments, the characters that depend on the value alone.
fn base64_forms(value: &[u8]) -> impl Iterator<Item = String> {
    [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].into_iter().flat_map(move |engine| {
        (0..3usize).map(move |offset| {
            let encoded = engine.encode([&[0; 2][..offset], value].concat());
            encoded[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_owned()
        })
    })
}
