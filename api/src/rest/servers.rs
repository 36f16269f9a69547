//! Servers: their specs, status, logs and definitions.

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use kube::api::ObjectMeta;
use mcplane_crds::server::Reason;
use mcplane_crds::{API_VERSION, Kind, McpServerSpec, McpServerStatus, origin};
use mcplane_operator::connection::Snapshot;
use mcplane_operator::plan::Planned;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Shared;
use super::extract::{Body, Name, Path, Query};
use super::page::{Page, Paging};
use crate::admin::{Definitions, SecretChanges, not_found};
use crate::gateway::Gateway;
use crate::identity::Caller;
use crate::problem::{Code, Result};
use crate::registry::Standing;
use crate::web::{Admin, Auth};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "McpServer")]
pub struct ServerView {
    api_version: &'static str,
    kind: Kind,
    metadata: ObjectMeta,
    /// For admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<McpServerSpec>,
    status: McpServerStatus,
    /// The keys that are set in the Secrets which the server may read. For admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_keys: Option<Vec<String>>,
    /// The entry that it was installed from, and whether that is deprecated, deleted or updated. For admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    registry: Option<Standing>,
}

fn view(gateway: &Gateway, snapshot: &Snapshot, planned: &Planned, caller: &Caller) -> ServerView {
    let (server, is_admin) = (&planned.server, caller.is_admin());
    let mut metadata = ObjectMeta { managed_fields: None, ..server.metadata.clone() };
    let mut status = gateway.connections.status(snapshot, planned);
    if !is_admin {
        // `kubectl apply` copies the spec into an annotation, and these names are a server's unreviewed words.
        (metadata.annotations, status.new_tools, status.withheld_tools) = Default::default();
    }
    let names = server.spec.secret_references().map(|reference| &*reference.name);
    let names = names.chain(origin::is_from_api(&server.metadata).then(|| server.name()));
    let secrets = names.filter_map(|name| snapshot.plan.desired.secrets.get(&planned.key().sibling(name)));
    let keys = secrets
        .filter(|secret| secret.is_labelled() && origin::may_read(server, secret))
        .flat_map(|secret| secret.values.keys());
    let secret_keys = is_admin.then(|| std::collections::BTreeSet::from_iter(keys.cloned()).into_iter().collect());
    ServerView {
        api_version: API_VERSION,
        kind: Kind::McpServer,
        metadata,
        spec: is_admin.then(|| server.spec.clone()),
        status,
        secret_keys,
        registry: gateway.standing(server).filter(|_| is_admin),
    }
}

fn one(gateway: &Gateway, caller: &Caller, name: &str) -> Result<Json<ServerView>> {
    caller.require_writer()?;
    let planned = gateway.planned(name)?;
    if !caller.is_admin() && !caller.may_use(&planned.server) {
        return Err(not_found(Kind::McpServer, name));
    }
    Ok(Json(view(gateway, &gateway.connections.snapshot(), &planned, caller)))
}

pub async fn list(
    State(gateway): Shared,
    Auth { caller, .. }: Auth,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ServerView>>> {
    caller.require_writer()?;
    let snapshot = gateway.connections.snapshot();
    let visible = snapshot.plan.servers.values().filter(|planned| caller.is_admin() || caller.may_use(&planned.server));
    Ok(Json(paging.page(visible.collect())?.map(|planned| view(&gateway, &snapshot, planned, &caller))))
}

pub async fn get(State(gateway): Shared, auth: Auth, Path(Name { name }): Path<Name>) -> Result<Json<ServerView>> {
    one(&gateway, &auth.caller, &name)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerRequest {
    /// Without `enabled`, a new server is disabled and an existing one stays as it is.
    #[schemars(with = "Option<McpServerSpec>")]
    spec: Option<Value>,
    /// Stored as the Secret that has the server's name. An omitted key is kept, and null clears one.
    #[serde(default)]
    #[schemars(with = "std::collections::BTreeMap<String, Option<String>>")]
    secrets: SecretChanges,
}

pub async fn put(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(request): Body<ServerRequest>,
) -> Result<Json<ServerView>> {
    let spec = request.spec.ok_or_else(|| Code::InvalidRequest.because("The body has no spec."))?;
    gateway.put_server(&auth.caller, &name, spec, request.secrets).await?;
    one(&gateway, &auth.caller, &name)
}

pub async fn delete(State(gateway): Shared, Admin(auth): Admin, Path(Name { name }): Path<Name>) -> Result<NoContent> {
    gateway.delete(&auth.caller, Kind::McpServer, &name).await.map(|()| NoContent)
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tested {
    ok: bool,
    /// Absent where the spec was only validated.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol_version: Option<&'static str>,
    tool_count: usize,
    tools: Vec<String>,
    /// What a stdio server printed, redacted.
    log: Vec<String>,
}

pub async fn test(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(request): Body<ServerRequest>,
) -> Result<Json<Tested>> {
    let Some(rehearsal) = gateway.test_server(&auth.caller, &name, request.spec, request.secrets).await? else {
        let message = "The spec is valid. It was not started, because a gateway runs no programs.".into();
        return Ok(Json(Tested {
            ok: true,
            reason: None,
            message,
            protocol_version: None,
            tool_count: 0,
            tools: vec![],
            log: vec![],
        }));
    };
    Ok(Json(Tested {
        ok: rehearsal.verdict.is_good(),
        reason: Some(rehearsal.verdict.reason),
        message: rehearsal.verdict.message,
        protocol_version: rehearsal.version.map(|version| version.as_str()),
        tool_count: rehearsal.survey.tools.len(),
        tools: rehearsal.survey.tools.into_iter().map(|tool| tool.name).collect(),
        log: rehearsal.log,
    }))
}

pub async fn connect(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> Result<Json<ServerView>> {
    gateway.connect(&auth.caller, &name).await?;
    one(&gateway, &auth.caller, &name)
}

pub async fn disconnect(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
) -> Result<Json<ServerView>> {
    gateway.set_enabled(&auth.caller, &name, false).await?;
    one(&gateway, &auth.caller, &name)
}

pub async fn logs(State(gateway): Shared, _: Admin, Path(Name { name }): Path<Name>) -> Result<Json<Page<String>>> {
    let link =
        gateway.connections.snapshot().links.get(&name).cloned().ok_or_else(|| not_found(Kind::McpServer, &name))?;
    let lines = gateway.connections.logs(&link).await;
    Ok(Json(Page::whole(
        lines.map_err(|failure| Code::ServerUnavailable.because(format!("The log cannot be read: {failure}.")))?,
    )))
}

pub async fn definitions(
    State(gateway): Shared,
    _: Admin,
    Path(Name { name }): Path<Name>,
) -> Result<Json<Definitions>> {
    gateway.definitions(&name).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    /// The `digest` of the definitions that were reviewed.
    digest: String,
}

pub async fn accept(
    State(gateway): Shared,
    Admin(auth): Admin,
    Path(Name { name }): Path<Name>,
    Body(Acceptance { digest }): Body<Acceptance>,
) -> Result<Json<ServerView>> {
    gateway.accept_definitions(&auth.caller, &name, &digest).await?;
    one(&gateway, &auth.caller, &name)
}
