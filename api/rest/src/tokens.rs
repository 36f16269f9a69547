//! Tokens.

use std::sync::Arc;

use axum::Json;
use axum::response::NoContent;
use mcplane_gateway::Caller;
use mcplane_gateway::identity::{ListedToken, Token, TokenRequest};
use schemars::JsonSchema;
use serde::Serialize;

use super::page::{PageResult, Paging};
use mcplane_http::server::{Admin, ApiResult, Bearer, Body, Id, Path, Query};

pub async fn whoami(Bearer(_, auth): Bearer) -> ApiResult<Json<Arc<Caller>>> {
    Ok(Json(auth.caller))
}

pub async fn list(Admin(gateway, auth): Admin, Query(paging): Query<Paging>) -> PageResult<ListedToken> {
    Ok(Json(paging.page(gateway.identity.tokens_with_uses(&auth.caller).await?)?))
}

#[derive(Serialize, JsonSchema)]
pub struct Issued {
    /// It is shown only this once.
    token: String,
    #[serde(flatten)]
    record: Token,
}

pub async fn issue(Admin(gateway, auth): Admin, Body(request): Body<TokenRequest>) -> ApiResult<Json<Issued>> {
    let (token, record) = gateway.identity.issue_token(&auth.caller, request).await?;
    Ok(Json(Issued { token, record }))
}

pub async fn revoke(Admin(gateway, auth): Admin, Path(Id { id }): Path<Id>) -> ApiResult<NoContent> {
    gateway.identity.revoke_token(&auth.caller, &id).await?;
    Ok(NoContent)
}

#[derive(Serialize, JsonSchema)]
pub struct LoginLink {
    /// It works once, within two minutes. The session that it begins ends with the caller's token.
    url: String,
}

pub async fn link(Bearer(gateway, auth): Bearer) -> ApiResult<Json<LoginLink>> {
    Ok(Json(LoginLink { url: gateway.identity.sign_in_link(&auth).await? }))
}
