//! Outside text, written so that a person sees all that is in it.

use mcplane_mcp::json;

/// Spells out each character that would be invisible, change the direction of text or command a terminal, as JSON would.
pub fn escape_invisible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if matches!(character, ' '..='~') {
            shown.push(character);
            continue;
        }
        // Rust's own table of what is printable. It is asked after a letter, where accents are not set apart.
        let is_plain = format!("a{character}").escape_debug().count() == 2;
        let is_blank = matches!(character,
            '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}'
            | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
        if is_plain && !is_blank {
            shown.push(character);
        } else {
            shown.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    shown
}

/// The same, but tabs stay.
pub fn escape_invisible_in_line(line: &str) -> String {
    line.split('\t').map(escape_invisible).collect::<Vec<_>>().join("\t")
}

/// Cuts JSON text into its escapes, and what lies between them. A surrogate pair is one escape.
pub fn split_escapes(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = match json.find('\\') {
            Some(0) => [6, 12].into_iter().find(|length| json.get(..*length).and_then(escaped).is_some()).unwrap_or(2),
            next => next.unwrap_or(json.len()),
        };
        let piece;
        (piece, json) = json.split_at_checked(length).unwrap_or((json, ""));
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

/// The character that `\uXXXX`, or a pair of them, stands for.
fn escaped(piece: &str) -> Option<char> {
    piece.starts_with("\\u").then(|| serde_json::from_str(&format!("\"{piece}\"")).ok())?
}

/// A line of JSON with the same meaning, in which only what must be escaped or cannot be seen is. Else a sender could
/// spell any word so that no person would know it.
pub fn escape_json(json: &str) -> String {
    let plain = |piece| match escaped(piece).map(|character| json::escape(&character.to_string())) {
        Some(spelled) => escape_invisible(&spelled),
        None => escape_invisible(piece),
    };
    split_escapes(json).map(plain).collect()
}

/// JSON on several lines, each of them [`escape_json`].
pub fn pretty_json(json: &str) -> String {
    json::pretty(json).lines().map(escape_json).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::{escape_invisible, escape_json};

    #[test]
    fn needless_escapes_are_undone_and_the_meaning_is_kept() {
        for (sent, shown) in [
            (r#""\u0072\u006D -rf \u65e5\ud83d\ude00""#, r#""rm -rf 日😀""#),
            (r#""\u0022, \u005c, \u000a, \n""#, r#""\", \\, \n, \n""#),
            (r#""\\u0041 \\\u0041é""#, r#""\\u0041 \\Aé""#),
            ("\"\\u202E \u{202e}\\udb40\\udc41\"", r#""\u202e \u202e\udb40\udc41""#),
        ] {
            assert_eq!(escape_json(sent), shown);
            assert_eq!(serde_json::from_str::<String>(sent).unwrap(), serde_json::from_str::<String>(shown).unwrap());
        }
        assert_eq!(escape_json(r#""\u0061\ud800\u0062""#), r#""a\ud800b""#);
    }

    #[test]
    fn what_cannot_be_seen_is_spelled_out() {
        assert_eq!(escape_invisible("naïve e\u{301} 日本 \"a\\b\" 😀"), "naïve e\u{301} 日本 \"a\\b\" 😀");
        assert_eq!(
            escape_invisible("a\u{202e}b\u{200b}\u{1b}[2J\n\u{fe0f}\u{e0041}"),
            r"a\u202eb\u200b\u001b[2J\u000a\ufe0f\udb40\udc41"
        );
    }
}
