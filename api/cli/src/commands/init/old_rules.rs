//! Keeps Claude Code's rules holding under the tools' old names, where `init` could not see them. The hook asks here
//! before each call.

use std::path::Path;

use anyhow::Result;
use mcplane_registry::import::limits::{matches_any, sanitized};
use mcplane_upstream::catalog::Naming;
use serde_json::{Value, json};

use super::config_file::ConfigFile;
use super::record::{MovedEntry, Record};
use super::rewrite::CLAUDE_CODE_PREFIX;
use super::survey::claude_code::settings_in_force;
use crate::apps::App;
use crate::output::items;

/// The stricter comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Decision {
    Ask,
    Deny,
}

/// The hook's answer to `PreToolUse`, if a rule is about the tool's old name. It never allows a call.
pub fn answer(data: &Path, project: &Path, tool_name: &str) -> Result<Option<Value>> {
    let Some(exposed) = tool_name.strip_prefix(CLAUDE_CODE_PREFIX) else { return Ok(None) };
    let Some((server, tool)) = exposed.split_once("__") else { return Ok(None) };
    let record = Record::read(data)?;
    let Some(entry) = record.entries(App::ClaudeCode).iter().find(|entry| entry.server == server) else {
        return Ok(None);
    };
    // A name that had to be changed or cut no longer shows the server's own.
    let own = entry.tools.iter().find(|own| Naming::Short.expose(server, own) == exposed);
    let tool = own.map_or(tool, String::as_str);
    let files = settings_in_force(project)?;
    let strictest = files.iter().flat_map(|file| decisions(file, entry, tool)).max_by_key(|(decision, _)| *decision);
    Ok(strictest.map(|(decision, reason)| {
        json!({"hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": if decision == Decision::Deny { "deny" } else { "ask" },
            "permissionDecisionReason": reason,
        }})
    }))
}

/// What each rule of the file says about the tool, with the reason.
fn decisions(file: &ConfigFile, entry: &MovedEntry, tool: &str) -> Vec<(Decision, String)> {
    let server = format!("mcp__{}", sanitized(&entry.name));
    let old_name = format!("{server}__{tool}");
    let mut decisions = Vec::new();
    for (list, decision) in [("deny", Decision::Deny), ("ask", Decision::Ask)] {
        for rule in items(&file.value["permissions"][list]).iter().filter_map(Value::as_str) {
            let pattern = rule.split('(').next().unwrap_or_default();
            // A condition on the arguments is left to the person.
            let decision = if pattern == rule { decision } else { Decision::Ask };
            let is_reviewed = decision == Decision::Ask && matches_any(&entry.reviewed, tool);
            if !is_reviewed && (pattern == server || matches_any(&[pattern.into()], &old_name)) {
                let place = file.path.display();
                decisions
                    .push((decision, format!("This tool was {old_name}, and {place} has the {list} rule {rule}.")));
            }
        }
    }
    decisions
}
