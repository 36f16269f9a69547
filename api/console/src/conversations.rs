//! The consents and taint that conversations hold, and the grants that hold in all of them.

use std::collections::HashMap;

use askama::Template;
use mcplane_decision::{Access, Conversation, ConversationId, Grant, Permission};
use mcplane_gateway::conversations::{ConversationFilter, title};
use mcplane_gateway::{Caller, Gateway};
use serde::Deserialize;

use super::{Form, Navigate, Page, Pager, Paging, Person, filters};
use mcplane_http::server::{ApiResult, Query};

const PAGE_CONVERSATIONS: u32 = 25;
const MAX_STANDING_SHOWN: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
}

#[derive(Template)]
#[template(path = "conversations.html")]
struct Conversations {
    q: String,
    conversations: Vec<Conversation>,
    /// The newest first.
    standing: Vec<Grant>,
    more_standing: usize,
    names: Names,
    pager: Pager,
}

pub fn granted(grant: &Grant) -> String {
    match (&grant.permission, &*grant.server) {
        (Permission::Consent, server) => server.into(),
        (Permission::Write { tool, .. }, "") => format!("{tool} without review"),
        (Permission::Write { tool, .. }, server) => format!("{tool} on {server} without review"),
        (Permission::Destination(allowed, Access::Read), server) => format!("Reads at {} by {server}", allowed.value),
        (Permission::Destination(allowed, Access::Write), server) => format!("Writes to {} by {server}", allowed.value),
    }
}

pub async fn list(Person(gateway, auth): Person, paging: Paging, Query(search): Query<Search>) -> ApiResult<Page> {
    let text = search.q.trim();
    let size = PAGE_CONVERSATIONS as usize;
    let skip = paging.skip.try_into().unwrap_or(u32::MAX);
    let filter = ConversationFilter { subject: None, text, skip, limit: PAGE_CONVERSATIONS + 1 };
    let mut conversations = gateway.conversations.list(&auth.caller, filter).await?;
    let pager = paging.pager(size, skip as usize + conversations.len());
    conversations.truncate(size);

    let mut standing = gateway.conversations.standing_grants(&auth.caller, None).await?;
    let words = text.to_lowercase();
    standing.retain(|grant| format!("{} {}", grant.subject, granted(grant)).to_lowercase().contains(&words));
    let more_standing = standing.len().saturating_sub(MAX_STANDING_SHOWN);
    let standing = standing.into_iter().rev().take(MAX_STANDING_SHOWN).collect();
    let names = Names::of(&gateway, &auth.caller);
    Ok(Page::new("Conversations", &Conversations { q: search.q, conversations, standing, more_standing, names, pager }))
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Action {
    Revoke { subject: String, id: String },
    Untaint { subject: String, id: String },
    Withdraw { grant: String },
}

pub async fn act(Person(gateway, auth): Person, Form(action): Form<Action>) -> ApiResult<Navigate> {
    let conversations = &gateway.conversations;
    match action {
        Action::Revoke { subject, id } => conversations.revoke_consent(&auth.caller, Some(&subject), &id).await?,
        Action::Untaint { subject, id } => conversations.clear_taint(&auth.caller, Some(&subject), &id).await?,
        Action::Withdraw { grant } => conversations.revoke_grant(&auth.caller, &grant).await?,
    }
    Ok(Navigate::reload())
}

/// Each token's name, by its id. A conversation that stands for a token is shown under that name.
pub struct Names(HashMap<String, String>);

impl Names {
    pub fn of(gateway: &Gateway, caller: &Caller) -> Self {
        Self(gateway.identity.token_names(caller))
    }

    pub fn conversation(&self, id: &str) -> String {
        let name = ConversationId::new(id).credential().and_then(|credential| self.0.get(credential));
        name.map_or(id.into(), |name| title(name))
    }
}
