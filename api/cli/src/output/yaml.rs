//! JSON text as YAML. A serde serialiser would round long numbers, and leave invisible characters as they are.

use mcplane_mcp::json::{self, MAX_DEPTH, Object};

use super::escape_invisible;

/// Words that YAML 1.1 or a lenient reader takes for something other than text.
const RESERVED_WORDS: [&str; 12] =
    ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];

pub fn as_yaml(json: &str) -> String {
    block(json, 0).unwrap_or_else(|| vec![inline(json)]).join("\n") + "\n"
}

/// The lines of an object or an array, unless it is empty or too deep.
fn block(json: &str, depth: usize) -> Option<Vec<String>> {
    if depth > MAX_DEPTH {
        return None;
    }
    let mut lines = Vec::new();
    for (key, value) in Object::of(Some(json)).members() {
        match block(value, depth + 1) {
            Some(inner) => {
                lines.push(format!("{}:", string(&key)));
                lines.extend(inner.iter().map(|line| format!("  {line}")));
            }
            None => lines.push(format!("{}: {}", string(&key), inline(value))),
        }
    }
    for item in json::items(json).into_iter().flatten() {
        let inner = block(item, depth + 1).unwrap_or_else(|| vec![inline(item)]);
        let prefix = |index| if index == 0 { '-' } else { ' ' };
        lines.extend(inner.iter().enumerate().map(|(index, line)| format!("{} {line}", prefix(index))));
    }
    if lines.is_empty() { None } else { Some(lines) }
}

fn inline(json: &str) -> String {
    json::text(json).map_or_else(|| json::compact(json), |text| string(&text))
}

fn string(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./: ".contains(&byte))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !RESERVED_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    let escape = |character: char| match (character, character.to_string()) {
        ('"' | '\\' | '\n' | '\r' | '\t', _) => character.escape_default().to_string(),
        (_, itself) if escape_invisible(&itself) == itself => itself,
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    if is_plain { text.into() } else { format!("\"{}\"", text.chars().map(escape).collect::<String>()) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn what_is_printed_reads_back_the_same() {
        let texts =
            ["", "no", "1.0", "a: b", "a:", "a #b", "- a", "é\n\"\\\t\u{1b}\u{202e}\u{e0041}", "http://a/b", "~"];
        let keys: Value = texts.iter().map(|text| (*text, json!([[text], {"a": {}, "b": []}, null, 1.5]))).collect();
        let yaml = super::as_yaml(&keys.to_string());
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), keys, "{yaml}");
        assert!(!yaml.contains(['\u{1b}', '\u{202e}', '\u{e0041}']));
    }
}
