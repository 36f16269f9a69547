//! A tool's label, from the spec's overrides or the server's own hints.

use std::collections::BTreeSet;

use mcplane_crds::server::McpServerSpec;
use mcplane_profiles::{DestinationSource, Label, LabelOrigin};
use serde_json::Value;

use super::definition::Definition;

const URL_FORMATS: [&str; 10] =
    ["uri", "url", "iri", "uri-reference", "iri-reference", "uri-template", "hostname", "idn-hostname", "ipv4", "ipv6"];

/// Callers see the approved definition and the server acts on the live one, so a hint counts only if both have it.
pub fn label_of(spec: &McpServerSpec, approved: &Definition, live: &Definition) -> Label {
    let definitions =
        [approved, live].map(|definition| serde_json::from_str::<Value>(&definition.json).unwrap_or_default());
    let mut url_arguments = BTreeSet::new();
    for definition in &definitions {
        find_url_arguments(&definition["inputSchema"], None, &mut url_arguments);
    }
    let hinted = Label {
        read_only: approved.read_only && live.read_only,
        is_closed_world: definitions.iter().all(|definition| definition["annotations"]["openWorldHint"] == false),
        url_arguments: url_arguments.into_iter().collect(),
        ..Label::default()
    };
    let Some(entry) = spec.tool_overrides.iter().find(|entry| entry.name == approved.name) else { return hinted };
    let destinations =
        entry.destinations.iter().map(|path| DestinationSource::Argument { path: path.clone(), kind: None });
    Label {
        read_only: entry.read_only.unwrap_or(hinted.read_only),
        sensitive: entry.sensitive,
        destinations: destinations.collect(),
        origin: LabelOrigin::Override,
        ..hinted
    }
}

fn find_url_arguments(schema: &Value, property: Option<&str>, found: &mut BTreeSet<String>) {
    if schema["format"].as_str().is_some_and(|format| URL_FORMATS.contains(&format)) {
        found.extend(property.map(str::to_owned));
    }
    for branch in schema.as_array().into_iter().flatten() {
        find_url_arguments(branch, property, found);
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match value.as_object() {
            Some(properties) if keyword == "properties" => {
                for (name, inner) in properties {
                    find_url_arguments(inner, Some(name), found);
                }
            }
            _ => find_url_arguments(value, property, found),
        }
    }
}
