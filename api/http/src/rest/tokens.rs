//! Tokens.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use mcplane_gateway::caller::Caller;
use mcplane_gateway::identity::{Token, TokenRequest};
use schemars::JsonSchema;
use serde::Serialize;

use super::page::{Page, Paging};
use crate::server::extract::{Body, Id, Path, Query, Shared};
use crate::server::{Admin, ApiResult, Bearer};

pub async fn whoami(auth: Bearer) -> ApiResult<Json<Arc<Caller>>> {
    Ok(Json(auth.0.caller))
}

pub async fn list(
    State(gateway): Shared,
    Admin(auth): Admin,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<Page<Arc<Token>>>> {
    Ok(Json(paging.page(gateway.identity.tokens(&auth.caller)?)?))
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
) -> ApiResult<Json<Issued>> {
    let (token, record) = gateway.identity.issue_token(&auth.caller, request).await?;
    Ok(Json(Issued { token, record }))
}

pub async fn revoke(State(gateway): Shared, Admin(auth): Admin, Path(Id { id }): Path<Id>) -> ApiResult<NoContent> {
    gateway.identity.revoke_token(&auth.caller, &id).await?;
    Ok(NoContent)
}

#[derive(Serialize, JsonSchema)]
pub struct LoginLink {
    /// It works once, within two minutes. The session that it begins ends with the caller's token.
    url: String,
}

pub async fn link(State(gateway): Shared, auth: Bearer) -> ApiResult<Json<LoginLink>> {
    Ok(Json(LoginLink { url: gateway.identity.sign_in_link(&auth).await? }))
}
