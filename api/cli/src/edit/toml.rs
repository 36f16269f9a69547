//! Edits of TOML. They work on the text, since the library would rewrite line endings and regroup dotted keys.

use std::ops::Range;

use anyhow::{Context, Result};
use serde_json::Value;
use toml_edit::{Document, DocumentMut, Item, Table};

use super::cut::{cut, line_start, newline, next_line};

/// An object as a table with its header.
pub fn render(keys: &[String], value: &Value) -> Result<String> {
    let nested = keys.iter().rfold(value.clone(), |inner, key| Value::from_iter([(key.as_str(), inner)]));
    let table = to_item(&nested)?.into_table().ok().context("it is not a table")?;
    Ok(DocumentMut::from(table).to_string().trim_start().into())
}

fn to_item(value: &Value) -> Result<Item> {
    Ok(match value {
        Value::Null => anyhow::bail!("TOML has no null"),
        Value::Bool(flag) => toml_edit::value(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => toml_edit::value(integer),
            None => toml_edit::value(number.as_f64().context("a number is out of range")?),
        },
        // The library would use several lines, whose endings `insert` changes. JSON's escapes are valid TOML.
        Value::String(text) if text.contains('\n') => {
            Item::Value(value.to_string().replace('\u{7f}', r"\u007f").parse()?)
        }
        Value::String(text) => toml_edit::value(text),
        Value::Array(items) => {
            let inline = |item| to_item(item)?.into_value().ok().context("it is not a value");
            toml_edit::value(items.iter().map(inline).collect::<Result<toml_edit::Array>>()?)
        }
        Value::Object(members) => {
            let mut table = Table::new();
            table.set_implicit(!members.is_empty());
            for (key, member) in members {
                table.insert(key, to_item(member)?);
            }
            Item::Table(table)
        }
    })
}

/// Adds a table at the end.
pub fn insert(text: &str, keys: &[String], value: &Value) -> Result<String> {
    let newline = newline(text);
    let gap = match text {
        "" => 0,
        _ if text.ends_with('\n') => 1,
        _ => 2,
    };
    Ok(format!("{text}{}{}", newline.repeat(gap), render(keys, value)?.replace('\n', newline)))
}

pub fn remove(text: &str, keys: &[String]) -> Result<String> {
    let document = Document::parse(text).ok().context(super::UNUSUAL_LAYOUT)?;
    let item = keys.iter().try_fold(document.as_item(), |item, key| item.get(key)).context("it has no such table")?;
    let mut statements = Vec::new();
    find_statements(text, item, &mut statements).context("a part of the table cannot be found")?;
    statements.sort_by_key(|statement| std::cmp::Reverse(statement.range.start));
    let mut edited = text.to_owned();
    for Statement { range, comments } in statements {
        cut(&mut edited, range, &comments);
    }
    Ok(edited)
}

/// A header, or a key with its value.
struct Statement<'a> {
    range: Range<usize>,
    comments: Vec<&'a str>,
}

fn find_statements<'a>(text: &'a str, item: &Item, found: &mut Vec<Statement<'a>>) -> Option<()> {
    let tables = match item {
        Item::None => Vec::new(),
        Item::Table(table) => vec![table],
        Item::ArrayOfTables(tables) => tables.iter().collect(),
        Item::Value(value) => {
            let span = value.span()?;
            // A value begins on the line of its key.
            found
                .push(Statement { range: line_start(text, span.start)..span.end, comments: comments_in(text, value)? });
            Vec::new()
        }
    };
    for table in tables {
        if !table.is_implicit() && !table.is_dotted() {
            found.push(Statement { range: table.span()?, comments: Vec::new() });
        }
        table.iter().try_for_each(|(_, item)| find_statements(text, item, found))?;
    }
    Some(())
}

/// Outside its strings and keys, each `#` of an array or an inline table begins a comment.
fn comments_in<'a>(text: &'a str, value: &toml_edit::Value) -> Option<Vec<&'a str>> {
    let mut quoted = Vec::new();
    let mut unread = vec![value];
    while let Some(value) = unread.pop() {
        match value {
            toml_edit::Value::Array(items) => unread.extend(items),
            toml_edit::Value::InlineTable(members) => {
                quoted.extend(members.iter().filter_map(|(key, _)| members.key(key)?.span()));
                unread.extend(members.iter().map(|(_, value)| value));
            }
            scalar => quoted.push(scalar.span()?),
        }
    }
    let span = value.span()?;
    let mut comments = Vec::new();
    let mut resume = span.start;
    for at in text[span.clone()].match_indices('#').map(|(offset, _)| span.start + offset) {
        if at >= resume && !quoted.iter().any(|range| range.contains(&at)) {
            resume = next_line(text, at);
            comments.push(text[at..resume].trim_end());
        }
    }
    Some(comments)
}
