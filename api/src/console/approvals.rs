//! The inbox, and the page that an approval's link opens.

use askama::Template;
use axum::extract::State;
use jiff::Timestamp;
use mcplane_store::{Approval, ApprovalKind, ApprovalState, Scope};
use serde::Deserialize;

use super::page::{Form, Go, Page};
use super::session::Session;
use super::{Shared, filters};
use crate::approvals::Ruling;
use crate::card::Card;
use crate::problem::Result;
use crate::rest::extract::{Id, Path};

const MAX_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "card.html")]
pub struct CardView {
    approval: Approval,
    card: Card,
}

impl CardView {
    pub fn of(approval: Approval) -> Self {
        Self { card: Card::of(&approval), approval }
    }

    fn title(&self) -> &'static str {
        match self.approval.kind {
            ApprovalKind::ExternalTools => "Consent",
            ApprovalKind::WriteReview if self.approval.rule.is_some() => "Policy review",
            ApprovalKind::WriteReview => "Write review",
            ApprovalKind::Install => "Install",
        }
    }

    fn tone(&self) -> &'static str {
        if self.approval.kind == ApprovalKind::ExternalTools { "info" } else { "warn" }
    }

    fn granted(&self) -> &str {
        let chosen = self.card.scopes.iter().find(|(scope, _)| Some(*scope) == self.approval.scope);
        chosen.map_or("", |(_, words)| words)
    }
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox {
    pending: Vec<CardView>,
    more: usize,
}

pub async fn inbox(State(gateway): Shared, session: Session) -> Result<Page> {
    session.caller().require_writer()?;
    let ids = gateway.store.pending_approvals(session.caller().confined_to(), Timestamp::now()).await?;
    let mut pending = Vec::new();
    for id in ids.iter().take(MAX_SHOWN) {
        pending.push(CardView::of(gateway.approval(session.caller(), id).await?));
    }
    Ok(Page::new("Approvals", &Inbox { more: ids.len() - pending.len(), pending }))
}

#[derive(Template)]
#[template(path = "approval.html")]
struct ApprovalPage {
    card: CardView,
}

pub async fn show(State(gateway): Shared, session: Session, Path(Id { id }): Path<Id>) -> Result<Page> {
    let card = CardView::of(gateway.approval(session.caller(), &id).await?);
    Ok(Page::new(card.title(), &ApprovalPage { card }))
}

#[derive(Deserialize)]
#[serde(tag = "decision", rename_all = "lowercase")]
pub enum Answer {
    Allow { scope: Scope },
    Deny {},
}

pub async fn decide(
    State(gateway): Shared,
    session: Session,
    Path(Id { id }): Path<Id>,
    Form(answer): Form<Answer>,
) -> Result<Go> {
    let ruling = match answer {
        Answer::Allow { scope } => Ruling::Allow(Some(scope)),
        Answer::Deny {} => Ruling::Deny,
    };
    gateway.decide_approval(session.caller(), &id, ruling).await.map(|_| Go::again())
}
