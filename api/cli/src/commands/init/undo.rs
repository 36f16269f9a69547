//! `mcplane init --undo`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use mcplane_crds::digest;
use serde_json::Value;

use super::record::{FileChange, Record};
use super::{config_file, servers};
use crate::apps::{App, entry};
use crate::client::Client;
use crate::edit::{self, Edit, member};
use crate::output;

/// Puts the client's files back, newest change first. Each is struck from the record once it is undone.
pub fn files(app: App, record: &mut Record) -> Result<()> {
    while let Some(change) = record.client(app).changes.last().cloned() {
        restore(app, &change, record).with_context(|| match &change.backup {
            Some(backup) => format!("cannot restore {} from {}", change.path.display(), backup.display()),
            None => format!("cannot take mcplane out of {}", change.path.display()),
        })?;
        for folder in &change.new_folders {
            // This fails for a folder that something else has been put in, which then stays.
            let _ = fs::remove_dir(folder);
        }
        record.client(app).changes.pop();
        record.save()?;
    }
    Ok(())
}

fn restore(app: App, change: &FileChange, record: &Record) -> Result<()> {
    let path = &change.path;
    let Some(current) = config_file::read_text(path)? else {
        if let Some(backup) = &change.backup {
            output::note(&format!("{} is gone. Its backup is {}.", path.display(), backup.display()));
        }
        return Ok(());
    };
    let before = change.backup.as_deref().map(fs::read_to_string).transpose();
    let is_untouched = digest(&current) == change.written;
    let restored = match before {
        Ok(before) if is_untouched || change.edits.is_empty() => before,
        Err(error) if change.edits.is_empty() => return Err(error.into()),
        // The record holds the entries too, so a lost backup costs only their layout.
        before => Some(without_edits(change, &current, &before.ok().flatten().unwrap_or_default())?),
    };
    if restored.as_ref() == Some(&current) {
        return Ok(());
    }
    if !is_untouched {
        record.back_up(app, path, &current)?;
    }
    match restored {
        Some(text) => config_file::write(path, &text)?,
        None => fs::remove_file(path)?,
    }
    Ok(())
}

/// Reverses the edits in a file that has changed since, and keeps those later changes.
pub fn without_edits(change: &FileChange, current: &str, before: &str) -> Result<String> {
    let syntax = config_file::syntax(&change.path);
    let file = syntax.parse(current)?;
    let reversed: Vec<_> = change.edits.iter().rev().filter_map(|edit| reverse(edit, &file, change)).collect();
    let (mut text, _) = edit::apply(syntax, current, &reversed)?;
    // The objects and lists that were made for the edits go too, innermost first.
    let original = syntax.parse(before)?;
    for keys in change.edits.iter().flat_map(|edit| (1..=edit.keys().len()).rev().map(|depth| &edit.keys()[..depth])) {
        let old = member(&syntax.parse(&text)?, keys).cloned();
        if old.as_ref().is_some_and(is_empty) && member(&original, keys).is_none() {
            text = edit::apply(syntax, &text, &[Edit::Set { keys: keys.into(), old, new: None }])?.0;
        }
    }
    Ok(text)
}

fn is_empty(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|members| members.is_empty())
}

fn reverse(edit: &Edit, file: &Value, change: &FileChange) -> Option<Edit> {
    match edit.clone() {
        Edit::AddItem { keys, item } => Some(Edit::RemoveItem { keys, item }),
        Edit::RemoveItem { keys, item } => Some(Edit::AddItem { keys, item }),
        // What the user has added since may need it.
        Edit::Ensure { .. } => None,
        Edit::Set { keys, old, .. } => {
            let current = member(file, &keys).cloned();
            // A client adds to mcplane's entry what the user allows, and the entry is still mcplane's.
            if current.is_none() || current == old || keys.last().is_some_and(|name| name == entry::NAME) {
                return Some(Edit::Set { keys, old: current, new: old });
            }
            let backup = change.backup.as_deref().unwrap_or(Path::new("")).display();
            let name = keys.join(".");
            output::note(&format!(
                "{} has a new {name}, which stays. The old one is in {backup}.",
                change.path.display()
            ));
            None
        }
    }
}

/// Deletes the servers that `init` declared and no client has any longer.
pub async fn servers(client: &Client, record: &mut Record) -> Result<()> {
    let specs = servers::list(client).await?;
    for (name, declared) in record.servers.clone() {
        if record.clients.values().any(|other| other.servers.contains(&name)) {
            continue;
        }
        match specs.get(&name) {
            Some(spec) if digest(&spec.program()) == declared.program => {
                client.delete(&["servers", &name]).send().await?;
            }
            Some(_) => {
                output::note(&format!("The server {name} stays, since it has been changed to run something else."))
            }
            None => {}
        }
        record.servers.remove(&name);
    }
    record.save()
}
