//! Tokens.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use schemars::JsonSchema;
use serde::Serialize;

use super::Shared;
use super::extract::{Body, Id, Path, Query};
use super::page::{Page, Paging};
use crate::admin::TokenRequest;
use crate::identity::{Caller, Login, Purpose, Token};
use crate::problem::Result;
use crate::web::{Admin, Auth};

pub async fn whoami(auth: Auth) -> Result<Json<Arc<Caller>>> {
    Ok(Json(auth.caller))
}

pub async fn list(State(gateway): Shared, _: Admin, Query(paging): Query<Paging>) -> Result<Json<Page<Arc<Token>>>> {
    paging.page(gateway.identity.tokens.list()).map(Json)
}

#[derive(Serialize, JsonSchema)]
pub struct Issued {
    /// It is shown only this once.
    token: String,
    #[serde(flatten)]
    record: Token,
}

pub async fn issue(
    State(gateway): Shared,
    Admin(auth): Admin,
    Body(request): Body<TokenRequest>,
) -> Result<Json<Issued>> {
    gateway.issue_token(&auth.caller, request).await.map(|(token, record)| Json(Issued { token, record }))
}

pub async fn revoke(State(gateway): Shared, Admin(auth): Admin, Path(Id { id }): Path<Id>) -> Result<NoContent> {
    gateway.revoke_token(&auth.caller, &id).await.map(|()| NoContent)
}

#[derive(Serialize, JsonSchema)]
pub struct LoginLink {
    /// It works once, within two minutes. The session that it begins ends with the caller's token.
    url: String,
}

pub async fn link(State(gateway): Shared, auth: Auth) -> Result<Json<LoginLink>> {
    auth.caller.require_person()?;
    let secret = gateway.issue_ticket(Purpose::Link, &Login::Token { id: auth.caller.credential.clone() }).await?;
    Ok(Json(LoginLink { url: format!("{}/login/link#{secret}", gateway.site.base_url(auth.host.as_ref())) }))
}
