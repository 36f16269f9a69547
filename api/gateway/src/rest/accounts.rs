//! People's logins and keys at servers.

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::Shared;
use super::conversations::Whose;
use super::extract::{Body, Name, Path, Query};
use super::page::{Page, Paging};
use crate::accounts::AccountView;
use crate::problem::Result;
use crate::web::Auth;

pub async fn list(State(gateway): Shared, auth: Auth, Query(paging): Query<Paging>) -> Result<Json<Page<AccountView>>> {
    paging.page(gateway.list_accounts(&auth)?).map(Json)
}

pub async fn get(State(gateway): Shared, auth: Auth, Path(Name { name }): Path<Name>) -> Result<Json<AccountView>> {
    gateway.account(&auth, &name).map(Json)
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
    auth: Auth,
    Path(Name { name }): Path<Name>,
    Body(KeyRequest { key, identity }): Body<KeyRequest>,
) -> Result<Json<AccountView>> {
    gateway.enter_key(&auth.caller, &name, key, identity.as_deref()).await?;
    gateway.account(&auth, &name).map(Json)
}

pub async fn delete(
    State(gateway): Shared,
    auth: Auth,
    Path(Name { name }): Path<Name>,
    Query(Whose { subject }): Query<Whose>,
) -> Result<NoContent> {
    gateway.remove_account(&auth.caller, &name, subject.as_deref()).await.map(|()| NoContent)
}
