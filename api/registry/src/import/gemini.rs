//! An entry of Gemini CLI's `settings.json`.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use super::ImportContext;
use super::entry::{Entry, MILLISECOND};
use super::limits::{Reach, ToolLimits};
use crate::fields::items;

static BARE_VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\w+)").expect("the pattern is valid"));

pub fn translate(entry: &mut Entry, file: &Value, name: &str, context: &dyn ImportContext) -> Result<(), String> {
    entry.call_timeout = entry.take_duration("timeout", MILLISECOND)?;
    // It reads `tool(anything)` as `tool`.
    let without_arguments = |tool: String| tool.split('(').next().unwrap_or_default().to_owned();
    let included = entry.take_tools("includeTools")?;
    entry.limits.include = included.map(|tools| tools.into_iter().map(without_arguments).collect());
    entry.limits.exclude = entry.take_tools("excludeTools")?.unwrap_or_default();
    if entry.take("trust") == true {
        entry.limits.allow.push("*".into());
    }
    read_settings(&mut entry.limits, file, name)?;
    if is_switched_off(file, name) {
        entry.fields.insert("disabled".into(), true.into());
    }
    entry.rename("httpUrl", "url");
    read_bare_variables(entry, context);
    Ok(())
}

/// Gemini CLI leaves an unset `$NAME` in an argument for a shell to fill. In a variable or a header it is missing.
fn read_bare_variables(entry: &mut Entry, context: &dyn ImportContext) {
    let arguments = entry.fields.remove("args");
    entry.map_strings(&|text| BARE_VARIABLE.replace_all(text, "$${$1}").into_owned());
    let fill_if_set = |found: &Captures| match context.given(&found[1]).or_else(|| context.environment(&found[1])) {
        Some(_) => format!("${{{}}}", &found[1]),
        None => found[0].to_owned(),
    };
    let Some(mut arguments) = arguments else { return };
    for argument in arguments.as_array_mut().into_iter().flatten() {
        if let Value::String(text) = argument {
            *text = BARE_VARIABLE.replace_all(text, fill_if_set).into_owned();
        }
    }
    entry.fields.insert("args".into(), arguments);
}

pub fn is_switched_off(settings: &Value, name: &str) -> bool {
    let has_name = |list: &Value| items(list).filter_map(Value::as_str).any(|other| other.eq_ignore_ascii_case(name));
    let allowed = &settings["mcp"]["allowed"];
    has_name(&settings["mcp"]["excluded"]) || (items(allowed).next().is_some() && !has_name(allowed))
}

/// Adds what the lists under `tools` say about the server.
pub fn read_settings(limits: &mut ToolLimits, settings: &Value, name: &str) -> Result<(), String> {
    let tools = &settings["tools"];
    let named = |list: &str| {
        let rules = items(&tools[list]).filter_map(Value::as_str);
        rules.filter_map(|rule| tools_named(rule, name).transpose()).collect::<Vec<_>>().into_iter()
    };
    limits.exclude.extend(named("exclude").collect::<Result<Vec<_>, _>>()?);
    limits.ask.extend(named("confirmationRequired").collect::<Result<Vec<_>, _>>()?);
    // Where a rule that allows is not understood, Gemini CLI asks.
    limits.allow.extend(named("allowed").flatten());
    // An exclusion also fits a server's tool by its own name.
    let is_own_name = |rule: &&str| !rule.starts_with("mcp_") && !rule.contains("__") && !rule.contains(['(', '*']);
    limits.exclude.extend(items(&tools["exclude"]).filter_map(Value::as_str).filter(is_own_name).map(String::from));
    Ok(())
}

/// The pattern for the server's tools that a rule's tool name stands for. `None` if the rule is about other tools, or
/// about those of every server, so that it goes on holding for mcplane's.
pub fn tools_named(rule: &str, server: &str) -> Result<Option<String>, String> {
    if matches!(rule, "*" | "mcp_*") {
        return Ok(None);
    }
    let tools = match rule.strip_prefix("mcp_*_").or(rule.strip_prefix(&format!("{server}__"))) {
        Some(tools) => Reach::Tools(tools.into()),
        None => Reach::of(rule, &format!("mcp_{server}_")),
    };
    match tools {
        Reach::Nothing => Ok(None),
        Reach::Tools(tools) if rule == format!("mcp_{server}_*") || !tools.contains(['(', '*', '?']) => Ok(Some(tools)),
        _ => Err(format!("the rule {rule} cannot be translated")),
    }
}
