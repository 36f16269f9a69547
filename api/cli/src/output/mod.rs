//! All that the client commands print. Control characters are escaped, so outside text cannot drive a terminal.

mod document;
mod yaml;

use std::io::{self, ErrorKind, Write};

use anyhow::Result;
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use jiff::Timestamp;
pub use mcplane_gateway::escape::escape_invisible;
use mcplane_gateway::escape::escape_invisible_in_line;
use mcplane_gateway::toolset::clip;
use mcplane_mcp::json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::document::Json;
pub use self::yaml::as_yaml;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

/// A heading, and how to get an item's cell.
pub type Column = (&'static str, fn(&Value) -> String);

/// The reader closed the pipe, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct OutputClosed;

/// Keeps line breaks and tabs, and escapes all other invisible characters.
fn sanitize(text: &str) -> String {
    text.lines().map(|line| escape_invisible_in_line(line) + "\n").collect()
}

/// Prints lines on standard output.
pub fn print(text: &str) -> Result<()> {
    io::stdout().write_all(sanitize(text).as_bytes()).map_err(write_error)
}

/// The error for a failed write to standard output.
pub fn write_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::BrokenPipe => OutputClosed.into(),
        _ => anyhow::Error::from(error).context("cannot write the output"),
    }
}

/// Prints lines on standard error, for a person and not for a pipe.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(sanitize(text).as_bytes());
}

impl Format {
    /// Prints the document, or for a table what `render` makes of it.
    pub fn show(self, document: &Json, render: impl FnOnce(&Value) -> String) -> Result<()> {
        print(&match self {
            Self::Table => render(&document.value()),
            // Invisible characters occur only inside strings, where their escapes are valid JSON.
            Self::Json => json::pretty(document.text()),
            Self::Yaml => as_yaml(document.text()),
        })
    }

    /// Prints the document, or for a table a message in its place.
    pub fn report(self, document: &impl Serialize, message: &str) -> Result<()> {
        self.show(&Json::of(document), |_| message.into())
    }

    /// Prints one of a stream of documents: JSON on one line, and YAML after its marker.
    pub fn entry(self, document: &Json, render: impl FnOnce(&Value) -> String) -> Result<()> {
        print(&match self {
            Self::Table => render(&document.value()),
            Self::Json => json::compact(document.text()),
            Self::Yaml => format!("---\n{}", as_yaml(document.text())),
        })
    }

    /// Prints a list, or for a table what `render` makes of each item.
    pub fn show_each(self, list: Vec<Json>, render: impl Fn(&Value) -> String) -> Result<()> {
        self.show(&Json::list(&list), |list| items(&list["items"]).iter().map(render).collect())
    }

    /// Prints a list. `empty` is what a person is told in place of a table with no rows.
    pub fn list(self, items: Vec<Json>, columns: &[Column], empty: &str) -> Result<()> {
        match self {
            Self::Table if items.is_empty() => note(empty),
            Self::Table => print(&table(columns, &items.iter().map(Json::value).collect::<Vec<_>>()))?,
            Self::Json | Self::Yaml => self.report(&Json::list(&items), "")?,
        }
        Ok(())
    }
}

pub fn table(columns: &[Column], items: &[Value]) -> String {
    let heading = columns.iter().map(|(heading, _)| heading.to_string()).collect();
    let filled = |cell: String| if cell.is_empty() { "-".into() } else { cell };
    let rows = items.iter().map(|item| columns.iter().map(|(_, cell)| filled(cell(item))).collect());
    aligned([heading].into_iter().chain(rows))
}

/// Names and values, one pair a line. Those with no value are left out.
pub fn key_values<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let known = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    aligned(known.map(|(name, value)| vec![format!("{name}:"), value]))
}

/// A cell stays on its line, so that it cannot pass for another row.
fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    let mut ends = Vec::new();
    table.load_style(NOTHING);
    for row in rows {
        let mut cells: Vec<_> = row.iter().map(|cell| escape_invisible(cell)).collect();
        // The last cell needs no padding, and may be longer than a table can be wide.
        ends.extend(cells.pop());
        table.add_row(cells);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().zip(ends).map(|(start, end)| start + &end + "\n").collect()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn last(lines: &[String], count: usize) -> &[String] {
    &lines[lines.len().saturating_sub(count)..]
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

/// A value as a cell: nothing for null, and a list with commas.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Bool(true) => "yes".into(),
        Value::Bool(false) => "no".into(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// The id of an item, or the name by which callers know a resource.
pub fn name(item: &Value) -> String {
    text(
        item.get("id")
            .or(item.get("name"))
            .or(item["status"].get("qualifiedName"))
            .unwrap_or(&item["metadata"]["name"]),
    )
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The first line, cut to a length.
pub fn clipped(text: &str, limit: usize) -> String {
    clip(text.trim().lines().next().unwrap_or_default(), limit)
}

/// A time in UTC, to the second.
pub fn time(value: &Value) -> String {
    Timestamp::deserialize(value).map(|time| format!("{time:.0}")).unwrap_or_default()
}

/// How long ago, in the largest unit that gives at least two.
pub fn age(value: &Value) -> String {
    let Ok(then) = Timestamp::deserialize(value) else { return String::new() };
    let seconds = Timestamp::now().duration_since(then).as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
