//! Gemini CLI: the user's and each project's `settings.json`, the trusted folders and the user's policies.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mcplane_registry::import::gemini::{is_switched_off, read_settings, tools_named};
use mcplane_registry::import::limits::ToolLimits;
use serde_json::Value;

use super::found::{Found, Survey, keys_of, projects};
use super::mentions::{Mentions, files_in, keep_logged_in};
use crate::apps::entry;
use crate::commands::init::config_file::ConfigFile;
use crate::output::items;

/// A rule with any other field holds only under a condition.
const PLAIN_RULE_FIELDS: [&str; 5] = ["mcpName", "toolName", "decision", "priority", "denyMessage"];

pub fn read(survey: &mut Survey) -> Result<()> {
    let user = survey.file.clone();
    let trusted = ConfigFile::read(&survey.directory.join("trustedFolders.json"))?.value;
    let switches = ConfigFile::read(&survey.directory.join("mcp-server-enablement.json"))?.value;
    let mut mentions = Mentions::default();
    mentions.add_hooks(&user);
    mentions.add_front_matter(&survey.directory.join("agents"));
    for project in projects(keys_of(&trusted)) {
        let file = survey.read_project_file(&project.join(".gemini/settings.json"));
        mentions.add_hooks(&file);
        let bars_mcplane = is_switched_off(&file.value, entry::NAME);
        for found in survey.entries.iter_mut().filter(|found| found.project.is_none()) {
            let limits = limits_in(found, &file.value);
            if bars_mcplane || is_switched_off(&file.value, found.name()) || names_tools(&limits, &file.value) {
                found.keep(format!("{} limits it in that project alone", file.path.display()));
            }
        }
        for found in survey.add(&file, &["mcpServers"], Some(&project)) {
            if !is_trusted(&trusted, &project) {
                found.keep("you have not trusted this folder in Gemini CLI");
            }
            if is_switched_off(&user.value, found.name()) {
                found.keep("it is switched off");
            }
            if bars_mcplane {
                found.keep("its project lists the servers that may run, and mcplane is not among them");
            }
            found.keep_if_shared();
            let limits = limits_in(found, &user.value);
            found.limits.add(limits);
        }
    }
    let policies = policies(survey)?;
    for found in &mut survey.entries {
        if switches[found.name().to_lowercase()]["enabled"] == false {
            found.keep("it is switched off");
        }
        read_policies(found, &policies);
        mentions.keep_if_named(found, &format!("mcp_{}_", found.name()));
    }
    keep_logged_in(&mut survey.entries, &survey.directory.join("mcp-oauth-tokens.json"));
    Ok(())
}

/// Whether the limits say more than the exclusions that every server gets, which are mostly of Gemini CLI's own tools.
fn names_tools(limits: &ToolLimits, settings: &Value) -> bool {
    let is_general = |tool: &String| items(&settings["tools"]["exclude"]).contains(&tool.as_str().into());
    !limits.ask.is_empty() || !limits.exclude.iter().all(is_general)
}

fn limits_in(found: &mut Found, settings: &Value) -> ToolLimits {
    let mut limits = ToolLimits::default();
    if let Err(cause) = read_settings(&mut limits, settings, found.name()) {
        found.keep(cause);
    }
    limits
}

/// The rule for the nearest folder decides.
fn is_trusted(rules: &Value, project: &Path) -> bool {
    let covers = |(folder, level): &(&String, &Value)| {
        let folder = Path::new(folder);
        project.starts_with(if *level == "TRUST_PARENT" { folder.parent().unwrap_or(folder) } else { folder })
    };
    let nearest = rules.as_object().into_iter().flatten().filter(covers).max_by_key(|(folder, _)| folder.len());
    nearest.is_some_and(|(_, level)| level == "TRUST_FOLDER" || level == "TRUST_PARENT")
}

fn policies(survey: &Survey) -> Result<Vec<ConfigFile>> {
    let system = if cfg!(target_os = "macos") { "/Library/Application Support/GeminiCli" } else { "/etc/gemini-cli" };
    let named = ["policyPaths", "adminPolicyPaths"].into_iter().flat_map(|key| items(&survey.file.value[key]));
    let home = survey.directory.parent().unwrap_or(&survey.directory);
    let named = named.filter_map(Value::as_str).map(|path| home.join(path.strip_prefix("~/").unwrap_or(path)));
    let places = [survey.directory.join("policies"), Path::new(system).join("policies")].into_iter().chain(named);
    let files = |place: PathBuf| if place.is_file() { vec![place] } else { files_in(&place, "toml", 0) };
    places.flat_map(files).map(|file| ConfigFile::read(&file)).collect()
}

fn read_policies(found: &mut Found, policies: &[ConfigFile]) {
    let mut limits = ToolLimits::default();
    for policy in policies {
        for rule in items(&policy.value["rule"]) {
            let is_plain = keys_of(rule).all(|field| PLAIN_RULE_FIELDS.contains(&field.as_str()));
            match (tools_of_rule(rule, found.name()), rule["decision"].as_str()) {
                (Ok(tools), _) if tools.is_empty() => {}
                (Ok(tools), Some("deny")) if is_plain => limits.exclude.extend(tools),
                (Ok(tools), Some("ask_user")) if is_plain => limits.ask.extend(tools),
                (Ok(tools), Some("allow")) if is_plain => limits.allow.extend(tools),
                // Without it, Gemini CLI asks.
                (_, Some("allow")) => {}
                _ => found.keep(format!("a rule in {} cannot be translated", policy.path.display())),
            }
        }
    }
    if !limits.allow.is_empty() && (!limits.exclude.is_empty() || !limits.ask.is_empty()) {
        found.keep("Gemini CLI's policies both allow and limit its tools, by priorities that cannot be translated");
    }
    found.limits.add(limits);
}

/// The patterns for those of the server's tools that a policy's rule is about.
fn tools_of_rule(rule: &Value, server: &str) -> Result<Vec<String>, String> {
    let names = [&rule["toolName"]].into_iter().chain(items(&rule["toolName"])).filter_map(Value::as_str);
    let names: Vec<_> = names.map(String::from).collect();
    let has_wildcard = names.iter().any(|name| name != "*" && name.contains(['*', '?']));
    match rule["mcpName"].as_str() {
        Some(name) if has_wildcard && [server, "*"].contains(&name) => Err("Gemini CLI takes it literally".into()),
        Some(name) if name == server && names.is_empty() => Ok(vec!["*".into()]),
        Some(name) if name == server => Ok(names),
        // A rule for every tool of every server goes on holding for mcplane's.
        Some("*") => Ok(names.into_iter().filter(|name| name != "*").collect()),
        Some(_) => Ok(Vec::new()),
        None => names.iter().filter_map(|name| tools_named(name, server).transpose()).collect(),
    }
}
