//! The MCP clients that have logged in through mcplane.

use axum::Json;
use axum::response::NoContent;
use mcplane_gateway::authorization::ClientView;
use schemars::JsonSchema;
use serde::Serialize;

use super::conversations::SubjectQuery;
use super::page::{PageResult, Paging};
use mcplane_http::server::{ApiResult, Bearer, Id, Path, Query};

pub async fn list(
    Bearer(gateway, auth): Bearer,
    Query(paging): Query<Paging>,
    Query(SubjectQuery { subject }): Query<SubjectQuery>,
) -> PageResult<ClientView> {
    Ok(Json(paging.page(gateway.authorization.clients(&auth.caller, subject.as_deref()).await?)?))
}

pub async fn revoke(Bearer(gateway, auth): Bearer, Path(Id { id }): Path<Id>) -> ApiResult<NoContent> {
    gateway.authorization.revoke_client(&auth.caller, &id).await?;
    Ok(NoContent)
}

#[derive(Serialize, JsonSchema)]
pub struct RevokedClients {
    revoked: usize,
}

pub async fn revoke_all(
    Bearer(gateway, auth): Bearer,
    Query(SubjectQuery { subject }): Query<SubjectQuery>,
) -> ApiResult<Json<RevokedClients>> {
    let revoked = gateway.authorization.revoke_clients_of(&auth.caller, subject.as_deref()).await?;
    Ok(Json(RevokedClients { revoked }))
}
