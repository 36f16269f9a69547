//! The ways in which programs write a value out.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};

/// Shorter values are left alone: they turn up by chance, and replacing them would garble results.
pub const MIN_CHARS: usize = 8;

/// The punctuation that each common URL encoder leaves as it is.
const URL_STYLES: [&str; 8] = ["", "-_.", "-_.~", "-_.*", "-_.~/", "-_.~!*'()", "-_.~$&+=:@", "-_.~!*'();/?:@&=+$,#"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Encoding {
    pub text: String,
    pub is_base64: bool,
}

pub fn of(secret: &str) -> Vec<Encoding> {
    let trimmed = secret.trim();
    // A server may repeat just the credential of an `Authorization` value.
    let is_scheme = |scheme: &str| ["bearer", "basic", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let credential = trimmed.split_once(' ').filter(|(scheme, _)| is_scheme(scheme)).map(|(_, rest)| rest.trim());
    let login = credential.and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
    let password = login.as_deref().and_then(|login| login.split_once(':')).map(|(_, password)| password);
    let in_json = &*crate::json::escape(trimmed);
    let parts = credential.into_iter().chain(password.and(login.as_deref())).chain(password);
    let mut values: Vec<&str> = [secret, trimmed, in_json].into_iter().chain(parts).collect();
    values.dedup();
    values.retain(|value| value.chars().count() >= MIN_CHARS);
    let mut encodings = Vec::new();
    for value in values {
        let in_query = base64_forms(value).filter(|form| form.contains(['+', '/'])).flat_map(|form| {
            [("%2B", "%2F"), ("%2b", "%2f"), ("%2B", "/")]
                .map(|(plus, slash)| form.replace('+', plus).replace('/', slash))
        });
        let in_query = in_query.filter(|form| form.contains('%'));
        let plain = [value.to_owned()].into_iter().chain(json_forms(value)).chain(url_forms(value)).chain(in_query);
        encodings.extend(plain.map(|text| Encoding { text, is_base64: false }));
        encodings.extend(base64_forms(value).map(|text| Encoding { text, is_base64: true }));
    }
    encodings
}

/// JSON that is itself inside a string. Encoders differ in what they escape beyond what they must.
fn json_forms(value: &str) -> impl Iterator<Item = String> {
    let styles: [fn(char) -> bool; 5] = [
        |_| false,
        |character| !character.is_ascii(),
        |character| "<>&".contains(character),
        |character| !character.is_ascii() || "<>&'+`\"".contains(character),
        |_| true,
    ];
    styles.into_iter().flat_map(move |as_number| {
        let forms = [false, true].map(|upper| {
            let mut form = String::new();
            for run in value.split_inclusive(as_number) {
                let plain = run.strip_suffix(as_number).unwrap_or(run);
                form += &crate::json::escape(plain);
                for unit in run[plain.len()..].encode_utf16() {
                    let _ = if upper { write!(form, "\\u{unit:04X}") } else { write!(form, "\\u{unit:04x}") };
                }
            }
            form
        });
        forms.into_iter().flat_map(|form| [form.replace('/', "\\/"), form])
    })
}

fn url_forms(value: &str) -> impl Iterator<Item = String> {
    URL_STYLES.into_iter().flat_map(move |kept| {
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
fn base64_forms(value: &str) -> impl Iterator<Item = String> {
    [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].into_iter().flat_map(move |engine| {
        (0..3usize).map(move |offset| {
            let encoded = engine.encode([&[0; 2][..offset], value.as_bytes()].concat());
            encoded[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_owned()
        })
    })
}
