//! opencode: the user's files, which it merges, and those of the project in the working directory.

use std::rc::Rc;

use anyhow::Result;
use mcplane_registry::import::limits::{ToolLimits, sanitized};
use mcplane_registry::import::opencode::read_permissions;

use super::found::{Survey, projects};
use super::mentions::{Mentions, keep_logged_in};
use crate::commands::init::config_file::ConfigFile;
use crate::local::data_dir;

const USER_FILES: [&str; 3] = ["config.json", "opencode.json", "opencode.jsonc"];
const PROJECT_FILES: [&str; 4] =
    ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];

pub fn read(survey: &mut Survey) -> Result<()> {
    let mut files = vec![survey.file.clone()];
    for path in USER_FILES.map(|name| survey.directory.join(name)) {
        if path != survey.file.path {
            let file = Rc::new(ConfigFile::read(&path)?);
            survey.add(&file, &["mcp"], None);
            files.push(file);
        }
    }
    let mut mentions = Mentions::default();
    let mut folders = vec![survey.directory.clone()];
    for project in projects([]) {
        for name in PROJECT_FILES {
            let file = survey.read_project_file(&project.join(name));
            for found in survey.add(&file, &["mcp"], Some(&project)) {
                found.keep("it is a project's own, and opencode keeps no record that you approved it");
            }
            files.push(file);
        }
        folders.push(project.join(".opencode"));
    }
    for folder in folders {
        ["agent", "agents"].iter().for_each(|name| mentions.add_front_matter(&folder.join(name)));
    }
    for found in &mut survey.entries {
        let own = found.file.clone();
        for file in files.iter().filter(|file| file.path != own.path) {
            let mut limits = ToolLimits::default();
            if read_permissions(&mut limits, &file.value, found.name()).is_err() || limits != ToolLimits::default() {
                found.keep(format!(
                    "{} has rules for its tools, which depend on the order of files",
                    file.path.display()
                ));
            }
        }
        mentions.keep_if_named(found, &format!("{}_", sanitized(found.name())));
    }
    keep_logged_in(&mut survey.entries, &data_dir::locate(None)?.with_file_name("opencode").join("mcp-auth.json"));
    Ok(())
}
