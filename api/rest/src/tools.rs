//! Tools for agents inside an application. What comes back goes straight to a model, so it has a budget.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use http::HeaderMap;
use mcplane_crds::server::Trust;
use mcplane_gateway::Code;
use mcplane_gateway::calls::{MAX_WRITE_NAME_CHARS, arguments_of};
use mcplane_gateway::toolset::{Entry, clip};
use mcplane_mcp::json::Object;
use mcplane_profiles::{Label, LabelOrigin};
use mcplane_upstream::catalog::Naming;
use mcplane_upstream::connection::Link;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::page::{Page, Paging};
use super::replies::SplicedJson;
use mcplane_http::server::{ApiResult, Bearer, Body, Name, Path, Query, Usage, reservation_of};

const PAGE_TOOLS: u32 = 40;
const DESCRIPTION_CHARS: usize = 300;
const TEXT_CHARS: usize = 4000;

type Raw = Box<RawValue>;

pub fn raw(json: String) -> Raw {
    RawValue::from_string(json).unwrap_or_else(|_| RawValue::NULL.to_owned())
}

#[derive(Deserialize, JsonSchema)]
pub struct ToolFilter {
    /// Only this server's tools.
    server: Option<String>,
    /// Only this toolset's. A token that is confined to one gets its own.
    toolset: Option<String>,
    /// A task. The toolset's tools are ranked against it.
    q: Option<String>,
    /// Outside a toolset, also list the tools that only an app's page can call.
    #[serde(default, rename = "forPages")]
    for_pages: bool,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Through")]
pub struct ToolsetQuery {
    /// The toolset that the name is from.
    toolset: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Tools {
    #[serde(flatten)]
    page: Page<ToolView>,
    /// How many of each server's tools the toolset's budget has cut from the list.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", default)]
    omitted: BTreeMap<String, usize>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Tool")]
pub struct ToolView {
    /// The name to call it by.
    name: String,
    server: String,
    /// The server's own name for it.
    tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    /// At most 300 characters.
    description: String,
    full_description: String,
    /// Whether it is exempt from write review.
    read_only: bool,
    label: LabelView,
    /// Whether its server is untrusted.
    external: bool,
    /// Whether only an app's page can call it.
    #[serde(skip_serializing_if = "std::ops::Not::not", default)]
    only_for_pages: bool,
    #[schemars(with = "Value")]
    input_schema: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    output_schema: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    annotations: Option<Raw>,
}

/// What mcplane takes a tool to do with its arguments.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ToolLabel")]
struct LabelView {
    /// Whether it comes from the spec's `toolOverrides`, from a profile or from the server's own hints.
    #[schemars(extend("enum" = ["override", "profile", "server"]))]
    origin: &'static str,
    /// The name of that profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<String>,
    /// Whether the tool returns credentials or the like.
    sensitive: bool,
    /// Where the destinations of a call are found, in words for a person.
    destinations: Vec<String>,
    /// A call that has one of these arguments never passes by destination.
    reviewed: Vec<String>,
}

impl LabelView {
    fn of(label: &Label) -> Self {
        let profile = match &label.origin {
            LabelOrigin::Profile(name) => Some(name.clone()),
            LabelOrigin::Override | LabelOrigin::Server => None,
        };
        Self {
            origin: (&label.origin).into(),
            profile,
            sensitive: label.sensitive,
            destinations: label.described_destinations(),
            reviewed: label.reviewed_arguments(),
        }
    }
}

fn view(link: &Link, entry: &Entry, description_chars: usize) -> ToolView {
    let tool = &entry.tool;
    let full_description = entry.description();
    let fields = tool.approved.fields();
    let part = |key| fields.get(key).map(|json| raw(json.into()));
    ToolView {
        name: entry.name(Naming::Full).into(),
        server: link.name().into(),
        tool: tool.approved.name.clone(),
        title: fields.text("title").map(Into::into),
        description: clip(&full_description, description_chars),
        full_description,
        read_only: tool.label.read_only,
        label: LabelView::of(&tool.label),
        external: link.server().spec.trust == Trust::Untrusted,
        only_for_pages: !tool.approved.app.is_for_model,
        input_schema: part("inputSchema"),
        output_schema: part("outputSchema"),
        annotations: part("annotations"),
    }
}

pub async fn list(
    Bearer(gateway, auth): Bearer,
    Query(paging): Query<Paging>,
    Query(filter): Query<ToolFilter>,
) -> ApiResult<Json<Tools>> {
    let Some(toolset) = gateway.access.toolset(&auth.caller, filter.toolset.as_deref())? else {
        if filter.q.is_some() {
            return Err(Code::InvalidRequest.because("q searches a toolset: name one with toolset.").into());
        }
        let links = gateway.access.visible(&auth.caller, filter.server.as_deref()).await;
        let mut tools = Vec::new();
        for link in &links {
            tools.extend(link.catalog().iter().flat_map(|catalog| &catalog.tools).map(|tool| (link, tool.clone())));
        }
        tools.retain(|(_, tool)| filter.for_pages || tool.approved.app.is_for_model);
        let page =
            paging.page_of(PAGE_TOOLS, tools)?.map(|(link, tool)| view(link, &Entry::plain(tool), DESCRIPTION_CHARS));
        return Ok(Json(Tools { page, omitted: BTreeMap::new() }));
    };
    let tools = gateway.access.tools_by_server(&auth.caller, &toolset, filter.server.as_deref()).await;
    let (found, omitted) = match &filter.q {
        Some(query) => (tools.search(query, Naming::Full, usize::MAX).await.1, BTreeMap::new()),
        None => tools.listed(),
    };
    let chars = toolset.spec.budget.description_chars.map_or(DESCRIPTION_CHARS, |chars| chars as usize);
    Ok(Json(Tools { page: paging.page_of(PAGE_TOOLS, found)?.map(|(link, entry)| view(link, entry, chars)), omitted }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    /// An object, or a string that holds one.
    #[schemars(with = "Option<Value>", extend("type" = ["object", "string", "null"]))]
    arguments: Option<Raw>,
    /// Passed on to the server. It can name the conversation.
    #[serde(rename = "_meta")]
    #[schemars(with = "Option<Value>")]
    meta: Option<Raw>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallReply {
    /// At most 4,000 characters of the result, inside the label if the server is untrusted.
    text: String,
    truncated: bool,
    /// Where a toolset's budget has cut the text: how to get the rest from the tool `read_more`.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    is_error: bool,
    /// Whether the server is untrusted.
    external: bool,
    /// The whole MCP result, redacted and labelled.
    #[schemars(with = "Value", required)]
    result: Option<Raw>,
}

pub async fn call(
    Bearer(gateway, auth): Bearer,
    Extension(usage): Extension<Usage>,
    headers: HeaderMap,
    Path(Name { name }): Path<Name>,
    Query(ToolsetQuery { toolset }): Query<ToolsetQuery>,
    Body(request): Body<CallRequest>,
) -> ApiResult<SplicedJson<CallReply>> {
    let meta = Object::of(request.meta.as_deref().map(RawValue::get));
    let conversation = gateway.conversations.id_of(&auth.caller, &headers, &meta)?;
    let arguments = arguments_of(request.arguments.as_deref().map(RawValue::get))?;
    let answer =
        gateway.calls.call_tool(&auth, conversation, toolset.as_deref(), &name, &arguments, &meta.to_json()).await?;
    usage.hold_until_sent(reservation_of(&answer));
    let toolset = gateway.access.toolset(&auth.caller, toolset.as_deref()).unwrap_or_default();
    let budget = toolset.and_then(|toolset| toolset.spec.budget.result_chars);
    let (text, is_longer) = answer.text(budget.map_or(TEXT_CHARS, |chars| chars as usize));
    let truncated = answer.cut.as_ref().map_or(is_longer, |cut| cut.has_more);
    let note = answer.cut.as_ref().map(|cut| cut.note.clone());
    let result = answer.reply_for_program(|_| {}).unwrap_or_else(|error| {
        let message = Object::of(Some(&error)).text("message").unwrap_or_default().into_owned();
        let content = json!([{"type": "text", "text": message}]);
        format!(r#"{{"content":{content},"isError":true,"_meta":{{"dev.mcplane/serverError":{error}}}}}"#)
    });
    let reply =
        CallReply { text, truncated, note, is_error: answer.is_error, external: answer.is_untrusted(), result: None };
    Ok(SplicedJson::with(&reply, "result", &result))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewRequest {
    /// The application's name for what it is about to do.
    #[schemars(length(min = 1, max = MAX_WRITE_NAME_CHARS))]
    tool: String,
    #[schemars(with = "Option<Value>", extend("type" = ["object", "string", "null"]))]
    arguments: Option<Raw>,
}

#[derive(Serialize, JsonSchema)]
pub struct Reviewed {
    /// Always true: a write that may not go ahead is refused like a tool call.
    allowed: bool,
}

pub async fn review(
    Bearer(gateway, auth): Bearer,
    headers: HeaderMap,
    Body(request): Body<ReviewRequest>,
) -> ApiResult<Json<Reviewed>> {
    let conversation = gateway.conversations.id_of(&auth.caller, &headers, &Object::default())?;
    let arguments = arguments_of(request.arguments.as_deref().map(RawValue::get))?;
    gateway.calls.review(&auth, conversation, &request.tool, &arguments).await?;
    Ok(Json(Reviewed { allowed: true }))
}
