//! The instance as a whole, and manifests.

use axum::Json;
use axum::extract::State;
use mcplane_crds::{McpInstanceSpec, gate, manifest};
use mcplane_gateway::admin::Applied;
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::identity::Caller;
use mcplane_gateway::problem::Code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::page::Page;
use crate::server::extract::{Body, Query, Text};
use crate::server::{Admin, ApiResult, Bearer};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Instance")]
pub struct InstanceView {
    claimed: bool,
    /// Whether the API takes stdio servers.
    stdio_allowed: bool,
    enabled: bool,
    version: &'static str,
    /// For admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<McpInstanceSpec>,
}

fn view(gateway: &Gateway, caller: &Caller) -> InstanceView {
    let desired = gateway.desired();
    let claimed = gate::is_claimed(desired.instance.as_deref());
    InstanceView {
        claimed,
        stdio_allowed: !claimed,
        enabled: gateway.connections.planner.host.switch(&desired).is_none(),
        version: env!("CARGO_PKG_VERSION"),
        spec: desired.instance.as_ref().filter(|_| caller.is_admin()).map(|instance| instance.spec.clone()),
    }
}

pub async fn get(State(gateway): Shared, auth: Bearer) -> ApiResult<Json<InstanceView>> {
    Ok(Json(view(&gateway, &auth.caller)))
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
    let stopped = gateway.claim(&auth.caller, request.owner_subject.trim(), options.dry_run).await?;
    Ok(Json(Claimed { instance: view(&gateway, &auth.caller), stopped }))
}

pub async fn apply(State(gateway): Shared, Admin(auth): Admin, Text(text): Text) -> ApiResult<Json<Page<Applied>>> {
    // Checking a large manifest takes long enough to hold up other requests.
    let resources = tokio::task::spawn_blocking(move || manifest::parse(&text)).await;
    let resources = resources.map_err(|_| Code::InvalidManifest.because("The manifest could not be read."))??;
    if resources.is_empty() {
        return Err(Code::InvalidManifest.because("The manifest declares no resources.").into());
    }
    Ok(Json(Page::whole(gateway.apply(&auth.caller, resources).await?)))
}
