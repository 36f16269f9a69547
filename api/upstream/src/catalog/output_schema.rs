//! An untrusted tool's output schema, changed to describe its results once they hold the label.
//!
//! Only what is listed changes. Pins and digests are of the server's own definition.

use std::collections::HashMap;

use mcplane_mcp::json::{self, Object};

/// The member of `structuredContent` that holds the label.
pub const LABEL_KEY: &str = "dev.mcplane/untrusted";
/// The member that holds a result which is not an object, and so has no place for the label.
pub const VALUE_KEY: &str = "result";

const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// With one of these, an added member could fail in a way that no declaration prevents.
const UNSUPPORTED: [&str; 7] =
    ["const", "enum", "minProperties", "maxProperties", "patternProperties", "$dynamicRef", "$recursiveRef"];

/// A schema that accepts the labelled form of each result that `schema` accepts. There is none if the result's type
/// is not known. The JSON must have passed [`json::check`], which bounds the recursion.
pub fn with_label(schema: &str) -> Option<String> {
    let root = Object::parse(schema)?;
    match root.text("type").as_deref() {
        Some("object") => Some(for_object(&root).unwrap_or_else(|| r#"{"type":"object"}"#.into())),
        Some("null") => None,
        Some(_) => for_value(schema),
        None if only_takes_objects(&root, &root) => for_object(&root),
        None => None,
    }
}

/// The section and the name of the definition that a `$ref` points to.
fn definition_of(reference: &str) -> Option<(&'static str, &str)> {
    let (section, name) = reference.strip_prefix("#/")?.split_once('/')?;
    let section = DEFINITIONS.into_iter().find(|known| *known == section)?;
    (!name.contains(['/', '~', '%'])).then_some((section, name))
}

/// It follows a reference by one step, since references can form a circle.
fn only_takes_objects(schema: &Object, root: &Object) -> bool {
    let is_object = |schema: &Object| schema.text("type").as_deref() == Some("object");
    if let Some(reference) = schema.text("$ref") {
        return definition_of(&reference).is_some_and(|(section, name)| is_object(&root.object(section).object(name)));
    }
    let branch = |branch: &str| only_takes_objects(&Object::of(Some(branch)), root);
    is_object(schema)
        || schema.items("allOf").any(branch)
        || ["anyOf", "oneOf"].into_iter().any(|key| schema.get(key).is_some() && schema.items(key).all(branch))
}

fn for_object(root: &Object) -> Option<String> {
    let mut references = Vec::new();
    let admitting = admit_label(root.clone(), &mut references)?;
    let sections = DEFINITIONS.map(|section| root.object(section));
    let mut definitions = HashMap::new();
    for (section, members) in DEFINITIONS.into_iter().zip(&sections) {
        definitions.extend(members.members().map(|(name, schema)| ((section, name.into_owned()), schema)));
    }
    let mut changed = HashMap::new();
    while let Some(reference) = references.pop() {
        let (section, name) = definition_of(&reference)?;
        let place = (section, name.to_owned());
        if let Some(schema) = definitions.remove(&place) {
            changed.insert(place, admit_in_subschema(schema, &mut references)?);
        }
    }
    let mut root = Object::of(Some(&admitting));
    for section in DEFINITIONS {
        root.edit(section, |members| members.replace_values(|name, _| changed.remove(&(section, name.to_owned()))));
    }
    Some(root.to_json())
}

/// Declares the label in a schema, and in each subschema that applies to the same object. It notes their references.
fn admit_label(mut schema: Object, references: &mut Vec<String>) -> Option<String> {
    if UNSUPPORTED.iter().any(|keyword| schema.get(keyword).is_some()) {
        return None;
    }
    references.extend(schema.text("$ref").map(Into::into));
    let mut is_supported = true;
    let mut admit = |subschema: &str| {
        let admitting = admit_in_subschema(subschema, references);
        is_supported &= admitting.is_some();
        admitting.unwrap_or_else(|| subschema.into())
    };
    for key in ["allOf", "anyOf", "oneOf"] {
        schema.map_items(key, |branch, branches| branches.push_str(&admit(branch)));
    }
    schema.replace_values(|key, value| matches!(key, "if" | "then" | "else" | "not").then(|| admit(value)));
    for key in ["dependentSchemas", "dependencies"] {
        schema.edit(key, |dependents| dependents.replace_values(|_, value| Some(admit(value))));
    }
    if let Some(names) = schema.get("propertyNames") {
        schema.set("propertyNames", format!(r#"{{"anyOf":[{names},{{"const":"{LABEL_KEY}"}}]}}"#));
    }
    let limits_others = |key| schema.get(key).is_some_and(|others| !matches!(others, "true" | "{}"));
    if schema.get("properties").is_some()
        || limits_others("additionalProperties")
        || limits_others("unevaluatedProperties")
    {
        schema.edit("properties", |properties| properties.set(LABEL_KEY, r#"{"type":"string"}"#));
    }
    is_supported.then(|| schema.to_json())
}

fn admit_in_subschema(subschema: &str, references: &mut Vec<String>) -> Option<String> {
    match Object::parse(subschema) {
        // Its references would not start at the root.
        Some(schema) if schema.get("$id").is_some() => None,
        Some(schema) => admit_label(schema, references),
        None => Some(subschema.into()),
    }
}

/// The schema moves under [`VALUE_KEY`]. Its definitions stay at the root, where its references look for them.
fn for_value(schema: &str) -> Option<String> {
    if !refers_only_to_definitions(schema) {
        return None;
    }
    let is_for_root = |key: &str| matches!(key, "$schema" | "$id") || DEFINITIONS.contains(&key);
    let mut root = Object::of(Some(schema));
    let mut value = root.clone();
    root.retain(|key, _| is_for_root(key));
    value.retain(|key, _| !is_for_root(key));
    root.set("type", r#""object""#);
    root.set("properties", format!(r#"{{"{LABEL_KEY}":{{"type":"string"}},"{VALUE_KEY}":{}}}"#, value.to_json()));
    root.set("required", format!(r#"["{VALUE_KEY}"]"#));
    Some(root.to_json())
}

fn refers_only_to_definitions(json: &str) -> bool {
    let Some(object) = Object::parse(json) else {
        return json::items(json).is_none_or(|mut items| items.all(refers_only_to_definitions));
    };
    object.members().all(|(key, value)| match &*key {
        "$ref" => json::text(value).is_some_and(|reference| definition_of(&reference).is_some()),
        "$dynamicRef" | "$recursiveRef" => false,
        _ => refers_only_to_definitions(value),
    })
}
