//! Secrets, without their values.

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use kube::core::ObjectMeta;
use mcplane_crds::Kind;
use schemars::JsonSchema;
use serde::Serialize;

use super::Shared;
use super::page::{Page, Paging};
use crate::server::extract::{Name, Path, Query};
use crate::server::{Admin, ApiResult};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Secret")]
pub struct SecretView {
    metadata: ObjectMeta,
    keys: Vec<String>,
}

pub async fn list(State(gateway): Shared, _: Admin, Query(paging): Query<Paging>) -> ApiResult<Json<Page<SecretView>>> {
    let desired = gateway.desired();
    let page = paging.page(desired.secrets.values().filter(|secret| secret.is_labelled()).collect())?;
    Ok(Json(page.map(|secret| {
        // Deployment tools copy a Secret's values into its annotations.
        let metadata = ObjectMeta { annotations: None, managed_fields: None, ..secret.metadata.clone() };
        SecretView { metadata, keys: secret.values.keys().cloned().collect() }
    })))
}

pub async fn delete(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> ApiResult<NoContent> {
    gateway.delete(&auth.caller, Kind::Secret, &name).await?;
    Ok(NoContent)
}
