//! The consents and taint that conversations hold, and the grants that hold in all of them.

use askama::Template;
use axum::extract::State;
use http::Uri;
use mcplane_decision::{Conversation, Grant, GrantScope};
use mcplane_gateway::conversations::ConversationFilter;
use serde::Deserialize;

use super::filters;
use super::names::Names;
use super::page::{Form, Go, Page, Pager};
use super::session::Session;
use crate::server::ApiResult;
use crate::server::extract::{Query, Shared};

const PAGE_CONVERSATIONS: u32 = 25;
const MAX_STANDING_SHOWN: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
    skip: u32,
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

fn granted(grant: &Grant) -> String {
    match (grant.permission.tool(), &*grant.server) {
        (None, server) => server.into(),
        (Some(tool), "") => format!("{tool} without review"),
        (Some(tool), server) => format!("{tool} on {server} without review"),
    }
}

pub async fn list(
    State(gateway): Shared,
    session: Session,
    uri: Uri,
    Query(Search { q, skip }): Query<Search>,
) -> ApiResult<Page> {
    let text = q.trim();
    let size = PAGE_CONVERSATIONS as usize;
    let filter = ConversationFilter { subject: None, text, skip, limit: PAGE_CONVERSATIONS + 1 };
    let mut conversations = gateway.conversations.list(session.caller(), filter).await?;
    let pager = Pager::over(&uri, skip as usize, size, skip as usize + conversations.len());
    conversations.truncate(size);
    // Standing grants have a list of their own.
    conversations.iter_mut().for_each(|state| state.grants.retain(|grant| grant.scope != GrantScope::Always));

    let (mut standing, words) =
        (gateway.conversations.standing_grants(session.caller(), None).await?, text.to_lowercase());
    standing.retain(|grant| format!("{} {}", grant.subject, granted(grant)).to_lowercase().contains(&words));
    let more_standing = standing.len().saturating_sub(MAX_STANDING_SHOWN);
    let standing = standing.into_iter().rev().take(MAX_STANDING_SHOWN).collect();
    let names = Names::of(&gateway, session.caller());
    Ok(Page::new("Conversations", &Conversations { q, conversations, standing, more_standing, names, pager }))
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Action {
    Revoke { subject: String, id: String },
    Untaint { subject: String, id: String },
    Withdraw { grant: String },
}

pub async fn act(State(gateway): Shared, session: Session, Form(action): Form<Action>) -> ApiResult<Go> {
    let person = session.caller();
    match action {
        Action::Revoke { subject, id } => {
            gateway.conversations.revoke_consent(person, Some(&subject), &id).await?;
        }
        Action::Untaint { subject, id } => {
            gateway.conversations.clear_taint(person, Some(&subject), &id).await?;
        }
        Action::Withdraw { grant } => gateway.conversations.revoke_grant(person, &grant).await?,
    }
    Ok(Go::again())
}
