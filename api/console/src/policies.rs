//! Policies and toolsets, and why a call would be allowed or refused.

use std::sync::Arc;

use askama::Template;
use axum::response::Html;
use kube::api::ObjectMeta;
use mcplane_crds::{ConfigStatus, McpPolicy, McpToolset, origin};
use mcplane_decision::audit::AuditDecision;
use mcplane_gateway::Code;
use mcplane_gateway::explain::Explanation;
use mcplane_gateway::identity::Token;
use mcplane_gateway::servers::ServerView;
use serde_json::json;

use super::{Admin, Fields, Form, Page, filters, render, yaml};
use mcplane_http::server::ApiResult;

#[derive(Template)]
#[template(path = "policies.html")]
struct Policies {
    servers: Vec<ServerView>,
    policies: Vec<(String, McpPolicy)>,
    toolsets: Vec<(String, McpToolset)>,
    tokens: Vec<Arc<Token>>,
    url: String,
}

fn place(metadata: &ObjectMeta) -> &str {
    origin::file(metadata).or(metadata.namespace.as_deref()).unwrap_or_default()
}

/// What keeps a policy or a toolset from being ready.
fn fault(status: Option<&ConfigStatus>) -> Option<&str> {
    let ready = status?.ready()?;
    (ready.status != "True").then_some(&ready.message)
}

pub async fn list(Admin(gateway, auth): Admin) -> ApiResult<Page> {
    let url = gateway.site.base_url(auth.host.as_ref());
    let (servers, _) = gateway.servers.list(&auth.caller, 0, usize::MAX)?;
    let policies = gateway.admin.policies(&auth.caller)?;
    let toolsets = gateway.admin.toolsets(&auth.caller)?;
    let tokens = gateway.identity.tokens(&auth.caller)?;
    Ok(Page::new("Policies", &Policies { servers, policies, toolsets, tokens, url }))
}

#[derive(Template)]
#[template(path = "explanation.html")]
struct ExplanationView {
    explanation: Explanation,
}

pub async fn explain(Admin(gateway, auth): Admin, Form(fields): Form<Fields>) -> ApiResult<Html<String>> {
    let token = if fields.filled("subject").is_some() { None } else { fields.filled("token") };
    let request = json!({
        "server": fields.filled("server"),
        "tool": fields.get("tool"),
        "arguments": fields.filled("arguments"),
        "tokenId": token,
        "subject": fields.filled("subject"),
        "groups": fields.lines("groups"),
        "toolset": fields.filled("toolset"),
        "conversation": fields.filled("conversation"),
    });
    let request = serde_json::from_str(&request.to_string());
    let request = request.map_err(|error| Code::InvalidRequest.because(format!("The form is not valid: {error}.")))?;
    Ok(render(&ExplanationView { explanation: gateway.explainer.explain(&auth.caller, &request).await? }))
}
