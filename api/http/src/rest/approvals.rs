//! The queue of approvals.

use std::time::Duration;

use axum::Json;
use jiff::Timestamp;
use mcplane_decision::{
    Approval, ApprovalId, ApprovalKind, ApprovalState, ConversationId, Resolution, Scope, Subject, Taint,
};
use mcplane_gateway::{Auth, Code, Gateway};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::page::{Page, PageResult, Paging};
use super::tools::raw;
use crate::server::{ApiResult, Bearer, Body, Id, Path, Query};

const PAGE_APPROVALS: u32 = 100;
const MAX_WAIT: Duration = Duration::from_secs(300);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Approval")]
pub struct ApprovalView {
    id: ApprovalId,
    kind: ApprovalKind,
    state: ApprovalState,
    url: String,
    subject: Subject,
    conversation: ConversationId,
    /// Empty for a host application's own write.
    server: String,
    /// Where the data would go: a URL or a command line. Empty for an agent, unless it proposed it.
    destination: String,
    /// The server's own name for the tool, or the MCP method if it is not a tool call.
    tool: String,
    #[schemars(with = "serde_json::Value")]
    arguments: Box<RawValue>,
    /// For consent: the server's tools that never need review.
    exempt_tools: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tainted_by: Option<Taint>,
    /// The rule that asks for this review. It can be allowed for one call only.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_by: Option<Subject>,
    created_at: Timestamp,
    expires_at: Timestamp,
}

fn view(gateway: &Gateway, auth: &Auth, approval: Approval) -> ApprovalView {
    ApprovalView {
        url: gateway.site.approval_url(auth.host.as_ref(), &approval.id),
        id: approval.id,
        kind: approval.kind,
        state: approval.state,
        subject: approval.subject,
        conversation: approval.conversation,
        server: approval.server,
        destination: approval.destination,
        tool: approval.tool,
        arguments: raw(approval.arguments.to_string()),
        exempt_tools: approval.exempt_tools,
        tainted_by: approval.tainted_by,
        rule: approval.rule,
        scope: approval.scope,
        decided_by: approval.decided_by,
        created_at: approval.created_at,
        expires_at: approval.expires_at,
    }
}

pub async fn list(Bearer(gateway, auth): Bearer, Query(paging): Query<Paging>) -> PageResult<ApprovalView> {
    let start = paging.offset()?;
    let (pending, total) = gateway.approvals.pending(&auth.caller, start, paging.limit(PAGE_APPROVALS)?).await?;
    Ok(Json(Page::part(pending, start as usize, total).map(|approval| view(&gateway, &auth, approval))))
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Waiting")]
pub struct WaitQuery {
    /// How long to wait for a decision: seconds, or a length of time such as `2m`. At most five minutes are waited.
    wait: Option<String>,
}

pub async fn get(
    Bearer(gateway, auth): Bearer,
    Path(Id { id }): Path<Id>,
    Query(WaitQuery { wait }): Query<WaitQuery>,
) -> ApiResult<Json<ApprovalView>> {
    let text = wait.as_deref().unwrap_or("0");
    let invalid = |_| Code::InvalidRequest.because("wait must be seconds, or a length of time such as 30s.");
    let wait = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).map_err(invalid)?;
    Ok(Json(view(&gateway, &auth, gateway.approvals.wait(&auth.caller, &id, wait.min(MAX_WAIT)).await?)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Verdict")]
enum Decision {
    Allow,
    Deny,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DecisionRequest {
    decision: Decision,
    /// Defaults to `conversation` for consent, and to `call` for a review.
    scope: Option<Scope>,
}

pub async fn decide(
    Bearer(gateway, auth): Bearer,
    Path(Id { id }): Path<Id>,
    Body(request): Body<DecisionRequest>,
) -> ApiResult<Json<ApprovalView>> {
    let resolution = match request.decision {
        Decision::Allow => Resolution::Allow(request.scope),
        Decision::Deny => Resolution::Deny,
    };
    Ok(Json(view(&gateway, &auth, gateway.approvals.decide(&auth.caller, &id, resolution).await?)))
}
