//! Issuing and revoking tokens.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::response::Html;
use http::Uri;
use jiff::Timestamp;
use mcplane_crds::instance::Role;
use mcplane_gateway::caller::Kind;
use mcplane_gateway::identity::{Token, TokenRequest};
use serde::Deserialize;

use super::filters;
use super::login::ShownOnce;
use super::page::{Form, Go, Page, Pager, Position, render};
use super::session::AdminSession;
use crate::server::ApiResult;
use crate::server::extract::{Id, Path, Query, Shared};

const PAGE_TOKENS: usize = 50;

#[derive(Template)]
#[template(path = "tokens.html")]
struct Tokens<'a> {
    /// The newest first.
    tokens: Vec<Arc<Token>>,
    pager: Pager,
    subject: &'a str,
    is_claimed: bool,
    toolsets: Vec<&'a str>,
    now: Timestamp,
}

pub async fn list(
    State(gateway): Shared,
    AdminSession(session): AdminSession,
    uri: Uri,
    Query(Position { skip }): Query<Position>,
) -> ApiResult<Page> {
    let tokens = gateway.identity.tokens(session.caller())?;
    let pager = Pager::over(&uri, skip, PAGE_TOKENS, tokens.len());
    let tokens = tokens.into_iter().rev().skip(skip).take(PAGE_TOKENS).collect();
    let toolsets = gateway.admin.toolsets(session.caller())?;
    let toolsets = toolsets.keys().map(|key| key.name.as_str()).collect();
    let subject = &session.caller().subject;
    let is_claimed = gateway.admin.instance(session.caller()).claimed;
    Ok(Page::new("Tokens", &Tokens { tokens, pager, subject, is_claimed, toolsets, now: Timestamp::now() }))
}

#[derive(Deserialize)]
pub struct Wanted {
    name: String,
    subject: String,
    role: Role,
    kind: Kind,
    /// Empty for a token that lasts until it is revoked.
    lifetime: String,
    #[serde(default)]
    toolset: String,
}

pub async fn issue(
    State(gateway): Shared,
    AdminSession(session): AdminSession,
    Form(Wanted { name, subject, role, kind, lifetime, toolset }): Form<Wanted>,
) -> ApiResult<Html<String>> {
    let request = TokenRequest {
        subject: Some(subject.trim().into()),
        role: Some(role),
        kind: Some(kind),
        groups: Vec::new(),
        name: name.trim().into(),
        expires_in: Some(lifetime).filter(|lifetime| !lifetime.is_empty()),
        form_approval: None,
        toolset: Some(toolset).filter(|toolset| !toolset.is_empty()),
    };
    let (secret, _) = gateway.identity.issue_token(session.caller(), request).await?;
    Ok(render(&ShownOnce { advice: "Copy the token now. It is not shown again.", secret: &secret }))
}

pub async fn revoke(
    State(gateway): Shared,
    AdminSession(session): AdminSession,
    Path(Id { id }): Path<Id>,
) -> ApiResult<Go> {
    gateway.identity.revoke_token(session.caller(), &id).await?;
    Ok(Go::again())
}
