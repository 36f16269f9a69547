//! Policies, toolsets, and the reasons behind decisions.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use mcplane_crds::{Kind, McpPolicy, McpToolset};
use mcplane_gateway::pipeline::{Explanation, Inquiry, Proposal, Replay};

use super::Shared;
use super::page::{Page, Paging};
use crate::server::extract::{Body, Name, Path, Query};
use crate::server::{Admin, ApiResult};

pub async fn policies(
    State(gateway): Shared,
    _: Admin,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<Page<Arc<McpPolicy>>>> {
    Ok(Json(paging.page(gateway.desired().policies.values().cloned().collect())?))
}

pub async fn delete_policy(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> ApiResult<NoContent> {
    gateway.delete(&auth.caller, Kind::McpPolicy, &name).await?;
    Ok(NoContent)
}

pub async fn toolsets(
    State(gateway): Shared,
    _: Admin,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<Page<Arc<McpToolset>>>> {
    Ok(Json(paging.page(gateway.desired().toolsets.values().cloned().collect())?))
}

pub async fn delete_toolset(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> ApiResult<NoContent> {
    gateway.delete(&auth.caller, Kind::McpToolset, &name).await?;
    Ok(NoContent)
}

pub async fn explain(
    State(gateway): Shared,
    Admin(auth): Admin,
    Body(inquiry): Body<Inquiry>,
) -> ApiResult<Json<Explanation>> {
    Ok(Json(gateway.explain(&auth.caller, &inquiry).await?))
}

pub async fn replay(
    State(gateway): Shared,
    Admin(auth): Admin,
    Body(proposal): Body<Proposal>,
) -> ApiResult<Json<Replay>> {
    Ok(Json(gateway.replay(&auth.caller, proposal).await?))
}
