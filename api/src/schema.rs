//! What a person's words mean for a tool's input schema.

use serde_json::Value;

/// How far `$ref` and `anyOf` are followed. A schema may refer to itself.
const MAX_DEPTH: usize = 4;

/// Whether this part of the schema `root` allows a string, so that what is typed for it is meant as text.
pub fn takes_text(schema: &Value, root: &Value) -> bool {
    takes_text_within(schema, root, MAX_DEPTH)
}

fn takes_text_within(schema: &Value, root: &Value, depth: usize) -> bool {
    let items = |key: &str| schema[key].as_array().into_iter().flatten();
    let referred = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let mut inner = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(items).chain(referred);
    schema["type"] == "string"
        || items("type").any(|kind| kind == "string")
        || items("enum").chain([&schema["const"]]).any(Value::is_string)
        || depth > 0 && inner.any(|inner| takes_text_within(inner, root, depth - 1))
}
