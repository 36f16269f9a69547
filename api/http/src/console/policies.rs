//! Policies and toolsets, and why a call would be allowed or refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::response::Html;
use kube::api::ObjectMeta;
use mcplane_crds::{McpPolicy, McpToolset, origin};
use mcplane_decision::audit::AuditDecision;
use mcplane_gateway::explain::Explanation;
use mcplane_gateway::identity::Token;
use mcplane_gateway::problem::Code;
use mcplane_gateway::servers::ServerView;
use mcplane_plan::desired::Key;
use serde_json::json;

use super::filters;
use super::page::{Fields, Form, Page, render, yaml};
use super::session::AdminSession;
use crate::server::ApiResult;
use crate::server::extract::Shared;

#[derive(Template)]
#[template(path = "policies.html")]
struct Policies {
    servers: Vec<ServerView>,
    policies: BTreeMap<Key, Arc<McpPolicy>>,
    toolsets: BTreeMap<Key, Arc<McpToolset>>,
    tokens: Vec<Arc<Token>>,
    url: String,
}

fn place(metadata: &ObjectMeta) -> &str {
    origin::file(metadata).or(metadata.namespace.as_deref()).unwrap_or_default()
}

pub async fn list(State(gateway): Shared, AdminSession(session): AdminSession) -> ApiResult<Page> {
    let url = gateway.site.base_url(session.auth.host.as_ref());
    let (servers, _) = gateway.servers.list(session.caller(), 0, usize::MAX)?;
    let policies = gateway.admin.policies(session.caller())?;
    let toolsets = gateway.admin.toolsets(session.caller())?;
    let tokens = gateway.identity.tokens(session.caller())?;
    Ok(Page::new("Policies", &Policies { servers, policies, toolsets, tokens, url }))
}

#[derive(Template)]
#[template(path = "explanation.html")]
struct Answer {
    explanation: Explanation,
}

pub async fn explain(
    State(gateway): Shared,
    AdminSession(session): AdminSession,
    Form(fields): Form<Fields>,
) -> ApiResult<Html<String>> {
    let given = |name| Some(fields.get(name)).filter(|value| !value.is_empty());
    let inquiry = json!({
        "server": given("server"),
        "tool": fields.get("tool"),
        "arguments": given("arguments"),
        "tokenId": given("token").filter(|_| given("subject").is_none()),
        "subject": given("subject"),
        "groups": fields.lines("groups"),
        "toolset": given("toolset"),
        "conversation": given("conversation"),
    });
    let inquiry = serde_json::from_str(&inquiry.to_string());
    let inquiry = inquiry.map_err(|error| Code::InvalidRequest.because(format!("The form is not valid: {error}.")))?;
    Ok(render(&Answer { explanation: gateway.explainer.explain(session.caller(), &inquiry).await? }))
}
