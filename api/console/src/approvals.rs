//! The inbox, and the page that an approval's link opens.

use askama::Template;
use axum::response::Response;
use mcplane_decision::{Approval, ApprovalKind, ApprovalState, Resolution, Scope};
use mcplane_gateway::approvals::ShownApproval;
use mcplane_gateway::card::{Card, CardData};
use mcplane_gateway::escape;
use serde::Deserialize;

use super::{Form, Navigate, Page, Pager, Paging, Person, filters};
use mcplane_http::server::{ApiResult, Path, pending_stream};

const PAGE_APPROVALS: u32 = 25;
/// Longer arguments scroll in a box, so that the buttons stay in reach.
const MAX_UNBOUNDED_BYTES: usize = 3000;
const MAX_UNBOUNDED_LINES: usize = 40;

#[derive(Template)]
#[template(path = "card.html")]
pub struct CardView {
    approval: ShownApproval,
    card: Card,
}

fn title(approval: &Approval) -> &'static str {
    match approval.kind {
        ApprovalKind::ExternalTools => "Consent",
        ApprovalKind::WriteReview if approval.rule.is_some() => "Policy review",
        ApprovalKind::WriteReview if approval.is_read => "Read review",
        ApprovalKind::WriteReview => "Write review",
        ApprovalKind::Install => "Install",
    }
}

fn tone(approval: &Approval) -> &'static str {
    if approval.kind == ApprovalKind::ExternalTools { "info" } else { "warn" }
}

fn question(approval: &Approval) -> String {
    CardData::from(approval).question()
}

impl CardView {
    pub fn of(approval: ShownApproval) -> Self {
        Self { card: Card::of(&approval), approval }
    }

    fn hides_characters(&self) -> bool {
        escape::split_escapes(&self.card.arguments).any(|piece| piece.starts_with("\\u"))
    }

    fn is_long(&self) -> bool {
        let arguments = &self.card.arguments;
        arguments.len() > MAX_UNBOUNDED_BYTES
            || arguments.lines().count() + arguments.matches("\\n").count() > MAX_UNBOUNDED_LINES
    }

    fn granted(&self) -> &str {
        let chosen = self.card.scopes.iter().find(|(scope, _)| Some(*scope) == self.approval.scope);
        chosen.map_or("", |(_, words)| words)
    }
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox {
    pending: Vec<ShownApproval>,
    pager: Pager,
}

pub async fn inbox(Person(gateway, auth): Person, paging: Paging) -> ApiResult<Page> {
    auth.caller.require_writer()?;
    let skip = paging.skip.try_into().unwrap_or(u32::MAX);
    let (pending, total) = gateway.approvals.pending(&auth.caller, skip, PAGE_APPROVALS).await?;
    let pager = paging.pager(PAGE_APPROVALS as usize, total);
    Ok(Page::new("Approvals", &Inbox { pending, pager }))
}

pub async fn watch(Person(gateway, auth): Person) -> ApiResult<Response> {
    Ok(pending_stream(gateway.watchers.clone().watch(auth).await?))
}

#[derive(Template)]
#[template(path = "approval.html")]
struct ApprovalPage {
    card: CardView,
    /// What to decide after this one.
    next: Option<ShownApproval>,
}

pub async fn show(Person(gateway, auth): Person, Path(id): Path<String>) -> ApiResult<Page> {
    let card = CardView::of(gateway.approvals.get(&auth.caller, &id).await?);
    let next = match card.approval.state {
        ApprovalState::Pending => None,
        _ => gateway.approvals.pending(&auth.caller, 0, 1).await?.0.pop(),
    };
    Ok(Page::new(title(&card.approval), &ApprovalPage { card, next }))
}

#[derive(Deserialize)]
#[serde(tag = "decision", rename_all = "lowercase")]
pub enum Answer {
    Allow { scope: Scope },
    Deny {},
    Undo {},
}

pub async fn decide(
    Person(gateway, auth): Person,
    Path(id): Path<String>,
    Form(answer): Form<Answer>,
) -> ApiResult<Navigate> {
    let approvals = &gateway.approvals;
    match answer {
        Answer::Allow { scope } => approvals.decide(&auth.caller, &id, Resolution::Allow(Some(scope))).await?,
        Answer::Deny {} => approvals.decide(&auth.caller, &id, Resolution::Deny).await?,
        Answer::Undo {} => approvals.undo_denial(&auth.caller, &id).await?,
    };
    Ok(Navigate::reload())
}
