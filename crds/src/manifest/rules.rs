//! Runs the CRDs' own CEL rules and size limits, for resources that never pass through a Kubernetes API server.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use kube::core::cel::{CompiledSchema, Validator, compile_schema};
use serde_json::{Value, json};

use super::Fault;
use super::decode::SECRET_SECTIONS;
use crate::{Kind, McpInstance, McpPolicy, McpServer, McpToolset, Secret};

static VALIDATOR: LazyLock<Validator> = LazyLock::new(Validator::new);
static INSTANCE: LazyLock<CompiledSchema> = LazyLock::new(compile::<McpInstance>);
static POLICY: LazyLock<CompiledSchema> = LazyLock::new(compile::<McpPolicy>);
static SERVER: LazyLock<CompiledSchema> = LazyLock::new(compile::<McpServer>);
static TOOLSET: LazyLock<CompiledSchema> = LazyLock::new(compile::<McpToolset>);

fn compile<K: CustomResourceExt>() -> CompiledSchema {
    let mut schema = json!(K::crd().spec.versions[0].schema)["openAPIV3Schema"].take();
    skip_rules_for_defaults(&mut schema);
    compile_schema(&schema)
}

/// A rule compiles its patterns on each run, so it is skipped for a default, which Kubernetes has found valid.
fn skip_rules_for_defaults(schema: &mut Value) {
    let default = schema["default"].clone();
    if default.is_string()
        && let Some(Value::Array(rules)) = schema.get_mut("x-kubernetes-validations")
    {
        for rule in rules {
            rule["rule"] = format!("self == {default} || ({})", rule["rule"].as_str().unwrap_or_default()).into();
        }
    }
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(skip_rules_for_defaults);
}

pub fn check(kind: Kind, object: &Value) -> Vec<Fault> {
    let schema = match kind {
        Kind::McpInstance => &INSTANCE,
        Kind::McpPolicy => &POLICY,
        Kind::McpServer => &SERVER,
        Kind::McpToolset => &TOOLSET,
        Kind::Secret => return secret_keys(object),
    };
    let mut faults = Vec::new();
    check_sizes(schema, object, "", &mut faults);
    if faults.is_empty()
        && let Err(errors) = VALIDATOR.validate_compiled(schema, object, None)
    {
        faults.extend(errors.into_vec().into_iter().map(|error| Fault::at(error.field_path, error.message)));
    }
    faults
}

fn check_sizes(schema: &CompiledSchema, value: &Value, field: &str, faults: &mut Vec<Fault>) {
    let mut limit = |size: usize, most: Option<u64>, unit: &str| {
        if let Some(most) = most.filter(|most| size as u64 > *most) {
            faults.push(Fault::at(field.trim_start_matches('.'), format!("has more than the limit of {most} {unit}")));
        }
    };
    match value {
        Value::String(text) => limit(text.chars().count(), schema.max_length, "characters"),
        Value::Array(items) => {
            limit(items.len(), schema.max_items, "items");
            let Some(schema) = &schema.items else { return };
            for (index, item) in items.iter().enumerate() {
                check_sizes(schema, item, &format!("{field}[{index}]"), faults);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                if let Some(schema) = schema.properties.get(key) {
                    check_sizes(schema, member, &format!("{field}.{key}"), faults);
                }
            }
        }
        _ => {}
    }
}

fn secret_keys(secret: &Value) -> Vec<Fault> {
    let mut faults = Vec::new();
    for section in SECRET_SECTIONS {
        let keys = secret[section].as_object().into_iter().flat_map(|values| values.keys());
        for key in keys.filter(|key| !Secret::is_key(key)) {
            let cause = "a key must have 1 to 253 letters, digits, hyphens, dots and underscores";
            faults.push(Fault::at(format!("{section}.{key}"), cause));
        }
    }
    faults
}
