//! Reading and editing JSON as text, so that whatever is not touched stays byte for byte as it was.
//!
//! Input must have passed a JSON parser, as the parts of a JSON-RPC message have. Other input
//! gives meaningless results but never a panic.

mod abridged;
mod check;
mod object;
pub mod scan;

use std::borrow::Cow;

pub use self::abridged::Abridged;
pub use self::check::{CheckError, MAX_DEPTH, check};
pub use self::object::{Object, Scanned};
pub use self::scan::{escape, items, quote, start_of_text, text};

/// A JSON array of values that are already JSON.
pub fn array<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let items = Vec::from_iter(items);
    let mut json = String::with_capacity(items.iter().map(|item| item.as_ref().len() + 1).sum::<usize>() + 2);
    json.push('[');
    for item in items {
        if json.len() > 1 {
            json.push(',');
        }
        json.push_str(item.as_ref());
    }
    json + "]"
}

/// The same JSON on one line. A raw line break can only be white space between tokens.
pub fn one_line(json: String) -> String {
    match memchr::memchr2(b'\n', b'\r', json.as_bytes()) {
        Some(_) => json.replace(['\n', '\r'], " "),
        None => json,
    }
}

/// The same JSON with no white space between tokens.
pub fn compact(json: &str) -> String {
    scan::tokens(json).map(|token| &json[token]).collect()
}

/// Compact, and with U+FFFD for half a surrogate pair, which cutting a string leaves and strict parsers refuse.
pub fn well_formed(json: &str) -> String {
    let is_broken = |token: &str| token.contains("\\u") && serde_json::from_str::<String>(token).is_err();
    let repair = |token| match text(token) {
        Some(text) if is_broken(token) => Cow::Owned(quote(&text)),
        _ => Cow::Borrowed(token),
    };
    scan::tokens(json).map(|token| repair(&json[token])).collect()
}

/// The same text for all values that differ only in white space, escapes or the order of keys. The text must have passed
/// [`check`], which bounds the recursion.
pub fn canonical(json: &str) -> String {
    if let Some(object) = Object::parse(json) {
        let mut members: Vec<_> = object.members().map(|(key, value)| quote(&key) + ":" + &canonical(value)).collect();
        members.sort_unstable();
        return format!("{{{}}}", members.join(","));
    }
    match (items(json), serde_json::from_str::<String>(json)) {
        (Some(items), _) => array(items.map(canonical)),
        (_, Ok(text)) => quote(&text),
        _ => json.to_owned(),
    }
}

/// The same JSON laid out for a person. Unlike parsing and printing, this keeps every digit.
pub fn pretty(json: &str) -> String {
    let mut pretty_json = String::new();
    let mut depth = 0usize;
    let mut previous = "";
    for token in scan::tokens(json).map(|token| &json[token]) {
        let opened = matches!(previous, "{" | "[");
        let closes = matches!(token, "}" | "]");
        depth = (depth + usize::from(opened)).saturating_sub(usize::from(closes));
        if opened != closes || previous == "," {
            pretty_json.push('\n');
            pretty_json.push_str(&"  ".repeat(depth.min(MAX_DEPTH)));
        } else if previous == ":" {
            pretty_json.push(' ');
        }
        pretty_json.push_str(token);
        previous = token;
    }
    pretty_json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_the_other_members_as_they_were() {
        let json = r#"{ "big": 123456789012345678901234567890, "t\u0065xt" : "a\\", "in": [ {"}": "\"]"} ], "x":1 }"#;
        let mut object = Object::parse(json).unwrap();
        assert_eq!(object.text("text").unwrap(), "a\\");
        assert_eq!(items(object.get("in").unwrap()).unwrap().collect::<Vec<_>>(), [r#"{"}": "\"]"}"#]);
        object.set("text", "null");
        object.set("new", "true");
        assert_eq!(object.take("x").unwrap(), "1");
        let expected = r#"{"big":123456789012345678901234567890,"t\u0065xt":null,"in":[ {"}": "\"]"} ],"new":true}"#;
        assert_eq!(object.to_json(), expected);
    }

    #[test]
    fn setting_a_repeated_key_leaves_no_other_reading() {
        let mut object = Object::parse(r#"{"text":"a","text":"b"}"#).unwrap();
        assert_eq!(object.get("text"), Some(r#""b""#));
        object.set("text", "1");
        assert_eq!(object.to_json(), r#"{"text":1}"#);
    }

    #[test]
    fn a_long_string_ends_where_it_does_whatever_its_escapes() {
        for (padding, backslashes) in (0..140).flat_map(|padding| (0..4).map(move |count| (padding, count))) {
            let string = quote(&format!(
                "\"{}\\\"{}",
                "x\"".repeat(padding / 2) + &"y".repeat(padding % 2),
                "\\".repeat(backslashes)
            ));
            let json = format!("[{string},{}]", quote(&"\"z".repeat(50)));
            assert_eq!(items(&json).unwrap().next(), Some(&*string));
        }
    }

    #[test]
    fn text_decodes_every_escape() {
        assert_eq!(text(r#""\ud83d\ude00 \u00e9\/\n\t\"\\ \ud83d!""#).unwrap(), "😀 é/\n\t\"\\ \u{fffd}!");
        assert_eq!(text("12"), None);
        let faces = format!(r#""{}""#, r"\ud83d\ude00".repeat(9));
        assert!((0..=9).all(|count| start_of_text(&faces, count).unwrap().starts_with(&"😀".repeat(count))));
    }

    #[test]
    fn repeated_keys_and_deep_nesting_are_found() {
        assert_eq!(check(r#"{"a":{"a":1,"b":["a","a"]},"b":[{"c":1},{"c":"c"}]}"#), Ok(()));
        assert_eq!(check(r#"{"x":[{"a":1,"b":{},"\u0061":2}]}"#), Err(CheckError::RepeatedKey("a".into())));
        assert_eq!(check(&("[".repeat(MAX_DEPTH) + &"]".repeat(MAX_DEPTH))), Ok(()));
        assert_eq!(check(&("[".repeat(MAX_DEPTH + 1) + &"]".repeat(MAX_DEPTH + 1))), Err(CheckError::TooDeep));
    }

    #[test]
    fn layout_changes_only_white_space() {
        let json = r#"{"a":[1.10,{}],"b c":[]}"#;
        assert_eq!(pretty(json), "{\n  \"a\": [\n    1.10,\n    {}\n  ],\n  \"b c\": []\n}");
        assert_eq!(compact(&pretty(json)), json);
    }

    #[test]
    fn the_canonical_form_ignores_spelling_and_keeps_digits() {
        assert_eq!(
            canonical(r#"{"b": [1.10, "\u0061"], "a": {"y":1,"x":2}}"#),
            r#"{"a":{"x":2,"y":1},"b":[1.10,"a"]}"#
        );
    }

    #[test]
    fn broken_input_does_not_panic() {
        let json = r#"{"é\u12é":["\"é\ud83d\u",{"a":é}],"#;
        for (start, _) in json.char_indices() {
            for (length, _) in json[start..].char_indices() {
                let piece = &json[start..start + length];
                let _ = (check(piece), text(piece), Object::parse(piece).map(|object| object.get("a").is_some()));
                assert!(compact(piece).len() <= piece.len());
            }
        }
    }
}
