//! Policies, toolsets, and the reasons behind decisions.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use mcplane_crds::{Kind, McpPolicy, McpToolset};

use super::Shared;
use super::extract::{Body, Name, Path, Query};
use super::page::{Page, Paging};
use crate::pipeline::{Explanation, Inquiry, Proposal, Replay};
use crate::problem::Result;
use crate::web::Admin;

pub async fn policies(
    State(gateway): Shared,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Arc<McpPolicy>>>> {
    paging.page(gateway.desired().policies.values().cloned().collect()).map(Json)
}

pub async fn delete_policy(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> Result<NoContent> {
    gateway.delete(&auth.caller, Kind::McpPolicy, &name).await.map(|()| NoContent)
}

pub async fn toolsets(
    State(gateway): Shared,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Arc<McpToolset>>>> {
    paging.page(gateway.desired().toolsets.values().cloned().collect()).map(Json)
}

pub async fn delete_toolset(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> Result<NoContent> {
    gateway.delete(&auth.caller, Kind::McpToolset, &name).await.map(|()| NoContent)
}

pub async fn explain(
    State(gateway): Shared,
    Admin(auth): Admin,
    Body(inquiry): Body<Inquiry>,
) -> Result<Json<Explanation>> {
    gateway.explain(&auth.caller, &inquiry).await.map(Json)
}

pub async fn replay(
    State(gateway): Shared,
    Admin(auth): Admin,
    Body(proposal): Body<Proposal>,
) -> Result<Json<Replay>> {
    gateway.replay(&auth.caller, proposal).await.map(Json)
}
