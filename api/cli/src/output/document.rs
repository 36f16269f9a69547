//! A JSON document to look into and print.

use anyhow::{Context, Result};
use mcplane_mcp::json::{self, Object};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// A reply as it was sent, so that no number loses a digit on its way to the output.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("what is printed has only string keys"))
    }

    /// A list in the API's own form.
    pub fn list(items: &[Self]) -> Self {
        let list = format!(r#"{{"items":{},"total":{}}}"#, json::array(items.iter().map(Self::text)), items.len());
        Self(RawValue::from_string(list).expect("the items are JSON"))
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub fn fields(&self) -> Object<'_> {
        Object::of(Some(self.text()))
    }

    /// The parsed form, for lookups. A member that holds what `Value` cannot, such as the number 1e999, is null.
    pub fn value(&self) -> Value {
        let member = |json: &str| serde_json::from_str::<Value>(json).unwrap_or_default();
        serde_json::from_str(self.text())
            .unwrap_or_else(|_| self.fields().members().map(|(key, json)| (key, member(json))).collect())
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.text()).context("the reply is not what this version of mcplane expects")
    }
}
