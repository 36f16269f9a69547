//! The consents and taint that conversations hold, and the grants that hold in all of them.

use askama::Template;
use axum::extract::State;
use http::Uri;
use mcplane_gateway::pipeline::Conversation;
use mcplane_gateway::records::{ConversationFilter, ConversationState, Grant};
use serde::Deserialize;

use super::names::Names;
use super::page::{Form, Go, Page, Pager};
use super::session::Session;
use super::{Shared, filters};
use crate::server::ApiResult;
use crate::server::extract::Query;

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
    conversations: Vec<ConversationState>,
    /// The newest first.
    standing: Vec<Grant>,
    more_standing: usize,
    names: Names,
    pager: Pager,
}

fn granted(grant: &Grant) -> String {
    match (&*grant.tool, &*grant.server) {
        ("", server) => server.into(),
        (tool, "") => format!("{tool} without review"),
        (tool, server) => format!("{tool} on {server} without review"),
    }
}

pub async fn list(
    State(gateway): Shared,
    session: Session,
    uri: Uri,
    Query(Search { q, skip }): Query<Search>,
) -> ApiResult<Page> {
    let (subject, text, size) = (session.caller().confined_to(), q.trim(), PAGE_CONVERSATIONS as usize);
    let filter = ConversationFilter { subject, text, skip, limit: PAGE_CONVERSATIONS + 1 };
    let mut conversations = gateway.conversations(filter).await?;
    let pager = Pager::over(&uri, skip as usize, size, skip as usize + conversations.len());
    conversations.truncate(size);
    // Standing grants have a list of their own.
    conversations.iter_mut().for_each(|state| state.grants.retain(|grant| !grant.conversation.is_empty()));

    let (mut standing, words) = (gateway.store.standing_grants(subject).await?, text.to_lowercase());
    standing.retain(|grant| format!("{} {}", grant.subject, granted(grant)).to_lowercase().contains(&words));
    let more_standing = standing.len().saturating_sub(MAX_STANDING_SHOWN);
    let standing = standing.into_iter().rev().take(MAX_STANDING_SHOWN).collect();
    let names = Names::of(&gateway);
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
            gateway.revoke_consent(person, person.acting_on(Some(&subject))?, &Conversation::existing(&id)?).await?;
        }
        Action::Untaint { subject, id } => {
            gateway.clear_taint(person, person.acting_on(Some(&subject))?, &Conversation::existing(&id)?).await?;
        }
        Action::Withdraw { grant } => gateway.revoke_grant(person, &grant).await?,
    }
    Ok(Go::again())
}
