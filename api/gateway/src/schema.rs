//! What a person's words mean for a tool's input schema.

use std::collections::HashSet;

use serde_json::Value;

/// How far [`resolve`] follows `$ref` and `anyOf`. A schema may refer to itself.
const MAX_DEPTH: usize = 4;
const CHOICES: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// Whether this part of the schema `root` allows a string, so that what is typed for it is meant as text.
pub fn takes_text(schema: &Value, root: &Value) -> bool {
    let mut pending = vec![schema];
    let mut seen = HashSet::new();
    while let Some(schema) = pending.pop() {
        let items = |key: &str| schema[key].as_array().into_iter().flatten();
        if items("type").chain([&schema["type"]]).any(|kind| kind == "string")
            || items("enum").chain([&schema["const"]]).any(Value::is_string)
        {
            return true;
        }
        pending.extend(CHOICES.into_iter().flat_map(items));
        pending.extend(referred(schema, root).filter(|target| seen.insert(std::ptr::from_ref(*target))));
    }
    false
}

/// The schema behind a reference or an "or null", and its type if it has just one. Generated schemas are full of both.
pub fn resolve<'a>(mut schema: &'a Value, root: &'a Value) -> (&'a Value, Option<&'a str>) {
    let sole = |choices: &'a Value| {
        let mut others = choices.as_array()?.iter().filter(|choice| *choice != "null" && choice["type"] != "null");
        let first = others.next();
        if others.next().is_none() { first } else { None }
    };
    for _ in 0..MAX_DEPTH {
        let inner = CHOICES.into_iter().find_map(|key| sole(&schema[key]));
        schema = referred(schema, root).or(inner).unwrap_or(schema);
    }
    (schema, sole(&schema["type"]).unwrap_or(&schema["type"]).as_str())
}

fn referred<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_schema_that_refers_to_itself_many_times_is_read_once() {
        let mut schema = json!({"anyOf": vec![json!({"$ref": "#"}); 100_000]});
        assert!(!super::takes_text(&schema, &schema));
        schema["anyOf"][0] = json!({"type": ["null", "string"]});
        assert!(super::takes_text(&schema, &schema));
    }
}
