//! One object, from untyped JSON to a valid resource.

use k8s_openapi::api::core::v1;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Fault, rules, semantic};
use crate::{Kind, Resource, Secret};

pub(super) const SECRET_SECTIONS: [&str; 2] = ["data", "stringData"];
const SECRET_FIELDS: [&str; 7] = ["apiVersion", "kind", "metadata", "data", "stringData", "type", "immutable"];
/// The last two are in what `mcplane get` prints, and are ignored.
const RESOURCE_FIELDS: [&str; 6] = ["apiVersion", "kind", "metadata", "spec", "status", "secretKeys"];
/// Metadata that a cluster assigns. It is dropped, so the output of `kubectl get` applies cleanly.
const ASSIGNED_METADATA: [&str; 11] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Checks one object as the Kubernetes API would, unknown fields included.
pub fn decode(object: Value) -> Result<Resource, Vec<Fault>> {
    decode_with_secret_keys(object).map_err(without_secret_keys)
}

/// The faults keep the keys that locate them, so they must pass [`without_secret_keys`] before anyone sees them.
pub(super) fn decode_with_secret_keys(mut object: Value) -> Result<Resource, Vec<Fault>> {
    let blanks = blank_secret_values(&object);
    drop_nulls(&mut object);
    let kind = kind_of(&object).map_err(|fault| vec![fault])?;
    let resource = format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap_or("?").escape_debug());
    let checked = if blanks.is_empty() { check(kind, object) } else { Err(blanks) };
    checked.map_err(|faults| faults.into_iter().map(|fault| Fault { resource: resource.clone(), ..fault }).collect())
}

/// Reads back what [`Resource::expose`] wrote. Rules are not run: stored resources outlive changes to them.
pub fn restore(object: Value) -> Result<Resource, Vec<Fault>> {
    typed(kind_of(&object).map_err(|fault| vec![fault])?, &object).map_err(without_secret_keys)
}

/// After a typo such as `{key:value}` or `{key: val,ue}`, what YAML reads as a key is the secret.
pub(super) fn without_secret_keys(mut faults: Vec<Fault>) -> Vec<Fault> {
    for fault in &mut faults {
        if let Some((section, _)) = fault.field.split_once('.').filter(|(first, _)| SECRET_SECTIONS.contains(first)) {
            fault.field = section.into();
        }
    }
    faults
}

/// YAML reads a value that begins with `!` or `#` as no value at all.
fn blank_secret_values(object: &Value) -> Vec<Fault> {
    let cause = "a key has no value; put a space after its colon, and the value in quotes";
    let blanks = |section| {
        let values = object[section].as_object().into_iter().flatten();
        values.filter(|(_, value)| value.is_null()).map(move |(key, _)| Fault::at(format!("{section}.{key}"), cause))
    };
    SECRET_SECTIONS.into_iter().flat_map(blanks).collect()
}

fn kind_of(object: &Value) -> Result<Kind, Fault> {
    if !object.is_object() {
        return Err(Fault::at("", "expected a resource with apiVersion, kind and metadata"));
    }
    if object.get("kind").is_none() && ["mcpServers", "servers"].iter().any(|key| object.get(key).is_some()) {
        return Err(Fault::at("", "this is an MCP client's configuration; convert it with `mcplane import`"));
    }
    let kind: Kind = serde_json::from_value(object["kind"].clone()).map_err(|_| {
        let found = object.get("kind").map_or("is missing".into(), |kind| format!("{kind} is not supported"));
        Fault::at("kind", format!("{found}; use McpServer, McpInstance, McpPolicy, McpToolset or Secret"))
    })?;
    if object["apiVersion"] != kind.api_version() {
        return Err(Fault::at("apiVersion", format!("must be {} for {kind}", kind.api_version())));
    }
    Ok(kind)
}

