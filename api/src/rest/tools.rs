//! Tools for agents inside an application. What comes back goes straight to a model, so it has a budget.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::HeaderMap;
use mcplane_crds::server::Trust;
use mcplane_mcp::json::Object;
use mcplane_operator::catalog::{Naming, Tool};
use mcplane_operator::connection::Link;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Shared;
use super::extract::{Body, Name, Path, Query};
use super::page::{Page, Paging};
use crate::pipeline::{Call, Conversation, arguments_of};
use crate::problem::{Code, Result};
use crate::web::Auth;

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
    /// Whether its server is untrusted.
    external: bool,
    #[schemars(with = "Value")]
    input_schema: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    output_schema: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    annotations: Option<Raw>,
}

fn view((link, tool): (&Arc<Link>, Arc<Tool>)) -> ToolView {
    let fields = tool.shown.fields();
    let part = |key| fields.get(key).map(|json| raw(json.into()));
    let whole = fields.text("description").unwrap_or_default();
    let description = match whole.chars().nth(DESCRIPTION_CHARS) {
        Some(_) => whole.chars().take(DESCRIPTION_CHARS - 1).chain(['…']).collect(),
        None => whole.to_string(),
    };
    ToolView {
        name: tool.name(Naming::Full).into(),
        server: link.server().name().into(),
        tool: tool.shown.name.clone(),
        title: fields.text("title").map(Into::into),
        description,
        full_description: whole.into(),
        read_only: tool.read_only,
        external: link.server().spec.trust == Trust::Untrusted,
        input_schema: part("inputSchema"),
        output_schema: part("outputSchema"),
        annotations: part("annotations"),
    }
}

pub async fn list(
    State(gateway): Shared,
    auth: Auth,
    Query(paging): Query<Paging>,
    Query(filter): Query<ToolFilter>,
) -> Result<Json<Page<ToolView>>> {
    let links = gateway.visible(&auth.caller, filter.server.as_deref()).await;
    let mut tools = Vec::new();
    for link in &links {
        tools.extend(link.offer().iter().flat_map(|offer| &offer.tools).map(|tool| (link, tool.clone())));
    }
    Ok(Json(paging.page_of(PAGE_TOOLS, tools)?.map(view)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallRequest {
    /// An object, or a string that holds one.
    #[schemars(with = "Option<Value>")]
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
    is_error: bool,
    /// Whether the server is untrusted.
    external: bool,
    /// The whole MCP result, redacted and labelled.
    #[schemars(with = "Value")]
    result: Raw,
}

pub async fn call(
    State(gateway): Shared,
    auth: Auth,
    headers: HeaderMap,
    Path(Name { name }): Path<Name>,
    Body(request): Body<CallRequest>,
) -> Result<Json<CallReply>> {
    let meta = Object::of(request.meta.as_deref().map(RawValue::get));
    let conversation = Conversation::of(&auth.caller, &headers, &meta, &gateway.desired())?;
    let arguments = arguments_of(request.arguments.as_deref().map(RawValue::get))?;
    let answer = gateway.call_tool(&auth, &conversation, &name, &arguments, &meta.to_json()).await?;
    let (text, truncated) = answer.text(TEXT_CHARS);
    let result = answer.reply(|_| {}).unwrap_or_else(|error| {
        let message = Object::of(Some(&error)).text("message").unwrap_or_default().into_owned();
        let content = json!([{"type": "text", "text": message}]);
        format!(r#"{{"content":{content},"isError":true,"_meta":{{"dev.mcplane/serverError":{error}}}}}"#)
    });
    Ok(Json(CallReply {
        text,
        truncated,
        is_error: answer.is_error,
        external: answer.is_untrusted(),
        result: raw(result),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewRequest {
    /// The application's name for what it is about to do.
    tool: String,
    #[schemars(with = "Option<Value>")]
    arguments: Option<Raw>,
}

#[derive(Serialize, JsonSchema)]
pub struct Reviewed {
    /// Always true: a write that may not go ahead is refused like a tool call.
    allowed: bool,
}

pub async fn review(
    State(gateway): Shared,
    auth: Auth,
    headers: HeaderMap,
    Body(request): Body<ReviewRequest>,
) -> Result<Json<Reviewed>> {
    if !(1..=128).contains(&request.tool.len()) {
        return Err(Code::InvalidRequest.because("tool must have 1 to 128 bytes."));
    }
    let conversation = Conversation::of(&auth.caller, &headers, &Object::default(), &gateway.desired())?;
    let arguments = arguments_of(request.arguments.as_deref().map(RawValue::get))?;
    let call = Call {
        auth: &auth,
        conversation: &conversation,
        method: "review",
        server: "",
        name: &request.tool,
        naming: Naming::Own,
        arguments: &arguments,
        mirror: None,
    };
    gateway.review(&call).await.map(|()| Json(Reviewed { allowed: true }))
}
