//! What has happened: the audit trail, and the consents and taint that conversations hold.

use askama::Template;
use axum::extract::State;
use http::Uri;
use jiff::{SignedDuration, Timestamp};
use mcplane_store::{AuditEntry, AuditFilter, Decision, Event, Grant};
use serde::Deserialize;

use super::page::{Form, Go, Page, Pager};
use super::session::Session;
use super::traffic::Traffic;
use super::{Shared, filters};
use crate::approvals::ConversationState;
use crate::audit::confine;
use crate::pipeline::Conversation;
use crate::problem::Result;
use crate::rest::extract::Query;

const PAGE_ENTRIES: usize = 50;
/// The most entries that the charts are made from, so that their cost does not grow with the trail.
const CHARTED_ENTRIES: usize = 3000;
const PAGE_CONVERSATIONS: u32 = 25;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Window {
    /// Only entries older than the one with this id.
    before: Option<i64>,
    hours: Option<u16>,
}

#[derive(Template)]
#[template(path = "activity.html")]
struct Activity {
    filter: AuditFilter,
    hours: Option<u16>,
    is_admin: bool,
    traffic: Option<Traffic>,
    entries: Vec<AuditEntry>,
    pager: Pager,
}

/// An entry's badge: its words and its tone.
fn verdict(entry: &AuditEntry) -> (&str, &'static str) {
    match (entry.event, entry.decision, entry.details.outcome.as_deref()) {
        (Event::Config | Event::Server, ..) => ("change", "plain"),
        (_, Decision::Ask, _) => ("asked", "warn"),
        (_, Decision::Deny, _) => ("denied", "bad"),
        (_, Decision::Allow, None) => ("allowed", "info"),
        (_, Decision::Allow, Some("ok")) => ("ok", "good"),
        (_, Decision::Allow, Some(outcome)) => (outcome, "bad"),
    }
}

pub async fn trail(
    State(gateway): Shared,
    session: Session,
    uri: Uri,
    Query(filter): Query<AuditFilter>,
    Query(Window { before, hours }): Query<Window>,
) -> Result<Page> {
    let (mut filter, now) = (confine(filter, session.caller())?, Timestamp::now());
    filter.since = hours.map(|hours| now - SignedDuration::from_hours(hours.into())).or(filter.since);
    gateway.audit.flush().await;
    let limit = if before.is_some() { PAGE_ENTRIES + 1 } else { CHARTED_ENTRIES };
    let mut entries = gateway.store.audit(&filter, before.unwrap_or(i64::MAX), false, limit as u32).await?;
    let traffic = before.is_none().then(|| Traffic::of(&entries, entries.len() < limit, now));
    let last = entries.get(PAGE_ENTRIES - 1).filter(|_| entries.len() > PAGE_ENTRIES).and_then(|last| last.id);
    entries.truncate(PAGE_ENTRIES);
    let (pager, is_admin) = (Pager::through_time(&uri, before.is_some(), last), session.caller().is_admin());
    Ok(Page::new("Activity", &Activity { filter, hours, is_admin, traffic, entries, pager }))
}

struct Held {
    subject: String,
    id: String,
    state: ConversationState,
}

impl Held {
    /// Standing grants have a list of their own.
    fn grants(&self) -> Vec<&Grant> {
        self.state.grants.iter().filter(|grant| !grant.conversation.is_empty()).collect()
    }
}

#[derive(Template)]
#[template(path = "conversations.html")]
struct Conversations {
    conversations: Vec<Held>,
    standing: Vec<Grant>,
    pager: Pager,
}

#[derive(Deserialize)]
pub struct Skip {
    #[serde(default)]
    skip: u32,
}

pub async fn conversations(
    State(gateway): Shared,
    session: Session,
    uri: Uri,
    Query(Skip { skip }): Query<Skip>,
) -> Result<Page> {
    let whose = session.caller().confined_to();
    let found = gateway.store.begin().await?.conversations(whose, skip, PAGE_CONVERSATIONS + 1).await?;
    let pager = Pager::over(&uri, skip as usize, PAGE_CONVERSATIONS as usize, skip as usize + found.len());
    let mut conversations = Vec::new();
    for (subject, id) in found.into_iter().take(PAGE_CONVERSATIONS as usize) {
        let state = gateway.conversation(&subject, &Conversation::existing(&id)?).await?;
        conversations.push(Held { subject, id, state });
    }
    let standing = gateway.standing_grants(whose).await?;
    Ok(Page::new("Conversations", &Conversations { conversations, standing, pager }))
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Action {
    Revoke { subject: String, id: String },
    Untaint { subject: String, id: String },
    Withdraw { grant: String },
}

pub async fn act(State(gateway): Shared, session: Session, Form(action): Form<Action>) -> Result<Go> {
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
