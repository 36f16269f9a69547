//! Reads the config files of Claude Desktop, Claude Code, VS Code and Cursor.

mod command;
mod remote;
mod script;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use mcplane_crds::{McpServer, Secret};
use serde_json::Value;

use self::values::Draft;
use crate::fields::scalar;
use crate::names;
use crate::recipe::Runner;

const URL_FIELDS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
const READ_FIELDS: [&str; 10] =
    ["type", "transport", "command", "args", "env", "cwd", "headers", "disabled", "enabled", "description"];

/// The values that a config file takes from the machine and the user.
pub trait ImportContext {
    /// The value that the user has given for a placeholder.
    fn given(&self, name: &str) -> Option<String>;
    fn environment(&self, name: &str) -> Option<String>;
    /// What `${workspaceFolder}` and its like stand for.
    fn folder(&self) -> Option<String>;
    /// The project or plugin that the file belongs to, if it is not a user's global one.
    fn project(&self) -> Option<String>;
    /// The release that a tag or a range stands for today. `wanted` may be empty.
    fn resolve(&self, runner: Runner, package: &str, wanted: &str) -> Option<String>;
}

pub struct Imported {
    /// Enabled unless the file says otherwise.
    pub server: McpServer,
    /// The Secret that has the server's name, if there is anything to keep in it.
    pub secret: Option<Secret>,
    pub notes: Vec<String>,
}

pub struct Outcome {
    /// As the file spells it.
    pub name: String,
    /// A cause never quotes a value.
    pub result: Result<Imported, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {}, column {}: not valid JSON: {}", .0.line_display(), .0.column_display(), .0.kind())]
    Syntax(jsonc_parser::errors::ParseError),
    #[error("no MCP servers found: expected an object under mcpServers or servers")]
    NoServers,
}

/// Gives each server a name that is not in `taken`, and adds it there.
pub fn read(text: &str, context: &dyn ImportContext, taken: &mut BTreeSet<String>) -> Result<Vec<Outcome>, Error> {
    // A comma that was forgotten between two arguments is reported, not guessed at.
    let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
    let text = text.trim_start_matches('\u{feff}');
    let file: Value = jsonc_parser::parse_to_serde_value(text, &options).map_err(Error::Syntax)?;
    let mut entries = entries(&file).ok_or(Error::NoServers)?;
    // Names that are valid already come first, so that they are kept.
    entries.sort_by_key(|(name, ..)| names::slug(name) != **name);
    let inputs = if file["inputs"].is_null() { &file["mcp"]["inputs"] } else { &file["inputs"] };
    let convert = |(name, entry, project): (&String, &Value, Option<&String>)| {
        let slug = names::numbered(&names::slug(name)).find(|slug| !taken.contains(slug)).unwrap_or_default();
        let draft = Draft::new(context, inputs, project.cloned().or_else(|| context.project()));
        let result = convert(&slug, entry, draft);
        if result.is_ok() {
            taken.insert(slug);
        }
        Outcome { name: name.clone(), result }
    };
    Ok(entries.into_iter().map(convert).collect())
}

/// Each server's name and entry, and its project where the file has several.
fn entries(file: &Value) -> Option<Vec<(&String, &Value, Option<&String>)>> {
    let global = [&file["mcpServers"], &file["servers"], &file["mcp"]["servers"]].map(|section| (section, None));
    let projects = file["projects"].as_object().into_iter().flatten();
    let sections = global.into_iter().chain(projects.map(|(path, project)| (&project["mcpServers"], Some(path))));
    let mut sections: Vec<_> = sections.filter_map(|(section, path)| Some((section.as_object()?, path))).collect();
    if sections.is_empty() {
        // The files of some plugins have no wrapper.
        let is_server = |entry: &Value| URL_FIELDS.iter().chain(&["command"]).any(|field| entry.get(field).is_some());
        sections.push((file.as_object().filter(|members| members.values().any(is_server))?, None));
    }
    let each =
        sections.into_iter().flat_map(|(section, path)| section.iter().map(move |(name, entry)| (name, entry, path)));
    Some(each.filter(|(name, ..)| *name != "$schema").collect())
}

fn convert(name: &str, entry: &Value, mut draft: Draft) -> Result<Imported, String> {
    let fields = entry.as_object().ok_or("it is not an object")?;
    let url = URL_FIELDS.iter().find_map(|field| entry[field].as_str());
    let kind = entry["type"].as_str().or(entry["transport"].as_str()).map(|kind| names::slug(kind).replace('-', ""));
    match (kind.as_deref(), entry["command"].as_str(), url) {
        (None, Some(_), Some(_)) => return Err("it has both a command and a URL, and no type to choose one".into()),
        (None | Some("stdio"), Some(program), _) => command::read(&mut draft, program, entry)?,
        (None | Some("http" | "streamablehttp" | "sse"), _, Some(url)) => remote::read(&mut draft, url, entry)?,
        (None | Some("stdio" | "http" | "streamablehttp" | "sse"), ..) => {
            return Err("it has no command, or no URL, as a string".into());
        }
        (Some(other), ..) => return Err(format!("mcplane does not speak its type, {other}")),
    }
    let (mut server, values, mut notes) = draft.finish(name)?;
    server.spec.enabled = entry["disabled"] != true && entry["enabled"] != false;
    let ignored: Vec<_> = fields.keys().map(String::as_str).filter(|field| !is_read(field, &server)).collect();
    if !ignored.is_empty() {
        notes.push(format!("Not carried over: {}.", ignored.join(", ")));
    }
    let secret = (!values.is_empty()).then(|| {
        let mut secret = Secret { values, ..Secret::default() };
        secret.metadata.name = Some(name.into());
        secret.metadata.labels = Some(BTreeMap::from([(Secret::LABEL.into(), "true".into())]));
        secret
    });
    Ok(Imported { server, secret, notes })
}

fn is_read(field: &str, server: &McpServer) -> bool {
    let of_other_kind: &[&str] =
        if server.spec.stdio.is_some() { &["headers"] } else { &["command", "args", "env", "cwd"] };
    (READ_FIELDS.contains(&field) || URL_FIELDS.contains(&field)) && !of_other_kind.contains(&field)
}

/// The members of `env` or `headers`. One that is null is left out, as the clients do.
fn settings<'a>(entry: &'a Value, field: &str) -> Result<Vec<(&'a String, String)>, String> {
    if !entry[field].is_null() && !entry[field].is_object() {
        return Err(format!("{field} is not an object"));
    }
    let members = entry[field].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let text = |(name, value)| Ok((name, scalar(value).ok_or_else(|| format!("{field}.{name} is not text"))?));
    members.map(text).collect()
}
