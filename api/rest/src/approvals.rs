//! The queue of approvals.

use std::time::Duration;

use axum::Json;
use jiff::Timestamp;
use mcplane_decision::{ApprovalId, ApprovalState, Resolution, Scope, Subject};
use mcplane_gateway::approvals::ShownApproval;
use mcplane_gateway::card::CardData;
use mcplane_gateway::{Auth, Code, Gateway};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::{Page, PageResult, Paging};
use super::replies::PendingEvents;
use mcplane_http::server::{ApiResult, Bearer, Body, Id, Path, Query, pending_stream};

const PAGE_APPROVALS: u32 = 100;
const MAX_WAIT: Duration = Duration::from_secs(300);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Approval")]
pub struct ApprovalView {
    id: ApprovalId,
    state: ApprovalState,
    url: String,
    #[serde(flatten)]
    card: CardData,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_by: Option<Subject>,
    /// What has come of it, or why you cannot allow it, in whole sentences.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    note: String,
    /// Whether it is a denial that still holds, and that you may undo.
    #[serde(skip_serializing_if = "std::ops::Not::not", default)]
    can_undo: bool,
    created_at: Timestamp,
    expires_at: Timestamp,
}

fn view(gateway: &Gateway, auth: &Auth, approval: ShownApproval) -> ApprovalView {
    ApprovalView {
        url: gateway.site.approval_url(auth.host.as_ref(), &approval.id),
        card: CardData::from(&approval),
        id: approval.id.clone(),
        state: approval.state,
        scope: approval.scope,
        decided_by: approval.decided_by.clone(),
        note: approval.note.clone(),
        can_undo: approval.can_undo,
        created_at: approval.created_at,
        expires_at: approval.expires_at,
    }
}

pub async fn list(Bearer(gateway, auth): Bearer, Query(paging): Query<Paging>) -> PageResult<ApprovalView> {
    let start = paging.offset()?;
    let (pending, total) = gateway.approvals.pending(&auth.caller, start, paging.limit(PAGE_APPROVALS)?).await?;
    Ok(Json(Page::part(pending, start as usize, total).map(|approval| view(&gateway, &auth, approval))))
}

pub async fn watch(Bearer(gateway, auth): Bearer) -> ApiResult<PendingEvents> {
    Ok(PendingEvents(pending_stream(gateway.watchers.clone().watch(auth).await?)))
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
    tokio::select! {
        approval = gateway.approvals.wait(&auth.caller, &id, wait.min(MAX_WAIT)) => Ok(Json(view(&gateway, &auth, approval?))),
        problem = gateway.identity.clone().ended(auth.clone()) => Err(problem.into()),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Verdict")]
enum Decision {
    Allow,
    Deny,
    Undo,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DecisionRequest {
    /// `undo` takes a denial back.
    decision: Decision,
    /// One of the approval's `scopes`. Defaults to `conversation` for consent, and to `call` for a review.
    scope: Option<Scope>,
}

pub async fn decide(
    Bearer(gateway, auth): Bearer,
    Path(Id { id }): Path<Id>,
    Body(request): Body<DecisionRequest>,
) -> ApiResult<Json<ApprovalView>> {
    let approvals = &gateway.approvals;
    let approval = match request.decision {
        Decision::Allow => approvals.decide(&auth.caller, &id, Resolution::Allow(request.scope)).await?,
        Decision::Deny => approvals.decide(&auth.caller, &id, Resolution::Deny).await?,
        Decision::Undo => approvals.undo_denial(&auth.caller, &id).await?,
    };
    Ok(Json(view(&gateway, &auth, approval)))
}
