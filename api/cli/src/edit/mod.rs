//! Changes a client's JSON or TOML file, and keeps all of its text that the change is not about, comments included.

mod cut;
mod json;
mod toml;

use anyhow::{Context, Result, ensure};
use mcplane_registry::import::document::{BYTE_ORDER_MARK, Syntax};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::toml::render as render_toml;

const UNUSUAL_LAYOUT: &str =
    "it is laid out in a way that mcplane cannot edit, such as a repeated key or an inline table";

/// `keys` lead from the top of the file to a member. Objects on the way are made where they are missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Edit {
    /// Replaces a member, which must be `old`. `None` stands for its absence.
    Set {
        keys: Vec<String>,
        old: Option<Value>,
        new: Option<Value>,
    },
    /// Adds a member, unless it is there.
    Ensure {
        keys: Vec<String>,
        value: Value,
    },
    /// Adds an item to a list, unless it is there.
    AddItem {
        keys: Vec<String>,
        item: Value,
    },
    RemoveItem {
        keys: Vec<String>,
        item: Value,
    },
}

pub fn keys(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).into()).collect()
}

pub fn member<'a>(value: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(value, |value, key| value.get(key))
}

impl Edit {
    pub fn keys(&self) -> &[String] {
        let (Self::Set { keys, .. }
        | Self::Ensure { keys, .. }
        | Self::AddItem { keys, .. }
        | Self::RemoveItem { keys, .. }) = self;
        keys
    }

    /// Whether the file has nothing left to change.
    pub fn is_done(&self, file: &Value) -> bool {
        let current = member(file, self.keys());
        let has = |item| current.and_then(Value::as_array).is_some_and(|items| items.contains(item));
        match self {
            Self::Set { new, .. } => current == new.as_ref(),
            Self::Ensure { .. } => current.is_some(),
            Self::AddItem { item, .. } => has(item),
            Self::RemoveItem { item, .. } => !has(item),
        }
    }

    /// Makes the edit in the parsed file and in its text.
    fn apply(&self, syntax: Syntax, file: &mut Value, text: String) -> Result<String> {
        let path = self.keys().join(".");
        let (last, parents) = self.keys().split_last().context("an edit has no keys")?;
        let parent = object_at(file, parents).with_context(|| format!("{path} is not inside an object"))?;
        let insert = |text: &str, value| match syntax {
            Syntax::Json => json::insert(text, parents, last, value),
            Syntax::Toml => toml::insert(text, self.keys(), value),
        };
        match self {
            Self::Set { old, new, .. } => {
                ensure!(parent.remove(last) == *old, "{path} has changed meanwhile");
                let text = match (old, syntax) {
                    (None, _) => text,
                    (Some(_), Syntax::Json) => json::remove(&text, self.keys(), None)?,
                    (Some(_), Syntax::Toml) => toml::remove(&text, self.keys())?,
                };
                let Some(new) = new else { return Ok(text) };
                parent.insert(last.clone(), new.clone());
                insert(&text, new)
            }
            Self::Ensure { value, .. } => {
                parent.insert(last.clone(), value.clone());
                insert(&text, value)
            }
            Self::AddItem { item, .. } | Self::RemoveItem { item, .. } => {
                let items = parent.entry(last).or_insert(Value::Array(Vec::new())).as_array_mut();
                let items = items.with_context(|| format!("{path} is not a list"))?;
                if let Some(index) = items.iter().position(|other| other == item) {
                    items.remove(index);
                    return json::remove(&text, self.keys(), Some(index));
                }
                items.push(item.clone());
                json::append(&text, parents, last, item)
            }
        }
    }
}

fn object_at<'a>(mut value: &'a mut Value, keys: &[String]) -> Option<&'a mut serde_json::Map<String, Value>> {
    for key in keys {
        value = value.as_object_mut()?.entry(key).or_insert_with(|| serde_json::Map::new().into());
    }
    value.as_object_mut()
}

/// The text after the edits, and those of them that changed something. The result is read back and checked.
pub fn apply(syntax: Syntax, text: &str, edits: &[Edit]) -> Result<(String, Vec<Edit>)> {
    let body = text.trim_start_matches(BYTE_ORDER_MARK);
    let mark = &text[..text.len() - body.len()];
    let parse = |text: &str| {
        let file = syntax.parse(text)?;
        anyhow::Ok(if file.is_null() { serde_json::Map::new().into() } else { file })
    };
    let mut expected = parse(body)?;
    let mut edited = body.to_owned();
    let mut made = Vec::new();
    for edit in edits {
        if !edit.is_done(&expected) {
            edited = edit.apply(syntax, &mut expected, edited)?;
            made.push(edit.clone());
        }
    }
    let is_as_meant = parse(&edited).is_ok_and(|read| without_empty_objects(read) == without_empty_objects(expected));
    ensure!(is_as_meant, UNUSUAL_LAYOUT);
    Ok((format!("{mark}{edited}"), made))
}

/// A table of TOML that has no header of its own goes away with its last member.
fn without_empty_objects(value: Value) -> Value {
    let Value::Object(members) = value else { return value };
    let members = members.into_iter().map(|(key, value)| (key, without_empty_objects(value)));
    members.filter(|(_, value)| value.as_object().is_none_or(|members| !members.is_empty())).collect()
}

#[cfg(test)]
mod tests;
