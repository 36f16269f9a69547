//! Servers: their specs, status, logs and definitions.

use std::collections::BTreeMap;

use axum::Json;
use mcplane_crds::McpServerSpec;
use mcplane_gateway::Code;
use mcplane_gateway::admin::{Definitions, SecretChanges};
use mcplane_gateway::servers::{ServerView, Tested};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::page::{MAX_ITEMS, Page, PageResult, Paging};
use mcplane_http::server::{Admin, ApiResult, Bearer, Body, Name, Path, Query};

pub async fn list(Bearer(gateway, auth): Bearer, Query(paging): Query<Paging>) -> PageResult<ServerView> {
    let start = paging.offset()? as usize;
    let (servers, total) = gateway.servers.list(&auth.caller, start, paging.limit(MAX_ITEMS)? as usize)?;
    Ok(Json(Page::part(servers, start, total)))
}

pub async fn get(Bearer(gateway, auth): Bearer, Path(Name { name }): Path<Name>) -> ApiResult<Json<ServerView>> {
    Ok(Json(gateway.servers.get(&auth.caller, &name)?))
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
    Admin(gateway, auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(request): Body<ServerRequest>,
) -> ApiResult<Json<ServerView>> {
    gateway.admin.put_server(&auth.caller, &name, request.spec, request.secrets).await?;
    Ok(Json(gateway.servers.get(&auth.caller, &name)?))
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
    Admin(gateway, auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(request): Body<TrialRequest>,
) -> ApiResult<Json<Tested>> {
    Ok(Json(gateway.admin.test_server(&auth.caller, &name, request.spec, request.secrets).await?))
}

pub async fn connect(Admin(gateway, auth): Admin, Path(Name { name }): Path<Name>) -> ApiResult<Json<ServerView>> {
    gateway.admin.connect(&auth.caller, &name).await?;
    Ok(Json(gateway.servers.get(&auth.caller, &name)?))
}

pub async fn disconnect(Admin(gateway, auth): Admin, Path(Name { name }): Path<Name>) -> ApiResult<Json<ServerView>> {
    gateway.admin.set_enabled(&auth.caller, &name, false).await?;
    Ok(Json(gateway.servers.get(&auth.caller, &name)?))
}

#[derive(Deserialize, JsonSchema)]
pub struct LogQuery {
    /// The `position` of an earlier reply, for the lines since then. Without it, the last 500 of each process.
    #[schemars(pattern(r"^([0-9]{1,18}-[0-9]{1,18}\.)*$"))]
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct LogLines {
    #[serde(flatten)]
    page: Page<String>,
    /// Where these lines end.
    position: String,
}

pub async fn logs(
    Admin(gateway, auth): Admin,
    Path(Name { name }): Path<Name>,
    Query(LogQuery { after }): Query<LogQuery>,
) -> ApiResult<Json<LogLines>> {
    let after = after.as_deref().map(str::parse).transpose().map_err(|cause| Code::InvalidRequest.because(cause))?;
    let read = gateway.servers.logs(&auth.caller, &name, after.as_ref()).await?;
    Ok(Json(LogLines { page: Page::whole(read.lines), position: read.position.to_string() }))
}

pub async fn definitions(Admin(gateway, auth): Admin, Path(Name { name }): Path<Name>) -> ApiResult<Json<Definitions>> {
    Ok(Json(gateway.admin.definitions(&auth.caller, &name).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    /// The `digest` of the definitions that were reviewed.
    digest: String,
}

pub async fn accept(
    Admin(gateway, auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(Acceptance { digest }): Body<Acceptance>,
) -> ApiResult<Json<ServerView>> {
    gateway.admin.accept_definitions(&auth.caller, &name, &digest).await?;
    Ok(Json(gateway.servers.get(&auth.caller, &name)?))
}
