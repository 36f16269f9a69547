//! Servers: their specs, status, logs and definitions.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use mcplane_crds::{Kind, McpServerSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::extract::{Body, Name, Path, Query};
use super::page::{Page, Paging};
use crate::admin::{Definitions, SecretChanges};
use crate::problem::Result;
use crate::servers::{ServerView, Tested};
use crate::web::{Admin, Auth};

pub async fn list(
    State(gateway): Shared,
    Auth { caller, .. }: Auth,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ServerView>>> {
    let snapshot = gateway.connections.snapshot();
    let page = paging.page(gateway.servers(&snapshot, &caller)?)?;
    Ok(Json(page.map(|planned| gateway.view(&snapshot, planned, &caller))))
}

pub async fn get(State(gateway): Shared, auth: Auth, Path(Name { name }): Path<Name>) -> Result<Json<ServerView>> {
    gateway.server(&auth.caller, &name).map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = json!({
    "spec": {"remote": {
        "url": "https://tickets.example.com/mcp",
        "bearerToken": {"secretKeyRef": {"name": "tickets", "key": "token"}},
    }},
    "secrets": {"token": "replace-me"},
}))]
pub struct ServerRequest {
    /// Without `enabled`, a new server is disabled and an existing one stays as it is.
    #[schemars(with = "McpServerSpec")]
    spec: Value,
    /// Stored as the Secret that has the server's name. An omitted key is kept, and null clears one.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Option<String>>")]
    secrets: SecretChanges,
}

pub async fn put(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(request): Body<ServerRequest>,
) -> Result<Json<ServerView>> {
    gateway.put_server(&auth.caller, &name, request.spec, request.secrets).await?;
    gateway.server(&auth.caller, &name).map(Json)
}

pub async fn delete(State(gateway): Shared, Admin(auth): Admin, Path(Name { name }): Path<Name>) -> Result<NoContent> {
    gateway.delete(&auth.caller, Kind::McpServer, &name).await.map(|()| NoContent)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TrialRequest {
    /// By default, the stored spec.
    #[schemars(with = "Option<McpServerSpec>")]
    spec: Option<Value>,
    /// As in a PUT, and not kept.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Option<String>>")]
    secrets: SecretChanges,
}

pub async fn test(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(request): Body<TrialRequest>,
) -> Result<Json<Tested>> {
    Ok(Json(gateway.test_server(&auth.caller, &name, request.spec, request.secrets).await?.into()))
}

pub async fn connect(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> Result<Json<ServerView>> {
    gateway.connect(&auth.caller, &name).await?;
    gateway.server(&auth.caller, &name).map(Json)
}

pub async fn disconnect(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> Result<Json<ServerView>> {
    gateway.set_enabled(&auth.caller, &name, false).await?;
    gateway.server(&auth.caller, &name).map(Json)
}

pub async fn logs(State(gateway): Shared, _: Admin, Path(Name { name }): Path<Name>) -> Result<Json<Page<String>>> {
    Ok(Json(Page::whole(gateway.logs(&name).await?)))
}

pub async fn definitions(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> Result<Json<Definitions>> {
    gateway.definitions(&auth.caller, &name).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    /// The `digest` of the definitions that were reviewed.
    digest: String,
}

pub async fn accept(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(Acceptance { digest }): Body<Acceptance>,
) -> Result<Json<ServerView>> {
    gateway.accept_definitions(&auth.caller, &name, &digest).await?;
    gateway.server(&auth.caller, &name).map(Json)
}
