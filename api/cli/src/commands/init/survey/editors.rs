//! Claude Desktop, Cursor and VS Code. They keep what the user has approved or switched off in databases of their own.

use super::found::{Survey, projects};
use super::mentions::Mentions;
use crate::apps::App;

pub fn read(survey: &mut Survey) {
    let app = survey.app;
    if !survey.entries.is_empty() {
        survey.notes.push(format!(
            "mcplane cannot see which servers and tools you have switched off in the window of {}. Switch those tools \
             off again under mcplane.",
            app.title()
        ));
    }
    let project_file = match app {
        App::Cursor => ".cursor/mcp.json",
        App::Vscode => ".vscode/mcp.json",
        _ => return,
    };
    for project in projects([]) {
        let file = survey.read_project_file(&project.join(project_file));
        for found in survey.add(&file, &[app.section()], Some(&project)) {
            found.keep(format!(
                "it is a project's own, and mcplane cannot see whether you approved it in {}",
                app.title()
            ));
        }
    }
    if app == App::Cursor {
        let mut mentions = Mentions::default();
        mentions.add_file(&survey.directory.join("cli-config.json"));
        for found in &mut survey.entries {
            mentions.keep_if_named(found, &format!("Mcp({}:", found.name()));
        }
    }
}
