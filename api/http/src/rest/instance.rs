//! The instance as a whole, and manifests.

use axum::Json;
use axum::extract::State;
use mcplane_crds::manifest;
use mcplane_gateway::admin::{Applied, InstanceView};
use mcplane_gateway::problem::Code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::Page;
use crate::server::extract::{Body, Query, Shared, Text};
use crate::server::{Admin, ApiResult, Bearer};

pub async fn get(State(gateway): Shared, auth: Bearer) -> ApiResult<Json<InstanceView>> {
    Ok(Json(gateway.admin.instance(&auth.caller)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClaimRequest {
    #[schemars(length(min = 1, max = 256))]
    owner_subject: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClaimOptions {
    /// Only say what would stop.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Claimed {
    #[serde(flatten)]
    instance: InstanceView,
    /// The stdio servers that the claim stops.
    stopped: Vec<String>,
}

pub async fn claim(
    State(gateway): Shared,
    Admin(auth): Admin,
    Query(options): Query<ClaimOptions>,
    Body(request): Body<ClaimRequest>,
) -> ApiResult<Json<Claimed>> {
    let stopped = gateway.admin.claim(&auth.caller, request.owner_subject.trim(), options.dry_run).await?;
    Ok(Json(Claimed { instance: gateway.admin.instance(&auth.caller), stopped }))
}

pub async fn apply(State(gateway): Shared, Admin(auth): Admin, Text(text): Text) -> ApiResult<Json<Page<Applied>>> {
    // Checking a large manifest takes long enough to hold up other requests.
    let resources = tokio::task::spawn_blocking(move || manifest::parse(&text)).await;
    let resources = resources.map_err(|_| Code::InvalidManifest.because("The manifest could not be read."))??;
    if resources.is_empty() {
        return Err(Code::InvalidManifest.because("The manifest declares no resources.").into());
    }
    Ok(Json(Page::whole(gateway.admin.apply(&auth.caller, resources).await?)))
}
