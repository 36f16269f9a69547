//! People's logins and keys at servers.

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use mcplane_gateway::accounts::AccountView;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::conversations::Whose;
use super::page::{Page, Paging};
use crate::server::extract::{Body, Name, Path, Query, Shared};
use crate::server::{ApiResult, Bearer};

pub async fn list(
    State(gateway): Shared,
    auth: Bearer,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<Page<AccountView>>> {
    Ok(Json(paging.page(gateway.accounts.list(&auth)?)?))
}

pub async fn get(
    State(gateway): Shared,
    auth: Bearer,
    Path(Name { name }): Path<Name>,
) -> ApiResult<Json<AccountView>> {
    Ok(Json(gateway.accounts.get(&auth, &name)?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    /// One line of ASCII. It can never be read again.
    #[schemars(with = "String")]
    key: SecretString,
    /// The account's `identity` as it was shown. If the server has changed since, the key is refused.
    identity: Option<String>,
}

pub async fn put(
    State(gateway): Shared,
    auth: Bearer,
    Path(Name { name }): Path<Name>,
    Body(KeyRequest { key, identity }): Body<KeyRequest>,
) -> ApiResult<Json<AccountView>> {
    gateway.accounts.enter_key(&auth.caller, &name, key, identity.as_deref()).await?;
    Ok(Json(gateway.accounts.get(&auth, &name)?))
}

pub async fn delete(
    State(gateway): Shared,
    auth: Bearer,
    Path(Name { name }): Path<Name>,
    Query(Whose { subject }): Query<Whose>,
) -> ApiResult<NoContent> {
    gateway.accounts.remove(&auth.caller, &name, subject.as_deref()).await?;
    Ok(NoContent)
}
