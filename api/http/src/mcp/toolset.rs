//! A toolset over MCP: its list, its budget, and mcplane's own tools in it.

use std::sync::{Arc, LazyLock};

use mcplane_crds::toolset::Mode;
use mcplane_gateway::calls::{Answer, Cut, Reader, TOOL_CALL, arguments_of};
use mcplane_gateway::toolset::{CALL_TOOL, DESCRIBE_TOOL, READ_MORE, SEARCH_TOOLS, Toolset, clip, wrapped_call};
use mcplane_gateway::{Code, Gateway, Result, excerpt};
use mcplane_mcp::json::{self, Object};
use mcplane_upstream::connection::Link;
use serde_json::{Value, json};

use super::forward::required;
use super::instructions::Instructions;
use super::request::{Request, RequestContext};
use super::{adapt, lists};

const BUDGET_KEY: &str = "dev.mcplane/budget";
const DEFAULT_RESULTS: usize = 5;
const MAX_RESULTS: usize = 50;
const SUMMARY_CHARS: u32 = 300;

static TOOLS: LazyLock<String> = LazyLock::new(|| {
    let schema =
        |properties: Value, required| json!({"type": "object", "properties": properties, "required": [required]});
    let name = json!({"type": "string", "description": "A name that search_tools gave."});
    let hint = "The action and the kind of thing in a few English words, such as: list calendar events. Leave out \
        names and values. If nothing fits, try other words.";
    let query = json!({"type": "string", "description": hint});
    let limit = json!({"type": "integer", "minimum": 1, "maximum": MAX_RESULTS, "default": DEFAULT_RESULTS});
    let arguments = json!({"type": "object", "additionalProperties": true, "description": "As its input schema says."});
    let read_only = json!({"readOnlyHint": true, "openWorldHint": false});
    json!([
        {
            "name": SEARCH_TOOLS,
            "description": "Finds the tools for a task, best first. Many more tools are available than are listed, \
                so search before you conclude that something cannot be done.",
            "inputSchema": schema(json!({"query": query, "limit": limit}), "query"),
            "annotations": read_only,
        },
        {
            "name": DESCRIBE_TOOL,
            "description": "Gives a tool's whole description and its input schema. Use it before call_tool.",
            "inputSchema": schema(json!({"name": name}), "name"),
            "annotations": read_only,
        },
        {
            "name": CALL_TOOL,
            "description": "Calls a tool that search_tools found.",
            "inputSchema": schema(json!({"name": name, "arguments": arguments}), "name"),
        },
    ])
    .to_string()
});

static READ_MORE_TOOL: LazyLock<String> = LazyLock::new(|| {
    let properties = json!({
        "handle": {"type": "string", "description": "From the note after the result."},
        "offset": {"type": "integer", "minimum": 0, "description": "The character to begin at."},
        "query": {"type": "string", "description": "Gives only the places that have this text, in any case."},
    });
    json!({
        "name": READ_MORE,
        "description": "Reads or searches the rest of a result that was cut. It does not call that tool again.",
        "inputSchema": {"type": "object", "properties": properties, "required": ["handle"]},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })
    .to_string()
});

fn format_counts<'a>(counts: impl IntoIterator<Item = (&'a String, usize)>) -> String {
    counts.into_iter().map(|(server, count)| format!("{server} ({count})")).collect::<Vec<_>>().join(", ")
}

/// They begin with what a model has to know of the toolset. In Search mode the servers' own would undo the saving.
pub async fn instructions(
    gateway: &Gateway,
    context: &RequestContext,
    toolset: &Toolset,
    links: &[Arc<Link>],
) -> String {
    let tools = gateway.access.tools_by_server(&context.auth.caller, toolset, None).await;
    if toolset.spec.mode == Mode::Search {
        let servers = format_counts(tools.servers.iter().map(|(_, part)| (&part.server, part.entries.len())));
        return format!("Find tools with search_tools, and use them with call_tool. By server: {servers}.");
    }
    let (_, omitted) = tools.listed_beside_read_more(toolset);
    let servers = format_counts(omitted.iter().map(|(server, count)| (server, *count)));
    let note = format!("The list of tools is cut to fit a budget. Left out, by server: {servers}.");
    Instructions::in_toolset(links, toolset, tools.count())
        .text(&context.endpoint, (!omitted.is_empty()).then_some(&note))
}

/// Whether this calls one of Search mode's own tools.
pub fn is_ours(request: &Request) -> bool {
    let owns = |toolset: &Toolset| request.params().text("name").is_some_and(|name| toolset.owns(&name));
    request.method == TOOL_CALL && request.context.endpoint.toolset.as_deref().is_some_and(owns)
}

pub fn reads_more(request: &Request) -> bool {
    request.method == TOOL_CALL
        && request.context.endpoint.toolset.as_deref().is_some_and(Toolset::has_read_more)
        && request.params().text("name").as_deref() == Some(READ_MORE)
}

/// The name and the arguments inside a `call_tool`. From here on it is a call of that tool.
pub fn unwrap(request: &Request) -> Result<Option<(String, Option<String>)>> {
    if !is_ours(request) || request.params().text("name").as_deref() != Some(CALL_TOOL) {
        return Ok(None);
    }
    wrapped_call(&arguments_of(request.params().get("arguments"))?).map(Some)
}

