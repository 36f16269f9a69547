//! Reads a client's files: its entries, what its other settings say about them, and which have to stay.

pub mod claude_code;
mod codex;
mod editors;
mod found;
mod gemini;
mod mentions;
mod opencode;

use anyhow::{Result, ensure};

pub use self::found::{Found, Removal, Survey};
use super::config_file::is_writable;
use crate::apps::App;

pub fn is_installed(app: App) -> bool {
    app.servers_file().is_ok_and(|file| file.exists()) || app.settings_directory().is_ok_and(|folder| folder.is_dir())
}

pub fn read(app: App) -> Result<Survey> {
    let mut survey = Survey::open(app)?;
    ensure!(is_writable(&survey.file.path), "{} is read-only", survey.file.path.display());
    match app {
        App::ClaudeCode => claude_code::read(&mut survey)?,
        App::Codex => codex::read(&mut survey),
        App::Gemini => gemini::read(&mut survey)?,
        App::Opencode => opencode::read(&mut survey)?,
        App::ClaudeDesktop | App::Cursor | App::Vscode => editors::read(&mut survey),
    }
    keep_overriding_entries(&mut survey.entries);
    for found in survey.entries.iter_mut().filter(|found| matches!(found.removal, Removal::Delete)) {
        if !is_writable(&found.file.path) {
            found.keep(format!("{} is read-only", found.file.path.display()));
        }
    }
    Ok(survey)
}

/// In a client, one entry of a name hides another. Through mcplane both servers would be offered.
fn keep_overriding_entries(entries: &mut [Found]) {
    for index in 0..entries.len() {
        let own = &entries[index];
        let is_rival = |(other_index, other): &(usize, &Found)| {
            let is_in_scope = own.project.is_none() || other.project.is_none() || own.project == other.project;
            *other_index != index && other.is_loaded && other.name() == own.name() && is_in_scope
        };
        if let Some((_, rival)) = entries.iter().enumerate().find(is_rival) {
            let place = rival.project.as_ref().unwrap_or(&rival.file.path).display();
            let reason = format!("an entry of the same name in {place} overrides it, or is overridden by it");
            entries[index].keep(reason);
        }
    }
}