fn check(kind: Kind, mut object: Value) -> Result<Resource, Vec<Fault>> {
    let cause = match &object["metadata"]["name"] {
        Value::String(name) if is_object_name(name) => None,
        Value::Null => Some("is missing"),
        Value::Bool(_) | Value::Number(_) => Some("YAML reads this as a number or a boolean: put it in quotes"),
        _ => Some("must be a name of lowercase letters, digits and inner hyphens"),
    };
    if let Some(cause) = cause {
        return Err(vec![Fault::at("metadata.name", cause)]);
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| !ASSIGNED_METADATA.contains(&key.as_str()));
    }
    let fields = if kind == Kind::Secret { &SECRET_FIELDS[..] } else { &RESOURCE_FIELDS[..] };
    let mut faults: Vec<_> = unknown(&object, "", fields)
        .chain(unknown(&object["metadata"], "metadata.", &["name", "namespace", "labels", "annotations"]))
        .collect();
    if kind != Kind::Secret {
        object["status"] = Value::Null;
        object["spec"] = object.get_mut("spec").map_or(json!({}), Value::take);
        drop_nulls(&mut object);
    }
    match typed(kind, &object) {
        Ok(resource) => {
            faults.extend(rules::check(kind, &object));
            if faults.is_empty() {
                faults = semantic::check(&resource);
            }
            if faults.is_empty() { Ok(resource) } else { Err(faults) }
        }
        Err(mistyped) => Err(faults.into_iter().chain(mistyped).collect()),
    }
}

fn is_object_name(name: &str) -> bool {
    let plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let label = |label: &str| label.starts_with(plain) && label.ends_with(plain);
    name.len() <= 253
        && name.split('.').all(label)
        && name.chars().all(|character| plain(character) || "-.".contains(character))
}

/// The Kubernetes types skip what they do not know, so their fields are checked by name.
fn unknown<'a>(object: &'a Value, prefix: &'a str, known: &'a [&str]) -> impl Iterator<Item = Fault> + 'a {
    let keys = object.as_object().into_iter().flat_map(|object| object.keys());
    keys.filter(|key| !known.contains(&key.as_str()))
        .map(move |key| Fault::at(format!("{prefix}{key}"), "unknown field"))
}

fn typed(kind: Kind, object: &Value) -> Result<Resource, Vec<Fault>> {
    match kind {
        Kind::McpInstance => deserialize(object).map(Resource::Instance),
        Kind::McpPolicy => deserialize(object).map(Resource::Policy),
        Kind::McpServer => deserialize(object).map(Resource::Server),
        Kind::McpToolset => deserialize(object).map(Resource::Toolset),
        Kind::Secret => deserialize::<v1::Secret>(object)
            .map(|secret| Resource::Secret(Box::new(Secret::from(secret))))
            .map_err(|faults| faults.into_iter().map(without_value).collect()),
    }
}

fn deserialize<T: DeserializeOwned>(object: &Value) -> Result<T, Vec<Fault>> {
    let mut faults = Vec::new();
    let mut note_unknown = |path: serde_ignored::Path| {
        let field = field_of(&path);
        if field.starts_with("spec.") {
            faults.push(Fault::at(field, "unknown field"));
        }
    };
    let typed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note_unknown));
    match typed {
        Ok(typed) if faults.is_empty() => return Ok(typed),
        Ok(_) => {}
        Err(error) => {
            let cause = error.inner().to_string().replace("expected a string", "expected a string: put it in quotes");
            faults.push(Fault::at(error.path().to_string(), cause));
        }
    }
    Err(faults)
}

fn field_of(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_of(parent)),
        Path::Map { parent, key } => format!("{}.{key}", field_of(parent)).trim_start_matches('.').to_owned(),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field_of(parent),
    }
}

/// Serde's messages quote the value that they reject.
fn without_value(fault: Fault) -> Fault {
    match fault.field.split('.').next() {
        Some("data") => Fault::at(fault.field, "values must be base64; plain text goes under stringData"),
        Some("stringData") => Fault::at(fault.field, "values must be strings: put them in quotes"),
        _ => fault,
    }
}

/// A key with nothing after it counts as absent, as in Kubernetes.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
