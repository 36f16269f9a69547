//! Issuing and revoking tokens.

use askama::Template;
use axum::response::Html;
use jiff::Timestamp;
use mcplane_crds::instance::Role;
use mcplane_gateway::caller::{Caller, Kind};
use mcplane_gateway::identity::{ListedToken, Token, TokenRequest};
use serde::Deserialize;

use super::login::ShownOnce;
use super::{Admin, Form, Navigate, Page, Pager, Paging, filters, non_empty, render};
use mcplane_http::server::{ApiResult, Path, Query};

const PAGE_TOKENS: usize = 50;

#[derive(Template)]
#[template(path = "tokens.html")]
struct Tokens<'a> {
    /// The newest first.
    tokens: Vec<ListedToken>,
    q: String,
    pager: Pager,
    subject: &'a str,
    is_claimed: bool,
    toolsets: Vec<&'a str>,
    now: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
}

/// All that a search looks in, in lower case.
fn words(Token { caller, name, .. }: &Token) -> String {
    let toolset = caller.toolset.as_deref().unwrap_or_default();
    let groups = caller.groups.join(", ");
    let Caller { credential, subject, role, kind, .. } = &**caller;
    format!("{name}\n{credential}\n{subject}\n{role:?}\n{kind:?}\n{groups}\n{toolset}").to_lowercase()
}

pub async fn list(Admin(gateway, auth): Admin, paging: Paging, Query(Search { q }): Query<Search>) -> ApiResult<Page> {
    let mut tokens = gateway.identity.tokens_with_uses(&auth.caller).await?;
    let text = q.trim().to_lowercase();
    tokens.retain(|listed| words(&listed.token).contains(&text));
    tokens.reverse();
    let (tokens, pager) = paging.page(PAGE_TOKENS, tokens);
    let toolsets = gateway.admin.toolsets(&auth.caller)?;
    let toolsets = toolsets.iter().map(|(name, _)| name.as_str()).collect();
    let subject = &auth.caller.subject;
    let is_claimed = gateway.admin.instance(&auth.caller).claimed;
    Ok(Page::new("Tokens", &Tokens { tokens, q, pager, subject, is_claimed, toolsets, now: Timestamp::now() }))
}

#[derive(Deserialize)]
pub struct TokenForm {
    name: String,
    subject: String,
    role: Role,
    kind: Kind,
    /// Empty for a token that lasts until it is revoked.
    lifetime: String,
    #[serde(default)]
    toolset: String,
    /// With commas between them.
    #[serde(default)]
    groups: String,
}

pub async fn issue(Admin(gateway, auth): Admin, Form(form): Form<TokenForm>) -> ApiResult<Html<String>> {
    let request = TokenRequest {
        subject: Some(form.subject.trim().into()),
        role: Some(form.role),
        kind: Some(form.kind),
        groups: form.groups.split(',').filter_map(|group| non_empty(group.trim())).map(Into::into).collect(),
        name: form.name.trim().into(),
        expires_in: non_empty(&form.lifetime).map(Into::into),
        form_approval: None,
        issued_for: None,
        toolset: non_empty(&form.toolset).map(Into::into),
    };
    let (secret, _) = gateway.identity.issue_token(&auth.caller, request).await?;
    Ok(render(&ShownOnce { advice: "Copy the token now. It is not shown again.", secret: &secret }))
}

pub async fn revoke(Admin(gateway, auth): Admin, Path(id): Path<String>) -> ApiResult<Navigate> {
    gateway.identity.revoke_token(&auth.caller, &id).await?;
    Ok(Navigate::reload())
}
