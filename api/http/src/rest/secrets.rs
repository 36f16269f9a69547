//! Secrets, without their values.

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use mcplane_crds::Kind;
use mcplane_gateway::admin::SecretView;

use super::page::{Page, Paging};
use crate::server::extract::{Name, Path, Query, Shared};
use crate::server::{Admin, ApiResult};

pub async fn list(
    State(gateway): Shared,
    Admin(auth): Admin,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<Page<SecretView>>> {
    Ok(Json(paging.page(gateway.admin.secrets(&auth.caller)?)?))
}

pub async fn delete(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> ApiResult<NoContent> {
    gateway.admin.delete(&auth.caller, Kind::Secret, &name).await?;
    Ok(NoContent)
}
