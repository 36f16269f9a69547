//! The edits that `init` makes in a client's file, and their undoing.

use mcplane_cli::commands::init::record::FileChange;
use mcplane_cli::commands::init::undo::without_edits;
use mcplane_cli::edit::{self, Edit, keys};
use mcplane_registry::import::document::Syntax;
use serde_json::{Value, json};

/// No key or string of one line can hold both kinds of quotation mark like this.
const COMMENT: &str = "§\"'\"'";

pub fn json(text: &str) {
    let Some(file) = parse(Syntax::Json, text) else { return };
    let mut edits = moves(&file, "mcpServers");
    edits.push(Edit::AddItem { keys: keys(&["permissions", "allow"]), item: "mcp__mcplane__*".into() });
    // Only an unusual layout may be refused.
    let usual = serde_json::to_string_pretty(&file).unwrap();
    let is_done = edit_and_undo(Syntax::Json, "a.json", &usual, &edits);
    assert!(is_done || file.get("permissions").is_some() || !file["mcpServers"].is_object(), "{usual} is refused");
    edit_and_undo(Syntax::Json, "a.json", text, &edits);
}

pub fn toml(text: &str) {
    // `inf` and `nan` are read as null, so only a backup brings them back.
    let Some(file) = parse(Syntax::Toml, text).filter(|file| !file.to_string().contains("null")) else { return };
    edit_and_undo(Syntax::Toml, "a.toml", text, &moves(&file, "mcp_servers"));
}

fn parse(syntax: Syntax, text: &str) -> Option<Value> {
    syntax.parse(text).ok().filter(Value::is_object)
}

/// Adds mcplane's entry, and removes the others. One whose name begins with `stays` is left, as a faulty one would be.
fn moves(file: &Value, section: &str) -> Vec<Edit> {
    let set = |name: &str, new| Edit::Set { keys: keys(&[section, name]), old: file[section].get(name).cloned(), new };
    let entries = file[section].as_object().into_iter().flatten();
    let moved = entries.filter(|(name, entry)| *name != "mcplane" && !name.starts_with("stays") && entry.is_object());
    let own = set("mcplane", Some(json!({"command": "/a \"b\"/mcplane", "args": ["connect"]})));
    [own].into_iter().chain(moved.map(|(name, _)| set(name, None))).collect()
}

/// Returns whether the file could be edited.
fn edit_and_undo(syntax: Syntax, name: &str, text: &str, edits: &[Edit]) -> bool {
    let Ok((edited, made)) = edit::apply(syntax, text, edits) else { return false };
    assert_eq!(edit::apply(syntax, &edited, edits).unwrap(), (edited.clone(), Vec::new()), "a second run changes it");

    // An untouched file would come back from its backup. This is the way for one that has changed since.
    let change =
        FileChange { path: name.into(), backup: None, written: String::new(), edits: made, new_folders: Vec::new() };
    let undone = without_edits(&change, &edited, text).unwrap_or_else(|error| panic!("{error:#} in {edited}"));
    let original = parse(syntax, text).unwrap();
    assert_eq!(parse(syntax, &undone).as_ref(), Some(&original), "{edited} became {undone}");
    if !original.to_string().contains('§') {
        assert_eq!(undone.matches(COMMENT).count(), text.matches(COMMENT).count(), "a comment is lost in {undone}");
    }
    true
}
