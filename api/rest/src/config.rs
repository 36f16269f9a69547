//! The configuration: the instance, manifests, Secrets, policies and toolsets, and what it would decide.

use axum::Json;
use axum::response::NoContent;
use mcplane_crds::{Kind, McpPolicy, McpToolset, manifest};
use mcplane_gateway::Code;
use mcplane_gateway::admin::{Applied, Claim, ClaimEffects, InstanceView, SecretView};
use mcplane_gateway::explain::{ExplainRequest, Explanation, Proposal, Replay};
use mcplane_gateway::webhooks::WebhookView;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::{Page, PageResult, Paging};
use mcplane_http::server::{Admin, ApiResult, Bearer, Body, Name, Path, Query, Text};

pub async fn instance(Bearer(gateway, auth): Bearer) -> ApiResult<Json<InstanceView>> {
    Ok(Json(gateway.admin.instance(&auth.caller)))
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
    #[serde(flatten)]
    effects: ClaimEffects,
}

pub async fn claim(
    Admin(gateway, auth): Admin,
    Query(options): Query<ClaimOptions>,
    Body(request): Body<Claim>,
) -> ApiResult<Json<Claimed>> {
    let effects = gateway.admin.claim(&auth.caller, &request, options.dry_run).await?;
    Ok(Json(Claimed { instance: gateway.admin.instance(&auth.caller), effects }))
}

pub async fn apply(Admin(gateway, auth): Admin, Text(text): Text) -> PageResult<Applied> {
    // Checking a large manifest takes long enough to hold up other requests.
    let resources = tokio::task::spawn_blocking(move || manifest::parse(&text)).await;
    let resources = resources.map_err(|_| Code::InvalidManifest.because("The manifest could not be read."))??;
    if resources.is_empty() {
        return Err(Code::InvalidManifest.because("The manifest declares no resources.").into());
    }
    Ok(Json(Page::whole(gateway.admin.apply(&auth.caller, resources).await?)))
}

pub async fn secrets(Admin(gateway, auth): Admin, Query(paging): Query<Paging>) -> PageResult<SecretView> {
    Ok(Json(paging.page(gateway.admin.secrets(&auth.caller)?)?))
}

pub async fn webhooks(Admin(gateway, auth): Admin, Query(paging): Query<Paging>) -> PageResult<WebhookView> {
    Ok(Json(paging.page(gateway.webhooks.list(&auth.caller).await?)?))
}

pub async fn delete(Admin(gateway, auth): Admin, Path(Name { name }): Path<Name>, kind: Kind) -> ApiResult<NoContent> {
    gateway.admin.delete(&auth.caller, kind, &name).await?;
    Ok(NoContent)
}

pub async fn policies(Admin(gateway, auth): Admin, Query(paging): Query<Paging>) -> PageResult<McpPolicy> {
    Ok(Json(paging.page(gateway.admin.policies(&auth.caller)?.into_iter().map(|(_, policy)| policy).collect())?))
}

pub async fn toolsets(Admin(gateway, auth): Admin, Query(paging): Query<Paging>) -> PageResult<McpToolset> {
    Ok(Json(paging.page(gateway.admin.toolsets(&auth.caller)?.into_iter().map(|(_, toolset)| toolset).collect())?))
}

pub async fn explain(Admin(gateway, auth): Admin, Body(request): Body<ExplainRequest>) -> ApiResult<Json<Explanation>> {
    Ok(Json(gateway.explainer.explain(&auth.caller, &request).await?))
}

pub async fn replay(Admin(gateway, auth): Admin, Body(proposal): Body<Proposal>) -> ApiResult<Json<Replay>> {
    Ok(Json(gateway.explainer.clone().replay(&auth.caller, proposal).await?))
}
