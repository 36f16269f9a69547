//! People's logins and keys at servers.

use axum::Json;
use axum::response::NoContent;
use mcplane_gateway::accounts::{AccountHealth, AccountView};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::conversations::SubjectQuery;
use super::page::{PageResult, Paging};
use mcplane_http::server::{ApiResult, Bearer, Body, Name, Path, Query};

pub async fn list(Bearer(gateway, auth): Bearer, Query(paging): Query<Paging>) -> PageResult<AccountView> {
    Ok(Json(paging.page(gateway.accounts.list(&auth)?)?))
}

pub async fn get(Bearer(gateway, auth): Bearer, Path(Name { name }): Path<Name>) -> ApiResult<Json<AccountView>> {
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

#[derive(Serialize, JsonSchema)]
pub struct SavedKey {
    #[serde(flatten)]
    account: AccountView,
    /// Whether the key is known to work.
    #[serde(skip_serializing_if = "Option::is_none")]
    health: Option<AccountHealth>,
}

pub async fn put(
    Bearer(gateway, auth): Bearer,
    Path(Name { name }): Path<Name>,
    Body(KeyRequest { key, identity }): Body<KeyRequest>,
) -> ApiResult<Json<SavedKey>> {
    gateway.accounts.enter_key(&auth.caller, &name, key, identity.as_deref()).await?;
    let health = gateway.accounts.health(&auth.caller, &name).await?;
    Ok(Json(SavedKey { account: gateway.accounts.get(&auth, &name)?, health }))
}

pub async fn delete(
    Bearer(gateway, auth): Bearer,
    Path(Name { name }): Path<Name>,
    Query(SubjectQuery { subject }): Query<SubjectQuery>,
) -> ApiResult<NoContent> {
    gateway.accounts.remove(&auth.caller, &name, subject.as_deref()).await?;
    Ok(NoContent)
}
