//! An input of a recipe, and the check of its value.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::credentials::is_secret_name;
use crate::fields::{items, one_line, scalar};

const MAX_VALUE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "InputFormat")]
pub enum Format {
    #[default]
    String,
    Number,
    Boolean,
    Filepath,
}

/// A question to whoever installs the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub key: String,
    pub description: String,
    pub required: bool,
    pub secret: bool,
    pub format: Format,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
}

impl Input {
    pub(crate) fn new(key: &str, description: &str) -> Self {
        Self { key: key.into(), description: description.into(), ..Self::default() }
    }

    /// Reads the fields that `server.json` and JSON Schema have in common, or spell nearly alike.
    pub(crate) fn described(key: &str, described: &Value) -> Self {
        let format = match [&described["format"], &described["type"]].map(Value::as_str) {
            [Some("number"), _] | [_, Some("number" | "integer")] => Format::Number,
            [Some("boolean"), _] | [_, Some("boolean")] => Format::Boolean,
            [Some("filepath"), _] => Format::Filepath,
            _ => Format::String,
        };
        let choices: Vec<_> =
            items(&described["choices"]).chain(items(&described["enum"])).filter_map(scalar).collect();
        // Many publishers forget to mark their secrets.
        let secret = described["isSecret"] == true
            || described["format"] == "password"
            || (format == Format::String && choices.is_empty() && is_secret_name(key));
        Self {
            key: key.into(),
            description: one_line(&described["description"]),
            required: described["isRequired"] == true,
            secret,
            format,
            default: scalar(&described["default"]).filter(|default| !secret && !default.is_empty()),
            choices,
        }
    }

    /// What is wrong with an answer. It is never quoted, since it may be a secret.
    pub fn check(&self, value: &str) -> Result<(), String> {
        let every_line = |is_valid: &dyn Fn(&str) -> bool| value.lines().all(is_valid);
        let is_choice = |choice: &str| self.choices.iter().any(|known| known == choice);
        Err(match self.format {
            _ if value.trim().is_empty() => "is empty".into(),
            _ if value.len() > MAX_VALUE_BYTES => format!("is longer than {} KiB", MAX_VALUE_BYTES >> 10),
            _ if value.contains('\0') => "has a NUL character".into(),
            // Publishers also use choices for lists.
            _ if !self.choices.is_empty() && !every_line(&|line| is_choice(line) || line.split(',').all(is_choice)) => {
                format!("must be one of {}", self.choices.join(", "))
            }
            Format::Number if !every_line(&|line| line.parse().is_ok_and(f64::is_finite)) => "must be a number".into(),
            Format::Boolean if !matches!(value, "true" | "false") => "must be true or false".into(),
            _ => return Ok(()),
        })
    }
}
