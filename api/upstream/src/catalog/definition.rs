//! One tool's definition.

use std::sync::Arc;

use mcplane_crds::digest;
use mcplane_mcp::headers::ParamHeaders;
use mcplane_mcp::json::{self, Object};
use serde_json::Value;

use super::apps::{AppSettings, drop_foreign_pages};
use super::repair::{repair, spell_out_booleans};

/// The member of a definition that says which request an operation of a REST API makes. Clients are not shown it.
pub const ROUTE_KEY: &str = "dev.mcplane/route";
const MAX_NAME_BYTES: usize = 512;

/// Whether a legacy server runs the tool as a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TaskSupport {
    Forbidden,
    Optional,
    Required,
}

#[derive(Clone)]
pub struct Definition {
    /// The server's own name for the tool.
    pub name: String,
    /// As the server lists it. Pins and digests are of this.
    pub json: Arc<str>,
    /// What clients get in its place, if it has slips.
    repaired: Option<Arc<str>>,
    pub digest: String,
    pub read_only: bool,
    pub app: AppSettings,
    /// The JSON under [`ROUTE_KEY`].
    pub route: Option<Arc<str>>,
    pub task_support: TaskSupport,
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
        if fields.get("inputSchema").is_none_or(|schema| schema.starts_with('{')) {
            fields.edit("inputSchema", |schema| {
                if schema.get("type").is_none() {
                    schema.set("type", r#""object""#);
                }
            });
        }
        let json = fields.to_json();
        let as_listed: Value =
            serde_json::from_str(&json).map_err(|_| "its definition holds a number that is out of range")?;
        let mut value = repair(&as_listed)?;
        drop_foreign_pages(&mut value);
        let name = value["name"].as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
        let name = name.ok_or("its name is empty or longer than 512 bytes")?;
        let mended = (value != as_listed).then(|| value.to_string());
        let mirrored = ParamHeaders::of(&value["inputSchema"]);
        Ok(Self {
            name: name.into(),
            repaired: spell_out_booleans(mended.as_ref().unwrap_or(&json)).or(mended).map(Into::into),
            digest: digest_of(&json),
            read_only: value["annotations"]["readOnlyHint"] == true,
            app: AppSettings::of(&value),
            route: fields.get(ROUTE_KEY).map(Into::into),
            task_support: match value["execution"]["taskSupport"].as_str() {
                Some("required") => TaskSupport::Required,
                Some("optional") => TaskSupport::Optional,
                _ => TaskSupport::Forbidden,
            },
            header_error: mirrored.as_ref().err().copied(),
            mirrored: Arc::new(mirrored.unwrap_or_default()),
            json: json.into(),
        })
    }

    pub fn usable_json(&self) -> &str {
        self.repaired.as_ref().unwrap_or(&self.json)
    }

    pub fn fields(&self) -> Object<'_> {
        Object::of(Some(self.usable_json()))
    }
}

/// The digest of a definition. It does not depend on the order of keys.
pub fn digest_of(json: &str) -> String {
    let mut value: Value = serde_json::from_str(json).unwrap_or_default();
    value.sort_all_objects();
    format!("sha256:{}", digest(&value))
}
