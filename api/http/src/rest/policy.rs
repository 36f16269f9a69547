//! Policies, toolsets, and the reasons behind decisions.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use mcplane_crds::{Kind, McpPolicy, McpToolset};
use mcplane_gateway::explain::{Explanation, Inquiry, Proposal, Replay};

use super::page::{Page, Paging};
use crate::server::extract::{Body, Name, Path, Query, Shared};
use crate::server::{Admin, ApiResult};

pub async fn policies(
    State(gateway): Shared,
    Admin(auth): Admin,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<Page<Arc<McpPolicy>>>> {
    Ok(Json(paging.page(gateway.admin.policies(&auth.caller)?.into_values().collect())?))
}

pub async fn delete_policy(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> ApiResult<NoContent> {
    gateway.admin.delete(&auth.caller, Kind::McpPolicy, &name).await?;
    Ok(NoContent)
}

pub async fn toolsets(
    State(gateway): Shared,
    Admin(auth): Admin,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<Page<Arc<McpToolset>>>> {
    Ok(Json(paging.page(gateway.admin.toolsets(&auth.caller)?.into_values().collect())?))
}

pub async fn delete_toolset(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> ApiResult<NoContent> {
    gateway.admin.delete(&auth.caller, Kind::McpToolset, &name).await?;
    Ok(NoContent)
}

pub async fn explain(
    State(gateway): Shared,
    Admin(auth): Admin,
    Body(inquiry): Body<Inquiry>,
) -> ApiResult<Json<Explanation>> {
    Ok(Json(gateway.explainer.explain(&auth.caller, &inquiry).await?))
}

pub async fn replay(
    State(gateway): Shared,
    Admin(auth): Admin,
    Body(proposal): Body<Proposal>,
) -> ApiResult<Json<Replay>> {
    Ok(Json(gateway.explainer.clone().replay(&auth.caller, proposal).await?))
}
