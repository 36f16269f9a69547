//! Edits of JSON with comments.

use anyhow::{Context, Result};
use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use jsonc_parser::tokens::{Token, TokenAndRange};
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, parse_to_ast};
use mcplane_registry::import::document::json_options;
use serde_json::Value;

use super::cut::cut;

pub fn insert(text: &str, parents: &[String], key: &str, value: &Value) -> Result<String> {
    let root = CstRootNode::parse(text, &json_options())?;
    object_at(&root, parents)?.append(key, input(value));
    Ok(root.to_string())
}

pub fn append(text: &str, parents: &[String], key: &str, item: &Value) -> Result<String> {
    let root = CstRootNode::parse(text, &json_options())?;
    object_at(&root, parents)?.array_value_or_create(key).context("it has no such list")?.append(input(item));
    Ok(root.to_string())
}

fn object_at(root: &CstRootNode, keys: &[String]) -> Result<CstObject> {
    let top = root.object_value_or_create().context("it is not an object")?;
    keys.iter().try_fold(top, |object, key| object.object_value_or_create(key)).context("it has no such object")
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}

/// Removes a member, or with `index` one item of it. The library's own removal would take comments along.
pub fn remove(text: &str, keys: &[String], index: Option<usize>) -> Result<String> {
    let collect = CollectOptions { comments: CommentCollectionStrategy::AsTokens, tokens: true };
    let parsed = parse_to_ast(text, &collect, &json_options())?;
    let locate = || {
        let (last, parents) = keys.split_last()?;
        let top = parsed.value.as_ref()?.as_object()?;
        let member = parents.iter().try_fold(top, |object, key| object.get_object(key))?.get(last)?;
        match index {
            Some(index) => Some(member.value.as_array()?.elements.get(index)?.range()),
            None => Some(member.range()),
        }
    };
    let range = locate().context("it has no such member")?;
    let tokens = parsed.tokens.as_deref().unwrap_or_default();
    let is_comment = |token: &&TokenAndRange| matches!(token.token, Token::CommentLine(_) | Token::CommentBlock(_));
    let inside = tokens.iter().filter(|token| (range.start..range.end).contains(&token.range.start));
    let comments: Vec<_> = inside.filter(is_comment).map(|token| token.range.text(text).trim_end()).collect();
    let code = || tokens.iter().filter(|token| !is_comment(token));
    let comma_in = |token: Option<&TokenAndRange>| {
        token.filter(|token| token.token == Token::Comma).map(|token| token.range.start)
    };
    let next_comma = comma_in(code().find(|token| token.range.start >= range.end));
    let previous_comma = comma_in(code().rfind(|token| token.range.end <= range.start));
    // The text is changed from its end, so that the earlier offsets hold.
    let mut edited = text.to_owned();
    if let Some(at) = next_comma {
        edited.remove(at);
    }
    cut(&mut edited, range.start..range.end, &comments);
    if let (None, Some(at)) = (next_comma, previous_comma) {
        edited.remove(at);
    }
    Ok(edited)
}
