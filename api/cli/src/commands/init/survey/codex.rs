//! Codex: `~/.codex/config.toml`, and `.codex/config.toml` in each project.

use mcplane_registry::import::limits::sanitized;

use super::found::{Survey, keys_of, projects};
use super::mentions::{Mentions, keep_logged_in};
use crate::commands::init::config_file::ConfigFile;

pub fn read(survey: &mut Survey) {
    let user = survey.file.clone();
    let mut mentions = Mentions::default();
    mentions.add_hooks(&user);
    // Codex runs none of the hooks in a file that it cannot read.
    if let Ok(hooks) = ConfigFile::read(&survey.directory.join("hooks.json")) {
        mentions.add_hooks(&hooks);
    }
    for project in projects(keys_of(&user.value["projects"])) {
        let is_trusted = user.value["projects"][&*project.to_string_lossy()]["trust_level"] == "trusted";
        let file = survey.read_project_file(&project.join(".codex/config.toml"));
        if is_trusted {
            mentions.add_hooks(&file);
            mentions.add_hooks(&survey.read_project_file(&project.join(".codex/hooks.json")));
        }
        for found in survey.add(&file, &["mcp_servers"], Some(&project)) {
            found.is_loaded = is_trusted;
            if is_trusted { found.keep_if_shared() } else { found.keep("you have not trusted this project in Codex") }
        }
    }
    for found in &mut survey.entries {
        let name = sanitized(found.name());
        for name in [name.replace('-', "_"), name] {
            mentions.keep_if_named(found, &format!("mcp__{name}"));
        }
    }
    keep_logged_in(&mut survey.entries, &survey.directory.join(".credentials.json"));
}
