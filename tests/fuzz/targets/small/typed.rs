//! What a person types for a call, and is shown of one.

use mcplane_cli::commands::call::arguments::ToolArguments;
use mcplane_cli::output::as_yaml;
use mcplane_gateway::{escape, schema};
use mcplane_mcp::json;
use serde_json::Value;

pub fn arguments(schema: &str, lines: &str) {
    let schema: Value = serde_json::from_str(schema).unwrap_or_default();
    if let (meant, Some("string")) = schema::resolve(&schema["properties"]["a"], &schema) {
        assert!(schema::takes_text(meant, &schema));
    }
    // A dash alone would read standard input.
    let words = Vec::from_iter(lines.lines().filter(|word| *word != "-").map(String::from));
    let Ok(given) = ToolArguments::read(&words) else { return };
    let (needs_schema, is_pairs) = (given.needs_schema(), matches!(given, ToolArguments::Pairs(_)));
    let Ok(json) = given.into_json(&schema) else { return };
    serde_json::from_str::<&serde_json::value::RawValue>(&json).unwrap();
    assert!(needs_schema || ToolArguments::read(&words).unwrap().into_json(&Value::Null).unwrap() == json);
    let object = json::Object::parse(&json).unwrap();
    for (key, typed) in words.iter().filter(|_| is_pairs).filter_map(|word| word.split_once('=')) {
        let sent = object.get(key.strip_suffix(':').unwrap_or(key)).unwrap();
        assert!(sent == typed.trim() || json::text(sent).as_deref() == Some(typed), "{typed} is sent as {sent}");
    }
}

pub fn shown(json: &str) {
    assert_eq!(escape::split_escapes(json).collect::<String>(), json);
    let Ok(value) = serde_json::from_str::<Value>(json) else { return };
    let (compact, is_plain) = (json::compact(json), |line: &str| escape::escape_invisible(line) == line);
    let legible = escape::escape_json(&compact);
    assert!(is_plain(&legible));
    assert_eq!(serde_json::from_str::<Value>(&legible).unwrap(), value);

    // The two parsers round long numbers differently, and the YAML one has a lower limit on depth.
    if json::check(json).is_ok() && !has_fraction(&value) && compact.matches(['[', '{']).count() < 30 {
        let yaml = as_yaml(&compact);
        assert!(yaml.lines().all(is_plain));
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), value, "{yaml}");
    }
}

fn has_fraction(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_fraction),
        Value::Object(members) => members.values().any(has_fraction),
        _ => value.is_f64(),
    }
}
