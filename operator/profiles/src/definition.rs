//! What a server's definition of a tool says about its arguments and its behaviour.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

const URL_FORMATS: [&str; 10] =
    ["uri", "url", "iri", "uri-reference", "iri-reference", "uri-template", "hostname", "idn-hostname", "ipv4", "ipv6"];
/// The keywords whose schemas describe the same value, or its items.
const BRANCH_KEYWORDS: [&str; 7] = ["anyOf", "oneOf", "allOf", "then", "else", "items", "prefixItems"];
/// References can form a circle, so only this many schemas are read for one value.
const MAX_BRANCHES: usize = 64;

/// The schemas of each property of an object.
type Properties<'a> = BTreeMap<&'a str, Vec<&'a Value>>;

/// One entry of a server's `tools/list`.
#[derive(PartialEq)]
pub struct ToolDefinition(Value);

impl ToolDefinition {
    pub fn new(definition: Value) -> Self {
        Self(definition)
    }

    pub fn name(&self) -> &str {
        self.0["name"].as_str().unwrap_or_default()
    }

    pub fn hint(&self, name: &str) -> Option<bool> {
        self.0["annotations"][name].as_bool()
    }

    /// The names of the properties, at any depth, whose `format` says URL or host.
    pub fn url_arguments(&self) -> BTreeSet<&str> {
        let mut found = BTreeSet::new();
        let mut unread = vec![self.schema()];
        while let Some(value) = unread.pop() {
            for (name, schema) in value["properties"].as_object().into_iter().flatten() {
                if self.branches(vec![schema]).into_iter().any(has_url_format) {
                    found.insert(name.as_str());
                }
            }
            unread.extend(value.as_array().into_iter().flatten());
            unread.extend(value.as_object().into_iter().flat_map(|members| members.values()));
        }
        found
    }

    /// Whether the schema has this name or dotted path. An object that names no properties may hold any.
    pub fn has_argument(&self, path: &str) -> bool {
        self.has_path(&self.properties(vec![self.schema()]), path)
    }

    fn has_path(&self, properties: &Properties, path: &str) -> bool {
        if properties.contains_key(path) {
            return true;
        }
        let Some((first, rest)) = path.split_once('.') else { return false };
        let Some(schemas) = properties.get(first) else { return false };
        let inner = self.properties(schemas.clone());
        if inner.is_empty() {
            return self.branches(schemas.clone()).iter().any(|schema| schema["type"] == "object");
        }
        self.has_path(&inner, rest)
    }

    /// The arguments that are not among the `known` paths. A known path stands for all that is inside it.
    pub(crate) fn unknown_arguments(&self, known: &[&str]) -> Vec<String> {
        let mut unknown = Vec::new();
        let mut unread = vec![(String::new(), vec![self.schema()])];
        while let Some((prefix, schemas)) = unread.pop() {
            for (name, inner) in self.properties(schemas) {
                let path = format!("{prefix}{name}");
                if known.contains(&path.as_str()) {
                    continue;
                }
                let inner_prefix = format!("{path}.");
                if known.iter().any(|known| known.starts_with(&inner_prefix)) {
                    unread.push((inner_prefix, inner));
                } else {
                    unknown.push(path);
                }
            }
        }
        unknown
    }

    fn schema(&self) -> &Value {
        &self.0["inputSchema"]
    }

    fn properties<'a>(&'a self, schemas: Vec<&'a Value>) -> Properties<'a> {
        let mut properties = Properties::new();
        for branch in self.branches(schemas) {
            for (name, schema) in branch["properties"].as_object().into_iter().flatten() {
                properties.entry(name).or_default().push(schema);
            }
        }
        properties
    }

    /// The schemas, and those that they lead to through references, alternatives and arrays.
    fn branches<'a>(&'a self, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
        let mut next = 0;
        while let Some(&schema) = schemas.get(next) {
            let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
            let referenced = pointer.and_then(|pointer| self.schema().pointer(pointer));
            let nested = BRANCH_KEYWORDS.iter().filter_map(|keyword| schema.get(keyword)).flat_map(one_or_many);
            let room = MAX_BRANCHES.saturating_sub(schemas.len());
            schemas.extend(referenced.into_iter().chain(nested).take(room));
            next += 1;
        }
        schemas
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn has_url_format(schema: &Value) -> bool {
    schema["format"].as_str().is_some_and(|format| URL_FORMATS.iter().any(|known| known.eq_ignore_ascii_case(format)))
}