pub async fn list(gateway: &Gateway, request: &Request, toolset: &Toolset) -> String {
    let mut result = Object::default();
    let budget = toolset.spec.budget;
    let read_more = toolset.has_read_more().then_some(READ_MORE_TOOL.as_str());
    if toolset.spec.mode == Mode::Search {
        result.set("tools", json::array(json::items(&TOOLS).into_iter().flatten().chain(read_more)));
        return lists::finish(result, request);
    }
    let tools = gateway.access.tools_by_server(&request.context.auth.caller, toolset, None).await;
    let (listed, omitted) = tools.listed_beside_read_more(toolset);
    let definitions = listed.iter().map(|(_, entry)| {
        let mut fields = entry.definition(request.context.endpoint.naming, request.is_modern());
        if let Some(limit) = budget.description_chars {
            fields.set("description", json::quote(&clip(&entry.description(), limit as usize)));
        }
        // A result that was cut has no structured content, which a client would miss.
        fields.retain(|key, _| key != "outputSchema" || budget.result_chars.is_none());
        fields.to_json()
    });
    let links = Vec::from_iter(tools.servers.iter().map(|(link, _)| link.clone()));
    let own_tool = Instructions::in_toolset(&links, toolset, tools.count()).tool(&request.context.endpoint);
    result.set("tools", json::array(definitions.chain(own_tool).chain(read_more.map(String::from))));
    if !omitted.is_empty() {
        result.set("_meta", json!({BUDGET_KEY: {"total": tools.count(), "omitted": omitted}}).to_string());
    }
    lists::finish(result, request)
}

/// Answers `search_tools` and `describe_tool`. Like a listing, they send nothing to a server and need no consent.
pub async fn look_up(
    gateway: &Gateway,
    request: &Request,
    toolset: &Toolset,
    tool: &str,
    arguments: &str,
) -> Result<String> {
    let arguments = Object::of(Some(arguments));
    let naming = request.context.endpoint.naming;
    let tools = gateway.access.tools_by_server(&request.context.auth.caller, toolset, None).await;
    let found = if tool == DESCRIBE_TOOL {
        let name = required(&arguments, "name")?;
        let Some(entry) = tools.find(naming, &name) else {
            let (_, similar) = tools.search(&name, naming, 1).await;
            let advice = similar.first().map(|(_, entry)| format!(" Did you mean {:?}?", entry.name(naming)));
            let advice = advice.unwrap_or_default();
            return Err(Code::ToolNotFound.because(format!("There is no tool {:?}.{advice}", excerpt(&name))));
        };
        entry.definition(naming, true).to_json()
    } else {
        let limit = match arguments.get("limit") {
            None | Some("null") => DEFAULT_RESULTS,
            Some(limit) => limit.parse().unwrap_or(0),
        };
        if !(1..=MAX_RESULTS).contains(&limit) {
            return Err(Code::InvalidRequest.because(format!("limit must be a whole number from 1 to {MAX_RESULTS}.")));
        }

        let (total, best) = tools.search(&required(&arguments, "query")?, naming, limit).await;
        let chars = toolset.spec.budget.description_chars.unwrap_or(SUMMARY_CHARS) as usize;
        let summaries = best
            .iter()
            .map(|(_, entry)| json!({"name": entry.name(naming), "description": clip(&entry.description(), chars)}));
        let mut found = json!({"tools": Value::from_iter(summaries), "total": total});
        if total == 0 {
            found["hint"] = json!("No tool has these words. Check their spelling, or try others in English.");
        }
        let locked =
            tools.servers.iter().filter(|(link, _)| link.catalog().is_some_and(|catalog| catalog.is_placeholder));
        let logins = Vec::from_iter(locked.flat_map(|(_, part)| &part.entries).map(|entry| entry.name(naming)));
        if !logins.is_empty() {
            found["moreAfterLogin"] = json!(logins[..logins.len().min(MAX_RESULTS)]);
        }
        found.to_string()
    };
    Ok(adapt::own(&json!({"content": [{"type": "text", "text": found}]}).to_string(), request))
}

/// A part of a result's text, if the whole is over the budget.
pub fn cut(answer: &Answer, request: &Request) -> Option<String> {
    let Cut { chars, has_more, note } = answer.cut.as_ref()?;
    let (text, _) = answer.text(*chars);
    // A page is drawn from the structured content.
    let has_page = answer.reader == Reader::ModelAndPage;
    let keeps = |key: &str, value: &str| match key {
        "structuredContent" => has_page && value.starts_with('{'),
        _ => matches!(key, "isError" | "_meta"),
    };
    let whole = answer.reply(|result| result.retain(keeps)).ok()?;
    let mut result = Object::of(Some(&whole));
    result.set("content", json!([{"type": "text", "text": text}, {"type": "text", "text": note}]).to_string());
    result.edit("_meta", |fields| fields.set(BUDGET_KEY, json!({"truncated": has_more}).to_string()));
    Some(adapt::own(&result.to_json(), request))
}
