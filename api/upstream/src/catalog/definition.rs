//! One tool's definition.

use std::sync::Arc;

use mcplane_crds::digest;
use mcplane_mcp::headers::ParamHeaders;
use mcplane_mcp::json::{self, Object};
use serde::Deserialize;
use serde_json::Value;

const MAX_NAME_BYTES: usize = 512;

#[derive(Clone)]
pub struct Definition {
    /// The server's own name for the tool.
    pub name: String,
    pub json: Arc<str>,
    pub digest: String,
    pub read_only: bool,
    pub mirrored: Arc<ParamHeaders>,
    /// Why its `x-mcp-header` annotations cannot be followed.
    pub header_error: Option<&'static str>,
}

impl Definition {
    pub fn parse(listed: &str) -> Result<Self, &'static str> {
        // With a repeated key, an admin could approve one value and a model be given the other.
        json::check(listed).map_err(|_| "its definition repeats a key or is nested too deeply")?;
        let listed = json::well_formed(listed);
        let mut fields = Object::parse(&listed).ok_or("its definition is not an object")?;
        // Servers do send nulls and schemas with no type, and strict clients refuse the whole list for either.
        fields.retain(|_, value| value != "null");
        fields.edit("inputSchema", |schema| {
            if schema.get("type").is_none() {
                schema.set("type", r#""object""#);
            }
        });
        let json = fields.to_json();
        let value: Value =
            serde_json::from_str(&json).map_err(|_| "its definition holds a number that is out of range")?;
        let tool =
            rmcp::model::Tool::deserialize(&value).map_err(|_| "a field of its definition has the wrong type")?;
        if tool.name.is_empty() || tool.name.len() > MAX_NAME_BYTES {
            return Err("its name is empty or longer than 512 bytes");
        }
        if value["inputSchema"]["type"] != "object" || !is_schema(&value["inputSchema"]) {
            return Err("its inputSchema is not a valid JSON Schema for an object");
        }
        if value.get("outputSchema").is_some_and(|schema| !is_schema(schema)) {
            return Err("its outputSchema is not a valid JSON Schema");
        }
        let mirrored = ParamHeaders::of(&value["inputSchema"]);
        Ok(Self {
            name: tool.name.into_owned(),
            digest: digest_of(&json),
            read_only: value["annotations"]["readOnlyHint"] == true,
            header_error: mirrored.as_ref().err().copied(),
            mirrored: Arc::new(mirrored.unwrap_or_default()),
            json: json.into(),
        })
    }

    pub fn fields(&self) -> Object<'_> {
        Object::of(Some(&self.json))
    }
}

/// The digest of a definition. It does not depend on the order of keys.
pub fn digest_of(json: &str) -> String {
    let mut value: Value = serde_json::from_str(json).unwrap_or_default();
    value.sort_all_objects();
    format!("sha256:{}", digest(&value))
}

/// Any of the drafts in use is accepted, since many servers name none and write an old one.
fn is_schema(schema: &Value) -> bool {
    jsonschema::draft7::meta::is_valid(schema)
        || jsonschema::draft4::meta::is_valid(schema)
        || jsonschema::draft202012::meta::is_valid(schema)
}
