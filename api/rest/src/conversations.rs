//! Conversations, and the grants that people have made.

use axum::Json;
use axum::response::NoContent;
use jiff::Timestamp;
use mcplane_crds::destination::DestinationKind;
use mcplane_decision::{Access, Conversation, ConversationId, Grant, GrantId, Permission, Subject, Taint};
use mcplane_gateway::Code;
use mcplane_gateway::conversations::ConversationFilter;
use mcplane_gateway::hook_reports::HookReport;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::{Page, PageResult, Paging};
use mcplane_http::server::{ApiResult, Bearer, Body, Id, Path, Query};

const PAGE_CONVERSATIONS: u32 = 100;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Whose")]
pub struct SubjectQuery {
    /// For admins: another subject than their own.
    #[schemars(length(min = 1))]
    pub(super) subject: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Conversation")]
pub struct ConversationView {
    id: ConversationId,
    subject: Subject,
    /// What the client calls itself. This and the next two are known for a conversation of `mcplane connect`.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    client: String,
    /// The folder that its agent works in.
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<String>,
    /// When it last made a call, to a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    active_at: Option<Timestamp>,
    /// Whether a taint holds here: its own, or that of a credential.
    tainted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tainted_by: Option<Taint>,
    /// Whether it has read sensitive data.
    sensitive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    sensitive_by: Option<Taint>,
    /// The servers that a person has allowed, here or always. Those that a policy grants are not listed.
    consents: Vec<GrantView>,
    /// The servers that a policy lets it use.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    policy_consents: Vec<String>,
    /// In words, the servers that stay open to it when its consent is revoked.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    lasting_consent: String,
    /// The tools that a person has exempted from review, here or always.
    writes: Vec<GrantView>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Grant")]
pub struct GrantView {
    id: GrantId,
    subject: Subject,
    /// Absent for a grant that holds in every conversation.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    conversation: String,
    server: String,
    /// The tool that needs no review. Absent for consent to the server, and for a destination.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    tool: String,
    /// The host, the folder or the name that is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    destination: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    destination_kind: Option<DestinationKind>,
    /// What is allowed at the destination. `write` includes reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    access: Option<Access>,
    granted_by: Subject,
    granted_at: Timestamp,
}

fn grant_view(Grant { id, subject, scope, server, permission, granted_by, granted_at, .. }: Grant) -> GrantView {
    let conversation = scope.conversation().map(ToString::to_string).unwrap_or_default();
    let tool = permission.tool().unwrap_or_default().into();
    let (destination, destination_kind, access) = match permission {
        Permission::Destination(allowed, access) => (Some(allowed.value), Some(allowed.kind), Some(access)),
        Permission::Consent | Permission::Write { .. } => (None, None, None),
    };
    GrantView { id, subject, conversation, server, tool, destination, destination_kind, access, granted_by, granted_at }
}

fn view(conversation: Conversation) -> ConversationView {
    let lasting_consent = conversation.lasting_consent();
    let Conversation { subject, id, taint, sensitive, grants, policy_consents, details } = conversation;
    let (consents, writes) = grants.into_iter().map(grant_view).partition(|grant| grant.tool.is_empty());
    ConversationView {
        id,
        subject,
        client: details.as_ref().map(|details| details.client.clone()).unwrap_or_default(),
        active_at: details.as_ref().map(|details| details.active_at),
        project: details.and_then(|details| details.project),
        tainted: taint.is_some(),
        tainted_by: taint,
        sensitive: sensitive.is_some(),
        sensitive_by: sensitive,
        consents,
        policy_consents,
        lasting_consent,
        writes,
    }
}

pub async fn list(
    Bearer(gateway, auth): Bearer,
    Query(paging): Query<Paging>,
    Query(query): Query<SubjectQuery>,
) -> PageResult<ConversationView> {
    let start = paging.offset()?;
    let limit = paging.limit(PAGE_CONVERSATIONS)?;
    let filter = ConversationFilter { subject: query.subject.as_deref(), text: "", skip: start, limit: limit + 1 };
    let found = gateway.conversations.list(&auth.caller, filter).await?;
    let next_cursor = (found.len() > limit as usize).then(|| (start + limit).to_string());
    Ok(Json(Page { total: None, next_cursor, items: found.into_iter().take(limit as usize).map(view).collect() }))
}

pub async fn get(
    Bearer(gateway, auth): Bearer,
    Path(Id { id }): Path<Id>,
    Query(query): Query<SubjectQuery>,
) -> ApiResult<Json<ConversationView>> {
    Ok(Json(gateway.conversations.get(&auth.caller, query.subject.as_deref(), &id).await.map(view)?))
}

pub async fn revoke(
    Bearer(gateway, auth): Bearer,
    Path(Id { id }): Path<Id>,
    Query(query): Query<SubjectQuery>,
) -> ApiResult<NoContent> {
    gateway.conversations.revoke_consent(&auth.caller, query.subject.as_deref(), &id).await?;
    Ok(NoContent)
}

pub async fn report(
    Bearer(gateway, auth): Bearer,
    Path(Id { id }): Path<Id>,
    Body(report): Body<HookReport>,
) -> ApiResult<NoContent> {
    gateway.conversations.take_report(&auth.caller, &id, &report).await?;
    Ok(NoContent)
}

pub async fn clear_taint(
    Bearer(gateway, auth): Bearer,
    Path(Id { id }): Path<Id>,
    Query(query): Query<SubjectQuery>,
) -> ApiResult<NoContent> {
    gateway.conversations.clear_taint(&auth.caller, query.subject.as_deref(), &id).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Age")]
pub struct Cutoff {
    /// Those tainted before this time are forgotten.
    #[schemars(required)]
    before: Option<Timestamp>,
}

pub async fn forget(
    Bearer(gateway, auth): Bearer,
    Query(Cutoff { before }): Query<Cutoff>,
    Query(query): Query<SubjectQuery>,
) -> ApiResult<NoContent> {
    auth.caller.require_person()?;
    let before = before.ok_or_else(|| Code::InvalidRequest.because("Give ?before=, such as 2026-01-01T00:00:00Z."))?;
    gateway.conversations.forget(&auth.caller, query.subject.as_deref(), before).await?;
    Ok(NoContent)
}

pub async fn grants(
    Bearer(gateway, auth): Bearer,
    Query(paging): Query<Paging>,
    Query(query): Query<SubjectQuery>,
) -> PageResult<GrantView> {
    let grants = gateway.conversations.standing_grants(&auth.caller, query.subject.as_deref()).await?;
    Ok(Json(paging.page(grants)?.map(grant_view)))
}

pub async fn revoke_grant(Bearer(gateway, auth): Bearer, Path(Id { id }): Path<Id>) -> ApiResult<NoContent> {
    gateway.conversations.revoke_grant(&auth.caller, &id).await?;
    Ok(NoContent)
}
