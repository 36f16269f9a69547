//! Codex: `~/.codex/config.toml`, and `.codex/config.toml` in each project.

use std::path::{Path, PathBuf};

use mcplane_registry::import::limits::sanitized;
use serde_json::Value;

use super::found::{Found, Survey, keys_of, projects};
use super::mentions::{MAX_DEPTH, Mentions, files_in, keep_logged_in};
use crate::commands::init::config_file::ConfigFile;

pub fn read(survey: &mut Survey) {
    let user = survey.file.clone();
    let mut mentions = Mentions::default();
    mentions.add_hooks(&user);
    // Codex runs none of the hooks in a file that it cannot read.
    if let Ok(hooks) = ConfigFile::read(&survey.directory.join("hooks.json")) {
        mentions.add_hooks(&hooks);
    }
    let mut layers = files_in(&survey.directory, "toml", 0);
    layers.retain(|file| file.to_string_lossy().ends_with(".config.toml"));
    layers.extend(subagent_files(&user));
    for project in projects(keys_of(&user.value["projects"])) {
        let is_trusted = user.value["projects"][&*project.to_string_lossy()]["trust_level"] == "trusted";
        let file = survey.read_project_file(&project.join(".codex/config.toml"));
        if is_trusted {
            layers.extend(subagent_files(&file));
            mentions.add_hooks(&file);
            mentions.add_hooks(&survey.read_project_file(&project.join(".codex/hooks.json")));
        }
        for found in survey.add(&file, &["mcp_servers"], Some(&project)) {
            found.is_loaded = is_trusted;
            if is_trusted { found.keep_if_shared() } else { found.keep("you have not trusted this project in Codex") }
        }
    }
    for name in keys_of(&user.value["profiles"]) {
        keep_if_adjusted(&mut survey.entries, &user.value["profiles"][name], &user.path);
    }
    for layer in layers.iter().filter_map(|file| ConfigFile::read(file).ok()) {
        keep_if_adjusted(&mut survey.entries, &layer.value, &layer.path);
    }
    for found in &mut survey.entries {
        let name = sanitized(found.name());
        for name in [name.replace('-', "_"), name] {
            mentions.keep_if_named(found, &format!("mcp__{name}"));
        }
    }
    keep_logged_in(&mut survey.entries, &survey.directory.join(".credentials.json"));
}

/// The files in the folder `agents` beside the settings, and those that the settings name.
fn subagent_files(settings: &ConfigFile) -> Vec<PathBuf> {
    let agents = &settings.value["agents"];
    let named = keys_of(agents).filter_map(|name| agents[name]["config_file"].as_str());
    let resolve = |file: &str| match (file.strip_prefix("~/"), etcetera::home_dir()) {
        (Some(rest), Ok(home)) => home.join(rest),
        _ => settings.path.with_file_name(file),
    };
    named.map(resolve).chain(files_in(&settings.path.with_file_name("agents"), "toml", MAX_DEPTH)).collect()
}

/// Codex lays a profile's or a subagent's table over the entry. With the entry gone, the table would limit nothing,
/// and Codex would refuse to start for its lack of a command.
fn keep_if_adjusted(entries: &mut [Found], layer: &Value, file: &Path) {
    for found in entries.iter_mut().filter(|found| layer["mcp_servers"].get(found.name()).is_some()) {
        found.keep(format!("a profile or subagent in {} has settings for it", file.display()));
    }
}
