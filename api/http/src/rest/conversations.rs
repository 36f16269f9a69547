//! Conversations, and the grants that people have made.

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use jiff::Timestamp;
use mcplane_gateway::problem::Code;
use mcplane_gateway::records::{ConversationFilter, ConversationState, Grant, Taint};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::{Page, Paging};
use crate::server::extract::{Id, Path, Query, Shared};
use crate::server::{ApiResult, Bearer};

const PAGE_CONVERSATIONS: u32 = 100;

#[derive(Deserialize, JsonSchema)]
pub struct Whose {
    /// For admins: another subject than their own.
    #[schemars(length(min = 1))]
    pub(super) subject: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Conversation")]
pub struct ConversationView {
    id: String,
    subject: String,
    tainted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tainted_by: Option<Taint>,
    /// The servers that a person has allowed, here or always. Those that a policy grants are not listed.
    consents: Vec<Grant>,
    /// The tools that a person has exempted from review, here or always.
    writes: Vec<Grant>,
}

fn view(ConversationState { subject, id, taint, grants }: ConversationState) -> ConversationView {
    let (consents, writes) = grants.into_iter().partition(|grant| grant.definition.is_empty());
    ConversationView { id, subject, tainted: taint.is_some(), tainted_by: taint, consents, writes }
}

pub async fn list(
    State(gateway): Shared,
    auth: Bearer,
    Query(paging): Query<Paging>,
    Query(whose): Query<Whose>,
) -> ApiResult<Json<Page<ConversationView>>> {
    let (start, limit) = (paging.offset()?, paging.limit(PAGE_CONVERSATIONS)?);
    let filter = ConversationFilter { subject: whose.subject.as_deref(), text: "", skip: start, limit: limit + 1 };
    let found = gateway.conversations.list(&auth.caller, filter).await?;
    let next_cursor = (found.len() > limit as usize).then(|| (start + limit).to_string());
    Ok(Json(Page { total: None, next_cursor, items: found.into_iter().take(limit as usize).map(view).collect() }))
}

pub async fn get(
    State(gateway): Shared,
    auth: Bearer,
    Path(Id { id }): Path<Id>,
    Query(whose): Query<Whose>,
) -> ApiResult<Json<ConversationView>> {
    Ok(Json(gateway.conversations.get(&auth.caller, whose.subject.as_deref(), &id).await.map(view)?))
}

pub async fn revoke(
    State(gateway): Shared,
    auth: Bearer,
    Path(Id { id }): Path<Id>,
    Query(whose): Query<Whose>,
) -> ApiResult<NoContent> {
    gateway.conversations.revoke_consent(&auth.caller, whose.subject.as_deref(), &id).await?;
    Ok(NoContent)
}

pub async fn clear_taint(
    State(gateway): Shared,
    auth: Bearer,
    Path(Id { id }): Path<Id>,
    Query(whose): Query<Whose>,
) -> ApiResult<NoContent> {
    gateway.conversations.clear_taint(&auth.caller, whose.subject.as_deref(), &id).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
pub struct Age {
    /// Those tainted before this time are forgotten.
    #[schemars(required)]
    before: Option<Timestamp>,
}

pub async fn forget(
    State(gateway): Shared,
    auth: Bearer,
    Query(Age { before }): Query<Age>,
    Query(whose): Query<Whose>,
) -> ApiResult<NoContent> {
    auth.caller.require_person()?;
    let before = before.ok_or_else(|| Code::InvalidRequest.because("Give ?before=, such as 2026-01-01T00:00:00Z."))?;
    gateway.conversations.forget(&auth.caller, whose.subject.as_deref(), before).await?;
    Ok(NoContent)
}

pub async fn grants(
    State(gateway): Shared,
    auth: Bearer,
    Query(paging): Query<Paging>,
    Query(whose): Query<Whose>,
) -> ApiResult<Json<Page<Grant>>> {
    Ok(Json(paging.page(gateway.conversations.standing_grants(&auth.caller, whose.subject.as_deref()).await?)?))
}

pub async fn revoke_grant(State(gateway): Shared, auth: Bearer, Path(Id { id }): Path<Id>) -> ApiResult<NoContent> {
    gateway.conversations.revoke_grant(&auth.caller, &id).await?;
    Ok(NoContent)
}
