//! A call's arguments, from the command line to JSON text. No number is ever parsed, so none is rounded.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use mcplane_gateway::schema::takes_text;
use mcplane_mcp::json::{self, Object};
use serde_json::Value;
use serde_json::value::RawValue;

pub enum ToolArguments<'a> {
    Object(String),
    Pairs(Vec<(&'a str, &'a str)>),
}

fn as_json(text: &str) -> serde_json::Result<&str> {
    serde_json::from_str::<&RawValue>(text).map(RawValue::get)
}

impl<'a> ToolArguments<'a> {
    pub fn read(words: &'a [String]) -> Result<Self> {
        let whole = match words {
            [dash] if dash == "-" => io::read_to_string(io::stdin()).context("cannot read standard input")?,
            [object] if object.trim_start().starts_with(['{', '[']) => object.clone(),
            _ => return words.iter().map(|word| pair(word)).collect::<Result<_>>().map(Self::Pairs),
        };
        let object = as_json(whole.trim_start_matches('\u{feff}')).context("the arguments are not valid JSON")?;
        ensure!(object.starts_with('{'), "the arguments must be a JSON object");
        Ok(Self::Object(object.into()))
    }

    pub fn needs_schema(&self) -> bool {
        matches!(self, Self::Pairs(pairs) if pairs.iter().any(|(key, value)| !key.ends_with(':') && as_json(value).is_ok()))
    }

    pub fn into_json(self, schema: &Value) -> Result<String> {
        let pairs = match self {
            Self::Object(json) => return Ok(json),
            Self::Pairs(pairs) => pairs,
        };
        let mut object = Object::default();
        for (key, value) in pairs {
            let (key, json) = match (key.strip_suffix(':'), as_json(value)) {
                (Some(key), json) => (key, json.with_context(|| format!("the value of {key} is not JSON"))?.to_owned()),
                (None, Ok(json)) if !takes_text(&schema["properties"][key], schema) => (key, json.to_owned()),
                (None, _) => (key, json::quote(value)),
            };
            ensure!(object.get(key).is_none(), "{key} is given twice; write a list as {key}:='[1, 2]'");
            object.push(key, json);
        }
        Ok(object.to_json())
    }
}

fn pair(word: &str) -> Result<(&str, &str)> {
    match word.split_once('=') {
        Some((key, value)) if !matches!(key, "" | ":") && !key.starts_with('{') => Ok((key, value)),
        _ => bail!("{word:?} is not KEY=VALUE; give such pairs, or one JSON object in quotes"),
    }
}
