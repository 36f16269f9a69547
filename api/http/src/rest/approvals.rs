//! The queue of approvals.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use mcplane_decision::{
    Approval, ApprovalId, ApprovalKind, ApprovalState, ConversationId, Resolution, Scope, Subject, Taint,
};
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::identity::Auth;
use mcplane_gateway::problem::Code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::page::{Page, Paging};
use super::tools::raw;
use crate::server::extract::{Body, Id, Path, Query, Shared};
use crate::server::{ApiResult, Bearer};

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

pub async fn list(
    State(gateway): Shared,
    auth: Bearer,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<Page<ApprovalView>>> {
    let start = paging.offset()?;
    let (pending, total) = gateway.approvals.pending(&auth.caller, start, paging.limit(PAGE_APPROVALS)?).await?;
    Ok(Json(Page::part(pending, start as usize, total).map(|approval| view(&gateway, &auth, approval))))
}

#[derive(Deserialize, JsonSchema)]
pub struct Waiting {
    /// How long to wait for a decision: seconds, or a length of time such as `2m`. At most five minutes are waited.
    wait: Option<String>,
}

pub async fn get(
    State(gateway): Shared,
    auth: Bearer,
    Path(Id { id }): Path<Id>,
    Query(Waiting { wait }): Query<Waiting>,
) -> ApiResult<Json<ApprovalView>> {
    let wait = wait.map_or(Ok(Duration::ZERO), |text| {
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text))
    });
    let wait =
        wait.map_err(|_| Code::InvalidRequest.because("wait must be seconds, or a length of time such as 30s."))?;
    Ok(Json(view(&gateway, &auth, gateway.approvals.wait(&auth.caller, &id, wait.min(MAX_WAIT)).await?)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Allow,
    Deny,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DecisionRequest {
    decision: Verdict,
    /// Defaults to `conversation` for consent, and to `call` for a review.
    scope: Option<Scope>,
}

pub async fn decide(
    State(gateway): Shared,
    auth: Bearer,
    Path(Id { id }): Path<Id>,
    Body(request): Body<DecisionRequest>,
) -> ApiResult<Json<ApprovalView>> {
    let resolution = match request.decision {
        Verdict::Allow => Resolution::Allow(request.scope),
        Verdict::Deny => Resolution::Deny,
    };
    Ok(Json(view(&gateway, &auth, gateway.approvals.decide(&auth.caller, &id, resolution).await?)))
}
