//! Registries: their settings and entries, installing one, and the secrets that the setup server asks for.

use std::time::Duration;

use axum::Json;
use axum::response::NoContent;
use mcplane_gateway::admin::{InstallRequest, Installed, RegistryChange};
use mcplane_gateway::registry::{Description, Hit, Results, Search, Source, SourceState};
use mcplane_gateway::setup::Handle;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::page::{Page, PageResult, Paging};
use mcplane_http::server::{Admin, ApiResult, Bearer, Body, Id, Name, Path, Query};

const PAGE_HITS: u32 = 20;
const MAX_WAIT_SECONDS: u64 = 50;

#[derive(Deserialize, JsonSchema)]
pub struct SearchQuery {
    /// Words to look for. With none, every entry is listed.
    q: Option<String>,
    /// The one registry to search.
    source: Option<String>,
    /// Asks each registry now, however fresh its copy. For admins.
    refresh: Option<bool>,
    /// How many seconds to wait for a sync that is under way, up to 50.
    wait: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct SearchPage {
    #[serde(flatten)]
    page: Page<Hit>,
    /// How each registry is doing.
    sources: Vec<SourceState>,
}

pub async fn search(
    Bearer(gateway, auth): Bearer,
    Query(query): Query<SearchQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<SearchPage>> {
    let skip = paging.offset()? as usize;
    let search = Search {
        query: query.q.unwrap_or_default(),
        source: query.source,
        skip,
        limit: paging.limit(PAGE_HITS)? as usize,
        refresh: query.refresh.unwrap_or(false),
        wait: query.wait.map(|seconds| Duration::from_secs(seconds.min(MAX_WAIT_SECONDS))),
    };
    let Results { items, total, sources } = gateway.registries.search(&auth.caller, search).await?;
    Ok(Json(SearchPage { page: Page::part(items, skip, total), sources }))
}

#[derive(Deserialize, JsonSchema)]
pub struct EntryPath {
    source: String,
    /// Percent-encoded, its slash too.
    name: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Version {
    /// By default, the latest.
    version: Option<String>,
}

pub async fn describe(
    Bearer(gateway, auth): Bearer,
    Path(EntryPath { source, name }): Path<EntryPath>,
    Query(Version { version }): Query<Version>,
) -> ApiResult<Json<Description>> {
    Ok(Json(gateway.registries.describe(&auth.caller, Some(&source), &name, version.as_deref()).await?))
}

pub async fn install(Admin(gateway, auth): Admin, Body(request): Body<InstallRequest>) -> ApiResult<Json<Installed>> {
    Ok(Json(gateway.admin.install(&auth.caller, request).await?))
}

pub async fn list(Admin(gateway, auth): Admin) -> PageResult<Source> {
    Ok(Json(Page::whole(gateway.registries.list(&auth.caller)?)))
}

pub async fn put(
    Admin(gateway, auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(change): Body<RegistryChange>,
) -> ApiResult<Json<Source>> {
    gateway.admin.put_registry(&auth.caller, &name, change).await?;
    Ok(Json(gateway.registries.get(&auth.caller, &name)?))
}

pub async fn delete(Admin(gateway, auth): Admin, Path(Name { name }): Path<Name>) -> ApiResult<NoContent> {
    gateway.admin.remove_registry(&auth.caller, &name).await?;
    Ok(NoContent)
}

pub async fn handle(Bearer(gateway, auth): Bearer, Path(Id { id }): Path<Id>) -> ApiResult<Json<Handle>> {
    Ok(Json(gateway.setup.handle(&auth.caller, &id).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretValue {
    #[schemars(with = "String")]
    value: SecretString,
}

pub async fn fill_handle(
    Bearer(gateway, auth): Bearer,
    Path(Id { id }): Path<Id>,
    Body(SecretValue { value }): Body<SecretValue>,
) -> ApiResult<Json<Handle>> {
    Ok(Json(gateway.setup.fill_handle(&auth.caller, &id, value).await?))
}
