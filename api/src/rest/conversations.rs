//! Conversations, and the grants that people have made.

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use mcplane_store::{Grant, Taint};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::extract::{Id, Path, Query};
use super::page::{Page, Paging};
use crate::gateway::Gateway;
use crate::identity::Caller;
use crate::pipeline::Conversation;
use crate::problem::Result;
use crate::web::Auth;

const PAGE_CONVERSATIONS: u32 = 100;

#[derive(Deserialize, JsonSchema)]
pub struct Whose {
    /// For admins: another subject than their own.
    subject: Option<String>,
}

impl Whose {
    fn one<'a>(&'a self, caller: &'a Caller) -> Result<&'a str> {
        caller.acting_on(self.subject.as_deref())
    }

    /// In a list, an admin who names nobody sees everybody.
    fn filter<'a>(&'a self, caller: &'a Caller) -> Result<Option<&'a str>> {
        if self.subject.is_some() { self.one(caller).map(Some) } else { Ok(caller.confined_to()) }
    }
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

async fn view(gateway: &Gateway, subject: &str, id: &str) -> Result<ConversationView> {
    let state = gateway.conversation(subject, &Conversation::existing(id)?).await?;
    let (consents, writes) = state.grants.into_iter().partition(|grant| grant.definition.is_empty());
    Ok(ConversationView {
        id: id.into(),
        subject: subject.into(),
        tainted: state.taint.is_some(),
        tainted_by: state.taint,
        consents,
        writes,
    })
}

pub async fn list(
    State(gateway): Shared,
    auth: Auth,
    Query(paging): Query<Paging>,
    Query(whose): Query<Whose>,
) -> Result<Json<Page<ConversationView>>> {
    let (start, limit) = (paging.position()?.unwrap_or(0u32), paging.limit(PAGE_CONVERSATIONS)?);
    let found = gateway.store.begin().await?.conversations(whose.filter(&auth.caller)?, start, limit + 1).await?;
    let mut items = Vec::new();
    for (subject, id) in found.iter().take(limit as usize) {
        items.push(view(&gateway, subject, id).await?);
    }
    Ok(Json(Page { total: None, next_cursor: (found.len() > items.len()).then(|| (start + limit).to_string()), items }))
}

pub async fn get(
    State(gateway): Shared,
    auth: Auth,
    Path(Id { id }): Path<Id>,
    Query(whose): Query<Whose>,
) -> Result<Json<ConversationView>> {
    view(&gateway, whose.one(&auth.caller)?, &id).await.map(Json)
}

pub async fn revoke(
    State(gateway): Shared,
    auth: Auth,
    Path(Id { id }): Path<Id>,
    Query(whose): Query<Whose>,
) -> Result<NoContent> {
    gateway
        .revoke_consent(&auth.caller, whose.one(&auth.caller)?, &Conversation::existing(&id)?)
        .await
        .map(|()| NoContent)
}

pub async fn clear_taint(
    State(gateway): Shared,
    auth: Auth,
    Path(Id { id }): Path<Id>,
    Query(whose): Query<Whose>,
) -> Result<NoContent> {
    gateway.clear_taint(&auth.caller, whose.one(&auth.caller)?, &Conversation::existing(&id)?).await.map(|()| NoContent)
}

pub async fn grants(
    State(gateway): Shared,
    auth: Auth,
    Query(paging): Query<Paging>,
    Query(whose): Query<Whose>,
) -> Result<Json<Page<Grant>>> {
    paging.page(gateway.standing_grants(whose.filter(&auth.caller)?).await?).map(Json)
}

pub async fn revoke_grant(State(gateway): Shared, auth: Auth, Path(Id { id }): Path<Id>) -> Result<NoContent> {
    gateway.revoke_grant(&auth.caller, &id).await.map(|()| NoContent)
}
