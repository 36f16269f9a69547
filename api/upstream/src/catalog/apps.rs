//! What a tool's definition says about MCP Apps, and what is pinned of an app's page.

use mcplane_crds::digest;
use mcplane_mcp::apps::SCHEME;
use mcplane_mcp::json::{self, Object};
use serde_json::{Value, json};

/// Bounds what is stored of a page beside its digest, such as its content policy.
const MAX_SUMMARY_BYTES: usize = 16 << 10;

#[derive(Clone, PartialEq)]
pub struct AppSettings {
    /// The URI of the page that shows the tool's results.
    pub page: Option<String>,
    pub is_for_model: bool,
    pub is_for_page: bool,
}

impl AppSettings {
    pub(super) fn of(definition: &Value) -> Self {
        let meta = &definition["_meta"];
        let page = meta["ui"]["resourceUri"].as_str().or(meta["ui/resourceUri"].as_str());
        let visibility = meta["ui"]["visibility"].as_array();
        let is_for = |reader: &str| visibility.is_none_or(|readers| readers.iter().any(|named| named == reader));
        Self { page: page.map(Into::into), is_for_model: is_for("model"), is_for_page: is_for("app") }
    }
}

/// Only a `ui://` page is read through the gateway and pinned. A client would show any other unchecked.
pub(super) fn drop_foreign_pages(definition: &mut Value) {
    for (parent, key) in
        [("/_meta/ui", "resourceUri"), ("/_meta", "ui/resourceUri"), ("/_meta", "openai/outputTemplate")]
    {
        if let Some(Value::Object(members)) = definition.pointer_mut(parent) {
            members.retain(|name, uri| name != key || uri.as_str().is_some_and(|uri| uri.starts_with(SCHEME)));
        }
    }
}

/// A page can have megabytes, so its pin has a digest in place of its text.
#[derive(Default)]
pub struct PagePin {
    pub contents: Value,
    /// The `_meta.ui` of its item in the list of resources, which hosts use if the contents have none.
    pub listed: Value,
}

impl PagePin {
    /// Takes a redacted result of `resources/read`. Gives nothing for one that cannot be pinned.
    pub fn of(result: &Object, listed: Value) -> Option<Self> {
        let contents = result.get("contents")?;
        // With a repeated key, an admin could approve one value and a host be given the other.
        json::check(contents).ok()?;
        let summarise = |item| {
            let mut item = Object::parse(item)?;
            item.replace_values(|key, value| matches!(key, "text" | "blob").then(|| summary_of_text(value)));
            Some(item.to_json())
        };
        let summary = json::array(json::items(contents)?.map(summarise).collect::<Option<Vec<_>>>()?);
        if summary.len() + listed.to_string().len() > MAX_SUMMARY_BYTES {
            return None;
        }
        Some(Self { contents: serde_json::from_str(&summary).ok()?, listed })
    }

    pub fn parse(entry: &str) -> Self {
        let entry: Value = serde_json::from_str(entry).unwrap_or_default();
        Self { contents: entry["contents"].clone(), listed: entry["listed"].clone() }
    }

    pub(crate) fn to_entry(&self) -> String {
        json!({"contents": self.contents, "listed": self.listed}).to_string()
    }
}

fn summary_of_text(json: &str) -> String {
    let text = json::text(json).unwrap_or(json.into());
    json!({"bytes": text.len(), "digest": format!("sha256:{}", digest(&text))}).to_string()
}
